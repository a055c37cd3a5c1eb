#pragma once

#include <memory>

#include "backend/backend.hpp"
#include "backend/vulkan/context.hpp"
#include "lowtide/pool.hpp"

namespace lowtide::vulkan {

/// One kind of a device's memory. A heap is one VkDeviceMemory, with one VkBuffer over all of it.
class VulkanBackend final : public Backend, public HeapDriver {
 public:
  VulkanBackend(std::shared_ptr<Context> context, Memory kind);

  [[nodiscard]] DeviceTraits traits() const override;
  Budget budget() override;
  HeapDriver* heaps() override { return this; }
  [[nodiscard]] std::uint64_t system_calls() const override { return calls_; }

  [[nodiscard]] HeapTraits heap_traits() const override;
  std::optional<Heap> create(std::size_t size) override;
  void destroy(const Heap& heap) noexcept override;

  // These need no lock.

  [[nodiscard]] static Region region(Location location, std::size_t size);
  void flush(const Region& block) const;
  void invalidate(const Region& block) const;

 private:
  VkResult create_buffer(std::size_t size, VkBuffer& buffer) const;
  [[nodiscard]] VkMemoryRequirements requirements(VkBuffer buffer) const;
  /// Fills `whole` as far as the driver allows.
  bool build(std::size_t size, Region& whole);
  void dismantle(const Region& whole) noexcept;
  [[nodiscard]] VkMappedMemoryRange atoms_of(const Region& block) const;

  std::shared_ptr<Context> context_;
  const Api& api_;
  VkDevice device_;
  Memory kind_;
  std::uint32_t type_;
  std::uint32_t memory_heap_;
  bool needs_flush_;
  std::size_t alignment_;
  std::atomic<std::uint64_t> calls_ = 0;
};

}  // namespace lowtide::vulkan
