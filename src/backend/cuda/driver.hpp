// The part of CUDA's driver interface that lowtide calls. It is declared here and found at run
// time, so that building needs no toolkit and running needs no card.
#pragma once

#include <array>
#include <cstdint>
#include <stdexcept>
#include <string_view>

#include "base/bytes.hpp"

namespace lowtide::cuda {

enum class Result : int {  // NOLINT(performance-enum-size): the driver's own size.
  kSuccess = 0,
  kOutOfMemory = 2,
  kStubLibrary = 34,
  kNoDevice = 100,
  kNotReady = 600,
  kPeerAccessAlreadyEnabled = 704,
};

enum class Attribute : int {  // NOLINT(performance-enum-size)
  kIntegrated = 18,
  kVirtualMemory = 102,
  kDescriptors = 103,
  kRdmaOnVirtualMemory = 110,
};

using ContextHandle = struct OpaqueContext*;
using EventHandle = struct OpaqueEvent*;
using StreamHandle = void*;
using ChunkHandle = std::uint64_t;
using IpcHandle = std::array<char, 64>;

/// CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR.
inline constexpr int kDescriptorHandle = 1;

/// CUmemLocation, of a device.
struct Place {
  int type = 1;
  int ordinal = 0;
};

/// CUmemAllocationProp, of memory that never migrates.
struct ChunkProperties {
  int type = 1;
  int handle_types = 0;
  Place place;
  void* windows_metadata = nullptr;
  unsigned char compression = 0;
  unsigned char rdma = 0;
  std::array<unsigned char, 6> unused{};
};

/// CUmemAccessDesc, for reading and writing.
struct Grant {
  Place place;
  int flags = 3;
};

using Uuid = std::array<char, 16>;

#define LOWTIDE_CUDA_FUNCTIONS(X)                                          \
  X(cuInit, unsigned)                                                      \
  X(cuGetErrorName, Result, const char**)                                  \
  X(cuDeviceGetCount, int*)                                                \
  X(cuDeviceGet, int*, int)                                                \
  X(cuDeviceGetAttribute, int*, Attribute, int)                            \
  X(cuDeviceCanAccessPeer, int*, int, int)                                 \
  X(cuDevicePrimaryCtxRetain, ContextHandle*, int)                         \
  X(cuDevicePrimaryCtxGetState, int, unsigned*, int*)                      \
  X(cuCtxGetCurrent, ContextHandle*)                                       \
  X(cuCtxPushCurrent_v2, ContextHandle)                                    \
  X(cuCtxPopCurrent_v2, ContextHandle*)                                    \
  X(cuCtxSynchronize, void)                                                \
  X(cuCtxEnablePeerAccess, ContextHandle, unsigned)                        \
  X(cuThreadExchangeStreamCaptureMode, int*)                               \
  X(cuStreamIsCapturing, StreamHandle, int*)                               \
  X(cuStreamCreate, StreamHandle*, unsigned)                               \
  X(cuStreamWaitEvent, StreamHandle, EventHandle, unsigned)                \
  X(cuMemcpyDtoHAsync_v2, void*, Address, std::size_t, StreamHandle)       \
  X(cuMemcpyHtoDAsync_v2, Address, const void*, std::size_t, StreamHandle) \
  X(cuEventCreate, EventHandle*, unsigned)                                 \
  X(cuEventRecord, EventHandle, StreamHandle)                              \
  X(cuEventQuery, EventHandle)                                             \
  X(cuEventDestroy_v2, EventHandle)                                        \
  X(cuMemGetInfo_v2, std::size_t*, std::size_t*)                           \
  X(cuMemAlloc_v2, Address*, std::size_t)                                  \
  X(cuMemFree_v2, Address)                                                 \
  X(cuMemHostAlloc, Address*, std::size_t, unsigned)                       \
  X(cuMemFreeHost, Address)                                                \
  X(cuIpcGetMemHandle, IpcHandle*, Address)                                \
  X(cuIpcOpenMemHandle_v2, Address*, IpcHandle, unsigned)                  \
  X(cuIpcCloseMemHandle, Address)

#define LOWTIDE_CUDA_VIRTUAL_MEMORY_FUNCTIONS(X)                                     \
  X(cuMemGetAllocationGranularity, std::size_t*, const ChunkProperties*, int)        \
  X(cuMemAddressReserve, Address*, std::size_t, std::size_t, Address, std::uint64_t) \
  X(cuMemAddressFree, Address, std::size_t)                                          \
  X(cuMemCreate, ChunkHandle*, std::size_t, const ChunkProperties*, std::uint64_t)   \
  X(cuMemRelease, ChunkHandle)                                                       \
  X(cuMemMap, Address, std::size_t, std::size_t, ChunkHandle, std::uint64_t)         \
  X(cuMemUnmap, Address, std::size_t)                                                \
  X(cuMemSetAccess, Address, std::size_t, const Grant*, std::size_t)                 \
  X(cuMemExportToShareableHandle, int*, ChunkHandle, int, std::uint64_t)             \
  X(cuMemImportFromShareableHandle, ChunkHandle*, std::intptr_t, int)

struct Driver {
  // NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a name.
#define LOWTIDE_DECLARE(name, ...) Result (*name)(__VA_ARGS__) = nullptr;
  LOWTIDE_CUDA_FUNCTIONS(LOWTIDE_DECLARE)
  LOWTIDE_CUDA_VIRTUAL_MEMORY_FUNCTIONS(LOWTIDE_DECLARE)
  LOWTIDE_DECLARE(cuDeviceGetUuid_v2, Uuid*, int)                // Null before CUDA 11.4.
  LOWTIDE_DECLARE(cuCtxRecordEvent, ContextHandle, EventHandle)  // Null before CUDA 12.5.
  LOWTIDE_DECLARE(cuStreamGetId, StreamHandle, std::uint64_t*)   // Null before CUDA 12.
#undef LOWTIDE_DECLARE

