#include "backend/vulkan/streams.hpp"

#include <deque>
#include <utility>
#include <vector>

#include "backend/vulkan/semaphore_stream.hpp"
#include "lowtide/error.hpp"

namespace lowtide::vulkan {
namespace {

class ApplicationStream final : public SemaphoreStream<Timeline> {
 public:
  ApplicationStream(std::shared_ptr<Context> context, Submit callback)
      : SemaphoreStream(std::move(context)), callback_(std::move(callback)) {}

 private:
  VkResult submit(Tick tick) override { return callback_(semaphore(), tick); }

  Submit callback_;
};

class QueueStream final : public SemaphoreStream<CommandStream> {
 public:
  explicit QueueStream(std::shared_ptr<Context> shared) : SemaphoreStream(std::move(shared)) {
    const VkCommandPoolCreateInfo info{
        VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO, nullptr,
        VK_COMMAND_POOL_CREATE_TRANSIENT_BIT | VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT,
        context().handles.queue_family};
    check(api().vkCreateCommandPool(device(), &info, nullptr, &pool_), "vkCreateCommandPool");
  }
  ~QueueStream() override {
    drain(*this);
    api().vkDestroyCommandPool(device(), pool_, nullptr);
  }

  VkCommandBuffer record() override {
    if (open_ == VK_NULL_HANDLE) open_ = open();
    begin_operation();
    return open_;
  }

 private:
  struct Batch {
    VkCommandBuffer commands;
    Tick tick;
  };

  VkCommandBuffer open() {
    if (sent_.empty() || sent_.front().tick > completed()) {
      const VkCommandBufferAllocateInfo info{VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                             nullptr, pool_, VK_COMMAND_BUFFER_LEVEL_PRIMARY, 1};
      VkCommandBuffer fresh = VK_NULL_HANDLE;
      check(api().vkAllocateCommandBuffers(device(), &info, &fresh), "vkAllocateCommandBuffers");
      sent_.push_front({fresh, 0});
    }
    VkCommandBuffer commands = sent_.front().commands;
    const VkCommandBufferBeginInfo info{VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO, nullptr,
                                        VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT};
    check(api().vkBeginCommandBuffer(commands, &info), "vkBeginCommandBuffer");
    sent_.pop_front();
    return commands;
  }

  void close() {
    VkCommandBuffer commands = std::exchange(open_, VK_NULL_HANDLE);
    // Waiting for the semaphore does not by itself let the host see the writes.
    const VkMemoryBarrier barrier{VK_STRUCTURE_TYPE_MEMORY_BARRIER, nullptr,
                                  VK_ACCESS_MEMORY_WRITE_BIT, VK_ACCESS_HOST_READ_BIT};
    api().vkCmdPipelineBarrier(commands, VK_PIPELINE_STAGE_ALL_COMMANDS_BIT,
                               VK_PIPELINE_STAGE_HOST_BIT, 0, 1, &barrier, 0, nullptr, 0, nullptr);
    check(api().vkEndCommandBuffer(commands), "vkEndCommandBuffer, which drops the batch,");
    closed_.push_back(commands);
  }

  VkResult submit(Tick tick) override {
    if (open_ != VK_NULL_HANDLE) close();
    VkSemaphore signal = semaphore();
    const VkTimelineSemaphoreSubmitInfo value{
        .sType = VK_STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO,
        .signalSemaphoreValueCount = 1,
        .pSignalSemaphoreValues = &tick};
    const VkSubmitInfo info{.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                            .pNext = &value,
                            .commandBufferCount = static_cast<std::uint32_t>(closed_.size()),
                            .pCommandBuffers = closed_.data(),
                            .signalSemaphoreCount = 1,
                            .pSignalSemaphores = &signal};
    const LockGuard guard(context().queue_lock);
    const VkResult result = api().vkQueueSubmit(context().handles.queue, 1, &info, VK_NULL_HANDLE);
    if (result == VK_SUCCESS) {
      for (VkCommandBuffer commands : closed_) sent_.push_back({commands, tick});
      closed_.clear();
    }
    return result;
  }

  VkCommandPool pool_ = VK_NULL_HANDLE;
  VkCommandBuffer open_ = VK_NULL_HANDLE;
  /// More than one only after the queue has refused a batch.
  std::vector<VkCommandBuffer> closed_;
  /// Oldest first, and reused once completed.
  std::deque<Batch> sent_;
};

}  // namespace

std::shared_ptr<Timeline> make_timeline(std::shared_ptr<Context> context, Submit submit) {
  if (!submit) throw InvalidArgument("A timeline needs a function that submits its work.");
  return std::make_shared<ApplicationStream>(std::move(context), std::move(submit));
}

std::shared_ptr<CommandStream> make_command_stream(std::shared_ptr<Context> context) {
  if (context->handles.queue == VK_NULL_HANDLE) {
    throw InvalidArgument("A command stream needs a queue. Set Handles::queue, or use a timeline.");
  }
  return std::make_shared<QueueStream>(std::move(context));
}

}  // namespace lowtide::vulkan
