// The side of a process that is looked at. The background thread keeps its status on the board,
// answers viewers, and follows its lines while a searcher holds the lease.
#include <algorithm>

#include "base/fork.hpp"
#include "base/immortal.hpp"
#include "job/groups.hpp"
#include "live/line_tracker.hpp"
#include "live/stages.hpp"
#include "lowtide/live.hpp"
#include "runtime/background.hpp"
#include "runtime/registry.hpp"

namespace lowtide::live {
namespace {

/// With nobody asking, the status is only for whoever finds the process stopped.
constexpr Duration kStatusInterval = std::chrono::milliseconds(400);
/// No honest lease is longer, so a garbled one cannot keep a search going.
constexpr Duration kLongestLease = std::chrono::seconds(10);

struct Search {
  Search(const job::LeakRequest& request, std::unique_ptr<CallSites> sites)
      : number(request.number), tracker(request.length, std::move(sites)) {}

  const std::uint64_t number;
  LineTracker tracker;
};

struct Shown {
  bool standalone = false;
  Introspection introspection;
  std::vector<DeviceView> observed;
  std::uint64_t taken = 0;  ///< The last question for which devices are being observed.
  Time next_status;
  std::unique_ptr<Search> search;
};

constinit Lock shown_lock{Rank::kRecordedPools};
constinit Immortal<Shown> shown GUARDED_BY(shown_lock);

/// Calls `visit` with this process's part of the board on which it is shown, if there is one.
template <typename Visit>
void with_inspection(const Visit& visit) REQUIRES(shown_lock) {
  const LockGuard guard(job::lock);
  const std::vector<job::Group*> jobs = job::jobs();
  if (jobs.empty() && !shown->standalone) return;
  job::Group& home = jobs.empty() ? job::standalone() : *jobs.front();
  job::listen(home, &background::wake);
  visit(home.enter().own_row().inspection);
}

void each_shown_pool(const std::function<void(PoolCore&)>& visit) {
  registry::visit_each([&](PoolCore& pool) {
    if (!pool.orphaned() && !pool.has_own_clock()) visit(pool);
  });
}

void add_pool(job::Status& status, PoolCore& pool) {
  const job::DeviceName name(pool.traits.name);
  auto* device = std::ranges::find_if(status.devices, [&](const job::DeviceStatus& each) {
    return each.name.bytes == name.bytes || each.managed == 0;
  });
  if (device == status.devices.end()) return;
  device->name = name;
  device->managed = 1;

  const LockGuard guard(pool.lock);
  DeviceCounters& sum = device->counters;
  sum.failures += pool.current_stats().failures;
  const PoolFigures figures = pool.share.figures();
  sum.allocated += figures.allocated;
  sum.reserved += figures.reserved;
  sum.cached += figures.cached;
  sum.peak_allocated += figures.peak_allocated;
  sum.peak_reserved += figures.peak_reserved;
  sum.hits += figures.hits;
  sum.misses += figures.misses;
  sum.spilled += figures.spilled;
  sum.stalled_ns += figures.stalled_ns;
  if (pool.gauge.limit() != Gauge::kNone) sum.limit += pool.gauge.limit();
  if (const JobGauge::Bound* bound = pool.gauge.job().tightest()) sum.budget = bound->budget;
  sum.capacity = std::max<std::uint64_t>(sum.capacity, pool.gauge.budget().capacity);

  if (!pool.traits.host) return;
  for (const Range range : pool.owned_ranges()) {
    auto* place = std::ranges::find_if(status.host_pools, &Range::empty);
    if (place != status.host_pools.end()) *place = range;
  }
}

job::Status own_status() REQUIRES(shown_lock) {
  job::Status status{.stage = decltype(status.stage)(open_stage_path())};
  each_shown_pool([&](PoolCore& pool) { add_pool(status, pool); });
  auto* place = std::ranges::find(status.devices, 0U, &job::DeviceStatus::managed);
  for (const DeviceView& device : shown->observed) {
    if (place != status.devices.end()) *place++ = {job::DeviceName(device.name), device, 0};
  }
  return status;
}

void end_search() REQUIRES(shown_lock) {
  Search* search = shown->search.get();
  if (search == nullptr) return;
  registry::visit_each(
      [&](PoolCore& pool) { pool.remove_tracer(search->tracker.tracer(pool.traits.name)); });
  shown->search.reset();
}

std::unique_ptr<CallSites> make_call_sites() REQUIRES(shown_lock) try {
  const auto make = shown->introspection.make_call_sites;
  return make != nullptr ? make() : nullptr;
} catch (const TraceError&) {
  return nullptr;  // The searcher still learns whether the tensors grow.
}

/// Brings the search in line with the request, or with there being none.
void follow(const std::optional<job::LeakRequest>& request) REQUIRES(shown_lock) {
  if (shown->search != nullptr && (!request || request->number != shown->search->number)) {
    end_search();
  }
  if (!request || request->length <= Duration::zero()) return;
  if (shown->search == nullptr)
    shown->search = std::make_unique<Search>(*request, make_call_sites());
  LineTracker& tracker = shown->search->tracker;
  each_shown_pool([&](PoolCore& pool) { pool.add_tracer(tracker.tracer(pool.traits.name)); });
}

std::optional<job::LeakReply> reply_of(Search* search) {
  if (search == nullptr) return std::nullopt;
  job::LeakReply reply{.number = search->number};
  reply.findings =
      decltype(reply.findings)(encode(search->tracker.findings(), sizeof reply.findings));
  return reply;
}

void answer(std::uint64_t question) REQUIRES(shown_lock) {
  const job::Status status = own_status();
  const std::optional<job::LeakReply> reply = reply_of(shown->search.get());
  const auto observe = shown->introspection.observe_devices;
  shown->taken = question;
  with_inspection([&](job::Inspection& inspection) {
    inspection.status.store(status);
    if (reply) inspection.reply.store(*reply);
    inspection.answered = question;
    if (observe == nullptr) inspection.observed = question;
  });
  if (observe != nullptr) observe();
}

void write_status() REQUIRES(shown_lock) {
  const job::Status status = own_status();
  with_inspection([&](job::Inspection& inspection) { inspection.status.store(status); });
}

Duration attend_to_viewers() try {
  const LockGuard guard(shown_lock);
  const Time now = std::chrono::steady_clock::now();
  bool is_shown = false;
  std::optional<std::uint64_t> question;
  std::optional<job::LeakRequest> request;
  with_inspection([&](const job::Inspection& inspection) {
    is_shown = true;
    if (const std::uint64_t asked = inspection.asked; asked != inspection.answered)
      question = asked;
    const std::chrono::nanoseconds left(difference(inspection.lease, job::to_word(now)));
    if (left > Duration::zero() && left < kLongestLease) request = inspection.request.load();
  });
  follow(request);
  if (question) {
    answer(*question);
  } else if (is_shown && now >= shown->next_status) {
    shown->next_status = now + kStatusInterval;
    write_status();
  }
  return Duration::max();
} catch (const std::exception&) {
  return Duration::max();  // Out of descriptors or memory. The viewer keeps the last figures.
}

// A child that kept its parent's search would stay off the warm paths for good.
const ForkHandler kLockShown(
    Rank::kRecordedPools, []() NO_LOCK_ANALYSIS { shown_lock.lock(); },
    [](bool in_child) NO_LOCK_ANALYSIS {
      if (in_child) {
        end_search();
        shown->observed.clear();
      }
      shown_lock.unlock();
    });

[[maybe_unused]] const bool kAssigned =
    (background::assign(background::Duty::kViewers, &attend_to_viewers), true);

}  // namespace
}  // namespace lowtide::live

namespace lowtide {

void show_process() {
  const LockGuard guard(live::shown_lock);
  live::shown->standalone = true;
  live::write_status();
}

void set_introspection(const Introspection& introspection) {
  const LockGuard guard(live::shown_lock);
  live::shown->introspection = introspection;
}

void show_observed_devices(std::span<const DeviceView> devices) {
  const LockGuard guard(live::shown_lock);
  const bool changed = !devices.empty() || !live::shown->observed.empty();
  live::shown->observed.assign(devices.begin(), devices.end());
  if (changed) live::write_status();
  const std::uint64_t question = live::shown->taken;
  live::with_inspection([&](job::Inspection& inspection) { inspection.observed = question; });
}

}  // namespace lowtide
