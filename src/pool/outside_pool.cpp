#include "pool/outside_pool.hpp"

#include <unistd.h>

#include "job/system.hpp"

namespace lowtide {
namespace {

constexpr Duration kOutsideLookInterval = std::chrono::milliseconds(100);
/// A walk is followed by a pause of this many times its length. A new high by an eighth ends the
/// pause, so that a fast leak is seen: there can be only a few of those.
constexpr int kWalkPause = 20;
/// It takes a change of this much, and of a twentieth, to be worth a walk.
constexpr std::size_t kLeastChange = 16 * kMiB;

bool follows_outside(const PoolCore& pool) REQUIRES(pool.lock) {
  return pool.traits.host && !pool.has_own_clock() && pool.traced();
}

}  // namespace

void trace_outside_pool(PoolCore& pool) noexcept try {
  std::vector<Range> ranges;
  {
    const LockGuard guard(pool.lock);
    if (!follows_outside(pool)) return;
    ranges = pool.owned_ranges();
  }
  const std::optional<job::Footprint> footprint = job::read_footprint(::getpid(), ranges);
  if (!footprint) return;
  OutsidePool outside{.other = footprint->parts.other + footprint->parts.shared};
  for (const auto& [file, size] : footprint->mapped) outside.mapped_files += size;
  const LockGuard guard(pool.lock);
  pool.notify_tracers(&Tracer::on_outside_pool, outside);
} catch (const std::exception&) {
  return;  // Out of descriptors or memory.
}

Duration follow_outside_pool(PoolCore& pool) try {
  const Time start = pool.now();
  if (const LockGuard guard(pool.lock); !follows_outside(pool)) return Duration::max();
  const job::Process process = job::read_process(::getpid()).value_or(job::Process{});
  {
    const LockGuard guard(pool.lock);
    const std::size_t seen = process.files + excess(process.resident, pool.store->reserved());
    const auto [least, most] = std::minmax(seen, pool.schedule.outside_seen);
    const bool changed = most - least >= std::max(kLeastChange, most / 20);
    const std::size_t record = pool.schedule.most_outside_seen;
    const bool due = start >= pool.schedule.next_outside_walk || seen > record + record / 8;
    if (!changed || !due) return kOutsideLookInterval;
    pool.schedule.outside_seen = seen;
    pool.schedule.most_outside_seen = std::max(record, seen);
  }
  trace_outside_pool(pool);
  const LockGuard guard(pool.lock);
  pool.schedule.next_outside_walk = start + kWalkPause * (pool.now() - start);
  return kOutsideLookInterval;
} catch (const std::runtime_error&) {
  return kOutsideLookInterval;  // Out of descriptors.
}

}  // namespace lowtide
