#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "base/bytes.hpp"

namespace lowtide {

/// The reservations or heaps of one pool. Any thread may ask whether they contain an address, with
/// no lock, so finding a block's pool never queues behind another pool.
///
/// It is a sorted array under a sequence lock: the one writer, who holds the pool's lock, makes the
/// version odd while it works, and a reader starts again if the version has changed.
class OwnedRanges {
 public:
  [[nodiscard]] bool contains(Address address) const noexcept;

  /// For the writer: the range with this index in order of address, or an empty one past the last.
  [[nodiscard]] Range at(std::size_t index) const noexcept;

  /// Lets the next `count` calls of `add` succeed.
  void make_room(std::size_t count);
  void add(Range range) noexcept;
  void remove(Range range) noexcept;
  void shorten(Range range, std::size_t size) noexcept;

 private:
  /// The begin and the end of each range, in order. An address is inside a range if an odd number
  /// of bounds is at or below it.
  using Bounds = std::vector<std::atomic<Address>>;

  static std::size_t count_up_to(const Bounds& bounds, std::size_t size, Address address);

  std::atomic<std::uint64_t> version_ = 0;
  std::atomic<std::size_t> size_ = 0;
  std::atomic<Bounds*> bounds_ = nullptr;
  std::vector<std::unique_ptr<Bounds>> arrays_;  // Outgrown ones stay, as a reader may be in one.
};

}  // namespace lowtide
