#include "vulkan/lavapipe.hpp"

#include <dlfcn.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string_view>
#include <utility>

#include "backend/vulkan/api.hpp"

// Neither is built with the sanitizer, which therefore misses how their threads synchronise.
// NOLINTNEXTLINE(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" const char* __tsan_default_suppressions() {
  return "called_from_lib:libvulkan_lvp.so\n"
         "called_from_lib:libVkLayer_khronos_validation.so\n";
}

// The layer leaks its records of command buffers. It reports any Vulkan object that lowtide leaks.
// NOLINTNEXTLINE(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" const char* __lsan_default_suppressions() {
  return "leak:libVkLayer_khronos_validation.so\n";
}

namespace lowtide::vulkan {
namespace {

struct Allocation {
  VkDeviceSize size = 0;
  std::uint32_t type = 0;
  std::byte* real = nullptr;
  std::vector<std::byte> host_copy;
};

struct State {
  Quirks quirks;
  std::mutex lock;
  std::vector<std::string> complaints;
  std::map<VkInstance, VkDebugUtilsMessengerEXT> messengers;
  std::map<VkDeviceMemory, Allocation> allocations;
};

std::unique_ptr<State> state;
int users = 0;

State& shared() { return *state; }

/// The loader's exported functions dispatch on their first argument, so they suit every instance.
#define REAL(name) reinterpret_cast<PFN_##name>(real(#name))
void* real(const char* name) {
  static void* const loader = dlopen("libvulkan.so.1", RTLD_NOW);
  return dlsym(loader, name);
}

VkBool32 complain(VkDebugUtilsMessageSeverityFlagBitsEXT /*severity*/,
                  VkDebugUtilsMessageTypeFlagsEXT /*type*/,
                  const VkDebugUtilsMessengerCallbackDataEXT* data, void* /*user*/) {
  static std::mutex lock;
  const std::scoped_lock guard(lock);
  shared().complaints.emplace_back(data->pMessage);
  return VK_FALSE;
}

VkResult create_instance(const VkInstanceCreateInfo* asked, const VkAllocationCallbacks* callbacks,
                         VkInstance* instance) {
  const VkDebugUtilsMessengerCreateInfoEXT messenger{
      .sType = VK_STRUCTURE_TYPE_DEBUG_UTILS_MESSENGER_CREATE_INFO_EXT,
      .messageSeverity = VK_DEBUG_UTILS_MESSAGE_SEVERITY_WARNING_BIT_EXT |
                         VK_DEBUG_UTILS_MESSAGE_SEVERITY_ERROR_BIT_EXT,
      .messageType = VK_DEBUG_UTILS_MESSAGE_TYPE_VALIDATION_BIT_EXT,
      .pfnUserCallback = complain};
  const auto synchronisation = VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT;
  const VkValidationFeaturesEXT features{VK_STRUCTURE_TYPE_VALIDATION_FEATURES_EXT, &messenger, 1,
                                         &synchronisation};
  const char* layer = "VK_LAYER_KHRONOS_validation";
  const std::array extensions{VK_EXT_DEBUG_UTILS_EXTENSION_NAME,
                              VK_EXT_VALIDATION_FEATURES_EXTENSION_NAME};
  const VkInstanceCreateInfo info{
      asked->sType, &features,         asked->flags,     asked->pApplicationInfo, 1,
      &layer,       extensions.size(), extensions.data()};
  const VkResult result = REAL(vkCreateInstance)(&info, callbacks, instance);
  EXPECT_EQ(result, VK_SUCCESS) << "Install mesa-vulkan-drivers and vulkan-validationlayers.";
  if (result != VK_SUCCESS) return result;
  return reinterpret_cast<PFN_vkCreateDebugUtilsMessengerEXT>(
      open_loader()(*instance, "vkCreateDebugUtilsMessengerEXT"))(*instance, &messenger, nullptr,
                                                                  &shared().messengers[*instance]);
}

void destroy_instance(VkInstance instance, const VkAllocationCallbacks* callbacks) {
  reinterpret_cast<PFN_vkDestroyDebugUtilsMessengerEXT>(
      open_loader()(instance, "vkDestroyDebugUtilsMessengerEXT"))(
      instance, shared().messengers[instance], nullptr);
  REAL(vkDestroyInstance)(instance, callbacks);
}

template <typename Item>
VkResult deliver(const std::vector<Item>& all, std::uint32_t* count, Item* items) {
  if (items == nullptr || *count > all.size()) *count = all.size();
  if (items != nullptr) std::copy_n(all.begin(), *count, items);
  return *count < all.size() ? VK_INCOMPLETE : VK_SUCCESS;
}

VkResult list_devices(VkInstance instance, std::uint32_t* count, VkPhysicalDevice* devices) {
  auto all = enumerate<VkPhysicalDevice>(REAL(vkEnumeratePhysicalDevices), instance);
  std::erase_if(all, [](VkPhysicalDevice device) {
    VkPhysicalDeviceProperties about{};
    REAL(vkGetPhysicalDeviceProperties)(device, &about);
    return about.vendorID != VK_VENDOR_ID_MESA;
  });
  return deliver(all, count, devices);
}

VkResult list_extensions(VkPhysicalDevice device, const char* layer, std::uint32_t* count,
                         VkExtensionProperties* extensions) {
  auto all =
      enumerate<VkExtensionProperties>(REAL(vkEnumerateDeviceExtensionProperties), device, layer);
  std::erase_if(all, [](const auto& each) {
    return std::string_view(each.extensionName) == VK_EXT_MEMORY_BUDGET_EXTENSION_NAME;
  });
  if (shared().quirks.budget) all.push_back({VK_EXT_MEMORY_BUDGET_EXTENSION_NAME, 1});
  return deliver(all, count, extensions);
}

void describe_device(VkPhysicalDevice device, VkPhysicalDeviceProperties2* about) {
  REAL(vkGetPhysicalDeviceProperties2)(device, about);
  const Quirks& quirks = shared().quirks;
  VkPhysicalDeviceLimits& limits = about->properties.limits;
  limits.nonCoherentAtomSize = quirks.non_coherent_atom.value_or(limits.nonCoherentAtomSize);
  limits.maxMemoryAllocationCount = quirks.max_allocations.value_or(UINT32_MAX);
  if (auto* more = static_cast<VkPhysicalDeviceMaintenance3Properties*>(about->pNext)) {
    ASSERT_EQ(more->sType, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MAINTENANCE_3_PROPERTIES);
    more->maxMemoryAllocationSize = quirks.max_size.value_or(more->maxMemoryAllocationSize);
  }
}

void describe_memory(VkPhysicalDevice device, VkPhysicalDeviceMemoryProperties2* about) {
  const Quirks& quirks = shared().quirks;
  VkPhysicalDeviceMemoryProperties& memory = about->memoryProperties;
  REAL(vkGetPhysicalDeviceMemoryProperties)(device, &memory);
  VkMemoryPropertyFlags& flags = memory.memoryTypes[0].propertyFlags;
  if (quirks.non_coherent_atom) flags &= ~VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
  if (quirks.discrete) {
    flags &= ~VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
    memory.memoryTypeCount = memory.memoryHeapCount = 2;
    memory.memoryTypes[1] = {VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT, 1};
    memory.memoryHeaps[1] = {*quirks.discrete, VK_MEMORY_HEAP_DEVICE_LOCAL_BIT};
  }
  if (auto* reading = static_cast<VkPhysicalDeviceMemoryBudgetPropertiesEXT*>(about->pNext)) {
    EXPECT_TRUE(quirks.budget) << "The budget extension is not on offer.";
    const std::scoped_lock guard(shared().lock);
    *reading = {reading->sType, nullptr, {quirks.budget.value_or(0)}, {quirks.outside_use}};
    for (const auto& [handle, each] : shared().allocations)
      reading->heapUsage[each.type] += each.size;
  }
}

void describe_buffer(VkDevice device, VkBuffer buffer, VkMemoryRequirements* needs) {
  REAL(vkGetBufferMemoryRequirements)(device, buffer, needs);
  if (shared().quirks.discrete) needs->memoryTypeBits = 0b11;
}

VkResult allocate(VkDevice device, const VkMemoryAllocateInfo* asked,
                  const VkAllocationCallbacks* callbacks, VkDeviceMemory* memory) {
  const Quirks& quirks = shared().quirks;
  const std::scoped_lock guard(shared().lock);
  EXPECT_LE(asked->allocationSize, quirks.max_size.value_or(VK_WHOLE_SIZE));
  EXPECT_LT(shared().allocations.size(), quirks.max_allocations.value_or(UINT32_MAX));
  if (asked->allocationSize > quirks.refuse_above) return VK_ERROR_OUT_OF_DEVICE_MEMORY;
  VkMemoryAllocateInfo info = *asked;
  if (quirks.discrete) info.memoryTypeIndex = 0;
  const VkResult result = REAL(vkAllocateMemory)(device, &info, callbacks, memory);
  if (result == VK_SUCCESS) {
    shared().allocations[*memory] = {asked->allocationSize, asked->memoryTypeIndex};
  }
  return result;
}

void release(VkDevice device, VkDeviceMemory memory, const VkAllocationCallbacks* callbacks) {
  const std::scoped_lock guard(shared().lock);
  EXPECT_FALSE(shared().quirks.winding_down) << "The device may still be using that memory.";
  shared().allocations.erase(memory);
  REAL(vkFreeMemory)(device, memory, callbacks);
}

VkResult map(VkDevice device, VkDeviceMemory memory, VkDeviceSize offset, VkDeviceSize size,
             VkMemoryMapFlags flags, void** data) {
  if (shared().quirks.map_result != VK_SUCCESS) return shared().quirks.map_result;
  const VkResult result = REAL(vkMapMemory)(device, memory, offset, size, flags, data);
  const std::scoped_lock guard(shared().lock);
  Allocation& allocation = shared().allocations.at(memory);
  EXPECT_EQ(allocation.type, 0U) << "That memory is not host-visible.";
  if (result == VK_SUCCESS && shared().quirks.non_coherent_atom) {
    allocation.real = static_cast<std::byte*>(*data) - offset;
    allocation.host_copy.resize(allocation.size);
    *data = allocation.host_copy.data() + offset;
  }
  return result;
}

template <bool kFlush>
VkResult synchronise(VkDevice /*device*/, std::uint32_t count, const VkMappedMemoryRange* ranges) {
  const std::optional<VkDeviceSize> atom = shared().quirks.non_coherent_atom;
  EXPECT_TRUE(atom) << "Coherent memory needs no such call.";
  if (!atom) return VK_SUCCESS;
  const std::scoped_lock guard(shared().lock);
  for (const VkMappedMemoryRange& range : std::span(ranges, count)) {
    Allocation& allocation = shared().allocations.at(range.memory);
    EXPECT_EQ(range.offset % *atom, 0U);
    EXPECT_EQ(range.size % *atom, 0U);
    EXPECT_LE(range.offset + range.size, allocation.size);
    std::byte* host = allocation.host_copy.data() + range.offset;
    std::byte* device = allocation.real + range.offset;
    std::memcpy(kFlush ? device : host, kFlush ? host : device, range.size);
  }
  return VK_SUCCESS;
}

VkResult submit(VkQueue queue, std::uint32_t count, const VkSubmitInfo* batches, VkFence fence) {
  if (shared().quirks.lost) return VK_ERROR_DEVICE_LOST;
  if (shared().quirks.submit_result != VK_SUCCESS) return shared().quirks.submit_result;
  return REAL(vkQueueSubmit)(queue, count, batches, fence);
}

VkResult wait(VkDevice device, const VkSemaphoreWaitInfo* info, std::uint64_t timeout) {
  Quirks& quirks = shared().quirks;
  if (!quirks.lost) return REAL(vkWaitSemaphores)(device, info, timeout);
  if (quirks.winding_down && timeout == 0) return VK_TIMEOUT;
  quirks.winding_down = false;
  ++quirks.lost_waits;
  return VK_ERROR_DEVICE_LOST;
}

VkResult read_counter(VkDevice device, VkSemaphore semaphore, std::uint64_t* value) {
  if (shared().quirks.lost) return VK_ERROR_DEVICE_LOST;
  return REAL(vkGetSemaphoreCounterValue)(device, semaphore, value);
}

PFN_vkVoidFunction wrap(std::string_view name, PFN_vkVoidFunction original);

PFN_vkVoidFunction find_in_device(VkDevice device, const char* name) {
  return wrap(name, REAL(vkGetDeviceProcAddr)(device, name));
}

PFN_vkVoidFunction find_in_instance(VkInstance instance, const char* name) {
  return wrap(name, open_loader()(instance, name));
}

PFN_vkVoidFunction wrap(std::string_view name, PFN_vkVoidFunction original) {
#define WRAP(function, wrapper)                                              \
  {                                                                          \
    #function, reinterpret_cast<PFN_vkVoidFunction>(PFN_##function{wrapper}) \
  }
  static const std::map<std::string_view, PFN_vkVoidFunction> wrappers{
      WRAP(vkAllocateMemory, allocate),
      WRAP(vkCreateInstance, create_instance),
      WRAP(vkDestroyInstance, destroy_instance),
      WRAP(vkEnumerateDeviceExtensionProperties, list_extensions),
      WRAP(vkEnumeratePhysicalDevices, list_devices),
      WRAP(vkFlushMappedMemoryRanges, synchronise<true>),
      WRAP(vkFreeMemory, release),
      WRAP(vkGetBufferMemoryRequirements, describe_buffer),
      WRAP(vkGetDeviceProcAddr, find_in_device),
      WRAP(vkGetPhysicalDeviceMemoryProperties2, describe_memory),
      WRAP(vkGetPhysicalDeviceProperties2, describe_device),
      WRAP(vkGetSemaphoreCounterValue, read_counter),
      WRAP(vkInvalidateMappedMemoryRanges, synchronise<false>),
      WRAP(vkMapMemory, map),
      WRAP(vkQueueSubmit, submit),
      WRAP(vkWaitSemaphores, wait)};
#undef WRAP
  const auto found = wrappers.find(name);
  return original != nullptr && found != wrappers.end() ? found->second : original;
}

}  // namespace

Lavapipe::Lavapipe() {
  if (users++ > 0) return;
  state = std::make_unique<State>();
  // Start no other driver, and no layer that looks for a display.
  setenv("VK_LOADER_DRIVERS_SELECT", "*lvp*", 1);
  setenv("NODEVICE_SELECT", "1", 1);
  // Unloading these would make their globals look like leaks, and defeat the suppressions.
  for (const char* library : {"libvulkan_lvp.so", "libVkLayer_khronos_validation.so"}) {
    dlopen(library, RTLD_LAZY | RTLD_NODELETE);
  }
}

Lavapipe::~Lavapipe() {
  if (--users > 0) return;
  for (const std::string& complaint : take_complaints()) ADD_FAILURE() << complaint;
  EXPECT_EQ(allocations(), 0U);
  state.reset();
}

Options Lavapipe::options(const Settings& settings) {
  return {.settings = settings, .get_instance_proc_addr = find_in_instance};
}

Quirks& Lavapipe::quirks() { return shared().quirks; }

std::vector<std::string> Lavapipe::take_complaints() {
  return std::exchange(shared().complaints, {});
}

std::size_t Lavapipe::allocations() {
  const std::scoped_lock guard(shared().lock);
  return shared().allocations.size();
}

}  // namespace lowtide::vulkan
