// Initialisation, devices, primary contexts, peers, and finding functions by name.
#include <dlfcn.h>
#include <cstdlib>
#include <cstring>
#include <sstream>

#include <cstdio>

#include "machine.hpp"

namespace standin {
namespace {

constexpr Handle kFirstContext = 0x100;

/// An Ampere card, by CUdevice_attribute. What is not listed is 0.
constexpr auto kAttributes = std::to_array<std::pair<int, int>>({
    {1, 1024},
    {2, 1024},
    {3, 1024},
    {4, 64},  // Threads in a block.
    {5, INT32_MAX},
    {6, 65535},
    {7, 65535},  // Blocks in a grid.
    {8, 49152},  // Shared memory of a block.
    {10, 32},    // Threads in a warp.
    {16, 108},   // Multiprocessors.
    {19, 1},     // Maps the host's memory.
    {39, 2048},  // Threads on a multiprocessor.
    {41, 1},     // Unified addressing.
    {75, 8},     // Compute capability.
    {99, 1},     // Registers the host's memory.
    {kHasVirtualMemory, 1},
    {kHasDescriptors, 1},
    {115, 1},  // Memory pools.
    {125, 1},  // Interprocess events.
});

/// A name stands for a later function from some version on, often with other parameters.
struct Revision {
  std::string_view name;
  int since;
  std::string_view suffix;
};

constexpr auto kRevisions = std::to_array<Revision>({
    {"cuCtxGetDevice", 13000, "_v2"},
    {"cuCtxSynchronize", 13000, "_v2"},
    {"cuDevicePrimaryCtxRelease", 11000, "_v2"},
    {"cuEventElapsedTime", 12080, "_v2"},
    {"cuGetProcAddress", 12000, "_v2"},
    {"cuIpcOpenMemHandle", 11000, "_v2"},
    {"cuStreamGetCaptureInfo", 12030, "_v3"},
    {"cuStreamGetCaptureInfo", 11030, "_v2"},
    {"cuStreamGetCtx", 12050, "_v2"},
});

void* exported(const std::string& name) {
  static void* const self = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  return dlsym(self, name.c_str());
}

void* function_named(const std::string& name, int version) {
  if (name.find("_v") != std::string::npos) return nullptr;
  bool revised = false;
  for (const Revision& revision : kRevisions) {
    if (revision.name != name) continue;
    if (version >= revision.since) return exported(name + std::string(revision.suffix));
    revised = true;
  }
  void* second = revised ? nullptr : exported(name + "_v2");
  return second != nullptr ? second : exported(name);
}

const char* name_of(Result error) {
  switch (error) {
    case kSuccess:
      return "CUDA_SUCCESS";
    case kInvalidValue:
      return "CUDA_ERROR_INVALID_VALUE";
    case kOutOfMemory:
      return "CUDA_ERROR_OUT_OF_MEMORY";
    case kNotInitialized:
      return "CUDA_ERROR_NOT_INITIALIZED";
    case kDeinitialized:
      return "CUDA_ERROR_DEINITIALIZED";
    case kNoDevice:
      return "CUDA_ERROR_NO_DEVICE";
    case kInvalidDevice:
      return "CUDA_ERROR_INVALID_DEVICE";
    case kInvalidContext:
      return "CUDA_ERROR_INVALID_CONTEXT";
    case kInvalidHandle:
      return "CUDA_ERROR_INVALID_HANDLE";
    case kNotReady:
      return "CUDA_ERROR_NOT_READY";
    case kIllegalAddress:
      return "CUDA_ERROR_ILLEGAL_ADDRESS";
    case kNotPermitted:
      return "CUDA_ERROR_NOT_PERMITTED";
    case kNotSupported:
      return "CUDA_ERROR_NOT_SUPPORTED";
    case kCaptureUnsupported:
      return "CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED";
    case kCaptureInvalidated:
      return "CUDA_ERROR_STREAM_CAPTURE_INVALIDATED";
    default:
      return "CUDA_ERROR_UNKNOWN";
  }
}

void push_context(Handle context) {
  Thread& thread = this_thread();
  const int device = device_of(context);
  require(thread.depth < thread.contexts.size(), kInvalidValue, "contexts are never popped");
  thread.contexts[thread.depth++] = device;
}

/// The driver would destroy all of this with the context, under the feet of its owner.
bool holds_objects(int device) {
  const Machine& m = machine();
  const auto allocated = [&](const auto& entry) {
    const Region& region = *entry.second;
    return region.kind == Region::Kind::allocated && region.backing->device() == device;
  };
  return std::ranges::any_of(m.regions, allocated) ||
         std::ranges::any_of(m.streams, [&](auto& s) { return s.second->device == device; }) ||
         std::ranges::any_of(m.events, [&](auto& e) { return e.second.device == device; });
}

void synchronize(int device) {
  forbid_while_capturing(device);
  finish_device(device);
}

}  // namespace

Device& device_at(int ordinal) {
  require(ordinal >= 0 && ordinal < machine().settings.devices, kInvalidDevice, "no such device");
  return machine().devices[ordinal];
}

Handle context_of(int device) { return kFirstContext + device; }

int device_of(Handle context) {
  require(context - kFirstContext < kMaxDevices, kInvalidContext, "no such context");
  const int device = static_cast<int>(context - kFirstContext);
  require(machine().devices[device].retained > 0, kContextIsDestroyed, "the context is destroyed");
  return device;
}

int current_device() {
  const Thread& thread = this_thread();
  require(thread.depth > 0, kInvalidContext, "the thread has no current context");
  return device_of(context_of(thread.contexts[thread.depth - 1]));
}

int attribute(int which) {
  const auto& changed = machine().settings.attributes;
  if (changed.contains(which)) return changed.at(which);
  if (which == kHasRdma || which == kHasRdmaOnVirtualMemory)
    return static_cast<int>(machine().settings.rdma);
  const auto* found = std::ranges::find(kAttributes, which, &std::pair<int, int>::first);
  return found != kAttributes.end() ? found->second : 0;
}

extern "C" {

Result cuInit(unsigned flags) {
  return call(__func__, Needs::nothing, [&] {
    require(flags == 0, kInvalidValue, "flags must be 0");
    if (machine().settings.devices == 0) fail(kNoDevice);
    if (std::exchange(machine().initialized, true)) return;
    std::atexit([] {
      const std::scoped_lock lock(machine().mutex);
      machine().exiting = true;
    });
  });
}

Result cuDriverGetVersion(int* version) {
  *version = kVersion;
  return kSuccess;
}

Result cuGetErrorName(Result error, const char** name) {
  *name = name_of(error);
  return kSuccess;
}

Result cuGetErrorString(Result error, const char** text) {
  *text = error == kOutOfMemory ? "out of memory" : name_of(error);
  return kSuccess;
}

Result cuGetProcAddress_v2(const char* name, void** function, int version, std::uint64_t /*flags*/,
                           int* status) {
  *function = nullptr;
  if (version > kVersion) return kInvalidValue;
  *function = function_named(name, version);
  if (status != nullptr) *status = *function != nullptr ? 0 : 1;
  return kSuccess;
}

Result cuGetProcAddress(const char* name, void** function, int version, std::uint64_t flags) {
  const Result result = cuGetProcAddress_v2(name, function, version, flags, nullptr);
  return result == kSuccess && *function == nullptr ? kNotFound : result;
}

// Devices

Result cuDeviceGetCount(int* count) {
  return call(__func__, Needs::init, [&] { *count = machine().settings.devices; });
}

Result cuDeviceGet(int* device, int ordinal) {
  return call(__func__, Needs::init, [&] {
    device_at(ordinal);
    *device = ordinal;
  });
}

Result cuDeviceGetName(char* name, int length, int device) {
  return call(__func__, Needs::init, [&] {
    device_at(device);
    std::snprintf(name, length, "CUDA stand-in");
  });
}

// Each card that CUDA_VISIBLE_DEVICES names keeps its own identity, whatever its ordinal.
Result cuDeviceGetUuid_v2(char* uuid, int device) {
  return call(__func__, Needs::init, [&] {
    device_at(device);
    const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
    std::istringstream cards(visible != nullptr ? visible : "");
    std::string card;
    for (int ordinal = 0; ordinal <= device; ++ordinal) {
      if (!std::getline(cards, card, ',')) card = std::to_string(ordinal);
    }
    std::strncpy(uuid, ("card " + card).c_str(), 16);
  });
}

Result cuDeviceTotalMem_v2(std::size_t* bytes, int device) {
  return call(__func__, Needs::init, [&] { *bytes = device_at(device).capacity; });
}

Result cuDeviceGetAttribute(int* value, int which, int device) {
  return call(__func__, Needs::init, [&] {
    device_at(device);
    *value = attribute(which);
  });
}

Result cuDeviceCanAccessPeer(int* can, int device, int peer) {
  return call(__func__, Needs::init, [&] {
    *can = static_cast<int>(&device_at(device) != &device_at(peer) && machine().settings.peers);
  });
}

// Contexts

Result cuDevicePrimaryCtxRetain(Handle* context, int device) {
  return call(__func__, Needs::init, [&] {
    Device& card = device_at(device);
    if (card.retained++ == 0) ++card.contexts_created;
    *context = context_of(device);
  });
}

Result cuDevicePrimaryCtxRelease_v2(int device) {
  return call(__func__, Needs::init, [&] {
    Device& card = device_at(device);
    require(card.retained > 0, kInvalidContext, "the context is not retained");
    if (--card.retained > 0) return;
    card.peers = {};
    require(!holds_objects(device), kInvalidContext, "the context still holds objects");
  });
}

Result cuDevicePrimaryCtxGetState(int device, unsigned* flags, int* active) {
  return call(__func__, Needs::init, [&] {
    *flags = 0;
    *active = static_cast<int>(device_at(device).retained > 0);
  });
}

Result cuCtxGetCurrent(Handle* context) {
  return call(__func__, Needs::init, [&] {
    const Thread& thread = this_thread();
    *context = thread.depth > 0 ? context_of(thread.contexts[thread.depth - 1]) : 0;
  });
}

Result cuCtxSetCurrent(Handle context) {
  return call(__func__, Needs::init, [&] {
    if (this_thread().depth > 0) --this_thread().depth;
    if (context != 0) push_context(context);
  });
}

Result cuCtxPushCurrent_v2(Handle context) {
  return call(__func__, Needs::init, [&] { push_context(context); });
}

Result cuCtxPopCurrent_v2(Handle* context) {
  return call(__func__, Needs::init, [&] {
    Thread& thread = this_thread();
    require(thread.depth > 0, kInvalidContext, "the thread has no current context");
    const int device = thread.contexts[--thread.depth];
    if (context != nullptr) *context = context_of(device);
  });
}

Result cuCtxGetDevice(int* device) {
  return call(__func__, Needs::context, [&] { *device = current_device(); });
}

Result cuCtxSynchronize() {
  return call(__func__, Needs::context, [&] { synchronize(current_device()); });
}

Result cuCtxGetDevice_v2(int* device, Handle context) {
  return call(__func__, Needs::init,
              [&] { *device = context != 0 ? device_of(context) : current_device(); });
}

Result cuCtxSynchronize_v2(Handle context) {
  return call(__func__, Needs::init,
              [&] { synchronize(context != 0 ? device_of(context) : current_device()); });
}

Result cuCtxEnablePeerAccess(Handle peer, unsigned flags) {
  return call(__func__, Needs::context, [&] {
    require(flags == 0, kInvalidValue, "flags must be 0");
    const int other = device_of(peer);
    require(other != current_device(), kInvalidDevice, "a context is not its own peer");
    if (!machine().settings.peers) fail(kPeerAccessUnsupported);
    if (std::exchange(device_at(current_device()).peers[other], true))
      fail(kPeerAccessAlreadyEnabled);
  });
}

Result cuCtxDisablePeerAccess(Handle peer) {
  return call(__func__, Needs::context, [&] {
    if (!std::exchange(device_at(current_device()).peers[device_of(peer)], false))
      fail(kPeerAccessNotEnabled);
  });
}
}

}  // namespace standin
