#include "backend/vulkan/vulkan_backend.hpp"

#include <algorithm>
#include <utility>

#include "base/text.hpp"

namespace lowtide::vulkan {
namespace {

/// The page size of most GPUs: a finer heap would occupy this much anyway.
constexpr std::size_t kGranule = 64 * kKiB;
/// The least that DeviceTraits allows.
constexpr VkDeviceSize kMinAlignment = 64;
/// A reading may be a call into the kernel, and other processes change it only slowly.
constexpr std::chrono::milliseconds kBudgetLifetime{50};

/// A heap's handle points to the Region that covers its whole allocation.
Region* whole_of(std::uint64_t handle) { return static_cast<Region*>(to_pointer(handle)); }

}  // namespace

VulkanBackend::VulkanBackend(std::shared_ptr<Context> context, Memory kind)
    : context_(std::move(context)),
      api_(context_->api),
      device_(context_->handles.device),
      kind_(kind) {
  // All buffers of one usage have the same alignment and memory types, so one speaks for all.
  VkBuffer probe = VK_NULL_HANDLE;
  check(create_buffer(kGranule, probe), "vkCreateBuffer");
  const VkMemoryRequirements needs = requirements(probe);
  api_.vkDestroyBuffer(device_, probe, nullptr);

  type_ = choose_memory_type(context_->memory, needs.memoryTypeBits, kind);
  const VkMemoryType type = context_->memory.memoryTypes[type_];
  memory_heap_ = type.heapIndex;
  needs_flush_ =
      kind == Memory::kShared && (type.propertyFlags & VK_MEMORY_PROPERTY_HOST_COHERENT_BIT) == 0;

  // Flushing works on whole atoms, so two blocks must never share one.
  const VkPhysicalDeviceLimits& limits = context_->limits;
  alignment_ =
      std::max({kMinAlignment, needs.alignment, limits.minStorageBufferOffsetAlignment,
                limits.minUniformBufferOffsetAlignment, limits.minTexelBufferOffsetAlignment,
                needs_flush_ ? limits.nonCoherentAtomSize : 0});
}

DeviceTraits VulkanBackend::traits() const {
  return {.name = concat("vulkan:", context_->ordinal, kind_ == Memory::kShared ? ":shared" : ""),
          .alignment = alignment_,
          .streams = Streams::kUnordered,
          .budget_lifetime = kBudgetLifetime,
          .budget_key = &context_->allocated[memory_heap_],
          .blocking = true};
}

Budget VulkanBackend::budget() {
  const std::size_t ours = context_->allocated[memory_heap_];
  if (context_->reports_budget) {
    VkPhysicalDeviceMemoryBudgetPropertiesEXT reading{
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_BUDGET_PROPERTIES_EXT};
    VkPhysicalDeviceMemoryProperties2 query{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_PROPERTIES_2,
                                            &reading};
    api_.vkGetPhysicalDeviceMemoryProperties2(context_->handles.physical_device, &query);
    // Both figures are estimates: the use may lag, and a budget of zero says nothing.
    if (reading.heapBudget[memory_heap_] != 0) {
      return {.capacity = reading.heapBudget[memory_heap_],
              .used = std::max<std::size_t>(reading.heapUsage[memory_heap_], ours),
              .source = "the Vulkan driver's budget for this process"};
    }
  }
  return {.capacity = context_->memory.memoryHeaps[memory_heap_].size,
          .used = ours,
          .source = "the size of the Vulkan device's memory"};
}

HeapTraits VulkanBackend::heap_traits() const {
  const std::size_t granule = std::max(kGranule, alignment_);
  const VkDeviceSize all = context_->memory.memoryHeaps[memory_heap_].size;
  return {.granule = granule, .max_size = round_down(std::min(context_->max_size, all), granule)};
}

std::optional<Heap> VulkanBackend::create(std::size_t size) {
  if (size > heap_traits().max_size) return std::nullopt;
  auto whole = std::make_unique<Region>();
  // A driver need not notice one allocation too many, so count first.
  if (context_->allocations_left-- <= 0 || !build(size, *whole)) {
    dismantle(*whole);
    return std::nullopt;
  }
  return Heap{.handle = to_address(whole.release()), .size = size};
}

void VulkanBackend::destroy(const Heap& heap) noexcept {
  const std::unique_ptr<Region> whole(whole_of(heap.handle));
  dismantle(*whole);
}

bool VulkanBackend::build(std::size_t size, Region& whole) {
  // A call that fails leaves its output undefined, so `whole` takes only what succeeded.
  VkBuffer buffer = VK_NULL_HANDLE;
  if (create_buffer(size, buffer) != VK_SUCCESS) return false;
  whole.buffer = buffer;

  const bool addressed = (context_->usage & VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT) != 0;
  const VkMemoryAllocateFlagsInfo flags{.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO,
                                        .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
  const VkMemoryAllocateInfo info{VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO,
                                  addressed ? &flags : nullptr, requirements(buffer).size, type_};
  VkDeviceMemory memory = VK_NULL_HANDLE;
  ++calls_;
  if (api_.vkAllocateMemory(device_, &info, nullptr, &memory) != VK_SUCCESS) return false;
  whole.memory = memory;
  whole.size = info.allocationSize;
  context_->allocated[memory_heap_] += whole.size;

  if (api_.vkBindBufferMemory(device_, buffer, memory, 0) != VK_SUCCESS) return false;
  if (addressed) {
    const VkBufferDeviceAddressInfo of{VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO, nullptr,
                                       buffer};
    whole.address = api_.vkGetBufferDeviceAddress(device_, &of);
  }
  return kind_ != Memory::kShared ||
         api_.vkMapMemory(device_, memory, 0, VK_WHOLE_SIZE, 0, &whole.mapped) == VK_SUCCESS;
}

void VulkanBackend::dismantle(const Region& whole) noexcept {
  api_.vkDestroyBuffer(device_, whole.buffer, nullptr);
  if (whole.memory != VK_NULL_HANDLE) {
    ++calls_;
    api_.vkFreeMemory(device_, whole.memory, nullptr);
    context_->allocated[memory_heap_] -= whole.size;
  }
  ++context_->allocations_left;
}

VkResult VulkanBackend::create_buffer(std::size_t size, VkBuffer& buffer) const {
  const VkBufferCreateInfo info{
      .sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO, .size = size, .usage = context_->usage};
  return api_.vkCreateBuffer(device_, &info, nullptr, &buffer);
}

VkMemoryRequirements VulkanBackend::requirements(VkBuffer buffer) const {
  VkMemoryRequirements needs{};
  api_.vkGetBufferMemoryRequirements(device_, buffer, &needs);
  return needs;
}

Region VulkanBackend::region(Location location, std::size_t size) {
  Region block = *whole_of(location.heap);
  block.offset = location.offset;
  block.size = size;
  if (block.mapped != nullptr) block.mapped = static_cast<std::byte*>(block.mapped) + block.offset;
  if (block.address != 0) block.address += block.offset;
  return block;
}

VkMappedMemoryRange VulkanBackend::atoms_of(const Region& block) const {
  return {VK_STRUCTURE_TYPE_MAPPED_MEMORY_RANGE, nullptr, block.memory, block.offset,
          round_up(block.size, context_->limits.nonCoherentAtomSize)};
}

void VulkanBackend::flush(const Region& block) const {
  if (!needs_flush_) return;
  const VkMappedMemoryRange atoms = atoms_of(block);
  check(api_.vkFlushMappedMemoryRanges(device_, 1, &atoms), "vkFlushMappedMemoryRanges");
}

void VulkanBackend::invalidate(const Region& block) const {
  if (!needs_flush_) return;
  const VkMappedMemoryRange atoms = atoms_of(block);
  check(api_.vkInvalidateMappedMemoryRanges(device_, 1, &atoms), "vkInvalidateMappedMemoryRanges");
}

}  // namespace lowtide::vulkan
