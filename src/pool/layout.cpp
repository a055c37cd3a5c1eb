#include "pool/layout.hpp"

#include <algorithm>

namespace lowtide {
namespace {

/// Appends the pieces of an extent that is backed.
void add_pieces(Placement& placement, ExtentId id, std::vector<Piece>& pieces) {
  const Extent& extent = placement.extents()[id];
  const auto add = [&](Range range, std::size_t requested, Piece::State state) {
    if (state == Piece::State::kFree && !pieces.empty() && pieces.back().state == state) {
      pieces.back().size += range.size;
    } else {
      pieces.push_back({to_pointer(range.begin), range.size, requested, state});
    }
  };
  const bool slab = placement.tier_of(id) == Tier::kSlab;
  if (extent.state != ExtentState::kTaken) {
    add(extent.range, 0, Piece::State::kFree);
    return;
  }
  for (Range rest = extent.range; !rest.empty();) {
    const BlockSize block = placement.find(rest.begin);
    const std::size_t gap = slab ? Slabs::kStep : rest.size;
    const std::size_t size = block.rounded != 0 ? block.rounded : gap;
    const Piece::State no_block = slab ? Piece::State::kFree : Piece::State::kPending;
    add(rest.first(size), block.requested,
        block.rounded != 0 ? Piece::State::kAllocated : no_block);
    rest = rest.after(size);
  }
}

}  // namespace

std::vector<Segment> segments_of(Placement& placement, const StreamTable& streams) {
  std::vector<Segment> segments;
  const ExtentTable& extents = placement.extents();
  const auto backed = [&](ExtentId id) { return id != kNoExtent && extents[id].backed(); };
  for (const ExtentId first : extents.all()) {
    if (!backed(first) || backed(extents[first].before)) continue;
    const auto [stream, owner] = streams.user_of(placement.lane_of(first));
    Segment segment{.address = to_pointer(extents[first].range.begin),
                    .size = 0,
                    .stream = stream,
                    .private_pool = owner,
                    .small = placement.tier_of(first) < Tier::kLarge};
    for (ExtentId id = first; backed(id); id = extents[id].after) {
      segment.size += extents[id].range.size;
      add_pieces(placement, id, segment.pieces);
    }
    segments.push_back(std::move(segment));
  }
  std::ranges::sort(segments, {}, &Segment::address);
  return segments;
}

}  // namespace lowtide
