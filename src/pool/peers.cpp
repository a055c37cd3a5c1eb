#include "pool/peers.hpp"

#include "pool/admission.hpp"
#include "pool/maintenance.hpp"

namespace lowtide {
namespace {

/// How long a card's work may hold up the release of cache that a peer has asked for.
constexpr Duration kHandOverWait = std::chrono::milliseconds(500);

void hand_over(PoolCore& pool, PoolGuard& guard, std::size_t wanted) REQUIRES(pool.lock) {
  if (pool.has_streams()) flush_streams(pool, guard, Flush::kAllAndWait, kHandOverWait);
  if (!guard.may_call_device()) return;
  pool.streams.poll();
  const std::size_t spare = excess(pool.placement.shares().cached, pool.share.promised());
  const std::size_t released = pool.store->release(std::min(wanted, spare), kHandOverWait);
  if (released > 0) pool.log("released ", format_bytes(released), " for another process");
}

}  // namespace

std::vector<SharedBound> read_shared_bounds(PoolCore& pool, std::size_t growth) {
  Gauge& gauge = pool.gauge;
  if (!gauge.has_reading()) gauge.read(pool.store->reserved(), pool.now());  // Finds the container.
  gauge.job().read(pool.now(), growth);
  gauge.read_afresh(pool.store->reserved(), pool.now(), growth);

  const std::size_t committed = pool.store->committed();
  std::vector<SharedBound> bounds;
  for (const JobGauge::Bound& each : gauge.job().bounds()) {
    bounds.push_back({each.job, each.budget, gauge.job().room(each, committed), each.spare});
  }
  if (job::Group* container = pool.share.container();
      container != nullptr && gauge.high_mark() != Gauge::kNone) {
    bounds.push_back(
        {container, gauge.high_mark(), gauge.room_on_device(committed), gauge.peers().spare});
  }
  return bounds;
}

void attend_to_peers(PoolCore& pool) {
  if (const LockGuard guard(pool.lock); !pool.share.seated()) return;
  PoolGuard guard(pool);
  std::size_t wanted = 0;
  const std::vector<Share::Request> requests = pool.share.take_requests(wanted);
  if (wanted > 0) hand_over(pool, guard, wanted);
  if (!requests.empty()) {
    if (pool.traits.host) pool.pages->demand_paging()->recount();
    pool.publish_counters();
    pool.share.answer(requests);
  }

  const Time now = pool.now();
  if (now < pool.schedule.next_report) return;
  pool.schedule.next_report = now + kCollectInterval;
  pool.gauge.job().follow(now);
  if (pool.gauge.job().tightest() != nullptr) pool.gauge.recount_if_due(now);
  pool.publish_counters();
  pool.share.publish();
  admit_waiting(pool, guard);
}

}  // namespace lowtide
