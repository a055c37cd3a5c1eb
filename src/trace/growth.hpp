// Finds memory that rises all through a trace, and the evidence on whether that is a leak.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "lowtide/analysis.hpp"

namespace lowtide::trace {

/// A stretch over which the least that stays live keeps rising.
struct Rise {
  std::uint64_t begin = 0;  ///< Like `end`, a count of the device's allocations.
  std::uint64_t end = 0;
  std::uint64_t bytes = 0;
  std::uint64_t blocks = 0;  ///< How many more stay live.
};

/// Follows the lows of one device. Its clock is the count of allocations, so that neither imports
/// nor pauses nor the frees at exit have any length.
class Lows {
 public:
  explicit Lows(const TraceDevice& device) : device_(device) {}

  void on_event(const TraceEvent& event, std::uint64_t live);
  /// Only a rise that is large enough to matter, fairly even, and has not stopped.
  [[nodiscard]] std::optional<Rise> rise() const;

 private:
  struct Low {
    std::uint64_t bytes = UINT64_MAX;
    std::uint64_t blocks = UINT64_MAX;
  };
  static constexpr std::size_t kSlices = 160;

  [[nodiscard]] Low least(std::size_t first, std::size_t last) const;
  [[nodiscard]] std::optional<Rise> rise_over(std::size_t first, std::size_t last) const;

  const TraceDevice& device_;
  std::uint64_t allocations_ = 0;
  std::uint64_t blocks_ = 0;
  std::array<Low, kSlices> lows_;
};

/// What a rise consists of.
struct Growth {
  enum class Kind : std::uint8_t {
    kOnePass,       ///< No more than one pass through the model explains.
    kLoading,       ///< Blocks of several sizes, and no sign of steps.
    kLargerBlocks,  ///< No more blocks, but several that get larger.
    kLargerBlock,   ///< One that is replaced by ever larger ones.
    kMoreBlocks,    ///< Step after step leaves blocks behind.
  };

  Kind kind;
  Rise rise;
  /// The blocks that were allocated during the rise and are live at its end, the largest first.
  std::vector<SiteShare> kept;
};

/// Reads the trace again, up to the end of the rise.
Growth explain(const Trace& trace, std::uint32_t device, const Rise& rise);

/// How much the process's memory outside the pools rose while the job worked, if it rose again and
/// again and had not stopped. Otherwise 0.
std::uint64_t outside_growth(const Trace& trace, Moment end);

}  // namespace lowtide::trace
