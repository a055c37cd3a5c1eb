#include "live/line_tracker.hpp"

#include <algorithm>
#include <cmath>

namespace lowtide::live {
namespace {

/// Less than this from one line, in a whole search, is not worth a word.
constexpr std::size_t kLeastOfLine = 256 * kKiB;
/// A stack's floors only choose among the stacks of a line, so they can be coarse.
constexpr std::size_t kSlotsOfStack = 20;
/// No pool's blocks are smaller.
constexpr std::size_t kSmallestBlock = 64;
/// A node of a hash map, with its share of the present and the outgrown tables.
constexpr std::size_t kBytesOfRecord = 56;

Level changed_by(Level level, std::size_t size, std::int64_t blocks) {
  return {level.bytes + blocks * static_cast<std::int64_t>(std::max(size, kSmallestBlock)),
          level.blocks + blocks};
}

double mean_size(const Growth& growth) {
  return static_cast<double>(growth.bytes) / static_cast<double>(growth.blocks);
}

// A full queue seems to grow until all of its blocks are from the search, but older blocks go at
// the same rate. Their line is unknown, so they count against the lines that are most like them.
void discount(std::vector<GrownLine>& lines, const Growth& replaced) {
  std::ranges::sort(lines, {}, [&](const Growth& line) {
    return std::abs(std::log(line.rate / replaced.rate)) +
           std::abs(std::log(mean_size(line) / mean_size(replaced)));
  });
  double left = replaced.rate;
  for (GrownLine& line : lines) {
    if (line.trend != replaced.trend && replaced.trend != Trend::kGrowing) continue;
    const double taken = std::min(left, line.rate);
    const double kept = 1 - taken / line.rate;
    left -= taken;
    line.rate -= taken;
    line.bytes = scale(line.bytes, kept);
    line.blocks = std::max<std::size_t>(1, scale(line.blocks, kept));
    if (kept < 0.25 || line.bytes < kLeastOfLine) line.trend = Trend::kFlat;
  }
  std::erase_if(lines, [](const Growth& line) { return line.trend == Trend::kFlat; });
}

}  // namespace

LineTracker::LineTracker(Duration length, std::unique_ptr<CallSites> sites, Clock clock)
    : clock_(clock ? std::move(clock) : &std::chrono::steady_clock::now),
      slots_{clock_(), length},
      sites_(std::move(sites)) {}

Tracer& LineTracker::tracer(const std::string& device) {
  const LockGuard guard(lock_);
  return devices_.try_emplace(device, *this).first->second;
}

std::size_t LineTracker::slot_now() const { return slots_.at(clock_()); }

template <typename Work>
void LineTracker::follow(const Work& work) noexcept {
  const LockGuard guard(lock_);
  try {
    if (!cut_at_) work();
  } catch (const std::exception&) {
    cut_at_ = slot_now();
  }
}

LineTracker::Stack& LineTracker::current_stack(Device& device) {
  const std::uint64_t fingerprint = sites_ ? sites_->fingerprint() : 0;
  Stack& stack = device.stacks[fingerprint];
  if (stack.line != nullptr) return stack;
  const std::vector<Frame> frames = fingerprint != 0 ? sites_->frames() : std::vector<Frame>{};
  for (const Frame& frame : frames) stack.frames.push_back(&*frames_.insert(frame).first);
  stack.line = &device.lines[frames.empty() ? Frame{} : frames[own_frame(frames)]];
  stack.line->stacks.push_back(&stack);
  return stack;
}

void LineTracker::Device::on_allocated(Address block, std::size_t size, StreamId /*stream*/,
                                       PrivatePool /*owner*/) noexcept {
  tracker.follow([&] {
    Stack& stack = tracker.current_stack(*this);
    blocks[block] = &stack;
    most_blocks = std::max(most_blocks, blocks.size());
    stack.level = changed_by(stack.level, size, 1);
    stack.line->level = changed_by(stack.line->level, size, 1);
    changed.push_back(&stack);
    ++tracker.allocations_;
    if (blocks.size() > kMostBlocks || stacks.size() > kMostStacks) {
      tracker.cut_at_ = tracker.slot_now();
    }
  });
}

void LineTracker::Device::on_freed(Address block, std::size_t size) noexcept {
  tracker.follow([&] {
    const auto known = blocks.extract(block);
    if (known.empty()) {
      replaced.level = changed_by(replaced.level, size, 1);
      replaced.floors.set(tracker.slot_now(), replaced.level);
      return;
    }
    Stack& stack = *known.mapped();
    stack.level = changed_by(stack.level, size, -1);
    stack.line->level = changed_by(stack.line->level, size, -1);
    changed.push_back(&stack);
  });
}

void LineTracker::Device::on_counters(const Stats& /*stats*/, const Gauge& /*gauge*/) noexcept {
  tracker.follow([&] {
    const std::size_t slot = tracker.slot_now();
    for (Stack* stack : changed) {
      stack->floors.set(slot / kSlotsOfStack, stack->level);
      stack->line->floors.set(slot, stack->line->level);
    }
    changed.clear();
  });
}

std::vector<GrownLine> LineTracker::grown_lines(const Device& device, std::size_t count) const {
  const auto judge = [&](const Tally& tally) {
    return tally.floors.growth(count, slots_.seconds_each(), kLeastOfLine);
  };
  const auto kept = [&](const Stack* stack) {
    return std::pair(stack->floors.lowest_since(excess(count / kSlotsOfStack, 1)),
                     stack->level.bytes);
  };
  std::vector<GrownLine> lines;
  for (const auto& [frame, line] : device.lines) {
    if (std::cmp_less(line.level.bytes, kLeastOfLine)) continue;
    GrownLine grown{judge(line), "", frame, {}};
    if (grown.trend == Trend::kFlat) continue;
    for (const Frame* each : std::ranges::max(line.stacks, {}, kept)->frames) {
      grown.stack.push_back(*each);
    }
    lines.push_back(std::move(grown));
  }
  const Growth replaced = judge(device.replaced);
  if (replaced.trend != Trend::kFlat) discount(lines, replaced);
  return lines;
}

Findings LineTracker::findings() {
  const LockGuard guard(lock_);
  Findings findings{.allocations = allocations_, .cut_short = cut_at_.has_value()};
  for (const auto& [name, device] : devices_) {
    findings.own_bytes += device.most_blocks * kBytesOfRecord;
    for (GrownLine& line : grown_lines(device, cut_at_.value_or(slot_now()))) {
      line.device = name;
      findings.lines.push_back(std::move(line));
    }
  }
  std::ranges::sort(findings.lines, matters_more);
  return findings;
}

}  // namespace lowtide::live
