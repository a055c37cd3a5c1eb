#pragma once

#include <cstdint>

#include "place/chunk_map.hpp"
#include "place/extent.hpp"
#include "place/size_index.hpp"

namespace lowtide {

/// Sizes that live apart, so that a long-lived small block never pins a large block's page.
enum class Tier : std::uint8_t { kSlab, kSmall, kLarge, kExtraLarge };

/// Running sums over a group of arenas.
struct ArenaTotals {
  std::size_t free = 0;    ///< The bytes of all free extents.
  std::size_t idle = 0;    ///< The part of those that is whole pages, chunks or heaps.
  std::size_t backed = 0;  ///< Free or not,
  std::size_t small = 0;   ///< and the part of that in the slab and small tiers.
};

/// Splits and merges the extents of one tier.
///
/// Free and vacant extents never merge with each other. So a free extent is always backed, and
/// taking from one needs no look at its pages.
class Arena {
 public:
  /// A `page_size` of 0 means that memory comes in heaps.
  Arena(ExtentTable& extents, std::uint16_t id, Tier tier, std::size_t page_size,
        ArenaTotals& totals)
      : extents_(extents),
        page_size_(page_size),
        totals_(totals),
        id_(id),
        tier_(tier),
        by_pages_(page_size != 0),
        free_(extents),
        vacant_(extents) {}

  /// How many extents one call of `take`, `add` or `detach` may create.
  static constexpr std::size_t kMaxNewExtents = 2;

  [[nodiscard]] Tier tier() const { return tier_; }
  [[nodiscard]] const ArenaTotals& totals() const { return totals_; }
  [[nodiscard]] const SizeIndex& free_extents() const { return free_; }
  [[nodiscard]] const SizeIndex& vacant_extents() const { return vacant_; }

  /// The part of a free extent that could go back to the system: its whole pages or chunks, or all
  /// of it if it is a whole heap.
  [[nodiscard]] Range idle_part(const Extent& extent) const {
    if (chunks_ != nullptr) return chunks_->whole_chunks(extent.range.inner(page_size_));
    if (page_size_ != 0) return extent.range.inner(page_size_);
    return extent.before == kNoExtent && extent.after == kNoExtent ? extent.range : Range{};
  }

  /// As much of the idle part as has gone unused since the extent's `cold_since`.
  [[nodiscard]] Range cold_part(const Extent& extent) const {
    const Range idle = idle_part(extent);
    const std::size_t cold = extent.cold_units * kColdUnit;
    if (cold >= extent.range.size) return idle;
    return page_size_ == 0 ? Range{} : extent.range.last(cold).inner(page_size_);
  }

  /// Takes `size` bytes from the front of a free extent, which keeps its id.
  void take(ExtentId id, std::size_t size) {
    Extent& extent = extents_[id];
    const Range whole = extent.range;
    assert(is_free(id) && size <= whole.size);
    if (!by_pages_) [[unlikely]] {
      take(id, whole.first(size));
      return;
    }
    totals_.free -= size;
    totals_.idle -= idle_around(extent, whole.first(size)).size;
    free_.erase(extent);
    if (whole.size > size) {
      const ExtentId rest = split(id, size);
      free_.insert(rest, extents_[rest]);
    }
    extent.state = ExtentState::kTaken;
  }

  /// Takes `part` out of a free extent, and returns its id.
  ExtentId take(ExtentId id, Range part);

  /// Frees a taken extent, and returns the pages that became idle, if it counts by pages.
  Range give_back(ExtentId id) {
    assert(extents_[id].state == ExtentState::kTaken);
    if (!by_pages_) [[unlikely]] {
      merge_as(id, ExtentState::kFree);
      return {};
    }
    Extent* extent = &extents_[id];
    const Range block = extent->range;
    extent->state = ExtentState::kFree;
    extent->cold_units = 0;
    if (const Extent& after = extents_[extent->after]; after.state == ExtentState::kFree) {
      free_.erase(after);
      absorb_next(id);
    }
    if (Extent& before = extents_[extent->before]; before.state == ExtentState::kFree) {
      free_.erase(before);
      absorb_next(id = extent->before);
      extent = &before;
    }
    free_.insert(id, *extent);
    const Range idle = idle_around(*extent, block);
    totals_.free += block.size;
    totals_.idle += idle.size;
    return idle;
  }

  /// Adds a reservation or a heap, as one extent with no neighbours.
  ExtentId add(Range range, ExtentState state);
  /// Removes a vacant or leaving extent that has no neighbours.
  void remove(ExtentId id);

  /// Cuts a vacant extent that ends its reservation to `size` bytes.
  void shorten(ExtentId id, std::size_t size);

  /// Takes `part` out of a free or vacant extent during a driver call, and returns its extent.
  ExtentId detach(ExtentId id, Range part);
  /// Ends that call, which has backed or vacated the first `done` bytes. May create one extent.
  void attach(ExtentId id, std::size_t done) noexcept;

  /// From now on only whole chunks count as idle; or whole pages again, if `chunks` is null. It
  /// adds its idle bytes to the totals, from which the caller has cleared them.
  void count_idle_in(const ChunkMap* chunks) noexcept;

 private:
  [[nodiscard]] bool is_free(ExtentId id) const { return extents_[id].state == ExtentState::kFree; }

  /// The part of a free extent that is idle only while `block`, inside it, is free.
  [[nodiscard]] Range idle_around(const Extent& extent, Range block) const {
    return Range::between(
        std::max(round_down(block.begin, page_size_), round_up(extent.range.begin, page_size_)),
        std::min(round_up(block.end(), page_size_), round_down(extent.range.end(), page_size_)));
  }

  void count_backed(std::size_t gained, std::size_t lost);

  /// Lists an unlisted extent in a new state, merged with its like neighbours.
  void merge_as(ExtentId id, ExtentState state);
  void list(ExtentId id);
  void unlist(ExtentId id);
  /// As `split`, for a front that may stay free.
  ExtentId cut(ExtentId id, std::size_t size);
  /// Cuts `part` out of a listed extent. What is left stays listed; the part is not.
  ExtentId isolate(ExtentId id, Range part);

  /// Leaves `size` bytes in an unlisted extent, and returns the rest.
  ExtentId split(ExtentId id, std::size_t size) {
    const ExtentId rest_id = extents_.create();
    Extent& front = extents_[id];
    Extent& rest = extents_[rest_id];
    rest.range = front.range.after(size);
    rest.before = id;
    rest.after = front.after;
    rest.cold_since = front.cold_since;
    rest.cold_units = front.cold_units;
    rest.arena = id_;
    rest.state = front.state;
    extents_[front.after].before = rest_id;
    front.after = rest_id;
    front.range.size = size;
    return rest_id;
  }

  void absorb_next(ExtentId id) {
    Extent& front = extents_[id];
    const ExtentId back_id = front.after;
    const Extent& back = extents_[back_id];
    front.range.size += back.range.size;
    front.cold_units =
        std::min(back.cold_units, static_cast<std::uint32_t>(back.range.size / kColdUnit));
    front.cold_since = back.cold_since;
    front.after = back.after;
    extents_[back.after].before = id;
    extents_.destroy(back_id);
  }

  ExtentTable& extents_;
  std::size_t page_size_;
  ArenaTotals& totals_;
  std::uint16_t id_;
  Tier tier_;
  bool by_pages_;  // If so, idle bytes follow from addresses alone, as the warm paths need.
  const ChunkMap* chunks_ = nullptr;
  SizeIndex free_;
  SizeIndex vacant_;
};

}  // namespace lowtide
