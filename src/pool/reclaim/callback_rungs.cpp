#include <algorithm>

#include "pool/reclaim/rungs.hpp"

namespace lowtide {
namespace {

/// Ends a climb even if other threads' frees make a callback seem to recover memory for ever.
constexpr int kMaxCalls = 100'000;
/// Memory was freed during a call but taken again before it returned. Another thread may have
/// overtaken the request, so the callback is called again; but it may have taken the memory itself.
/// It gets many more calls only while the memory would have been enough.
int most_times_overtaken(std::size_t taken, std::size_t request) {
  if (taken == 0) return 0;
  return taken < request ? 3 : 64;
}

/// One that is backing off gives up its turn, but is still tried before a refusal if enough has
/// been allocated since its last call.
std::shared_ptr<Listener> next_listener(PoolCore& pool, const PoolGuard& guard, Shortage& shortage,
                                        bool last_resort) REQUIRES(pool.lock) {
  const Listeners& listeners = pool.callbacks.all();
  if (!listeners || Listener::inside(Event::kPressure) || ++shortage.calls > kMaxCalls) {
    return nullptr;
  }
  const Time now = pool.now();
  const std::uint64_t allocated_total = pool.ledger.stats().allocated.total;
  for (const auto& listener : *listeners) {
    const bool its_turn =
        listener->event() == Event::kPressure ||
        (listener->event() == Event::kLastResort && last_resort && guard.may_call_device());
    const bool ready =
        !listener->backing_off(now) || (last_resort && listener->may_find_more(allocated_total));
    const auto called = std::ranges::find(shortage.called, listener->id(), &Shortage::Called::id);
    if (its_turn && ready && (called == shortage.called.end() || !called->spent)) return listener;
  }
  return nullptr;
}

/// Returns the fewest bytes that were allocated at any moment of the call.
std::uint64_t call_unlocked(PoolCore& pool, PoolGuard& guard, Listener& listener, std::size_t size)
    REQUIRES(pool.lock) {
  std::uint64_t lowest = pool.ledger.stats().allocated.current;
  pool.ladder.watch_frees(lowest);
  pool.update_warm_paths();
  guard.unlocked([&] { listener.call({.event = listener.event(), .size = size}); });
  pool.ladder.stop_watching(lowest);
  pool.update_warm_paths();
  return lowest;
}

Progress call_back(PoolCore& pool, PoolGuard& guard, Shortage& shortage, bool last_resort)
    REQUIRES(pool.lock) {
  std::shared_ptr<Listener> listener = next_listener(pool, guard, shortage, last_resort);
  if (!listener) return Progress::kNone;
  auto called = std::ranges::find(shortage.called, listener->id(), &Shortage::Called::id);
  if (called == shortage.called.end()) called = shortage.called.insert(called, {listener->id()});

  const Counter& allocated = pool.ledger.stats().allocated;
  const Counter before = allocated;
  const Time start = pool.now();
  const std::uint64_t lowest = call_unlocked(pool, guard, *listener, shortage.order.size);

  const std::size_t recovered = excess(before.current, allocated.current);
  if (allocated.total - allocated.current > before.total - before.current) shortage.spent_rungs = 0;
  if (recovered > 0) {
    called->ever_recovered = true;
    listener->reset_backoff();
  } else if (shortage.times_overtaken <
             most_times_overtaken(before.current - lowest, shortage.order.size)) {
    ++shortage.times_overtaken;
  } else {
    called->spent = true;
    if (!called->ever_recovered) listener->back_off(start, pool.now(), allocated.total);
  }
  // If it has been unsubscribed meanwhile, this destroys it.
  if (listener->cancelled()) guard.unlocked([&] { listener.reset(); });
  pool.log("a callback recovered ", format_bytes(recovered));
  return Progress::kSome;
}

}  // namespace

Progress call_pressure_callback(PoolCore& pool, PoolGuard& guard, Shortage& shortage) {
  return call_back(pool, guard, shortage, /*last_resort=*/false);
}

Progress call_last_resort(PoolCore& pool, PoolGuard& guard, Shortage& shortage) {
  return call_back(pool, guard, shortage, /*last_resort=*/true);
}

}  // namespace lowtide
