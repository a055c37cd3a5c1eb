// The bytes of a trace. docs/trace-format.md describes them; released versions never change.
#pragma once

#include <cstddef>
#include <cstdint>

namespace lowtide::trace {

/// Follows the magic, as four bytes with the lowest first.
inline constexpr std::uint32_t kVersion = 2;
inline constexpr std::size_t kHeaderSize = 12;

enum class Tag : std::uint8_t {
  kUnwritten = 0,
  kSource = 1,
  kDevice = 2,
  kSelect = 3,
  kTime = 4,
  kFrame = 5,
  kSite = 6,
  kOrigin = 7,
  kLive = 8,
  kAllocate = 9,
  kFree = 10,
  kUse = 11,
  kState = 12,
  kBounds = 13,
  kPressure = 14,
  kFailure = 15,
  kBeginStage = 16,
  kEndStage = 17,
  kEnd = 18,
  kOutsidePool = 19,
  kSpilling = 20,
};

/// A state has this many fields. Its record starts with a bit for each one that has changed.
inline constexpr std::size_t kStateFields = 4;

inline constexpr std::size_t kMaxDevices = 256;
inline constexpr std::size_t kMaxText = 1024;
inline constexpr std::size_t kMaxSiteFrames = 256;
/// For frames, and for sites.
inline constexpr std::size_t kMaxDefinitions = std::size_t{1} << 20;
inline constexpr std::size_t kMaxOpenStages = std::size_t{1} << 20;
/// For all live blocks together, and for each figure of a state. Sums of them cannot overflow.
inline constexpr std::uint64_t kMaxBytes = std::uint64_t{1} << 56;
/// Follows from the limits above.
inline constexpr std::size_t kMaxRecord = 4096;

/// A difference as a small number: 0, -1, 1, -2 become 0, 1, 2, 3.
constexpr std::uint64_t zigzag(std::uint64_t difference) {
  return (difference << 1U) ^ (0 - (difference >> 63U));
}
constexpr std::uint64_t unzigzag(std::uint64_t number) {
  return (number >> 1U) ^ (0 - (number & 1U));
}

}  // namespace lowtide::trace
