// Reads one control group's limits, and how much of them the kernel could not take back.
#pragma once

#include <optional>
#include <string_view>

#include "backend/host/linux_cgroups.hpp"
#include "base/bytes.hpp"

namespace lowtide::host {

/// An entry of 8 bytes maps 4 KiB. A huge page keeps such a table too, for the day it is split.
inline constexpr std::size_t kBytesPerPageTableByte = 512;

struct CgroupUsage {
  std::size_t limit = kUnbounded;     ///< Past this the kernel kills.
  std::size_t throttle = kUnbounded;  ///< `memory.high`: past this it slows the group down.
  /// What is charged, less what the kernel would reclaim rather than kill.
  std::size_t used = 0;
  /// Whether the group told its cache from the rest. If not, `used` cannot justify a refusal.
  bool exact = false;
  /// Under version 1's second limit, on memory and swap together.
  std::size_t room_with_swap = kUnbounded;
  /// The part of `used` that was once marked MADV_FREE. Much of it may be live data again.
  std::size_t once_offered = 0;
  // Two parts of what `used` leaves out, which the kernel cannot wholly do without.
  std::size_t mapped_files = 0;
  std::size_t slab = 0;
};

/// Nothing if the group has no bound within the machine's RAM. Throws CannotReadNow.
std::optional<CgroupUsage> read_usage(const Cgroup& group, bool version1, std::string_view meminfo);

}  // namespace lowtide::host
