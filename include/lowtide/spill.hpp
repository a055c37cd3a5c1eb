// What a program needs of spilling. A framework's side is in spill.h.
#pragma once

#include <cstdint>
#include <string>

#include "lowtide/export.h"

namespace lowtide {

/// As lowtide_enable_spilling, where an empty `folder` has it choose. Returns the absolute folder.
/// Throws InvalidArgument, which says why that one will not do.
LOWTIDE_API std::string enable_spilling(const std::string& folder);

/// Stats::spilled and Stats::stalled_ns of all pools together. It takes no lock.
struct SpillTotals {
  std::uint64_t bytes = 0;
  std::uint64_t stalled_ns = 0;
};
LOWTIDE_API SpillTotals spill_totals() noexcept;

}  // namespace lowtide
