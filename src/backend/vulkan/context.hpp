#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

#include "backend/vulkan/connection.hpp"
#include "base/lock.hpp"

namespace lowtide::vulkan {

/// What the back ends and streams of one device share. The last of them destroys it.
struct Context : Connection {
  Context(Connection connection, const Options& options);

  VkBufferUsageFlags usage;
  VkPhysicalDeviceLimits limits{};
  VkPhysicalDeviceMemoryProperties memory{};
  /// Of one allocation, and of the buffer that spans it.
  VkDeviceSize max_size = 0;
  bool reports_budget = false;

  std::atomic<std::int64_t> allocations_left = 0;
  /// What the pools hold of each VkMemoryHeap.
  std::array<std::atomic<std::size_t>, VK_MAX_MEMORY_HEAPS> allocated{};
  /// Vulkan lets one thread at a time use a queue.
  Lock queue_lock{Rank::kDriver};
};

/// The best of the `allowed` types (a bit for each) for a kind of memory. Throws Error.
std::uint32_t choose_memory_type(const VkPhysicalDeviceMemoryProperties& properties,
                                 std::uint32_t allowed, Memory kind);

}  // namespace lowtide::vulkan
