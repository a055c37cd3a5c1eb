#include "pool/capture_gate.hpp"

#include <thread>
#include <utility>

#include "base/log.hpp"
#include "lowtide/error.hpp"

namespace lowtide {

// Each side raises its own count and then reads the other's, so at least one sees the other.
void CaptureGate::Pass::renew() noexcept {
  if (held_) return;
  ++gate_.passes_;
  held_ = true;
  if (gate_.capturing()) drop();
}

void CaptureGate::Pass::drop() noexcept {
  if (std::exchange(held_, false)) --gate_.passes_;
}

void CaptureGate::begin_capture() {
  assert_may_block();
  ++captures_;
  while (passes_ > 0) std::this_thread::sleep_for(std::chrono::microseconds(100));
}

void CaptureGate::end_capture() {
  std::vector<std::function<void()>> due;
  {
    const LockGuard guard(lock_);
    if (!capturing()) throw InvalidArgument("end_capture without a begin_capture");
    if (--captures_ == 0) due.swap(deferred_);
  }
  for (auto& work : due) {
    try {
      outside_captures(std::move(work));
    } catch (const std::exception& error) {
      say("could not release memory after the capture: ", error.what());
    }
  }
}

void CaptureGate::outside_captures(std::function<void()> work) {
  Pass pass(*this);
  for (; !pass.held(); pass.renew()) {
    const LockGuard guard(lock_);
    if (!capturing()) continue;
    deferred_.push_back(std::move(work));
    return;
  }
  work();
}

void CaptureGate::reset_in_child() noexcept {
  passes_ = 0;
  lock_.reset_in_child();
}

}  // namespace lowtide
