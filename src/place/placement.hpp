#pragma once

#include <array>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "place/arena.hpp"
#include "place/slabs.hpp"

namespace lowtide {

struct Geometry {
  std::size_t alignment;
  std::size_t page_size;  ///< 0 if memory comes in heaps.
  bool slabs;             ///< Slots have no room for a stream, and need pages.
  const ChunkMap* chunks = nullptr;
};

/// Memory that only some requests may use: those of one ordered stream, or of one private pool.
struct Lane {
  ArenaTotals totals;
  std::array<Arena*, 3> arenas{};  ///< Small, large and extra large.
  std::size_t number = 0;          ///< Counts from 0 for the common lane.
  bool fenced = false;             ///< Its stream may still use its free memory.
  bool eager = false;              ///< That stream's work reaches the device as it is recorded.
  bool held = false;               ///< It belongs to a private pool.

  /// Whether nothing in it is live or pending.
  [[nodiscard]] bool empty() const { return totals.free == totals.backed; }
  [[nodiscard]] bool open() const { return !fenced && !held; }
};

/// Where a request goes.
struct Spot {
  std::size_t size;       ///< From 1 to kMaxBlockSize.
  std::size_t alignment;  ///< At least the geometry's.
  Lane* lane;
  StreamId stream = kNoStream;
};

/// Memory that could go back to the system, and where it is.
struct Idle {
  Arena* arena;
  ExtentId extent;
  Range range;
};

/// Decides where blocks go in the memory that a store has put into its arenas.
class Placement {
 public:
  /// What a request needs of which arena.
  struct Need {
    Arena* arena;
    std::size_t size;
    /// A block that grows in place, so that the memory must directly follow it.
    ExtentId after = kNoExtent;
    /// For a block that moves, which needs vacant pages: those that it brings, as offsets.
    Range brought;
  };

  struct Removed {
    BlockSize size;
    Range idle;  ///< The pages that became idle.
  };

  /// The free memory that is not stranded.
  struct Shares {
    std::size_t cached = 0;
    std::size_t fenced = 0;
    std::size_t held = 0;
    std::size_t small = 0;  ///< Not a share of that: all memory of the small tiers.
  };

  /// From half a 2 MiB page up, a block that outlives its neighbours strands about its own size.
  static constexpr std::size_t kLargeSize = kMiB;

  /// Enough to find a recurring size among near misses, while the search stays constant-time.
  static constexpr std::size_t kQuickProbes = 8;
  static constexpr std::size_t kAllProbes = SIZE_MAX;

  explicit Placement(Geometry geometry);

  Placement(const Placement&) = delete;
  Placement& operator=(const Placement&) = delete;

  [[nodiscard]] const Geometry& geometry() const { return geometry_; }
  [[nodiscard]] std::size_t rounded(std::size_t size) const {
    return round_up(size, geometry_.alignment);
  }

  /// The lane that any request may use.
  Lane& common_lane() { return common_; }
  Lane& add_lane();
  /// Behind a fence idle memory is counted in pages, which is quick. Elsewhere it is counted in
  /// whole chunks, since only those can go back.
  void set_fenced(Lane& lane, bool fenced) noexcept;
  /// In the child of a fork, where the driver's records may be half changed.
  void forget_chunks() noexcept;
  Lane& lane_of(ExtentId id) { return *lane_by_arena_[extents_[id].arena]; }
  [[nodiscard]] Tier tier_of(ExtentId id) const { return arenas_[extents_[id].arena]->tier(); }

  // Placing returns 0 if no free memory fits; a store can then meet the matching need.

  Address place(const Spot& spot) {
    return fits_slot(spot) ? slabs_.take(spot.size) : place_in_extent(spot, kQuickProbes);
  }

  [[nodiscard]] bool fits_slot(const Spot& spot) const {
    return spot.size <= slot_limit_ && spot.alignment == geometry_.alignment &&
           spot.lane == &common_;
  }
  Need slot_need() { return {arenas_.front().get(), Slabs::kSlabSize}; }

  [[nodiscard]] Need extent_need(const Spot& spot) const {
    const std::size_t padded = rounded(spot.size) + spot.alignment - geometry_.alignment;
    return {&arena_for(padded, *spot.lane), padded};
  }

  Address place_in_extent(const Spot& spot, std::size_t probes) {
    const Need need = extent_need(spot);
    Arena* arena = need.arena;
    ExtentId id = arena->free_extents().find(need.size, probes);
    if (id == kNoExtent) return 0;
    extents_.make_room(Arena::kMaxNewExtents);
    const Range block{round_up(extents_[id].range.begin, spot.alignment), rounded(spot.size)};
    if (block.begin == extents_[id].range.begin) [[likely]] {
      arena->take(id, block.size);
    } else {
      id = arena->take(id, block);
    }
    return make_block(id, spot.size, spot.stream);
  }

  /// As `place_in_extent` at the geometry's alignment, for the warm paths. It never allocates, so
  /// it may return 0 where the other would not.
  Address place_quickly(std::size_t size, Lane& lane, StreamId stream) {
    const std::size_t whole = rounded(size);
    Arena& arena = arena_for(whole, lane);
    const ExtentId id = arena.free_extents().find(whole, kQuickProbes);
    if (id == kNoExtent || !extents_.has_room()) return 0;
    arena.take(id, whole);
    return make_block(id, size, stream);
  }

