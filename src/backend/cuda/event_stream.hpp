#pragma once

#include <atomic>
#include <deque>
#include <optional>

#include "backend/backend.hpp"
#include "backend/cuda/driver.hpp"
#include "base/lock.hpp"
#include "lowtide/stream.hpp"

namespace lowtide::cuda {

/// A CUDA stream as a timeline: a commit records an event, which ends a tick.
///
/// Work goes to the stream behind the pool's back, so there is always a tick being recorded. No
/// event is made until someone needs to know, so a stream that reuses its own blocks costs nothing.
class EventStream final : public EagerStream {
 public:
  EventStream(const Context& context, StreamHandle handle) : context_(context), handle_(handle) {}
  ~EventStream() override;

  /// From now on the handle is only a name, and each tick covers all of the device's work.
  void mark_transient();
  [[nodiscard]] bool transient() const { return transient_; }

  [[nodiscard]] Tick recording() const noexcept override { return recording_.load(); }
  [[nodiscard]] Tick submitted() const noexcept override { return submitted_.load(); }
  [[nodiscard]] Tick completed() const noexcept override;
  [[nodiscard]] bool commits_anywhere() const noexcept override { return true; }

  /// Throws Error, as it does if the stream is being captured.
  void commit() override;
  /// As `commit`, for a stream whose ticks are another timeline's. It ends `tick` and all before.
  void commit_through(Tick tick);
  /// With no timeout, a transient stream leaves the wait to the driver, and may throw Error.
  bool wait(Tick tick, std::chrono::nanoseconds timeout) override;

 private:
  struct Mark {
    Tick tick = 0;
    EventHandle event = nullptr;
  };

  /// Ends the chosen tick, or else the one that is being recorded.
  void end_tick(std::optional<Tick> chosen);
  void add_mark(Tick tick) REQUIRES(lock_);
  /// Ends a tick by waiting for the whole device.
  void synchronize(Tick tick);
  void record(EventHandle event) REQUIRES(lock_);
  void require_no_capture() const;
  /// Returns false if the device is lost.
  bool poll() const noexcept;

  const Context context_;
  const Driver& api_ = context_.api();
  StreamHandle handle_;
  std::atomic<Tick> recording_ = 1;
  std::atomic<Tick> submitted_ = 0;
  std::atomic<bool> transient_ = false;

  mutable Lock lock_{Rank::kDriver};
  mutable std::atomic<Tick> completed_ = 0;
  /// Those before `first_open_` have completed, and their events are spare.
  mutable std::deque<Mark> marks_ GUARDED_BY(lock_);
  mutable std::size_t first_open_ GUARDED_BY(lock_) = 0;
};

}  // namespace lowtide::cuda
