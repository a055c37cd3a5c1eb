#include "place/placement.hpp"

#include "lowtide/error.hpp"

namespace lowtide {

Placement::Placement(Geometry geometry)
    : geometry_(geometry),
      slot_limit_(geometry.slabs && geometry.alignment == Slabs::kStep &&
                          geometry.page_size >= Slabs::kSlabSize
                      ? Slabs::kMaxSize
                      : 0),
      slabs_(extents_, add_arena(common_, Tier::kSlab), geometry.page_size) {
  assert(geometry.alignment >= SizeIndex::kMinSize);
  assert(!geometry.slabs || geometry.chunks == nullptr);
  add_arenas(common_);
}

Arena& Placement::add_arena(Lane& lane, Tier tier) {
  if (arenas_.size() > UINT16_MAX) throw InvalidArgument("too many streams and private pools");
  lane_by_arena_.resize(arenas_.size() + 1);
  lane_by_arena_.back() = &lane;
  const auto id = static_cast<std::uint16_t>(arenas_.size());
  return *arenas_.emplace_back(
      std::make_unique<Arena>(extents_, id, tier, geometry_.page_size, lane.totals));
}

void Placement::add_arenas(Lane& lane) {
  Arena* small = &add_arena(lane, Tier::kSmall);
  Arena* large = &add_arena(lane, Tier::kLarge);
  lane.arenas = {small, large, &add_arena(lane, Tier::kExtraLarge)};
  if (geometry_.chunks != nullptr) recount_idle(lane);
}

void Placement::recount_idle(Lane& lane) const noexcept {
  lane.totals.idle = 0;
  for (Arena* arena : lane.arenas) arena->count_idle_in(lane.fenced ? nullptr : geometry_.chunks);
}

void Placement::set_fenced(Lane& lane, bool fenced) noexcept {
  if (std::exchange(lane.fenced, fenced) == fenced) return;
  if (geometry_.chunks != nullptr) recount_idle(lane);
}

void Placement::forget_chunks() noexcept {
  if (std::exchange(geometry_.chunks, nullptr) == nullptr) return;
  recount_idle(common_);
  for (const auto& lane : other_lanes_) recount_idle(*lane);
}

Lane& Placement::add_lane() {
  Lane& lane = *other_lanes_.emplace_back(std::make_unique<Lane>());
  lane.number = other_lanes_.size();
  const std::size_t arenas = arenas_.size();
  try {
    add_arenas(lane);
  } catch (...) {
    arenas_.resize(arenas);
    other_lanes_.pop_back();
    throw;
  }
  return lane;
}

ExtentId Placement::covering(const SizeIndex& index, Range part) const {
  ExtentId found = kNoExtent;
  index.each(part.size, [&](ExtentId id) {
    if (extents_[id].range.overlap(part) == part) found = id;
    return found == kNoExtent;
  });
  return found;
}

Address Placement::place_at(const Spot& spot, Address address) {
  const Range block{address, rounded(spot.size)};
  if (address % spot.alignment != 0) return 0;
  for (Arena* arena : spot.lane->arenas) {
    const ExtentId found = covering(arena->free_extents(), block);
    if (found == kNoExtent) continue;
    extents_.make_room(Arena::kMaxNewExtents);
    return make_block(arena->take(found, block), spot.size, spot.stream);
  }
  return 0;
}

bool Placement::resize(ExtentId id, std::size_t size) {
  const Extent old = extents_[id];
  const Extent& after = extents_[old.after];
  const std::size_t spare = after.state == ExtentState::kFree ? after.range.size : 0;
  if (rounded(size) > old.range.size + spare) return false;
  extents_.make_room(Arena::kMaxNewExtents);
  const ExtentId merged = extents_[old.before].state == ExtentState::kFree ? old.before : id;
  Arena& arena = *arenas_[old.arena];
  arena.give_back(extents_.remove_block(old.range.begin));
  make_block(arena.take(merged, {old.range.begin, rounded(size)}), size, old.stream);
  return true;
}

std::optional<Placement::Need> Placement::growth_need(ExtentId id, std::size_t size) const {
  const Extent& block = extents_[id];
  const std::size_t growth = rounded(size) - block.range.size;
  for (ExtentId next = block.after; extents_[next].available(); next = extents_[next].after) {
    if (extents_[next].range.end() < block.range.end() + growth) continue;
    return Need{.arena = arenas_[block.arena].get(), .size = growth, .after = id};
  }
  return std::nullopt;
}

Placement::Need Placement::move_need(ExtentId id, std::size_t size) const {
  const Range block = extents_[id].range;
  const Address first_page = round_down(block.begin, geometry_.page_size);
  const Range whole = block.inner(geometry_.page_size);
  return {.arena = arenas_[extents_[id].arena].get(),
          .size = block.begin - first_page + rounded(size),
          .brought = {whole.begin - first_page, whole.size}};
}

void Placement::move(ExtentId id, Address to, std::size_t size, std::size_t vacated) noexcept {
  const Extent old = extents_[id];
  Arena& arena = *arenas_[old.arena];
  const auto change_state = [&](const SizeIndex& index, Range pages) {
    if (!pages.empty()) arena.attach(arena.detach(covering(index, pages), pages), pages.size);
  };
  const Range whole = old.range.inner(geometry_.page_size);
  change_state(arena.vacant_extents(), {to + (whole.begin - old.range.begin), whole.size});
  const Range block{to, rounded(size)};
  make_block(arena.take(covering(arena.free_extents(), block), block), size, old.stream);
  arena.give_back(extents_.remove_block(old.range.begin));
  change_state(arena.free_extents(), whole.first(vacated));
}

Range Placement::idle_after(ExtentId id) const {
  const Extent& after = extents_[extents_[id].after];
  return after.state == ExtentState::kFree ? arenas_[after.arena]->idle_part(after) : Range{};
}

Placement::Shares Placement::shares() const {
  Shares shares{.cached = common_idle(), .small = common_.totals.small};
  for (const auto& lane : other_lanes_) {
    shares.small += lane->totals.small;
    if (lane->held) {
      shares.held += lane->totals.free;
    } else {
      (lane->fenced ? shares.fenced : shares.cached) += lane->totals.idle;
    }
  }
  return shares;
}

std::vector<Idle> Placement::find_idle(std::size_t enough, bool with_fenced) {
  sweep();
  std::vector<Idle> found;
  for (std::size_t index = 0; index < arenas_.size(); ++index) {
    const Lane& lane = *lane_by_arena_[index];
    const bool wanted = lane.open() || (with_fenced && lane.eager && !lane.held);
    if (!wanted || lane.totals.idle == 0) continue;
    Arena& arena = *arenas_[index];
    std::size_t sum = 0;
    arena.free_extents().each(geometry_.page_size, [&](ExtentId id) {
      const Range idle = arena.idle_part(extents_[id]);
      if (!idle.empty()) found.push_back({&arena, id, idle});
      sum += idle.size;
      return sum < enough;
    });
  }
  return found;
}

}  // namespace lowtide
