#include "backend/sim/all_work.hpp"

namespace lowtide::sim {

void AllWork::add(const std::shared_ptr<SimStream>& stream) {
  const LockGuard guard(lock_);
  std::erase_if(streams_, [](const auto& each) { return each.expired(); });
  streams_.push_back(stream);
}

Tick AllWork::completed() const noexcept {
  const LockGuard guard(lock_);
  for (; !open_.empty(); open_.pop_front()) {
    const std::shared_ptr<SimStream> stream = open_.front().stream.lock();
    if (stream && stream->completed() < open_.front().awaited) return open_.front().own - 1;
  }
  return submitted_;
}

// A stream that commits anywhere stands for one whose work is on the device as soon as recorded.
void AllWork::commit() {
  const LockGuard guard(lock_);
  for (const auto& each : streams_) {
    const std::shared_ptr<SimStream> stream = each.lock();
    if (!stream) continue;
    if (stream->commits_anywhere() && stream->recording() > stream->submitted()) stream->commit();
    open_.push_back({submitted_ + 1, each, stream->submitted()});
  }
  ++submitted_;
}

bool AllWork::wait(Tick tick, std::chrono::nanoseconds timeout) {
  const LockGuard guard(lock_);  // A simulated wait takes no real time.
  for (; !open_.empty() && open_.front().own <= tick; open_.pop_front()) {
    const std::shared_ptr<SimStream> stream = open_.front().stream.lock();
    // The clock could not hold a wait without end.
    const auto bounded = std::min<std::chrono::nanoseconds>(timeout, std::chrono::hours(1));
    if (stream && !stream->wait(open_.front().awaited, bounded)) return false;
  }
  return true;
}

}  // namespace lowtide::sim
