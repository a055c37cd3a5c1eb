#pragma once

#include <chrono>
#include <ctime>
#include <functional>

namespace lowtide {

using Time = std::chrono::steady_clock::time_point;
using Duration = std::chrono::steady_clock::duration;

/// Tells the time. A pool that is given one of its own has no background thread, so that tests and
/// replays are deterministic: they call `collect` themselves.
using Clock = std::function<Time()>;

/// The processor time that the calling thread has used.
inline Duration thread_time() {
  timespec time{};
  ::clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

}  // namespace lowtide
