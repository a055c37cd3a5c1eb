#pragma once

#include <algorithm>
#include <thread>

#include "base/bytes.hpp"
#include "base/clock.hpp"

namespace lowtide {

/// How quickly others can fill the host's free memory, and so how long a reading of it holds.
class FillRate {
 public:
  /// The background thread looks no more often than this, and may be late by as much again.
  static constexpr Duration kShortestLook = std::chrono::milliseconds(10);

  static Duration time_for_one_thread(std::size_t room) {
    return std::chrono::microseconds(std::min(room, kMaxBlockSize) / (kPerMillisecond / 1000));
  }
  [[nodiscard]] Duration time_for(std::size_t room) const {
    return time_for_one_thread(room / threads_);
  }

  /// With less room than this, no look is sure to come in time: from 320 MiB to 1.25 GiB.
  [[nodiscard]] std::size_t short_room() const {
    constexpr auto kMilliseconds = 2 * kShortestLook / std::chrono::milliseconds(1);
    return kMilliseconds * kPerMillisecond * threads_;
  }

 private:
  /// One thread has been measured at 14 GiB a second, on huge pages.
  static constexpr std::size_t kPerMillisecond = 16 * kMiB;
  /// Beyond a few threads, the kernel's locks and the memory bus set the pace.
  static constexpr unsigned kMostThreads = 4;

  std::size_t threads_ = std::clamp(std::thread::hardware_concurrency(), 1U, kMostThreads);
};

}  // namespace lowtide
