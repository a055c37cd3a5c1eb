#include "place/arena.hpp"

namespace lowtide {

ExtentId Arena::take(ExtentId id, Range part) {
  id = isolate(id, part);
  extents_[id].state = ExtentState::kTaken;
  return id;
}

ExtentId Arena::add(Range range, ExtentState state) {
  const ExtentId id = extents_.create();
  extents_[id] = {.range = range, .arena = id_, .state = state};
  if (is_free(id)) count_backed(range.size, 0);
  list(id);
  return id;
}

void Arena::remove(ExtentId id) {
  assert(extents_[id].before == kNoExtent && extents_[id].after == kNoExtent);
  extents_[id].state == ExtentState::kLeaving ? count_backed(0, extents_[id].range.size)
                                              : unlist(id);
  extents_.destroy(id);
}

void Arena::shorten(ExtentId id, std::size_t size) {
  assert(!is_free(id) && extents_[id].after == kNoExtent && size > 0);
  unlist(id);
  extents_[id].range.size = size;
  list(id);
}

ExtentId Arena::detach(ExtentId id, Range part) {
  assert(is_free(id) || part == part.inner(page_size_));
  const ExtentState state = is_free(id) ? ExtentState::kLeaving : ExtentState::kFilling;
  id = isolate(id, part);
  extents_[id].state = state;
  return id;
}

void Arena::attach(ExtentId id, std::size_t done) noexcept {
  using enum ExtentState;
  const bool filling = extents_[id].state == kFilling;
  const std::size_t size = extents_[id].range.size;
  assert((filling || extents_[id].state == kLeaving) && done <= size);
  filling ? count_backed(done, 0) : count_backed(0, done);
  if (done < size) merge_as(done == 0 ? id : split(id, done), filling ? kVacant : kFree);
  if (done > 0) merge_as(id, filling ? kFree : kVacant);
}

void Arena::count_idle_in(const ChunkMap* chunks) noexcept {
  assert(page_size_ != 0);
  chunks_ = chunks;
  by_pages_ = chunks == nullptr;
  free_.each(page_size_, [&](ExtentId id) {
    totals_.idle += idle_part(extents_[id]).size;
    return true;
  });
}

void Arena::merge_as(ExtentId id, ExtentState state) {
  extents_[id].state = state;
  extents_[id].cold_units = 0;
  if (const ExtentId after = extents_[id].after; extents_[after].state == state) {
    unlist(after);
    absorb_next(id);
  }
  if (const ExtentId before = extents_[id].before; extents_[before].state == state) {
    unlist(before);
    absorb_next(id = before);
  }
  list(id);
}

void Arena::count_backed(std::size_t gained, std::size_t lost) {
  totals_.backed += gained - lost;
  if (tier_ < Tier::kLarge) totals_.small += gained - lost;
}

void Arena::list(ExtentId id) {
  assert(extents_[id].available());
  (is_free(id) ? free_ : vacant_).insert(id, extents_[id]);
  if (!is_free(id)) return;
  totals_.free += extents_[id].range.size;
  totals_.idle += idle_part(extents_[id]).size;
}

void Arena::unlist(ExtentId id) {
  assert(extents_[id].available());
  (is_free(id) ? free_ : vacant_).erase(extents_[id]);
  if (!is_free(id)) return;
  totals_.free -= extents_[id].range.size;
  totals_.idle -= idle_part(extents_[id]).size;
}

ExtentId Arena::cut(ExtentId id, std::size_t size) {
  const ExtentId rest = split(id, size);
  const std::size_t lost = round_up(extents_[rest].range.size, kColdUnit) / kColdUnit;
  extents_[id].cold_units = static_cast<std::uint32_t>(excess(extents_[id].cold_units, lost));
  return rest;
}

ExtentId Arena::isolate(ExtentId id, Range part) {
  assert(!part.empty() && extents_[id].range.overlap(part) == part);
  unlist(id);
  if (const std::size_t lead = part.begin - extents_[id].range.begin; lead > 0) {
    const ExtentId front = id;
    id = cut(front, lead);
    list(front);
  }
  if (extents_[id].range.size > part.size) list(cut(id, part.size));
  return id;
}

}  // namespace lowtide
