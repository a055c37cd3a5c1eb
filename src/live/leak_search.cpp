// The searcher's side. The process follows its own lines; all else is sampled from here.
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <deque>
#include <thread>

#include "base/text.hpp"
#include "live/floors.hpp"
#include "live/lease.hpp"
#include "lowtide/error.hpp"
#include "lowtide/leaks.hpp"
#include "lowtide/live.hpp"

namespace lowtide {
namespace {

using namespace std::chrono_literals;
using Obstacle = LeakReport::Obstacle;
using Verdict = LeakReport::Verdict;

constexpr Duration kShortestSearch = 500ms;
constexpr Duration kLongestSearch = 24h;
constexpr Duration kShortestStep = 50ms;
constexpr Duration kLongestStep = 500ms;
/// A process frees all that it has as it ends, so its last readings are left out.
constexpr Duration kTeardown = 1s;
/// A healthy program's heap wanders by less than this.
constexpr std::size_t kLeastOfPart = 4 * kMiB;
/// Steady growth of less than that, but of this much, may be a slow leak.
constexpr std::size_t kLeastDoubted = kMiB;
constexpr double kSearchWalkShare = 0.03;
constexpr const char* kWrittenTensors = "tensors";

Duration checked_length(std::chrono::duration<double> length) {
  const double seconds = length.count();
  if (std::isnan(seconds) || seconds < kShortestSearch / 1.0s || seconds > kLongestSearch / 1.0s) {
    throw InvalidArgument(concat("a search takes from 0.5 seconds to a day, not ", seconds));
  }
  return std::chrono::duration_cast<Duration>(length);
}

job::ProcessId own_users_process(int pid) {
  const std::optional<job::Process> process = job::read_process(pid);
  if (pid <= 0 || !process) {
    throw InvalidArgument(concat("there is no process ", pid, ". `lowtide top` lists your jobs"));
  }
  if (process->user != ::geteuid()) {
    throw InvalidArgument(concat("process ", pid, " belongs to user ", process->user,
                                 ", and only that user can ask it anything"));
  }
  return process->id;
}

const ProcessView* find_process(const std::vector<JobView>& jobs, int pid) {
  for (const JobView& job : jobs) {
    const auto found = std::ranges::find(job.processes, pid, &ProcessView::pid);
    if (found != job.processes.end()) return &*found;
  }
  return nullptr;
}

template <typename Entry>
double rate_of(const std::vector<Entry>& entries, Trend trend) {
  double rate = 0;
  for (const Growth& each : entries) rate += each.trend == trend ? each.rate : 0;
  return rate;
}

Verdict verdict_of(const LeakReport& report, std::size_t slots) {
  const double lines = rate_of(report.lines, Trend::kGrowing);
  const double parts = rate_of(report.parts, Trend::kGrowing);
  if (lines + parts > 0) {
    const bool in_tensors = lines >= parts || report.parts.front().name == kWrittenTensors;
    return in_tensors ? Verdict::kTensors : Verdict::kOutside;
  }
  if (rate_of(report.processes, Trend::kGrowing) > 0) return Verdict::kOtherProcess;
  const bool unclear =
      rate_of(report.lines, Trend::kUnclear) + rate_of(report.parts, Trend::kUnclear) > 0;
  const bool hindered =
      report.obstacle == Obstacle::kStopped || report.obstacle == Obstacle::kTooManyBlocks;
  return unclear || hindered || slots < live::Slots::kLeastJudged ? Verdict::kCannotTell
                                                                  : Verdict::kNone;
}

}  // namespace

class LeakSearch::State {
 public:
  State(int pid, Duration length)
      : pid_(pid),
        id_(own_users_process(pid)),
        viewer_({.job_of = pid, .walk_share = kSearchWalkShare}) {
    const std::vector<JobView> jobs = viewer_.look();
    const ProcessView* process = find_process(jobs, pid);
    if (process == nullptr) {
      throw InvalidArgument(concat(
          "process ", pid, " is not managed by lowtide. Start it with `lowtide run`, or have it ",
          "call lowtide.install()"));
    }
    if (process->stopped) {
      throw InvalidArgument(concat("process ", pid, " is stopped, so nothing in it can grow"));
    }
    command_ = process->command;
    slots_ = {std::chrono::steady_clock::now(), length};
    take_reading();
  }

  bool step() {
    if (over_) return false;
    const Duration left = slots_.start + slots_.length - std::chrono::steady_clock::now();
    const Duration pause = slots_.length / static_cast<Duration::rep>(live::Slots::kCount);
    std::this_thread::sleep_for(std::min(left, std::clamp(pause, kShortestStep, kLongestStep)));
    take_reading();
    if (over_) lease_.reset();
    return !over_;
  }

  [[nodiscard]] LeakReport report() const {
    LeakReport report = ended_ ? recent_.front().second : recent_.back().second;
    if (ended_) report.obstacle = Obstacle::kEnded;
    return report;
  }

