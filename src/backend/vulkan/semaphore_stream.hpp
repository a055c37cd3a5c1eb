#pragma once

#include <algorithm>
#include <atomic>
#include <memory>
#include <utility>

#include "backend/vulkan/streams.hpp"

namespace lowtide::vulkan {

/// The ticks of either kind of stream: `Interface` is Timeline or CommandStream.
///
/// To Vulkan, a call that reports a lost device has had its effect. So such a submit leaves its
/// work pending, and only a wait for that work ends it. A wait on a lost device always returns.
template <typename Interface>
class SemaphoreStream : public Interface {
 public:
  explicit SemaphoreStream(std::shared_ptr<Context> context) : context_(std::move(context)) {
    const VkSemaphoreTypeCreateInfo type{VK_STRUCTURE_TYPE_SEMAPHORE_TYPE_CREATE_INFO, nullptr,
                                         VK_SEMAPHORE_TYPE_TIMELINE};
    const VkSemaphoreCreateInfo info{VK_STRUCTURE_TYPE_SEMAPHORE_CREATE_INFO, &type};
    check(api().vkCreateSemaphore(device(), &info, nullptr, &semaphore_), "vkCreateSemaphore");
  }
  ~SemaphoreStream() override {
    drain(*this);
    api().vkDestroySemaphore(device(), semaphore_, nullptr);
  }

  [[nodiscard]] VkSemaphore semaphore() const noexcept final { return semaphore_; }
  [[nodiscard]] Tick recording() const noexcept final { return recording_; }
  [[nodiscard]] Tick submitted() const noexcept final { return submitted_; }

  [[nodiscard]] Tick completed() const noexcept final {
    // The device may signal a tick before `commit` has published it.
    const Tick published = submitted_;
    if (const Tick known = completed_; known >= published) return known;
    Tick signalled = 0;
    if (!lost_ && !succeeded(api().vkGetSemaphoreCounterValue(device(), semaphore_, &signalled))) {
      signalled = 0;
    }
    const bool abandoned = lost_ && wait_out(0);
    return raise(completed_, abandoned ? published : std::min(signalled, published));
  }

  void begin_operation() final { recording_ = submitted_ + 1; }

  void commit() final {
    const Tick tick = recording_;
    if (tick == submitted_) return;
    const VkResult result = lost_ ? VK_ERROR_DEVICE_LOST : submit(offered_ = tick);
    // After any other failure nothing was submitted, and the owner may try again.
    if (succeeded(result) || lost_) submitted_ = tick;
    check(result, "Submitting a stream's work");
  }

  bool wait(Tick tick, std::chrono::nanoseconds timeout) final {
    const std::uint64_t nanoseconds =
        timeout == std::chrono::nanoseconds::max()
            ? UINT64_MAX
            : static_cast<std::uint64_t>(std::max<std::int64_t>(timeout.count(), 0));
    if (!lost_) return wait_for(tick, nanoseconds);
    wait_out(nanoseconds);
    return false;
  }

  void finish() final {
    commit();
    if (drain(*this)) return;
    check(lost_ ? VK_ERROR_DEVICE_LOST : VK_ERROR_UNKNOWN, "Waiting for a stream's work");
  }

 protected:
  virtual VkResult submit(Tick tick) = 0;

  [[nodiscard]] Context& context() const { return *context_; }
  [[nodiscard]] const Api& api() const { return context_->api; }
  [[nodiscard]] VkDevice device() const { return context_->handles.device; }

 private:
  [[nodiscard]] bool succeeded(VkResult result) const noexcept {
    if (result == VK_ERROR_DEVICE_LOST) lost_ = true;
    return result == VK_SUCCESS;
  }

  bool wait_for(Tick tick, std::uint64_t nanoseconds) const noexcept {
    const VkSemaphoreWaitInfo info{.sType = VK_STRUCTURE_TYPE_SEMAPHORE_WAIT_INFO,
                                   .semaphoreCount = 1,
                                   .pSemaphores = &semaphore_,
                                   .pValues = &tick};
    const VkResult result = api().vkWaitSemaphores(device(), &info, nanoseconds);
    if (result == VK_SUCCESS || result == VK_ERROR_DEVICE_LOST) raise(awaited_, tick);
    return succeeded(result);
  }

  /// On a lost device: whether it has let go of all the work that it was given.
  bool wait_out(std::uint64_t nanoseconds) const noexcept {
    const Tick last = offered_;
    if (awaited_ < last) wait_for(last, nanoseconds);
    return awaited_ >= last;
  }

  /// Returns the higher of the two.
  static Tick raise(std::atomic<Tick>& mark, Tick tick) noexcept {
    Tick known = mark;
    while (known < tick && !mark.compare_exchange_weak(known, tick)) {
    }
    return std::max(known, tick);
  }

  std::shared_ptr<Context> context_;
  VkSemaphore semaphore_ = VK_NULL_HANDLE;
  std::atomic<Tick> recording_ = 0;
  std::atomic<Tick> submitted_ = 0;
  std::atomic<Tick> offered_ = 0;          // The last tick that `submit` was called for.
  mutable std::atomic<Tick> awaited_ = 0;  // The highest for which a wait has ended.
  mutable std::atomic<Tick> completed_ = 0;
  mutable std::atomic<bool> lost_ = false;
};

}  // namespace lowtide::vulkan
