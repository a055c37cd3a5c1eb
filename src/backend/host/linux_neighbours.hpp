// What the other processes of a control group hold.
#pragma once

#include <cstddef>
#include <span>
#include <string>

namespace lowtide::host {

/// The bytes that they have marked MADV_FREE and not written since, in the group at `folder` and
/// below it. The kernel walks each one's page tables for this, which takes milliseconds. A process
/// that cannot be read adds nothing.
std::size_t offered_by_neighbours(const std::string& root, const std::string& folder,
                                  std::span<const int> except);

}  // namespace lowtide::host
