#include "pool/reclaim/ladder.hpp"

#include <algorithm>

#include "pool/growth.hpp"
#include "pool/reclaim/rungs.hpp"

namespace lowtide {
namespace {

/// The caller of `malloc` may hold any lock, so it waits for other processes only about as long as
/// a hand-over takes.
constexpr Duration kMostWaitInMalloc = std::chrono::milliseconds(250);

/// Whether a rung runs the program's code, or a driver's.
bool calls_out(Rung::Cost cost) {
  using enum Rung::Cost;
  return cost == kCallbacks || cost == kSiblings || cost == kLastResort;
}

}  // namespace

Ladder::Ladder()
    : rungs_{{Rung::Cost::kStreams, &wait_for_streams},
             {Rung::Cost::kDriverCalls, &wait_for_driver_calls},
             {Rung::Cost::kMoreSpilling, &go_on_spilling},
             {Rung::Cost::kPeers, &draw_on_peers},
             {Rung::Cost::kCallbacks, &call_pressure_callback},
             {Rung::Cost::kOwnCache, &release_cache},
             {Rung::Cost::kLastResort, &call_last_resort},
             {Rung::Cost::kSpilling, &begin_spilling}} {}

void Ladder::add(Rung rung) {
  assert(rungs_.size() < 32);  // The bits of Shortage::spent_rungs.
  rungs_.insert(std::ranges::upper_bound(rungs_, rung.cost, {}, &Rung::cost), rung);
}

Address Ladder::climb(PoolCore& pool, PoolGuard& guard, const Order& order) {
  pool.lock.assert_held();
  if (Optional::active()) return 0;
  pool.ledger.count_retry();
  pool.notify_tracers(&Tracer::on_pressure, order.size);
  Shortage shortage{.order = order, .wait_left = pool.config.wait_timeout};
  if (preload::serving()) shortage.wait_left = std::min(shortage.wait_left, kMostWaitInMalloc);
  while (make_room(pool, guard, shortage)) {
    if (const Address block = place_or_grow(pool, guard, order); block != 0) return block;
  }
  return 0;
}

bool Ladder::make_room(PoolCore& pool, PoolGuard& guard, Shortage& shortage) {
  for (std::size_t index = 0; index < rungs_.size(); ++index) {
    const std::uint32_t bit = 1U << index;
    if ((shortage.spent_rungs & bit) != 0) continue;
    if (calls_out(rungs_[index].cost) && preload::serving()) continue;
    const Progress progress = rungs_[index].make_room(pool, guard, shortage);
    if (progress == Progress::kAll) shortage.spent_rungs |= bit;
    if (progress != Progress::kNone) return true;
  }
  return false;
}

}  // namespace lowtide
