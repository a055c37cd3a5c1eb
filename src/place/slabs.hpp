#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "place/arena.hpp"

namespace lowtide {

/// What placement knows about a live block. A size of zero means that there is no such block.
struct BlockSize {
  std::size_t requested = 0;
  std::size_t rounded = 0;
};

/// Tiny blocks, as slots in slabs of one size each.
///
/// Slabs fill an arena that has a single reservation, so an address gives its slab by a shift and
/// its slot by a multiplication. A slot costs two bytes of metadata.
class Slabs {
 public:
  static constexpr std::size_t kSlabSize = 64 * kKiB;
  /// Slots grow in steps of this, which is also their alignment.
  static constexpr std::size_t kStep = 64;
  /// With one slab for every slot size up to this, the slabs fill one 2 MiB page.
  static constexpr std::size_t kMaxSize = 2 * kKiB;

  Slabs(ExtentTable& extents, Arena& arena, std::size_t page_size);

  /// Returns 0 if no slab of this size has room and the arena cannot supply another.
  Address take(std::size_t size) {
    if (open_[(size - 1) / kStep] == kNone) add_slab(round_up(size, kStep));
    return take_open(size);
  }

  /// As `take`, but it adds no slab.
  Address take_open(std::size_t size) {
    const std::uint32_t index = open_[(size - 1) / kStep];
    if (index == kNone) return 0;
    Slab& slab = slabs_[index];
    const std::uint16_t slot = slab.first_free;
    slab.first_free = slab.slots[slot];
    slab.slots[slot] = static_cast<std::uint16_t>(kLive | size);
    if (slab.live++ == 0) wake(index);
    if (slab.first_free == kFull) unlink(index);
    return base_ + index * kSlabSize + std::size_t{slot} * slab.slot_size;
  }

  [[nodiscard]] bool covers(Address address) const { return address - base_ < span_; }

  /// How much of the reservation's front is covered.
  [[nodiscard]] std::size_t span() const { return span_; }

  /// `address` must be covered.
  [[nodiscard]] BlockSize find(Address address) const {
    const Slab& slab = slabs_[(address - base_) / kSlabSize];
    const std::size_t slot = slot_at(slab, address);
    const bool live = slot < slab.slots.size() && slot * slab.slot_size == offset_of(address) &&
                      (slab.slots[slot] & kLive) != 0;
    if (!live) return {};
    return {std::size_t{slab.slots[slot]} - kLive, slab.slot_size};
  }

  /// Frees a block that `find` knows, and returns the pages that left the slabs and became idle.
  Range give_back(Address address) {
    const auto index = static_cast<std::uint32_t>((address - base_) / kSlabSize);
    Slab& slab = slabs_[index];
    const std::size_t slot = slot_at(slab, address);
    if (slab.first_free == kFull) link(index);
    slab.slots[slot] = slab.first_free;
    slab.first_free = static_cast<std::uint16_t>(slot);
    if (--slab.live > 0) return {};
    rest(index);
    // The last open slab of a size stays, so that one block coming and going costs no slab.
    return slab.previous == kNone && slab.next == kNone ? Range{} : remove_slab(index);
  }

  /// Pages that hold slabs but no block. They are idle, though the arena does not know it.
  [[nodiscard]] std::size_t dormant_bytes() const { return dormant_; }
  /// Returns the slabs of those pages to the arena.
  void drop_dormant();

 private:
  static constexpr std::uint32_t kNone = UINT32_MAX;
  static constexpr std::uint16_t kLive = 0x8000;
  static constexpr std::uint16_t kFull = 0x7FFF;

  struct alignas(64) Slab {
    /// For a live slot, kLive and the size requested. For a free one, the next free slot or kFull.
    std::vector<std::uint16_t> slots;
    std::uint32_t reciprocal = 0;  ///< 2^32 / slot_size, rounded up: exact for 16-bit offsets.
    std::uint16_t slot_size = 0;
    std::uint16_t first_free = kFull;
    std::uint16_t live = 0;
    ExtentId extent = kNoExtent;
    std::uint32_t previous = kNone;  ///< Among the open slabs of this size.
    std::uint32_t next = kNone;
  };

  struct PageUse {
    std::uint32_t slabs = 0;
    std::uint32_t busy_slabs = 0;
  };

  [[nodiscard]] std::size_t offset_of(Address address) const {
    return (address - base_) % kSlabSize;
  }
  [[nodiscard]] std::size_t slot_at(const Slab& slab, Address address) const {
    return (offset_of(address) * slab.reciprocal) >> 32U;
  }

  PageUse& page_of(std::uint32_t index) { return pages_[index >> slabs_per_page_bits_]; }
  void wake(std::uint32_t index) { dormant_ -= page_of(index).busy_slabs++ == 0 ? page_size_ : 0; }
  void rest(std::uint32_t index) { dormant_ += --page_of(index).busy_slabs == 0 ? page_size_ : 0; }

  void add_slab(std::size_t slot_size);
  Range remove_slab(std::uint32_t index);
  void link(std::uint32_t index);
  void unlink(std::uint32_t index);

  ExtentTable& extents_;
  Arena& arena_;
  std::size_t page_size_;
  int slabs_per_page_bits_;
  Address base_ = 0;
  std::size_t span_ = 0;
  std::size_t dormant_ = 0;
  std::vector<Slab> slabs_;  // By address.
  std::vector<PageUse> pages_;
  std::array<std::uint32_t, kMaxSize / kStep> open_{};  // By slot size: the slabs with room.
};

}  // namespace lowtide
