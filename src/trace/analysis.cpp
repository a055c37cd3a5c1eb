#include "lowtide/analysis.hpp"

#include <algorithm>
#include <map>
#include <utility>

#include "backend/host/host_backend.hpp"
#include "trace/decoder.hpp"
#include "trace/verdict.hpp"

namespace lowtide {
namespace {

using Kind = TraceEvent::Kind;

/// For all devices together. Each stretch keeps up to four samples and one mark.
constexpr std::uint64_t kStretches = 4000;
constexpr std::size_t kMaxStages = 500;

bool is_stage(const TraceEvent& event) {
  return event.kind == Kind::kBeginStage || event.kind == Kind::kEndStage;
}

bool is_block(const TraceEvent& event) {
  return event.kind == Kind::kLive || event.kind == Kind::kAllocate || event.kind == Kind::kFree;
}

/// Follows one device through its events, in stretches of equal length.
class Timeline {
 public:
  Timeline(const TraceDevice& device, std::uint64_t stretches)
      : stretch_length_(device.events / stretches + 1) {}

  void on_event(const TraceEvent& event, const trace::Decoder::Device& device, Moment moment) {
    // The blocks from the start make one sample, and so do a block and the state that it causes.
    const bool merges = event.kind == Kind::kLive || event.kind == Kind::kBounds ||
                        (event.kind == Kind::kState && after_block_);
    if (!merges && events_ > 0) commit();
    if (!merges) current_.moment = moment;
    after_block_ = is_block(event) || (after_block_ && event.kind == Kind::kBounds);
    current_.live = device.live;
    current_.state = device.state;
    current_.bounds = device.bounds;
    ++events_;
    if (event.kind == Kind::kPressure || event.kind == Kind::kFailure) mark(event);
  }

  /// How many of the device's events lead up to the peak.
  [[nodiscard]] std::uint64_t events_to_peak() const { return events_to_peak_; }

  DeviceAnalysis finish() {
    commit();
    end_stretch();
    return std::move(result_);
  }

 private:
  struct Kept {
    std::uint64_t order = 0;
    Sample sample;
  };
  enum Extreme : std::uint8_t { kLeastLive, kMostLive, kMostReserved, kLast };

  void commit() {
    if (events_to_peak_ == 0 || current_.live > result_.peak.live) {
      result_.peak = current_;
      events_to_peak_ = events_;
    }
    const auto keep_if = [&](Extreme extreme, bool better) {
      if (better || !stretch_open_) kept_[extreme] = {events_, current_};
    };
    keep_if(kLeastLive, current_.live < kept_[kLeastLive].sample.live);
    keep_if(kMostLive, current_.live > kept_[kMostLive].sample.live);
    keep_if(kMostReserved, current_.state.reserved > kept_[kMostReserved].sample.state.reserved);
    stretch_open_ = true;
    if (events_ >= stretch_end_) end_stretch();
  }

  void end_stretch() {
    if (!std::exchange(stretch_open_, false)) return;
    kept_[kLast] = {events_, current_};
    std::ranges::sort(kept_, {}, &Kept::order);
    for (std::size_t index = 0; index < kept_.size(); ++index) {
      const bool repeated = index > 0 && kept_[index].order == kept_[index - 1].order;
      if (!repeated) result_.samples.push_back(kept_[index].sample);
    }
    stretch_end_ = events_ + stretch_length_;
    marked_ = false;
  }

  void mark(const TraceEvent& event) {
    const Mark mark{current_.moment, event.size, event.kind == Kind::kFailure};
    ++(mark.failed ? result_.failures : result_.pressure_events);
    if (mark.failed) {
      result_.last_failure = current_;
      result_.last_refused = event.size;
    }
    if (!std::exchange(marked_, true)) result_.marks.push_back(mark);
    if (mark.failed) result_.marks.back() = mark;
  }

  std::uint64_t stretch_length_;
  std::uint64_t stretch_end_ = 0;
  std::uint64_t events_ = 0;
  std::uint64_t events_to_peak_ = 0;
  bool after_block_ = true;
  bool stretch_open_ = false;
  bool marked_ = false;
  Sample current_;
  std::array<Kept, 4> kept_;
  DeviceAnalysis result_;
};

/// Keeps the longest stages.
class Stages {
 public:
  void on_event(const TraceEvent& event, Moment moment) {
    if (event.kind == Kind::kEndStage) {
      if (auto stage = open_.extract(event.block)) keep(std::move(stage.mapped()), moment);
    } else if (++count_; open_.size() < trace::kMaxOpenStages) {
      const auto depth = static_cast<std::uint32_t>(open_.size());
      open_.emplace(event.block, StageSpan{std::string(event.text), moment, moment, depth});
    }
  }

