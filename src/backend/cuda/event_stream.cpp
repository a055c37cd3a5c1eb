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
  for (const Mark& mark : marks_) {
    if (mark.event != nullptr) api_.cuEventDestroy_v2(mark.event);
  }
}

void EventStream::mark_transient() {
  if (transient_) return;
  const LockGuard guard(lock_);  // A commit may be using the handle.
  transient_ = true;
}

Tick EventStream::completed() const noexcept {
  poll();
  return completed_;
}

// A pool's lock may be held, and a commit can block in the driver: so this never waits for one.
bool EventStream::poll() const noexcept {
  if (completed_ >= submitted_ || !lock_.try_lock()) return true;
  const RelaxedCaptureGuard in_context(context_);
  Result result = Result::kSuccess;
  for (; first_open_ < marks_.size(); ++first_open_) {
    result = api_.cuEventQuery(marks_[first_open_].event);
    if (result != Result::kSuccess) break;
    completed_ = std::max(completed_.load(), marks_[first_open_].tick);
  }
  lock_.unlock();
  return result == Result::kSuccess || result == Result::kNotReady;
}

void EventStream::commit() { end_tick(std::nullopt); }

void EventStream::commit_through(Tick tick) { end_tick(tick); }

void EventStream::end_tick(std::optional<Tick> chosen) {
  const RelaxedCaptureGuard in_context(context_);
  Tick tick = 0;
  {
    const LockGuard guard(lock_);
    if (chosen && *chosen <= submitted_) return;
    tick = chosen.value_or(recording_);
    // First, so that a block freed from here on waits for a later tick than this event's.
    recording_ = std::max(recording_.load(), tick + 1);
    if (!transient_ || api_.cuCtxRecordEvent != nullptr) {
      add_mark(tick);
      return;
    }
  }
  synchronize(tick);
}

void EventStream::synchronize(Tick tick) {
  context_.synchronize();
  const LockGuard guard(lock_);
  submitted_ = std::max(submitted_.load(), tick);
  completed_ = std::max(completed_.load(), tick);
}

void EventStream::add_mark(Tick tick) {
  if (first_open_ == 0) {
    marks_.emplace_front();
    ++first_open_;
  }
  if (EventHandle& event = marks_.front().event; event == nullptr) {
    EventHandle created = nullptr;
    api_.check(api_.cuEventCreate(&created, kEventWithoutTiming), "cuEventCreate");
    event = created;
  }
  record(marks_.front().event);
  marks_.push_back({tick, marks_.front().event});
  marks_.pop_front();
  --first_open_;
  submitted_ = tick;
}

void EventStream::record(EventHandle event) {
  if (transient_) {
    api_.check(api_.cuCtxRecordEvent(context_.handle(), event), "cuCtxRecordEvent");
    return;
  }
  // Querying a captured event would break the capture, which another thread may begin meanwhile.
  require_no_capture();
  api_.check(api_.cuEventRecord(event, handle_), "cuEventRecord");
  require_no_capture();
}

void EventStream::require_no_capture() const {
  int status = 0;
  api_.check(api_.cuStreamIsCapturing(handle_, &status), "cuStreamIsCapturing");
  if (status == 0) return;
  throw Error("a stream is being captured with no call of lowtide_cuda_begin_capture");
}

bool EventStream::wait(Tick tick, std::chrono::nanoseconds timeout) {
  assert_may_block();
  if (timeout == std::chrono::nanoseconds::max() && transient_ && poll() && completed_ < tick) {
    synchronize(tick);
  }
  const auto start = std::chrono::steady_clock::now();
  for (auto nap = kShortestNap; poll() && completed_ < tick; nap = std::min(2 * nap, kLongestNap)) {
    if (std::chrono::steady_clock::now() - start >= timeout) break;
    std::this_thread::sleep_for(nap);
  }
  return completed_ >= tick;
}

}  // namespace lowtide::cuda
