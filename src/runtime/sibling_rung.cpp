#include "runtime/sibling_rung.hpp"

#include "pool/maintenance.hpp"
#include "pool/reclaim/rungs.hpp"
#include "runtime/registry.hpp"

namespace lowtide {
namespace {

/// Empties one sibling's cache, and takes one step towards its pending memory, so that a hung one
/// cannot starve the rest. Returns whether another round may yield more.
bool draw_on(PoolCore& sibling, Shortage& shortage, std::size_t& released) {
  // The sibling's own timeout may be far longer than this request's.
  const Time start = sibling.now();
  released += empty_cache(sibling, std::max(shortage.wait_left, kWaitSlice));
  shortage.wait_left -= sibling.now() - start;

  PoolGuard guard(sibling);
  // Its claims count against this pool.
  if (sibling.share.seated() && sibling.traits.host) sibling.pages->demand_paging()->recount();
  if (!guard.may_call_device() || sibling.streams.awaited().empty()) return false;
  sibling.streams.ask_to_commit();
  shortage.wait_left -= kLeastCharge;
  // What was released may be enough, and then nothing need wait.
  if (released > 0) return shortage.wait_left > Duration::zero();
  return wait_for_streams(sibling, guard, shortage) != Progress::kNone;
}

}  // namespace

Progress draw_on_siblings(PoolCore& pool, PoolGuard& guard, Shortage& shortage) {
  const std::size_t size = shortage.order.size;
  // Other pools' cache is of no help against this pool's own limit.
  if (!guard.may_call_device() || pool.gauge.room_under_limit(pool.store->reserved()) < size) {
    return Progress::kNone;
  }
  std::size_t released = 0;
  bool any = false;
  bool again = false;
  guard.unlocked([&] {
    registry::visit_each([&](PoolCore& other) {
      if (&other == &pool || other.traits.budget_key != pool.traits.budget_key) return;
      any = true;
      if (draw_on(other, shortage, released)) again = true;
    });
  });
  if (any) pool.gauge.read_afresh(pool.store->reserved(), pool.now(), size);
  if (any && pool.share.seated()) pool.gauge.job().read(pool.now(), size);
  return again ? Progress::kSome : Progress::kAll;
}

}  // namespace lowtide
