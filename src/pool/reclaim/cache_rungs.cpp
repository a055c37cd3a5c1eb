#include "pool/maintenance.hpp"
#include "pool/reclaim/rungs.hpp"

namespace lowtide {
namespace {

// Other threads may keep calling the driver and freeing, and a request that does not fit must
// still be refused. A release waits for the device, so it has the fewer turns.
constexpr int kMaxWaitsForDriver = 100;
constexpr int kMaxReleases = 8;

}  // namespace

// It has no timeout. If a call waits for a busy device, so would `release_cache`.
Progress wait_for_driver_calls(PoolCore& pool, PoolGuard& guard, Shortage& shortage) {
  if (shortage.waits_for_driver == kMaxWaitsForDriver || !wait_for_transfers(pool, guard)) {
    return Progress::kNone;
  }
  ++shortage.waits_for_driver;
  shortage.spent_rungs = 0;
  return Progress::kSome;
}

Progress release_cache(PoolCore& pool, PoolGuard& guard, Shortage& shortage) {
  if (!guard.may_call_device()) return Progress::kNone;
  const Counter& blocks = pool.ledger.stats().blocks;
  const std::uint64_t frees = blocks.total - blocks.current;
  const std::size_t released = pool.store->release_all(Duration::max());
  pool.log("released all cache, ", format_bytes(released));
  pool.gauge.read_afresh(pool.store->reserved(), pool.now(), shortage.order.size);
  if (pool.share.seated()) pool.gauge.job().read(pool.now(), shortage.order.size);
  const bool new_cache = blocks.total - blocks.current > frees;
  return new_cache && ++shortage.releases < kMaxReleases ? Progress::kSome : Progress::kAll;
}

}  // namespace lowtide
