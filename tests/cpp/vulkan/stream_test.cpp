#include <chrono>
#include <thread>

#include "backend/vulkan/connection.hpp"
#include "support/process.hpp"
#include "vulkan/fixture.hpp"

namespace lowtide::vulkan {
namespace {

using namespace std::chrono_literals;
using VulkanStream = VulkanTest;

/// One operation with no barrier: validation objects if its block was used earlier in the batch.
void fill_and_free(const Device& device, CommandStream& stream, std::size_t size) {
  const Buffer block(device.pool(Memory::kDevice), size, {.stream = &stream, .at_boundary = true});
  fill(device, stream.record(), device.locate(Memory::kDevice, block.data()), 1);
}

/// Stands for a device that is late: a tick completes when the test signals it from the host.
std::shared_ptr<Timeline> late_timeline(Device& device) {
  return device.create_timeline([](VkSemaphore, Tick) { return VK_SUCCESS; });
}

void complete(const Device& device, const Timeline& stream, Tick tick) {
  const VkSemaphoreSignalInfo info{VK_STRUCTURE_TYPE_SEMAPHORE_SIGNAL_INFO, nullptr,
                                   stream.semaphore(), tick};
  EXPECT_EQ(VULKAN(device.handles(), vkSignalSemaphore)(device.handles().device, &info),
            VK_SUCCESS);
}

TEST_F(VulkanStream, TheChildOfAForkDestroysADeviceWithoutWaitingForItsStreams) {
  auto device = std::make_unique<Device>(Lavapipe::options());
  const auto stream = late_timeline(*device);
  stream->begin_operation();
  stream->commit();
  EXPECT_TRUE(test::in_child([&] {
    alarm(5);
    device.reset();
  }));
  complete(*device, *stream, 1);
}

TEST_F(VulkanStream, ABlockFreedWhileRecordingWaitsForThatBatch) {
  Device device(Lavapipe::options());
  Pool& pool = device.pool(Memory::kDevice);
  const auto stream = late_timeline(device);
  Buffer block(pool, kMiB, {.stream = stream.get()});
  stream->begin_operation();
  block.reset();
  EXPECT_EQ(stream->recording(), 1U);
  EXPECT_EQ(pool.empty_cache(), 0U);

  stream->commit();
  stream->commit();
  EXPECT_EQ(stream->submitted(), 1U);
  EXPECT_FALSE(stream->wait(1, 1ms));
  EXPECT_FALSE(stream->wait(1, -1ms));
  EXPECT_EQ(pool.stats().pending.current, kMiB);

  complete(device, *stream, 1);
  EXPECT_TRUE(stream->wait(1, 0ms));
  EXPECT_GE(pool.empty_cache(), kMiB);
}

TEST_F(VulkanStream, WithRoomWorkKeepsBatchingAndNoBlockIsReusedEarly) {
  Device device(Lavapipe::options());
  const auto stream = device.create_stream();
  for (int operation = 0; operation < 100; ++operation) {
    fill_and_free(device, *stream, 64 * kKiB);
    EXPECT_FALSE(stream->boundary());
  }
  stream->finish();
  EXPECT_EQ(stream->completed(), 1U);
}

TEST_F(VulkanStream, ThreadsShareAQueueAndALimitWhileHeapsAreReleased) {
  Device device(Lavapipe::options({{"limit", "16MiB"}}));
  Pool& pool = device.pool(Memory::kDevice);
  const auto work = [&] {
    const auto stream = device.create_stream();
    for (std::size_t operation = 0; operation < 100; ++operation) {
      fill_and_free(device, *stream, (1 + operation % 5) * 100 * kKiB);
      if (operation % 4 == 0) stream->commit();
      stream->boundary();
    }
    stream->finish();
  };
  {
    const std::jthread releaser([&](const std::stop_token& stop) {
      for (; !stop.stop_requested(); std::this_thread::sleep_for(200us)) pool.empty_cache();
    });
    const std::jthread first(work);
    const std::jthread second(work);
  }
  EXPECT_LE(pool.stats().reserved.peak, 16 * kMiB);
  pool.empty_cache();
  EXPECT_EQ(Lavapipe::allocations(), 0U);
}

TEST_F(VulkanStream, TheApplicationSubmitsItsOwnCommands) {
  const Connection application(Lavapipe::options(), std::nullopt);
  const Api& api = application.api;
  const Handles& handles = application.handles;
  const VkCommandPoolCreateInfo pool_info{VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO};
  VkCommandPool command_pool = VK_NULL_HANDLE;
  api.vkCreateCommandPool(handles.device, &pool_info, nullptr, &command_pool);
  const VkCommandBufferAllocateInfo one{VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO, nullptr,
                                        command_pool, VK_COMMAND_BUFFER_LEVEL_PRIMARY, 1};
  VkCommandBuffer commands = VK_NULL_HANDLE;
  api.vkAllocateCommandBuffers(handles.device, &one, &commands);
  const VkCommandBufferBeginInfo begin{VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
  api.vkBeginCommandBuffer(commands, &begin);

  Device device(handles, Lavapipe::options());
  const auto stream = device.create_timeline([&](VkSemaphore semaphore, Tick tick) {
    api.vkEndCommandBuffer(commands);
    const VkTimelineSemaphoreSubmitInfo value{
        VK_STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO, nullptr, 0, nullptr, 1, &tick};
    const VkSubmitInfo batch{
        VK_STRUCTURE_TYPE_SUBMIT_INFO, &value, 0, nullptr, nullptr, 1, &commands, 1, &semaphore};
    return api.vkQueueSubmit(handles.queue, 1, &batch, VK_NULL_HANDLE);
  });
  const Buffer block(device.pool(Memory::kShared), kKiB, {.stream = stream.get()});
  const Region region = device.locate(Memory::kShared, block.data());
  stream->begin_operation();
  fill(device, commands, region, 42);
  stream->finish();
  EXPECT_TRUE(holds(region, 42));
  api.vkDestroyCommandPool(handles.device, command_pool, nullptr);
}

TEST_F(VulkanStream, ARefusedBatchIsKeptForTheNextCommit) {
  Device device(Lavapipe::options());
  const auto stream = device.create_stream();
  const Buffer first(device.pool(Memory::kShared), kKiB, {.stream = stream.get()});
  const Buffer second(device.pool(Memory::kShared), kKiB, {.stream = stream.get()});
  const Region source = device.locate(Memory::kShared, first.data());
  const Region target = device.locate(Memory::kShared, second.data());
  fill(device, stream->record(), source, 9);
  quirks().submit_result = VK_ERROR_OUT_OF_HOST_MEMORY;
  EXPECT_THROW(stream->commit(), Error);
  EXPECT_EQ(stream->submitted(), 0U);

  quirks().submit_result = VK_SUCCESS;
  copy(device, stream->record(), source, target);
  stream->finish();
  EXPECT_TRUE(holds(target, 9));
}

TEST_F(VulkanStream, ALostDeviceHangsNothing) {
  Device device(Lavapipe::options({{"limit", "8MiB"}}));
  Pool& pool = device.pool(Memory::kDevice);
  const auto stuck = late_timeline(device);
  const auto stream = device.create_stream();
  Buffer block(pool, 8 * kMiB, {.stream = stuck.get()});
  stuck->begin_operation();
  block.reset();
  stuck->commit();

  quirks().lost = true;
  fill_and_free(device, *stream, 8 * kMiB);
  EXPECT_FALSE(stuck->wait(1, 1h));
  EXPECT_TRUE(throws_with<Error>("device is lost", [&] { stream->commit(); }));
  EXPECT_TRUE(throws_with<Error>("device is lost", [&] { stuck->finish(); }));
  EXPECT_EQ(pool.empty_cache(), 8 * kMiB);
}

TEST_F(VulkanStream, WorkWhoseSubmitReportsALossIsAwaitedOnceBeforeAnythingIsDestroyed) {
  {
    Device device(Lavapipe::options());
    const auto stream = device.create_stream();
    fill_and_free(device, *stream, 8 * kMiB);
    quirks().lost = quirks().winding_down = true;
    EXPECT_TRUE(throws_with<Error>("device is lost", [&] { stream->commit(); }));
    EXPECT_EQ(stream->completed(), 0U);
    EXPECT_EQ(device.pool(Memory::kDevice).stats().pending.current, 8 * kMiB);
  }
  EXPECT_EQ(quirks().lost_waits, 1);
}

TEST_F(VulkanStream, ALossThatAReadingOrAnEarlierTickReportsEndsNoLaterWork) {
  for (const bool by_waiting : {false, true}) {
    Device device(Lavapipe::options());
    const auto stream = device.create_timeline([](VkSemaphore, Tick) { return VK_SUCCESS; });
    for (int batch = 0; batch < 2; ++batch) {
      stream->begin_operation();
      stream->commit();
    }
    quirks().lost = true;
    EXPECT_FALSE(by_waiting && stream->wait(1, 1h));
    quirks().winding_down = true;
    EXPECT_LT(stream->completed(), 2U);
    EXPECT_TRUE(throws_with<Error>("device is lost", [&] { stream->finish(); }));
    EXPECT_EQ(stream->completed(), 2U);
    quirks().lost = false;
  }
}

TEST_F(VulkanStream, ClosingADeviceWaitsForItsWorkAndStreamsMayOutliveIt) {
  std::shared_ptr<CommandStream> stream;
  {
    Device device(Lavapipe::options());
    stream = device.create_stream();
    fill_and_free(device, *stream, 32 * kMiB);
    stream->commit();
  }
  EXPECT_EQ(stream->completed(), 1U);
  EXPECT_EQ(Lavapipe::allocations(), 0U);
}

}  // namespace
}  // namespace lowtide::vulkan
