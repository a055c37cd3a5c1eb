#include "pool/maintenance.hpp"

#include <thread>

#include "pool/outside_pool.hpp"
#include "pool/peers.hpp"

namespace lowtide {
namespace {

/// A pool with no cache that nobody has used for this long is not worth frequent looks.
constexpr Duration kQuietTime = std::chrono::seconds(2);
/// What copying a page may take if the kernel must compact memory first.
constexpr Duration kSlowCopy = std::chrono::milliseconds(50);

void look_at_headroom(PoolCore& pool, Time now) {
  const PoolGuard guard(pool);
  if (!pool.headroom.enabled() || pool.store->reserved() == 0 || !guard.may_call_device()) return;
  Schedule& schedule = pool.schedule;
  schedule.look_interval = Duration::zero();  // The thread is awake.
  pool.gauge.read(pool.store->reserved(), now);
  pool.headroom.release_excess();
  if (now >= schedule.next_collection) pool.headroom.offer_all();

  const Stats& stats = pool.ledger.stats();
  const std::uint64_t operations = 2 * stats.blocks.total - stats.blocks.current;
  if (std::exchange(schedule.operations_seen, operations) != operations) schedule.quiet_since = now;
  const bool quiet = stats.cached.current == 0 && now - schedule.quiet_since > kQuietTime;
  if (quiet && pool.headroom.next_look() < kCollectInterval) pool.headroom.suspend_looks();
}

Promotion::Scope scope_of_promotion(PoolCore& pool, Time now) REQUIRES(pool.lock) {
  if (pool.headroom.checking()) return Promotion::Scope::kNothing;
  // The cache of a pool that is not in use is about to go, and is not worth copying.
  const bool unused = now - pool.schedule.quiet_since > kQuietTime / 2;
  const bool worthless = unused && pool.ledger.stats().cached.current > 0;
  const bool delays_look = pool.headroom.next_look() < kSlowCopy;
  return worthless || delays_look ? Promotion::Scope::kAdvice : Promotion::Scope::kCopies;
}

}  // namespace

std::size_t empty_cache(PoolCore& pool, Duration most_wait) {
  std::vector<std::shared_ptr<Stream>> dropped;  // Outlives the lock.
  PoolGuard guard(pool);
  flush_streams(pool, guard, Flush::kAllAndWait, most_wait);
  wait_for_transfers(pool, guard, most_wait);
  if (!guard.may_call_device()) return 0;
  pool.streams.poll();
  dropped = pool.streams.prune();
  const std::size_t released = pool.store->release_all(most_wait);
  pool.store->on_emptied();
  pool.log("emptied the cache of ", format_bytes(released));
  return released;
}

std::size_t collect(PoolCore& pool) {
  std::vector<std::shared_ptr<Stream>> dropped;  // Outlives the lock.
  PoolGuard guard(pool);
  // A lane's cache can be released only after its stream has been marked.
  const bool may_release = pool.config.idle_release > Duration::zero() ||
                           pool.gauge.over_low_mark(pool.store->reserved()) > 0;
  flush_streams(pool, guard, may_release ? Flush::kAll : Flush::kQueues);
  if (!guard.may_call_device()) return 0;
  pool.streams.poll();
  dropped = pool.streams.prune();
  const Time now = pool.now();
  pool.gauge.refresh(pool.store->reserved(), 0, now);
  commit_if_tight(pool, guard);
  return run_collector(pool, now);
}

void enforce_limit(PoolCore& pool) {
  PoolGuard guard(pool);
  if (pool.gauge.over_limit(pool.store->committed()) == 0) return;
  flush_streams(pool, guard, Flush::kAllAndWait);
  wait_for_transfers(pool, guard, pool.config.wait_timeout);
  if (!guard.may_call_device()) return;
  pool.streams.poll();
  const std::size_t over = pool.gauge.over_limit(pool.store->reserved());
  const std::size_t released = pool.store->release(over, pool.config.wait_timeout);
  pool.log("released ", format_bytes(released), " over the limit");
}

Duration promote(PoolCore& pool) {
  Promotion* const promotion = pool.promotion();
  if (promotion == nullptr) return Duration::max();
  const LockGuard guard(pool.lock);
  const Time now = pool.now();
  // A PoolGuard could run a callback here, which might wait for this very work.
  return promotion->promote(scope_of_promotion(pool, now), now,
                            [&](const std::function<void()>& work) NO_LOCK_ANALYSIS {
                              pool.lock.unlock();
                              work();
                              pool.lock.lock();
                            });
}

Duration maintain(PoolCore& pool) {
  if (pool.has_own_clock() || pool.orphaned()) return Duration::max();
  attend_to_peers(pool);
  const Time now = pool.now();
  if (pool.traits.host) look_at_headroom(pool, now);
  Duration interval = follow_outside_pool(pool);
  interval = std::min(interval, promote(pool));
  {
    const LockGuard guard(pool.lock);
    Schedule& schedule = pool.schedule;
    schedule.look_interval = pool.headroom.next_look();
    interval = std::min(interval, schedule.look_interval - (pool.now() - now));
    const Stats& stats = pool.ledger.stats();
    if (stats.cached.current + stats.pending.current == 0) return interval;
    if (now < schedule.next_collection) return std::min(interval, schedule.next_collection - now);
    schedule.next_collection = now + kCollectInterval;
  }
  collect(pool);
  return std::min(interval, kCollectInterval);
}

void flush_streams(PoolCore& pool, PoolGuard& guard, Flush flush, Duration most_wait) {
  if (!guard.may_call_device()) return;
  std::vector<StreamTable::Awaited> awaited = pool.streams.committable(flush != Flush::kQueues);
  if (awaited.empty()) return;
  const Duration timeout = std::min<Duration>(most_wait, pool.config.wait_timeout);
  guard.calling_streams(flush == Flush::kAllAndWait, [&] {
    const auto held = std::move(awaited);  // A stream's last reference must go while unlocked.
    for (const auto& [stream, tick] : held) {
      if (tick > stream->submitted()) stream->commit();
    }
    if (flush != Flush::kAllAndWait) return;
    const Time start = pool.now();
    for (const auto& [stream, tick] : held) {
      stream->wait(tick, std::max(timeout - (pool.now() - start), Duration::zero()));
    }
  });
}

bool wait_for_transfers(PoolCore& pool, PoolGuard& guard, Duration most_wait) {
  const std::uint64_t last = pool.store->last_transfer();
  if (pool.store->settled(last)) return false;
  const Time start = std::chrono::steady_clock::now();
  while (!pool.orphaned() && !pool.store->settled(last) &&
         std::chrono::steady_clock::now() - start < most_wait) {
    guard.unlocked([] { std::this_thread::sleep_for(std::chrono::microseconds(100)); });
  }
  return true;
}

// Cache does not count, since a request can have it without any stream's help.
void commit_if_tight(PoolCore& pool, const PoolGuard& guard) noexcept {
  if (!pool.has_streams() || !guard.may_call_device()) return;
  const auto tight = [&] {
    pool.lock.assert_held();
    const Placement::Shares shares = pool.placement.shares();
    return pool.streams.queued_bytes() + shares.fenced > 0 &&
           pool.gauge.over_low_mark(pool.store->reserved() - shares.cached) > 0;
  };
  if (!tight()) return;
  pool.streams.poll();
  if (tight()) pool.streams.ask_to_commit();
}

std::size_t run_collector(PoolCore& pool, Time now) {
  const Collector::Outcome outcome = pool.collector.run(now);
  for (const auto& [bytes, reason] :
       {std::pair(outcome.for_outside, " above the low watermark, as outside use is growing"),
        std::pair(outcome.for_pressure, " above the low watermark"),
        std::pair(outcome.for_idleness, " that lay idle")}) {
    if (bytes > 0 && pool.config.log) pool.log("released ", format_bytes(bytes), reason);
  }
  return outcome.total();
}

}  // namespace lowtide
