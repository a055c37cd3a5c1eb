#pragma once

#include <unistd.h>

#include <string>
#include <tuple>

#include "base/text.hpp"

namespace lowtide {

/// Writes one line to standard error, in one piece. A line that finds no memory is dropped.
/// It takes no lock of stdio's, whose holder may be waiting for the pool in `malloc`.
template <typename... Parts>
void say(const Parts&... parts) noexcept {
  try {
    const std::string line = concat("lowtide: ", parts..., '\n');
    std::ignore = ::write(STDERR_FILENO, line.data(), line.size());
  } catch (const std::exception&) {
    return;
  }
}

}  // namespace lowtide
