#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <string>
#include <utility>

#include "base/lock.hpp"
#include "base/log.hpp"
#include "lowtide/stream.hpp"

namespace lowtide::metal {

/// A stream's ticks. This is all that a completion handler shares with the rest of lowtide, so a
/// handler is safe after its stream, heap and pool are gone.
class Progress {
 public:
  Progress() = default;
  ~Progress() {
    if (!failure_.empty()) say(failure_);
  }

  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;

  [[nodiscard]] Tick recording() const noexcept { return recording_; }
  [[nodiscard]] Tick submitted() const noexcept { return submitted_; }
  [[nodiscard]] Tick completed() const noexcept { return completed_; }

  void begin_operation() noexcept { recording_ = submitted_ + 1; }

  void submit() {
    const LockGuard guard(lock_);
    finished_.push_back(false);
    ++submitted_;
  }

  /// Command buffers may finish in any order. `failure` is empty for one that succeeded.
  void finish(Tick tick, std::string failure) noexcept {
    const LockGuard guard(lock_);
    if (failure_.empty()) failure_ = std::move(failure);
    finished_[tick - completed_ - 1] = true;
    for (; !finished_.empty() && finished_.front(); finished_.pop_front()) ++completed_;
    advanced_.notify_all();
  }

  bool wait(Tick tick, std::chrono::nanoseconds timeout) {
    assert_may_block();
    const LockGuard guard(lock_);
    return advanced_.wait_for(lock_, std::min(timeout, kLongestWait),
                              [&] { return completed_ >= tick; });
  }

  /// The first failure since the last call, or nothing.
  std::string take_failure() {
    const LockGuard guard(lock_);
    return std::exchange(failure_, {});
  }

 private:
  /// As good as for ever, and its deadline does not overflow.
  static constexpr std::chrono::nanoseconds kLongestWait = std::chrono::years(100);

  std::atomic<Tick> recording_ = 0;
  std::atomic<Tick> submitted_ = 0;
  std::atomic<Tick> completed_ = 0;
  Lock lock_{Rank::kLeaf};
  std::condition_variable_any advanced_;
  /// For each submitted tick after the completed one.
  std::deque<bool> finished_ GUARDED_BY(lock_);
  std::string failure_ GUARDED_BY(lock_);
};

}  // namespace lowtide::metal
