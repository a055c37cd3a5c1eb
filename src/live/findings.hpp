#pragma once

#include <string>
#include <vector>

#include "lowtide/leaks.hpp"

namespace lowtide::live {

/// What a process tells its searcher.
struct Findings {
  std::uint64_t allocations = 0;
  bool cut_short = false;     ///< By too many live blocks.
  std::size_t own_bytes = 0;  ///< What the records of blocks have taken of the process's heap.
  std::vector<GrownLine> lines;
};

/// Leaves off the last lines, and the outer frames of others, to fit in `room` bytes.
std::string encode(const Findings& findings, std::size_t room);
Findings decode(const std::string& text);

}  // namespace lowtide::live
