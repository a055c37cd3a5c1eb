#include <thread>

#include "pool/reclaim/rungs.hpp"

namespace lowtide {
namespace {

/// Other threads may keep starting driver calls, and one that does not fit must still be refused.
constexpr int kMaxWaitsForDriver = 100;
constexpr Duration kDriverNap = std::chrono::microseconds(100);

}  // namespace

// It waits for those calls alone that are under way now, however long they take. If they wait for
// a busy device, so would `release_cache`.
Progress wait_for_driver_calls(PoolCore& pool, PoolGuard& guard, Shortage& shortage) {
  const std::uint64_t last = pool.store->last_transfer();
  if (pool.store->settled(last) || ++shortage.waits_for_driver > kMaxWaitsForDriver) {
    return Progress::kNone;
  }
  while (!pool.orphaned() && !pool.store->settled(last)) {
    guard.unlocked([] { std::this_thread::sleep_for(kDriverNap); });
  }
  shortage.spent_rungs = 0;
  return Progress::kSome;
}

Progress release_cache(PoolCore& pool, PoolGuard& guard, Shortage& shortage) {
  if (!guard.may_call_device()) return Progress::kNone;
  pool.log("released all cache, ", format_bytes(pool.store->release_all(Duration::max())));
  pool.gauge.read_afresh(pool.store->reserved(), pool.now(), shortage.order.size);
  return Progress::kAll;
}

}  // namespace lowtide
