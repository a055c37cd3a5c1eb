// Byte sizes and address arithmetic.
#pragma once

#include <cstddef>
#include <cstdint>

namespace lowtide {

inline constexpr std::size_t kKiB = std::size_t{1} << 10;
inline constexpr std::size_t kMiB = std::size_t{1} << 20;
inline constexpr std::size_t kGiB = std::size_t{1} << 30;
inline constexpr std::size_t kTiB = std::size_t{1} << 40;

/// No machine has the addresses for more, and sizes up to this round and add without overflow.
inline constexpr std::size_t kMaxBlockSize = std::size_t{1} << 48;

/// A bound that does not exist.
inline constexpr std::size_t kUnbounded = SIZE_MAX;

/// A place in a device's memory. The pool computes with addresses and never dereferences one.
using Address = std::uintptr_t;

inline Address to_address(const void* pointer) { return reinterpret_cast<Address>(pointer); }
inline void* to_pointer(Address address) { return reinterpret_cast<void*>(address); }

// `unit` is a power of two.
constexpr std::size_t round_down(std::size_t value, std::size_t unit) {
  return value & ~(unit - 1);
}
constexpr std::size_t round_up(std::size_t value, std::size_t unit) {
  return round_down(value + unit - 1, unit);
}

/// `a - b`, or zero if `b` is larger.
constexpr std::size_t excess(std::size_t a, std::size_t b) { return a > b ? a - b : 0; }

constexpr std::size_t saturating_sum(std::size_t a, std::size_t b) {
  return b > kUnbounded - a ? kUnbounded : a + b;
}

/// `a - b` with its sign, for sizes that differ by less than 2^63.
constexpr std::ptrdiff_t difference(std::size_t a, std::size_t b) {
  return static_cast<std::ptrdiff_t>(a - b);
}

/// `bytes + change`, kept from zero to kUnbounded.
constexpr std::size_t offset_by(std::size_t bytes, std::ptrdiff_t change) {
  return change < 0 ? excess(bytes, static_cast<std::size_t>(-change))
                    : saturating_sum(bytes, static_cast<std::size_t>(change));
}

constexpr std::size_t scale(std::size_t bytes, double factor) {
  return static_cast<std::size_t>(static_cast<double>(bytes) * factor);
}

struct Range {
  Address begin = 0;
  std::size_t size = 0;

  static constexpr Range between(Address begin, Address end) { return {begin, excess(end, begin)}; }

  [[nodiscard]] constexpr Address end() const { return begin + size; }
  [[nodiscard]] constexpr bool empty() const { return size == 0; }
  [[nodiscard]] constexpr bool contains(Address address) const { return address - begin < size; }
  [[nodiscard]] constexpr Range first(std::size_t bytes) const { return {begin, bytes}; }
  [[nodiscard]] constexpr Range last(std::size_t bytes) const { return {end() - bytes, bytes}; }
  [[nodiscard]] constexpr Range after(std::size_t bytes) const { return last(size - bytes); }

  /// The whole units inside this range.
  [[nodiscard]] constexpr Range inner(std::size_t unit) const {
    return between(round_up(begin, unit), round_down(end(), unit));
  }
  /// The units that this range touches.
  [[nodiscard]] constexpr Range outer(std::size_t unit) const {
    return between(round_down(begin, unit), round_up(end(), unit));
  }
  [[nodiscard]] constexpr Range overlap(Range other) const {
    return between(begin > other.begin ? begin : other.begin,
                   end() < other.end() ? end() : other.end());
  }

  friend constexpr bool operator==(Range, Range) = default;
};

}  // namespace lowtide