  // Likewise, for a pool whose blocks are all in the common lane.
  [[nodiscard]] bool fits_slot(std::size_t size) const { return size <= slot_limit_; }
  [[nodiscard]] std::size_t slot_limit() const { return slot_limit_; }
  Slabs& slabs() { return slabs_; }

  /// Takes time for each free extent of the lane.
  Address place_at(const Spot& spot, Address address);

  // For a live block that is no slot.

  /// Gives it another size where it is. Returns false if too little free memory follows it.
  bool resize(ExtentId id, std::size_t size);
  /// What would let `resize` succeed. Nothing if another block is in the way.
  [[nodiscard]] std::optional<Need> growth_need(ExtentId id, std::size_t size) const;
  /// What it needs to grow elsewhere, taking its whole pages along.
  [[nodiscard]] Need move_need(ExtentId id, std::size_t size) const;
  /// Records such a move, which has `vacated` so much of those pages.
  void move(ExtentId id, Address to, std::size_t size, std::size_t vacated) noexcept;
  /// How many extents that may create.
  static constexpr std::size_t kExtentsOfMove = 3 * Arena::kMaxNewExtents;
  /// The idle pages of the free extent after it.
  [[nodiscard]] Range idle_after(ExtentId id) const;

  [[nodiscard]] BlockSize find(Address address) const {
    return slabs_.covers(address) ? slabs_.find(address) : size_of(extents_.find_block(address));
  }

  [[nodiscard]] BlockSize size_of(ExtentId id) const {
    const Extent& extent = extents_[id];
    return {extent.range.size - extent.padding, extent.range.size};
  }

  /// For a live block. A slot finds the dummy extent, which is on no stream.
  [[nodiscard]] StreamId stream_of(Address block) const {
    return extents_[extents_.find_block(block)].stream;
  }

  /// Frees a block. Changes nothing if no live block starts at `address`.
  Removed remove(Address address) {
    if (slabs_.covers(address)) {
      const BlockSize size = slabs_.find(address);
      return {size, size.rounded == 0 ? Range{} : slabs_.give_back(address)};
    }
    const ExtentId id = extents_.remove_block(address);
    if (id == kNoExtent) return {};
    const BlockSize size = size_of(id);
    return {size, give_back(id)};
  }

  /// Frees an extent that is no longer known as a block, and returns the pages that became idle.
  Range give_back(ExtentId id) { return arenas_[extents_[id].arena]->give_back(id); }

  /// All that is cached while there is no lane but the common one.
  [[nodiscard]] std::size_t common_idle() const {
    return common_.totals.idle + slabs_.dormant_bytes();
  }
  [[nodiscard]] Shares shares() const;

  // For stores.

  ExtentTable& extents() { return extents_; }
  [[nodiscard]] std::span<const std::unique_ptr<Arena>> arenas() const { return arenas_; }
  /// On pages, large blocks share the arena of the extra large ones until this is called.
  void separate_large() { extra_large_from_ = kExtraLargeSize; }
  /// Brings every idle page into a free extent.
  void sweep() { slabs_.drop_dormant(); }
  /// The cached memory: of each arena, its largest extents until they add up to `enough`.
  /// `with_fenced` adds that of eager lanes, which a barrier on the whole device can make safe.
  std::vector<Idle> find_idle(std::size_t enough, bool with_fenced = false);

 private:
  /// A heap cannot lend its free parts, so blocks of a few MiB stay out of the biggest heaps.
  static constexpr std::size_t kExtraLargeSize = 10 * kMiB;

  /// The extent in `index` that covers `part`, if any. Takes time for each that is large enough.
  [[nodiscard]] ExtentId covering(const SizeIndex& index, Range part) const;

  Arena& add_arena(Lane& lane, Tier tier);
  void add_arenas(Lane& lane);
  void recount_idle(Lane& lane) const noexcept;

  [[nodiscard]] Arena& arena_for(std::size_t size, const Lane& lane) const {
    return *lane.arenas[(size >= kLargeSize ? 1U : 0U) + (size >= extra_large_from_ ? 1U : 0U)];
  }

  Address make_block(ExtentId id, std::size_t size, StreamId stream) {
    Extent& extent = extents_[id];
    extent.padding = static_cast<std::uint32_t>(extent.range.size - size);
    extent.stream = stream;
    extents_.add_block(id);
    return extent.range.begin;
  }

  Geometry geometry_;
  std::size_t slot_limit_;
  std::size_t extra_large_from_ = geometry_.page_size == 0 ? kExtraLargeSize : kLargeSize;
  ExtentTable extents_;
  Lane common_;
  std::vector<std::unique_ptr<Lane>> other_lanes_;
  std::vector<std::unique_ptr<Arena>> arenas_;  // The slabs' comes first.
  std::vector<Lane*> lane_by_arena_;
  Slabs slabs_;
};

}  // namespace lowtide
