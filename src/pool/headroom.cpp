#include "pool/headroom.hpp"

#include <algorithm>
#include <new>
#include <utility>

namespace lowtide {
namespace {

/// A small block that comes and goes at the edge of a page idles that page each time. Letting this
/// much wait keeps such loops free of system calls.
constexpr std::size_t kMostWaiting = 8 * kMiB;

/// One `mmap` can take all of the room for mappings, so no look could ever come in time. The cache
/// stays only while it leaves others this much, and as much as the pool has itself.
constexpr std::size_t kLeastMappingRoom = 2 * kGiB;

/// A precaution ends only with a quarter more room than began it, so that it does not flicker.
bool is_short(std::size_t room, std::size_t threshold, bool was_short) {
  return room < threshold + (was_short ? threshold / 4 : 0);
}

}  // namespace

void Headroom::review(bool may_release) noexcept {
  if (!enabled()) return;
  const std::size_t reserved = store_.reserved();
  const std::size_t short_room = gauge_.fill_rate().short_room();
  const bool was_offering = offering_;
  const bool was_releasing = releasing_;
  offering_ = suspended_ || is_short(gauge_.headroom(reserved), short_room, offering_);
  checking_ = offering_ || is_short(gauge_.room_on_device(reserved), short_room, checking_);
  checking_ = checking_ || gauge_.job().unsettled();
  if (may_release) {
    const std::size_t least_room = std::max(kLeastMappingRoom, reserved);
    releasing_ = is_short(paging_->mapping_room(), least_room, releasing_);
  }
  const bool splitting = (splitting_ || gauge_.budget().swaps) &&
                         is_short(gauge_.room_under_ceiling(reserved), short_room, splitting_);
  if (std::exchange(splitting_, splitting) != splitting) paging_->avoid_huge_pages(splitting);
  if (was_offering && !offering_) paging_->forget_offers();
  if (!offering_ && !releasing_) return;

  const std::size_t cached = placement_.shares().cached;
  if (may_release && releasing_ && (!was_releasing || cached > kMostWaiting)) {
    try {
      store_.release_all();
    } catch (const std::bad_alloc&) {
      return;  // The next free tries again.
    }
  } else if (cached > paging_->offered() + kMostWaiting) {
    offer_all();
  }
}

Duration Headroom::next_look() const {
  if (!enabled() || offering_ || store_.reserved() == 0) return Duration::max();
  std::size_t room = gauge_.headroom(store_.reserved());
  if (!checking_) room = std::min(room, gauge_.room_on_device(store_.reserved()));
  return std::max(FillRate::kShortestLook,
                  gauge_.fill_rate().time_for(room) - FillRate::kShortestLook);
}

void Headroom::before_placing(Time now) {
  if (const std::size_t over = gauge_.job().settle(now); over > 0) store_.release(over);
  const bool resumed = std::exchange(suspended_, false);
  if (!resumed && placement_.shares().cached == 0) return;
  if (resumed || gauge_.outdated(store_.reserved(), 0, now)) gauge_.read(store_.reserved(), now);
  release_excess();
}

void Headroom::release_excess() {
  const std::size_t over = enabled() ? gauge_.over_high_mark(store_.reserved()) : 0;
  if (over > 0) store_.release(over);
}

// The pages come from placement itself, under the lock, so none can belong to a block.
void Headroom::offer_all() noexcept {
  if (!offering_) return;
  try {
    for (const Idle& idle : placement_.find_idle(SIZE_MAX)) paging_->offer(idle.range);
  } catch (const std::bad_alloc&) {
    return;  // The next free tries again.
  }
}

}  // namespace lowtide
