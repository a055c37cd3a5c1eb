#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "base/bytes.hpp"
#include "base/clock.hpp"
#include "lowtide/leaks.hpp"

namespace lowtide::live {

/// A search's time, in equal slots.
struct Slots {
  static constexpr std::size_t kCount = 120;
  /// Fewer than this show no trend.
  static constexpr std::size_t kLeastJudged = 18;

  Time start;
  Duration length;

  /// From 0 to kCount, which is for all that comes after the search.
  [[nodiscard]] std::size_t at(Time time) const;
  [[nodiscard]] double seconds_each() const;
};

/// An amount of memory, relative to the start of the search.
struct Level {
  std::int64_t bytes = 0;
  std::int64_t blocks = 0;
};

/// The lowest level in each slot. Temporaries come and go above it, so only what stays raises it.
class Floors {
 public:
  /// The level holds from now on. Slots come in order.
  void set(std::size_t slot, Level level);
  [[nodiscard]] Level level() const { return level_; }
  /// The lowest level from `first` until now.
  [[nodiscard]] std::int64_t lowest_since(std::size_t first) const;

  /// Judges the first `count` slots. Growth of less than `least` bytes is flat.
  [[nodiscard]] Growth growth(std::size_t count, double seconds_each, std::size_t least) const;

 private:
  std::vector<Level> lowest_;
  Level level_;
};

/// The floors of a figure that is only read now and then, relative to its first reading.
class SampledFloors {
 public:
  void set(std::size_t slot, std::size_t bytes) {
    if (!first_) first_ = bytes;
    floors_.set(slot, {.bytes = difference(bytes, *first_)});
  }
  [[nodiscard]] const Floors& floors() const { return floors_; }

 private:
  std::optional<std::size_t> first_;
  Floors floors_;
};

/// The order of a report's lists.
bool matters_more(const Growth& first, const Growth& second);

}  // namespace lowtide::live
