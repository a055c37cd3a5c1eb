#include "backend/cuda/event_stream.hpp"

#include <algorithm>
#include <thread>

namespace lowtide::cuda {
namespace {

using namespace std::chrono_literals;

constexpr unsigned kEventWithoutTiming = 2;

// The driver's own waits have no deadline, so this one polls. The device idles from the end of the
// work to the end of the nap, which therefore stays short.
constexpr auto kShortestNap = 5us;
constexpr auto kLongestNap = 200us;

}  // namespace

EventStream::~EventStream() {
  if (marks_.empty()) return;
  const ContextGuard in_context(context_);
  for (const Mark& mark : marks_) driver().cuEventDestroy_v2(mark.event);
}

void EventStream::mark_transient() {
  if (transient_) return;
  const std::scoped_lock guard(mutex_);  // A commit may be using the handle.
  transient_ = true;
}

Tick EventStream::completed() const noexcept {
  poll();
  return completed_;
}

bool EventStream::poll() const noexcept {
  if (completed_ >= submitted_) return true;
  const std::scoped_lock guard(mutex_);
  const RelaxedCaptureGuard in_context(context_);
  for (; first_open_ < marks_.size(); ++first_open_) {
    const Result result = driver().cuEventQuery(marks_[first_open_].event);
    if (result != Result::kSuccess) return result == Result::kNotReady;
    completed_ = std::max(completed_.load(), marks_[first_open_].tick);
  }
  return true;
}

void EventStream::commit() {
  const RelaxedCaptureGuard in_context(context_);
  std::unique_lock guard(mutex_);
  // First, so that a block freed from here on waits for a later tick than this event's.
  const Tick tick = recording_++;
  if (transient_ && driver().cuCtxRecordEvent == nullptr) {
    guard.unlock();
    check(driver().cuCtxSynchronize(), "cuCtxSynchronize");
    guard.lock();
    submitted_ = std::max(submitted_.load(), tick);
    completed_ = std::max(completed_.load(), tick);
    return;
  }
  if (first_open_ == 0) {
    EventHandle event = nullptr;
    check(driver().cuEventCreate(&event, kEventWithoutTiming), "cuEventCreate");
    marks_.push_front({0, event});
    ++first_open_;
  }
  record(marks_.front().event);
  marks_.push_back({tick, marks_.front().event});
  marks_.pop_front();
  --first_open_;
  submitted_ = tick;
}

void EventStream::record(EventHandle event) {
  if (transient_) {
    check(driver().cuCtxRecordEvent(context_.handle(), event), "cuCtxRecordEvent");
    return;
  }
  // Querying a captured event would break the capture, which another thread may begin meanwhile.
  require_no_capture();
  check(driver().cuEventRecord(event, handle_), "cuEventRecord");
  require_no_capture();
}

void EventStream::require_no_capture() const {
  int status = 0;
  check(driver().cuStreamIsCapturing(handle_, &status), "cuStreamIsCapturing");
  if (status == 0) return;
  throw Error("a stream is being captured with no call of lowtide_cuda_begin_capture");
}

bool EventStream::wait(Tick tick, std::chrono::nanoseconds timeout) {
  const auto start = std::chrono::steady_clock::now();
  for (auto nap = kShortestNap; poll() && completed_ < tick; nap = std::min(2 * nap, kLongestNap)) {
    if (std::chrono::steady_clock::now() - start >= timeout) break;
    std::this_thread::sleep_for(nap);
  }
  return completed_ >= tick;
}

}  // namespace lowtide::cuda
