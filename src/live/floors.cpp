// Tells a leak from a warm-up, a cache and noise.
//
// What has *stayed* at a slot is the lowest level from then on, which can only rise. The first
// sixth of the slots is left out, since that is when a loop replaces the tensors of its last step.
// So is the last sixth, whose blocks have not yet had the time to be freed. A leak rises in each
// third of the rest, does not slow down much, and is still rising at the end.
#include "live/floors.hpp"

#include <algorithm>
#include <cmath>
#include <span>
#include <utility>

#include "base/bytes.hpp"

namespace lowtide::live {
namespace {

/// 64 MiB an hour, in bytes a second.
constexpr double kLeastRate = 64.0 * kMiB / 3600;
/// A job may pause for this many seconds, as for its disk, and not have stopped growing.
constexpr double kHiccup = 0.5;
/// The lowest of many random levels also rises, but in fewer steps than this.
constexpr std::size_t kStepsBeyondChance = 8;

class Staircase {
 public:
  Staircase(std::vector<Level> floors, double seconds_each)
      : floors_(std::move(floors)),
        stayed_(floors_),
        begin_(floors_.size() / 6),
        end_(last() - begin_),
        slack_(std::max(floors_.size() / 12, static_cast<std::size_t>(kHiccup / seconds_each))) {
    for (std::size_t slot = last(); slot-- > 0;) {
      if (stayed_[slot + 1].bytes < stayed_[slot].bytes) stayed_[slot] = stayed_[slot + 1];
    }
    // The smallest rises are noise, or something else's.
    for (std::size_t slot = begin_ + 1; slot <= last(); ++slot) {
      if (rise(slot - 1, slot) * 4 * static_cast<double>(span()) > judged()) steps_.push_back(slot);
    }
  }

  [[nodiscard]] std::size_t span() const { return end_ - begin_; }
  [[nodiscard]] double judged() const { return rise(begin_, end_); }
  [[nodiscard]] Level at_end() const { return stayed_.back(); }

  [[nodiscard]] Trend trend() const {
    const double first = rise(begin_, begin_ + span() / 3);
    const double third = rise(end_ - span() / 3, end_);
    const double least = judged() / 10;
    if (is_chance()) return Trend::kFlat;
    if (has_stopped(last())) return Trend::kLevelled;
    const bool slowed = third < std::max(least, first / 3) || has_stopped(end_);
    if (slowed) return rise(end_, last()) < judged() / 8 ? Trend::kLevelled : Trend::kUnclear;
    return std::min(first, judged() - first - third) < least ? Trend::kUnclear : Trend::kGrowing;
  }

 private:
  [[nodiscard]] std::size_t last() const { return floors_.size() - 1; }
  [[nodiscard]] double rise(std::size_t from, std::size_t to) const {
    return static_cast<double>(stayed_[to].bytes - stayed_[from].bytes);
  }

  /// Whether the wait since the last step is far longer than any between two steps.
  [[nodiscard]] bool has_stopped(std::size_t now) const {
    std::size_t latest = begin_;
    std::size_t longest = 0;
    for (const std::size_t step : steps_) {
      if (step <= now) longest = std::max(longest, step - std::exchange(latest, step));
    }
    return now - latest > 2 * longest + slack_;
  }

  /// Whether the level only swings, and has been low a few times.
  [[nodiscard]] bool is_chance() const {
    const auto judged_steps = std::ranges::upper_bound(steps_, end_) - steps_.begin();
    if (std::cmp_greater_equal(judged_steps, kStepsBeyondChance)) return false;
    std::size_t far_above = 0;
    for (std::size_t slot = begin_; slot < end_; ++slot) {
      const auto above = static_cast<double>(floors_[slot].bytes - stayed_[slot].bytes);
      if (above > judged() / 2) ++far_above;
    }
    return far_above > span() / 4;
  }

  const std::vector<Level> floors_;
  std::vector<Level> stayed_;
  const std::size_t begin_;
  const std::size_t end_;
  const std::size_t slack_;
  std::vector<std::size_t> steps_;
};

}  // namespace

std::size_t Slots::at(Time time) const {
  const double share = std::chrono::duration<double>(time - start) / length;
  return static_cast<std::size_t>(std::clamp(share, 0.0, 1.0) * kCount);
}

double Slots::seconds_each() const {
  return std::chrono::duration<double>(length).count() / kCount;
}

void Floors::set(std::size_t slot, Level level) {
  if (slot >= lowest_.size()) lowest_.resize(slot + 1, level_);
  if (level.bytes < lowest_.back().bytes) lowest_.back() = level;
  level_ = level;
}

std::int64_t Floors::lowest_since(std::size_t first) const {
  std::int64_t lowest = level_.bytes;
  for (const Level& each : std::span(lowest_).subspan(std::min(first, lowest_.size()))) {
    lowest = std::min(lowest, each.bytes);
  }
  return lowest;
}

Growth Floors::growth(std::size_t count, double seconds_each, std::size_t least) const {
  if (count < Slots::kLeastJudged) return {};
  std::vector<Level> floors = lowest_;
  floors.resize(count, level_);
  const Staircase stairs(std::move(floors), seconds_each);
  const double rate = stairs.judged() / (static_cast<double>(stairs.span()) * seconds_each);
  // What is live at the end includes temporaries, and the rate overstates growth that has stopped.
  const Level end = stairs.at_end();
  const double bytes =
      std::min(static_cast<double>(end.bytes), rate * static_cast<double>(count) * seconds_each);
  if (rate < kLeastRate || bytes < static_cast<double>(least)) return {};
  const double blocks = static_cast<double>(end.blocks) * bytes / static_cast<double>(end.bytes);
  return {.trend = stairs.trend(),
          .bytes = static_cast<std::uint64_t>(bytes),
          .blocks = static_cast<std::uint64_t>(std::ceil(blocks)),
          .rate = rate};
}

bool matters_more(const Growth& first, const Growth& second) {
  return std::pair(first.trend, first.rate) > std::pair(second.trend, second.rate);
}

}  // namespace lowtide::live