 private:
  void take_reading() {
    const bool renewed = !lease_ || lease_->renew();
    const std::vector<JobView> jobs = viewer_.look();
    const ProcessView* process = find_process(jobs, pid_);
    const std::optional<job::Process> still = job::read_process(pid_);
    ended_ = process == nullptr || !still || still->id != id_;
    const bool has_first_pool = !ended_ && !lease_ && !process->devices.empty();
    if (has_first_pool) begin_with_lines();
    const Time now = std::chrono::steady_clock::now();
    const std::size_t slot = slots_.at(now);
    over_ = ended_ || !renewed || slot == live::Slots::kCount;
    if (ended_ && !recent_.empty()) return;

    if (const std::optional<live::Findings> found = lease_ ? lease_->findings() : std::nullopt) {
      findings_ = found;
    }
    if (!ended_) sample(slot, jobs.front(), *process);
    stopped_ = stopped_ || !renewed || (!ended_ && process->stopped);
    recent_.emplace_back(now, judge(slot));
    while (recent_.size() > 1 && now - recent_[1].first > kTeardown) recent_.pop_front();
  }

  /// The search starts over if the process had no pool at first.
  void begin_with_lines() {
    lease_.emplace(live::Roster::read(), id_, slots_.length);
    slots_.start = std::chrono::steady_clock::now();
    parts_.clear();
    peers_.clear();
  }

  void sample(std::size_t slot, const JobView& job, const ProcessView& process) {
    parts_["other"].set(slot, excess(process.parts.other, findings_ ? findings_->own_bytes : 0));
    parts_["shared"].set(slot, process.parts.shared);
    parts_["mapped"].set(slot, process.parts.mapped_written);
    for (const DeviceView& device : process.devices) {
      if (!device.managed) parts_[device.name].set(slot, device.allocated);
      // It rises only as tensors from before the search are written, whatever is allocated.
      const std::size_t written = kMaxBlockSize + process.parts.tensors - device.reserved;
      if (device.name == "cpu") parts_[kWrittenTensors].set(slot, written);
    }
    std::map<int, Peer> peers;
    for (const ProcessView& other : job.processes) {
      if (other.pid == pid_ || other.pid == ::getpid()) continue;
      Peer& peer = peers[other.pid] = std::move(peers_[other.pid]);
      peer.command = other.command;
      peer.memory.set(slot, other.parts.budgeted());
    }
    peers_ = std::move(peers);
  }

  [[nodiscard]] Obstacle obstacle() const {
    if (stopped_ || (lease_ && !findings_)) return Obstacle::kStopped;
    if (!findings_) return Obstacle::kNoPool;
    return findings_->cut_short ? Obstacle::kTooManyBlocks : Obstacle::kNone;
  }

  [[nodiscard]] LeakReport judge(std::size_t count) const {
    const auto growth_of = [&](const live::SampledFloors& sampled) {
      Growth growth = sampled.floors().growth(count, slots_.seconds_each(), kLeastDoubted);
      if (growth.bytes < kLeastOfPart) {
        growth.trend = growth.trend == Trend::kGrowing ? Trend::kUnclear : Trend::kFlat;
      }
      return growth;
    };
    LeakReport report{.obstacle = obstacle(),
                      .command = command_,
                      .seconds = static_cast<double>(count) * slots_.seconds_each()};
    if (findings_) {
      report.allocations = findings_->allocations;
      report.lines = findings_->lines;
    }
    for (const auto& [name, part] : parts_) {
      const Growth growth = growth_of(part);
      const Trend least = name == kWrittenTensors ? Trend::kGrowing : Trend::kLevelled;
      if (growth.trend >= least) report.parts.push_back({growth, name});
    }
    for (const auto& [pid, peer] : peers_) {
      const Growth growth = growth_of(peer.memory);
      if (growth.trend == Trend::kGrowing) report.processes.push_back({growth, pid, peer.command});
    }
    std::ranges::sort(report.parts, live::matters_more);
    std::ranges::sort(report.processes, live::matters_more);
    report.verdict = verdict_of(report, count);
    return report;
  }

  struct Peer {
    std::string command;
    live::SampledFloors memory;
  };

  const int pid_;
  const job::ProcessId id_;
  Viewer viewer_;
  std::string command_;
  std::optional<live::Lease> lease_;
  live::Slots slots_{};
  std::optional<live::Findings> findings_;
  std::map<std::string, live::SampledFloors> parts_;
  std::map<int, Peer> peers_;
  /// The first is from just before any teardown could have begun.
  std::deque<std::pair<Time, LeakReport>> recent_;
  bool stopped_ = false;
  bool ended_ = false;
  bool over_ = false;
};

LeakSearch::LeakSearch(int pid, std::chrono::duration<double> length)
    : state_(std::make_unique<State>(pid, checked_length(length))) {}

LeakSearch::~LeakSearch() = default;

bool LeakSearch::step() { return state_->step(); }

LeakReport LeakSearch::report() const { return state_->report(); }

}  // namespace lowtide
