#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "lowtide/vulkan.hpp"

namespace lowtide::vulkan {

/// What other drivers have and lavapipe lacks. Set these before opening a device.
struct Quirks {
  /// Offers VK_EXT_memory_budget with this budget; hides the extension if unset.
  std::optional<VkDeviceSize> budget;
  /// The host then sees a copy of the memory, which only flushing and invalidating update.
  std::optional<VkDeviceSize> non_coherent_atom;
  std::optional<VkDeviceSize> max_size;
  std::optional<std::uint32_t> max_allocations;
  /// Adds a second VkMemoryHeap of this size, as the only device-local one.
  std::optional<VkDeviceSize> discrete;

  // These may change at any time.

  std::atomic<VkDeviceSize> outside_use = 0;
  std::atomic<VkDeviceSize> refuse_above = VK_WHOLE_SIZE;
  std::atomic<VkResult> map_result = VK_SUCCESS;
  std::atomic<VkResult> submit_result = VK_SUCCESS;
  /// Set it only while the real device is idle.
  std::atomic<bool> lost = false;
  /// The lost device is still at work, until someone waits for it for longer than an instant.
  std::atomic<bool> winding_down = false;
  /// The waits that have reported the loss.
  std::atomic<int> lost_waits = 0;
};

/// Real lavapipe under the validation layer, synchronisation checks included, behind a wrapper of
/// vkGetInstanceProcAddr. Any complaint that the test has not taken fails it. Several may be alive
/// at once, and then share their quirks.
class Lavapipe {
 public:
  Lavapipe();
  ~Lavapipe();

  Lavapipe(const Lavapipe&) = delete;
  Lavapipe& operator=(const Lavapipe&) = delete;

  [[nodiscard]] static Options options(const Settings& settings = {});
  [[nodiscard]] static Quirks& quirks();
  [[nodiscard]] static std::vector<std::string> take_complaints();
  /// How many VkDeviceMemory objects exist.
  [[nodiscard]] static std::size_t allocations();
};

/// Finds a device's function, for a test to call.
#define VULKAN(handles, name)   \
  reinterpret_cast<PFN_##name>( \
      ::lowtide::vulkan::Lavapipe::options().get_instance_proc_addr((handles).instance, #name))

}  // namespace lowtide::vulkan