  void finish(Analysis& analysis) {
    for (auto& [number, stage] : open_) keep(std::move(stage), analysis.end);
    thin();
    std::ranges::sort(kept_, {}, [](const StageSpan& s) { return std::pair(s.begin, s.depth); });
    analysis.stages = std::move(kept_);
    analysis.stage_count = count_;
  }

 private:
  void keep(StageSpan stage, Moment end) {
    stage.end = end;
    kept_.push_back(std::move(stage));
    if (kept_.size() == 2 * kMaxStages) thin();
  }

  void thin() {
    std::ranges::sort(kept_, std::greater{}, [](const StageSpan& s) { return s.end - s.begin; });
    kept_.resize(std::min(kept_.size(), kMaxStages));
  }

  std::map<std::uint64_t, StageSpan> open_;
  std::vector<StageSpan> kept_;
  std::uint64_t count_ = 0;
};

/// The second pass, which takes each device only as far as its peak.
void find_sites_at_peak(const Trace& trace, std::vector<std::uint64_t> events_left,
                        Analysis& analysis) {
  std::vector<std::map<std::uint32_t, SiteShare>> shares(events_left.size());
  auto unfinished = std::ranges::count_if(events_left, [](std::uint64_t n) { return n > 0; });
  trace::Decoder decoder(trace.data().content);
  for (const TraceEvent* event = decoder.next(); event != nullptr && unfinished > 0;
       event = decoder.next()) {
    if (is_stage(*event) || events_left.at(event->device) == 0) continue;
    if (--events_left[event->device] == 0) --unfinished;
    if (!is_block(*event)) continue;
    SiteShare& share = shares[event->device][event->origin.site];
    const bool freed = event->kind == Kind::kFree;
    share = {event->origin.site, freed ? share.bytes - event->size : share.bytes + event->size,
             freed ? share.blocks - 1 : share.blocks + 1};
  }
  for (std::size_t index = 0; index < shares.size(); ++index) {
    std::vector<SiteShare>& at_peak = analysis.devices[index].at_peak;
    for (const auto& [site, share] : shares[index]) {
      if (share.blocks > 0) at_peak.push_back(share);
    }
    std::ranges::stable_sort(at_peak, std::greater{}, &SiteShare::bytes);
  }
}

void add_verdict(const Trace& trace, std::uint32_t index, const trace::Lows& lows, Moment end,
                 DeviceAnalysis& device) {
  trace::Evidence evidence{.device = trace.devices()[index],
                           .analysis = device,
                           .recorded_by_lowtide = trace.source() == "lowtide"};
  if (const std::optional<trace::Rise> rise = lows.rise()) {
    evidence.growth = trace::explain(trace, index, *rise);
  }
  if (evidence.device.name == host::kDeviceName) {
    device.outside_pool = trace.data().outside_looks;
    for (const OutsideLook& look : device.outside_pool) {
      evidence.outside_pool = std::max(evidence.outside_pool, look.other);
    }
    evidence.outside_growth = trace::outside_growth(trace, end);
  }
  device.verdict = trace::judge(evidence);
  if (evidence.growth && device.verdict.cause == Cause::kSteadyGrowth) {
    device.grown = std::move(evidence.growth->kept);
  }
}

}  // namespace

Analysis analyse(const Trace& trace) {
  std::vector<Timeline> timelines;
  std::vector<trace::Lows> lows;
  for (const TraceDevice& device : trace.devices()) {
    timelines.emplace_back(device, kStretches / trace.devices().size());
    lows.emplace_back(device);
  }
  Analysis analysis;
  Stages stages;
  const bool timed = trace.timed();
  trace::Decoder decoder(trace.data().content);
  while (const TraceEvent* event = decoder.next()) {
    const bool counts = event->kind == Kind::kAllocate || event->kind == Kind::kFree;
    analysis.end = timed ? event->time : analysis.end + (counts ? 1 : 0);
    if (is_stage(*event)) {
      stages.on_event(*event, analysis.end);
    } else {
      const trace::Decoder::Device& device = decoder.device(event->device);
      timelines.at(event->device).on_event(*event, device, analysis.end);
      lows[event->device].on_event(*event, device.live);
    }
  }
  stages.finish(analysis);

  std::vector<std::uint64_t> events_to_peak;
  for (std::uint32_t index = 0; index < timelines.size(); ++index) {
    DeviceAnalysis& device = analysis.devices.emplace_back(timelines[index].finish());
    add_verdict(trace, index, lows[index], analysis.end, device);
    events_to_peak.push_back(timelines[index].events_to_peak());
  }
  find_sites_at_peak(trace, std::move(events_to_peak), analysis);
  return analysis;
}

}  // namespace lowtide
