// The numbers and layouts of CUDA's binary interface. They are declared here, apart from the back
// end's own, so that the stand-in builds without a toolkit and a mistake in either one shows.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace standin {

using Address = std::uintptr_t;
/// A context, stream, event, graph or allocation. Only a stream's is ever issued twice.
using Handle = std::uintptr_t;

/// The driver and the runtime give these the same numbers.
enum Result : int {  // NOLINT(performance-enum-size)
  kSuccess = 0,
  kInvalidValue = 1,
  kOutOfMemory = 2,
  kNotInitialized = 3,
  kDeinitialized = 4,
  kNoDevice = 100,
  kInvalidDevice = 101,
  kInvalidContext = 201,
  kPeerAccessUnsupported = 217,
  kOperatingSystem = 304,
  kInvalidHandle = 400,
  kIllegalState = 401,
  kNotFound = 500,
  kNotReady = 600,
  kIllegalAddress = 700,
  kPeerAccessAlreadyEnabled = 704,
  kPeerAccessNotEnabled = 705,
  kContextIsDestroyed = 709,
  kHostMemoryAlreadyRegistered = 712,
  kHostMemoryNotRegistered = 713,
  kNotPermitted = 800,
  kNotSupported = 801,
  kCaptureUnsupported = 900,
  kCaptureInvalidated = 901,
  kCaptureMerge = 902,
  kCaptureUnmatched = 903,
  kCaptureUnjoined = 904,
  kCaptureIsolation = 905,
  kCaptureImplicit = 906,
  kCapturedEvent = 907,
  kCaptureWrongThread = 908,
};

inline constexpr int kVersion = 13020;

inline constexpr Handle kLegacyStream = 1;
inline constexpr Handle kPerThreadStream = 2;
inline constexpr unsigned kStreamNonBlocking = 1;
inline constexpr unsigned kEventDisableTiming = 2;
inline constexpr unsigned kEventInterprocess = 4;

inline constexpr unsigned kWaitExternal = 1;

inline constexpr int kCaptureGlobal = 0;
inline constexpr int kCaptureRelaxed = 2;

inline constexpr int kHasVirtualMemory = 102;
inline constexpr int kHasDescriptors = 103;
inline constexpr int kHasRdmaOnVirtualMemory = 110;
inline constexpr int kHasRdma = 116;

inline constexpr int kPinnedAllocation = 1;
inline constexpr int kDescriptorHandle = 1;
inline constexpr int kOnDevice = 1;
inline constexpr int kRead = 1;
inline constexpr int kReadWrite = 3;

struct Location {
  int type;
  int id;
};

struct AllocationProperties {
  int type;
  int handle_types;
  Location location;
  void* win32_metadata;
  unsigned char compression;
  unsigned char rdma;
  std::array<unsigned char, 6> reserved;
};

struct AccessDescription {
  Location location;
  int flags;
};

/// 64 bytes that mean something only to the driver.
struct IpcHandle {
  std::uint64_t magic;
  std::int64_t process;
  std::int64_t descriptor;
  std::uint64_t inode;
  std::array<std::uint64_t, 4> unused;
};

}  // namespace standin
