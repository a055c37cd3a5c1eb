#include "pool/job_gauge.hpp"

#include <algorithm>

#include "pool/fill_rate.hpp"

namespace lowtide {
namespace {

using namespace std::chrono_literals;

/// A reading holds until `malloc` could have filled its room, within these bounds.
constexpr Duration kShortestJobReading = 1ms;
constexpr Duration kLongestJobReading = 1s;
/// The watcher's figures may be older than a reading of this age.
constexpr Duration kWatcherLag = 250ms;

}  // namespace

std::size_t unwritten_of(const Peers& peers, DemandPaging* paging) {
  const std::size_t taken = paging != nullptr && !peers.lazy.empty() ? paging->taken() : kUnbounded;
  std::size_t bytes = peers.unwritten;
  for (const DemandPaging::Unwritten& each : peers.lazy) bytes += each.at_most(taken);
  return bytes;
}

std::size_t unwritten_of(DemandPaging& paging) {
  const DemandPaging::Unwritten unwritten = paging.unwritten();
  return unwritten.lazy == 0 ? unwritten.known : unwritten.at_most(paging.taken());
}

void JobGauge::read(Time now, std::size_t growth) {
  const std::vector<job::Group*> groups = share_.join(/*listen=*/true);
  take_reading(groups, now);
  if (paging_ == nullptr || room(store_.committed()) >= growth) return;
  paging_->recount();
  take_reading(groups, now);
}

void JobGauge::refresh(Time now, std::size_t growth) {
  const std::vector<job::Group*> groups = share_.join(/*listen=*/true);
  if (groups.empty()) return;
  {
    const LockGuard guard(job::lock);
    const auto vouches = [&](const Bound& bound) {
      job::lock.assert_held();
      const std::size_t taken = saturating_sum(share_.granted_since(*bound.job), growth);
      const std::size_t left = excess(room(bound, store_.committed()), taken);
      return left > 0 && read_at_ &&
             now - *read_at_ < std::clamp(FillRate::time_for_one_thread(left), kShortestJobReading,
                                          kLongestJobReading);
    };
    if (!budgets_changed(groups) && std::ranges::all_of(bounds_, vouches)) return;
  }
  read(now, growth);
}

void JobGauge::recheck(Time now, std::size_t growth, Duration age) {
  if (room(store_.committed()) < growth && (!read_at_ || now - *read_at_ > age)) read(now, growth);
}

void JobGauge::follow(Time now) {
  const std::vector<job::Group*> groups = share_.join(/*listen=*/true);
  if (groups.empty()) return;
  {
    const LockGuard guard(job::lock);
    if (share_.memory() == job::kHostKey && !budgets_changed(groups)) {
      if (read_at_ && now - *read_at_ < kWatcherLag) return;
      for (Bound& bound : bounds_) {
        const std::optional<job::HostUse> use = bound.job->board().header().use.load();
        if (use)
          bound.likely = std::min<std::size_t>(use->total, kMaxBlockSize) - store_.committed();
      }
      return;
    }
  }
  take_reading(groups, now);
}

std::size_t JobGauge::settle(Time now) {
  if (!unsettled()) return 0;
  settled_ = share_.unshared();
  refresh(now, 1);
  const Bound* bound = tightest();
  return bound == nullptr ? 0 : excess(claimed(*bound, store_.committed()), bound->budget);
}

std::size_t JobGauge::budget_of(job::Group& job, bool innermost) const {
  if (!job.root()) return 0;
  job.enter();
  if (share_.memory() == job::kHostKey) return job.budget();
  return innermost ? config_.budget.of(capacity_) : 0;
}

bool JobGauge::budgets_changed(std::span<job::Group* const> groups) const {
  return std::ranges::any_of(groups, [&](job::Group* group) {
    job::lock.assert_held();
    const auto bound = std::ranges::find(bounds_, group, &Bound::job);
    return budget_of(*group, group == groups.front()) !=
           (bound == bounds_.end() ? 0 : bound->budget);
  });
}

void JobGauge::take_reading(std::span<job::Group* const> groups, Time now) {
  share_.publish_changes();  // A glance compares the seats with the processes' counters.
  read_at_.reset();
  const LockGuard guard(job::lock);
  std::vector<Bound> bounds;
  for (job::Group* group : groups) {
    const std::size_t budget = budget_of(*group, group == groups.front());
    if (budget != 0) bounds.push_back(read_job(*group, budget));
  }
  bounds_ = std::move(bounds);
  claim_at_reading_ = store_.committed() + drift();
  read_at_ = now;
}

JobGauge::Bound JobGauge::read_job(job::Group& job, std::size_t budget) {
  const Peers peers = share_.read(job);
  const std::size_t committed = store_.committed();
  job::Estimate use;
  std::size_t unwritten = 0;
  if (const std::optional<job::Estimate> seen =
          share_.memory() == job::kHostKey ? job.use() : std::nullopt) {
    use = *seen;
    unwritten = unwritten_of(peers, paging_) +
                (paging_ != nullptr ? unwritten_of(*paging_) : committed - store_.reserved());
  } else {
    // A card holds only what is claimed. So does a host whose processes are out of sight, but for
    // what the watcher last saw.
    const job::HostUse watched = job.board().header().use.load().value_or(job::HostUse{});
    const std::size_t outside = share_.memory() == job::kHostKey
                                    ? std::min<std::size_t>(watched.outside_pools, kMaxBlockSize)
                                    : 0;
    const std::size_t inherited = paging_ != nullptr ? paging_->inherited() : 0;
    use.at_most = use.likely = outside + peers.committed + committed - inherited;
  }
  share_.accept(job, peers);
  return {.job = &job,
          .budget = budget,
          .at_most = use.at_most + unwritten,
          .spare = peers.spare,
          .likely = use.likely - committed};
}

std::size_t JobGauge::claimed(const Bound& bound, std::size_t committed) const {
  return offset_by(bound.at_most, difference(committed + drift(), claim_at_reading_));
}

const JobGauge::Bound* JobGauge::tightest() const {
  const auto found = std::ranges::min_element(
      bounds_, {}, [](const Bound& bound) { return difference(bound.budget, bound.at_most); });
  return found == bounds_.end() ? nullptr : &*found;
}

std::size_t JobGauge::room(std::size_t committed) const {
  const Bound* bound = tightest();
  return bound == nullptr ? kUnbounded : room(*bound, committed);
}

std::ptrdiff_t JobGauge::over_low_mark(std::size_t committed) const {
  std::ptrdiff_t most = -PTRDIFF_MAX;
  const double fraction = config_.low_watermark == 0 ? 1 : std::min(config_.low_watermark, 1.0);
  for (const Bound& bound : bounds_) {
    most = std::max(most, difference(used(bound, committed), scale(bound.budget, fraction)));
  }
  return most;
}

}  // namespace lowtide