  bool has_virtual_memory = true;

  /// Opens and initialises the system's driver on first use. Throws Error.
  static const Driver& load();

  /// "cuMemMap failed with CUDA_ERROR_INVALID_VALUE (1)".
  [[nodiscard]] std::string describe(std::string_view call, Result result) const;
  /// Throws Error unless `call` succeeded.
  void check(Result result, std::string_view call) const;
  [[nodiscard]] int device_count() const;
  /// Whether the device's primary context exists.
  [[nodiscard]] bool is_started(int ordinal) const;
};

class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// The machine has no driver, or no card.
class Absent : public Error {
 public:
  using Error::Error;
};

/// A device's primary context, which is the runtime's too. It is kept for the life of the process,
/// as blocks may be.
class Context {
 public:
  /// Creates the context if need be. Throws InvalidArgument or Error.
  Context(const Driver& api, int ordinal);

  /// A context that exists, for work that any would do. Only if there is none does it create one.
  static Context any(const Driver& api);

  [[nodiscard]] const Driver& api() const { return api_; }
  [[nodiscard]] int ordinal() const { return ordinal_; }
  [[nodiscard]] ContextHandle handle() const { return handle_; }
  /// The card's own name, or "": ordinals differ with each process's CUDA_VISIBLE_DEVICES.
  [[nodiscard]] std::string uuid() const;
  [[nodiscard]] bool has(Attribute attribute) const;
  [[nodiscard]] bool reachable_from(int ordinal) const;

  /// Waits for the work of all of its streams. Throws Error.
  void synchronize() const;

 private:
  const Driver& api_;
  int ordinal_;
  int device_ = 0;
  ContextHandle handle_ = nullptr;
};

/// Makes a context the thread's current one for a while. If that fails, so do the calls inside.
class ContextGuard {
 public:
  explicit ContextGuard(const Context& context);
  ~ContextGuard();

  ContextGuard(const ContextGuard&) = delete;
  ContextGuard& operator=(const ContextGuard&) = delete;

 private:
  const Driver& api_;
  bool pushed_ = false;
};

/// As ContextGuard, for the calls that would otherwise break any capture in the process, however
/// unrelated to it they are.
class RelaxedCaptureGuard {
 public:
  explicit RelaxedCaptureGuard(const Context& context) : api_(context.api()), in_context_(context) {
    exchange_mode();
  }
  ~RelaxedCaptureGuard() { exchange_mode(); }

  RelaxedCaptureGuard(const RelaxedCaptureGuard&) = delete;
  RelaxedCaptureGuard& operator=(const RelaxedCaptureGuard&) = delete;

 private:
  void exchange_mode() { api_.cuThreadExchangeStreamCaptureMode(&mode_); }

  const Driver& api_;
  ContextGuard in_context_;
  int mode_ = 2;  // CU_STREAM_CAPTURE_MODE_RELAXED.
};

}  // namespace lowtide::cuda
