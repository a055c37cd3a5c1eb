#include "store/store.hpp"

#include <algorithm>

namespace lowtide {
namespace {

void mark_cold(Extent& extent, std::int64_t since) {
  extent.cold_units = kAllCold;
  extent.cold_since = static_cast<Stamp>(since);
}

}  // namespace

Store::Store(const Parts& parts)
    : placement_(parts.placement),
      extents_(parts.placement.extents()),
      owned_(parts.owned),
      blocking_(parts.backend.traits().blocking),
      owner_(parts.owner),
      all_work_(parts.backend.all_work()) {
  assert(blocking_ || all_work_ == nullptr);
}

Location Store::locate(Address /*block*/) const {
  throw InvalidArgument("this pool has no heaps: a block's address is its location");
}

// cudaFree waits for the whole device, and correct programs rely on that: they order their streams
// so that reuse is safe, and tell no allocator. Unmapping does not promise to wait, so we must.
bool Store::work_ends_within(Duration wait) const {
  if (all_work_ == nullptr) return true;
  try {
    const bool still_busy = all_work_->completed() < all_work_->submitted();
    if (still_busy && wait <= kBriefWait) return false;
    const Tick tick = all_work_->recording();
    all_work_->commit();
    return all_work_->wait(tick, wait);
  } catch (const std::exception&) {
    return false;  // If the device is lost, the next reading of the budget reports that.
  }
}

void Store::age(Time now) {
  now_ = std::max<std::int64_t>(now_, now.time_since_epoch() / std::chrono::milliseconds(1));
  for (const Idle& idle : placement_.find_idle(SIZE_MAX, uses_barriers())) {
    Extent& extent = extents_[idle.extent];
    if (releasable(idle.arena->cold_part(extent), SIZE_MAX).empty()) {
      mark_cold(extent, now_);
    } else if (placement_.lane_of(idle.extent).open()) {
      on_cold(idle);
    }
  }
}

std::int64_t Store::age_of(const Idle& idle) const {
  const Extent& extent = extents_[idle.extent];
  if (idle.arena->cold_part(extent).empty()) return -1;
  return static_cast<Stamp>(now_) - extent.cold_since;  // Unsigned, so it survives the wrap.
}

std::vector<Idle> Store::find_cold(std::int64_t min_age) {
  std::vector<Idle> found = placement_.find_idle(SIZE_MAX, uses_barriers());
  for (Idle& idle : found) idle.range = idle.arena->cold_part(extents_[idle.extent]);
  std::erase_if(found, [&](const Idle& idle) {
    return age_of(idle) < min_age || releasable(idle.range, SIZE_MAX).empty();
  });
  return found;
}

// A device that is always busy is never seen idle, and the fence of its lane moves with every free.
// But cold memory was freed before it went cold, so it is safe once any barrier that was committed
// after that has passed. One run of the collector commits a barrier, and a later one finds it done.
std::size_t Store::release_cold(std::size_t wanted, Stamp min_age) {
  std::vector<Idle> found = find_cold(min_age);
  if (found.empty()) return 0;
  if (!uses_barriers()) return release_oldest(std::move(found), wanted, kBriefWait);
  advance_barriers();
  if (!unused_before_) return 0;
  found = find_cold(std::max<std::int64_t>(min_age, now_ - *unused_before_ + 1));
  return release_oldest(std::move(found), wanted, std::nullopt);
}

void Store::advance_barriers() {
  const auto passed = [&] {
    if (barrier_ && all_work_->completed() >= barrier_->tick) {
      unused_before_ = std::exchange(barrier_, std::nullopt)->aged_at;
    }
    return !barrier_;
  };
  // If an earlier tick is still open, the device is busy, and no new one would be committed.
  if (!passed() || all_work_->completed() < all_work_->submitted()) return;
  // Whichever thread commits this tick does so after now.
  barrier_ = {all_work_->recording(), now_};
  const Tick tick = barrier_->tick;
  const bool committed =
      call_driver([&] { return work_ends_within(kBriefWait) || all_work_->submitted() >= tick; });
  if (!passed() && !committed && barrier_->tick == tick) barrier_.reset();
}

std::size_t Store::release(std::size_t wanted, Duration wait) {
  const bool long_wait = all_work_ != nullptr && wait > kBriefWait;
  const std::size_t released = long_wait ? release_after_waiting(wanted, wait) : 0;
  return released +
         release_oldest(placement_.find_idle(SIZE_MAX), excess(wanted, released), kBriefWait);
}

std::size_t Store::release_from(const Arena& arena, std::size_t wanted, Duration wait) {
  std::vector<Idle> found = placement_.find_idle(SIZE_MAX, all_work_ != nullptr);
  std::erase_if(found, [&](const Idle& idle) { return idle.arena != &arena; });
  return release_oldest(std::move(found), wanted, wait);
}

// The cache stays usable during the wait, since the device may be waiting for a thread that needs
// it. So it is only marked cold, and what is still cold afterwards is what no work can use.
std::size_t Store::release_after_waiting(std::size_t wanted, Duration wait) {
  const std::vector<Idle> found = placement_.find_idle(SIZE_MAX);
  if (found.empty() || wanted == 0) return 0;
  const std::int64_t marked_at = now_++;  // Whatever goes cold from here on is younger.
  for (const Idle& idle : found) {
    Extent& extent = extents_[idle.extent];
    if (idle.arena->cold_part(extent) != idle.range) mark_cold(extent, marked_at);
  }
  if (!call_driver([&] { return work_ends_within(wait); })) return 0;
  return release_oldest(find_cold(now_ - marked_at), wanted, std::nullopt);
}

std::size_t Store::release_oldest(std::vector<Idle> found, std::size_t wanted,
                                  std::optional<Duration> wait) {
  std::ranges::stable_sort(found, std::greater{}, [&](const Idle& idle) { return age_of(idle); });
  std::size_t released = 0;
  {
    Transfer transfer(extents_, totals_, /*growth=*/0);
    for (Idle& idle : found) {
      if (wanted == 0) break;
      idle.range = releasable(idle.range, wanted);
      if (!idle.range.empty()) transfer.add_donor(idle);
      wanted = excess(wanted, idle.range.size);
    }
    owner_.before_release();
    const auto unused = [&] {
      return !wait || all_work_ == nullptr || call_driver([&] { return work_ends_within(*wait); });
    };
    if (!transfer.donors.empty() && unused()) vacate(transfer);
    released = transfer.released;
  }
  tidy(released);
  return released;
}

}  // namespace lowtide
