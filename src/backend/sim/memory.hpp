#pragma once

#include <map>

#include "backend/sim/spec.hpp"
#include "base/lock.hpp"

namespace lowtide::sim {

/// A device's addresses and bytes, which all of its back ends share. No real memory lies behind
/// them. Thread-safe.
class Memory {
 public:
  explicit Memory(const Spec& spec)
      : capacity_(spec.capacity), overcommit_(spec.overcommit), ceiling_(spec.ceiling) {}

  void set_capacity(std::size_t bytes);
  /// What other code and other processes hold.
  void set_outside_use(std::size_t bytes);

  /// The bytes in backed pages and in heaps, purgeable ones included.
  [[nodiscard]] std::size_t held() const;
  [[nodiscard]] std::size_t peak_held() const;
  [[nodiscard]] Budget budget() const;

  /// Whether all of the range is backed pages, or lies in one heap that is not purgeable.
  [[nodiscard]] bool is_backed(Range range) const;
  [[nodiscard]] std::size_t backed_bytes(Range range) const;

  /// The device's own addresses for a block of a heap, even one that shows the pool none.
  static Range range_of(std::uint64_t heap, std::size_t offset, std::size_t size) {
    return {~heap + offset, size};
  }

  // For the device's own parts.

  /// Unlike its heap's address, so that a pool cannot get away with confusing the two.
  static std::uint64_t handle_of(Address heap) { return ~heap; }

  /// Addresses are never reused, and each range adjoins the last if alignment allows.
  Range new_addresses(std::size_t size, std::size_t alignment);
  /// Returns false if the device is full.
  bool take(std::size_t bytes);
  void give_back(std::size_t bytes);
  void map_pages(Range pages);
  void map_heap(Range heap);
  void unmap(Range range);

 private:
  mutable Lock lock_{Rank::kLeaf};
  std::size_t capacity_ GUARDED_BY(lock_);
  double overcommit_;
  double ceiling_;
  std::size_t outside_ GUARDED_BY(lock_) = 0;
  std::size_t held_ GUARDED_BY(lock_) = 0;
  std::size_t peak_held_ GUARDED_BY(lock_) = 0;
  Address next_address_ GUARDED_BY(lock_) = kTiB;
  /// The start of each heap and each longest run of pages, by its end.
  std::map<Address, Address> runs_ GUARDED_BY(lock_);
};

}  // namespace lowtide::sim
