#pragma once

#include <cstdint>

#include "base/clock.hpp"

namespace lowtide {

/// How often the background thread runs the collector of a pool that has cache. It polls, because
/// waking it would put a system call on the warm path.
inline constexpr Duration kCollectInterval = std::chrono::milliseconds(250);

/// The background thread, as a pool sees it. A pool's lock is held during both calls.
class Scheduler {
 public:
  virtual ~Scheduler() = default;

  /// Starts the thread, unless this process has it already.
  virtual void start() noexcept = 0;
  /// Starts it, or ends its sleep.
  virtual void wake() noexcept = 0;
};

/// When a pool's background work is due.
struct Schedule {
  Scheduler* scheduler = nullptr;  ///< Null for a pool with a clock of its own.
  /// The time between readings of the budget that the thread has been asked to keep.
  Duration look_interval = Duration::max();
  Time next_collection;
  Time next_report;  ///< To the pool's boards.
  /// For a trace: the use outside the pool as of the last walk, and when the next one may be.
  std::size_t outside_seen = 0;
  std::size_t most_outside_seen = 0;
  Time next_outside_walk;
  /// When the count of allocations and frees last changed, and what it was.
  Time quiet_since;
  std::uint64_t operations_seen = 0;
};

}  // namespace lowtide
