// Writing and reading blocks. Sanitizers do not see these accesses, so their shadow memory adds
// nothing to the process's size and faults, and tests of those hold in every build.
#pragma once

#include <cstdint>

#include "base/bytes.hpp"
#include "lowtide/buffer.hpp"

namespace lowtide::test {

/// No system has a smaller base page, so this stride touches them all.
inline constexpr std::size_t kDense = 4 * kKiB;

inline Range range_of(const Buffer& buffer) { return {to_address(buffer.data()), buffer.size()}; }

/// Writes `value` to every `stride`-th byte and to the last.
[[gnu::no_sanitize("address", "thread", "undefined")]] inline void stamp(
    Range range, std::uint8_t value, std::size_t stride = kDense) {
  auto* bytes = static_cast<volatile std::uint8_t*>(to_pointer(range.begin));
  for (std::size_t i = 0; i < range.size; i += stride) bytes[i] = value;
  bytes[range.size - 1] = value;
}

[[gnu::no_sanitize("address", "thread", "undefined")]] inline bool has_stamp(
    Range range, std::uint8_t value, std::size_t stride = kDense) {
  const auto* bytes = static_cast<volatile std::uint8_t*>(to_pointer(range.begin));
  for (std::size_t i = 0; i < range.size; i += stride) {
    if (bytes[i] != value) return false;
  }
  return bytes[range.size - 1] == value;
}

/// Reads every byte, a word at a time.
[[gnu::no_sanitize("address", "thread", "undefined")]] inline bool is_zero(Range range) {
  const auto* words = static_cast<const std::uint64_t*>(to_pointer(range.begin));
  const std::size_t count = range.size / sizeof *words;
  std::uint64_t bits = 0;
  for (std::size_t i = 0; i < count; ++i) bits |= words[i];
  const std::size_t tail = range.size % sizeof *words;
  return bits == 0 && (tail == 0 || has_stamp(range.last(tail), 0, 1));
}

/// A block with every base page in memory.
inline Buffer touched(Pool& pool, std::size_t size, std::uint8_t value = 1) {
  Buffer buffer(pool, size);
  stamp(range_of(buffer), value);
  return buffer;
}

/// Leaves a cache that is in memory.
inline void warm_cache(Pool& pool, std::size_t size) { touched(pool, size); }

}  // namespace lowtide::test
