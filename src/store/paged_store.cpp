#include "store/paged_store.hpp"

#include <algorithm>
#include <utility>

namespace lowtide {
namespace {

/// Holes tried for a new block. The largest come first, so one that fits is among them.
constexpr int kMaxSites = 64;

/// The small tiers get this fraction of the addresses that the large one reserves at a time.
constexpr std::size_t kSmallReservationDivisor = 16;

// A pool with no slack moves pages at every step of a repeating job. With a little, the layout
// settles and the moves stop. So the pool grows this far past its peak demand before it moves;
// where moves are dear it grows further, but only below the low watermark.
constexpr double kLeastSlack = 0.025;
constexpr double kSlackIfMovesAreDear = 0.25;
constexpr std::size_t kSlackPages = 4;
/// A move is cheap if backing a page costs this many times more.
constexpr int kCheapMoveRatio = 4;

/// Where pages move freely, a block of a few MiB is left pinning the ends of its big neighbours'
/// pages. Keeping the two apart cures that, but the layout settles less well. So they mix while
/// there is room for this many times the demand.
constexpr std::size_t kRoomToMixSizes = 2;

}  // namespace

PagedStore::PagedStore(PageDriver& driver, const Parts& parts)
    : Store(parts), driver_(driver), traits_(driver.page_traits()), chunking_(driver) {}

PagedStore::~PagedStore() {
  for (const auto& [begin, reservation] : reservations_) {
    driver_.unreserve({begin, reservation.size});
  }
}

bool PagedStore::supply(Placement::Need need, const Room& room) {
  return fill_site(need, room).first != kNoExtent;
}

Address PagedStore::relocate(ExtentId block, std::size_t size, const Room& room) {
  assert(!blocking_ && room.may_unmap);
  const Range from = extents_[block].range;
  const Placement::Need need = placement_.move_need(block, size);
  const Site site = fill_site(need, room);
  if (site.first == kNoExtent) return 0;
  const Address to = site.pages.begin + from.begin % traits_.page_size;
  extents_.make_room(Placement::kExtentsOfMove);
  const std::optional<std::size_t> vacated = driver_.relocate(from, to);
  if (!vacated) return 0;
  placement_.move(block, to, size, *vacated);
  totals_.grown += need.brought.size - *vacated;
  return to;
}

PagedStore::Site PagedStore::fill_site(Placement::Need need, const Room& room) {
  placement_.sweep();
  Site site = cheapest_site(need);
  if (site.first == kNoExtent) {
    // Moves leave whole reservations vacant, and under a cap the process needs their addresses.
    if (room.may_unmap) tidy(0);
    site = reserve_site(need);
  }
  if (site.first == kNoExtent) return {};

  const std::size_t ceiling = committed() + std::min(room.most, SIZE_MAX - committed());
  const std::size_t growth = growth_before_moving(room);
  const std::size_t capacity = committed() + std::min(room.free, SIZE_MAX - committed());
  chunking_.review(room.demand, capacity, [&] { return stranded_in_chunks(); });
  // Small blocks pin chunks most, so theirs grow only once they fill a gibibyte.
  const bool large = need.arena->tier() >= Tier::kLarge;
  chunking_.choose_size(large ? room.free : std::min(room.free, 2 * placement_.shares().small));
  const std::size_t needed = site.vacant;
  site = grown_ahead(site, growth);
  const auto attempt_with = [&](std::size_t most_growth) {
    if (site.first == kNoExtent) return Outcome::kRefused;
    return attempt(*need.arena, site, room.may_unmap ? most_growth : SIZE_MAX, ceiling,
                   room.sparse);
  };
  // What an attempt has filled changes the site, so each later one looks for it again.
  Outcome outcome = attempt_with(growth);
  if (outcome == Outcome::kRefused && growth > 0 &&
      (site.vacant > needed || placement_.shares().cached > 0)) {
    site = cheapest_site(need);  // The driver may have less room than it said.
    outcome = attempt_with(0);
  }
  if (outcome == Outcome::kStuck) {
    site = cheapest_site(need);
    if (site.first == kNoExtent) site = reserve_site(need);
    outcome = attempt_with(SIZE_MAX);
  }
  const bool supplied = outcome == Outcome::kFilled;
  if (supplied) {
    peak_demand_ = std::max(peak_demand_, room.demand);
    if (moves_are_cheap() && room.most / kRoomToMixSizes < room.demand) too_tight_to_mix_ = true;
  } else if (room.may_unmap) {
    unreserve_vacant(*need.arena);
  }
  return supplied ? site : Site{};
}

// Not in `supply`: its block would then be looked for in another arena than was supplied.
void PagedStore::on_placed(Address /*block*/) noexcept {
  if (too_tight_to_mix_) placement_.separate_large();
}

PagedStore::Site PagedStore::site_around(ExtentId vacant, std::size_t size) const {
  const ExtentId before = extents_[vacant].before;
  return site_from(extents_[before].state == ExtentState::kFree ? before : vacant, size);
}

// A block that has grown will grow again, so it goes where it could double, if there is such a
// place.
PagedStore::Site PagedStore::site_for_move(Placement::Need need) const {
  const SizeIndex& vacant = need.arena->vacant_extents();
  ExtentId id = vacant.find(std::min(2 * need.size, kMaxBlockSize), Placement::kAllProbes);
  if (id == kNoExtent) id = vacant.find(need.size, Placement::kAllProbes);
  if (id == kNoExtent || extents_[id].range.size < need.size) return {};
  Site site = site_from(id, need.size);
  site.spared = {site.pages.begin + need.brought.begin, need.brought.size};
  site.vacant -= site.spared.size;
  return site;
}

PagedStore::Site PagedStore::site_from(ExtentId first, std::size_t size) const {
  const Range block{extents_[first].range.begin, size};
  Site site{.first = first, .pages = block.outer(traits_.page_size), .vacant = 0};
  for (ExtentId id = first; extents_[id].available(); id = extents_[id].after) {
    const Extent& extent = extents_[id];
    if (extent.state == ExtentState::kVacant) site.vacant += extent.range.overlap(site.pages).size;
    if (extent.range.end() >= block.end()) return site;
  }
  return {};
}

PagedStore::Site PagedStore::cheapest_site(Placement::Need need) const {
  if (need.after != kNoExtent) return site_from(extents_[need.after].after, need.size);
  if (!need.brought.empty()) return site_for_move(need);
  const auto rank = [](const Site& site) { return std::pair(site.vacant, site.pages.begin); };
  Site best;
  int tried = 0;
  need.arena->vacant_extents().each(0, [&](ExtentId vacant) {
    const Site site = site_around(vacant, need.size);
    if (rank(site) < rank(best)) best = site;
    return ++tried < kMaxSites;
  });
  return best;
}

PagedStore::Site PagedStore::reserve_site(Placement::Need need) {
  const Tier tier = need.arena->tier();
  const bool first = std::ranges::none_of(reservations_, [&](const auto& entry) {
    return entry.second.arena == need.arena && entry.second.kept;
  });
  if (tier == Tier::kSlab && !first) return {};

  const std::size_t least = round_up(need.size, traits_.page_size);
  const std::size_t usual = usual_reservation(tier);
  // Allocate the records first: once the addresses are reserved, nothing may throw.
  extents_.make_room(1);
  owned_.make_room(1);
  std::map<Address, Reservation> record = {{0, {}}};

  std::size_t size = std::max(least, usual);
  Address begin = driver_.reserve(size);
  if (begin == 0 && size > least) begin = driver_.reserve(size = least);
  if (begin == 0) return {};

  auto node = record.extract(0);
  node.key() = begin;
  node.mapped() = {.size = size, .arena = need.arena, .kept = first && size <= usual};
  reservations_.insert(std::move(node));
  owned_.add({begin, size});
  const ExtentId added = need.arena->add({begin, size}, ExtentState::kVacant);
  return need.brought.empty() ? site_around(added, need.size) : site_for_move(need);
}

std::size_t PagedStore::usual_reservation(Tier tier) const {
  const std::size_t divisor = tier >= Tier::kLarge ? 1 : kSmallReservationDivisor;
  return round_up(driver_.page_traits().reservation / divisor, traits_.page_size);
}

void PagedStore::shrink_oversized(Arena& arena) {
  std::size_t least = usual_reservation(arena.tier());
  if (arena.tier() == Tier::kSlab) {
    least = std::max(least, round_up(placement_.slabs().span(), traits_.page_size));
  }
  std::vector<ExtentId> ends;
  arena.vacant_extents().each(0, [&](ExtentId id) {
    if (extents_[id].after == kNoExtent) ends.push_back(id);
    return true;
  });
  for (const ExtentId id : ends) {
    const Address vacant = extents_[id].range.begin;
    auto& [begin, reservation] = *std::prev(reservations_.upper_bound(vacant));
    const std::size_t size = std::max(least, vacant - begin + traits_.page_size);
    if (size >= reservation.size || !driver_.shrink({begin, reservation.size}, size)) continue;
    owned_.shorten({begin, reservation.size}, size);
    reservation.size = size;
    arena.shorten(id, begin + size - vacant);
  }
}

void PagedStore::unreserve_vacant(Arena& arena) {
  std::vector<ExtentId> whole;
  arena.vacant_extents().each(0, [&](ExtentId id) {
    const Extent& extent = extents_[id];
    const bool alone = extent.before == kNoExtent && extent.after == kNoExtent;
    if (alone && !reservations_.at(extent.range.begin).kept) whole.push_back(id);
    return true;
  });
  for (const ExtentId id : whole) {
    owned_.remove(extents_[id].range);
    driver_.unreserve(extents_[id].range);
    reservations_.erase(extents_[id].range.begin);
    arena.remove(id);
  }
}

bool PagedStore::moves_are_cheap() const {
  return traits_.move_cost * kCheapMoveRatio <= traits_.back_cost;
}

std::size_t PagedStore::growth_before_moving(const Room& room) const {
  const std::size_t peak = std::max(peak_demand_, room.demand);
  const auto within = [&](double slack) {
    return excess(peak + scale(peak, slack) + kSlackPages * traits_.page_size, committed());
  };
  std::size_t growth = within(kLeastSlack);
  if (!moves_are_cheap()) {
    growth = std::max(growth, std::min(within(kSlackIfMovesAreDear), room.easy));
  }
  return round_down(std::min(growth, room.most), traits_.page_size);
}

std::size_t PagedStore::stranded_in_chunks() const {
  std::size_t stranded = 0;
  for (const auto& arena : placement_.arenas()) {
    arena->free_extents().each(traits_.page_size, [&](ExtentId id) {
      const Range pages = extents_[id].range.inner(traits_.page_size);
      stranded += pages.size - chunking_.inner(pages).size;
      return true;
    });
  }
  return stranded;
}

PagedStore::Site PagedStore::grown_ahead(const Site& site, std::size_t growth) const {
  if (site.vacant >= chunking_.size() || growth < chunking_.size()) return site;
  const Extent& first = extents_[site.first];
  const std::size_t size = site.pages.end() + chunking_.size() - site.vacant - first.range.begin;
  const Site wider =
      site_around(first.state == ExtentState::kFree ? first.after : site.first, size);
  return wider.vacant == chunking_.size() ? wider : site;
}

std::vector<Idle> PagedStore::find_donors(std::size_t bytes, Range spared) {
  if (bytes == 0) return {};
  std::vector<Idle> found =
      placement_.find_idle(traits_.max_chunk == 0 ? bytes + spared.size : SIZE_MAX);
  // A site starts where an extent does, so it can only cover the front of one.
  for (Idle& idle : found) {
    idle.range = chunking_.inner(idle.range.after(idle.range.overlap(spared).size));
  }
  std::ranges::stable_sort(found, std::greater{}, [](const Idle& idle) { return idle.range.size; });
  for (Idle& idle : found) {
    idle.range = chunking_.last(idle.range, bytes);
    bytes = excess(bytes, idle.range.size);
  }
  std::erase_if(found, [](const Idle& idle) { return idle.range.empty(); });
  return found;
}

PagedStore::Outcome PagedStore::attempt(Arena& arena, const Site& site, std::size_t growth,
                                        std::size_t ceiling, bool sparse) {
  const std::vector<Idle> donors = find_donors(excess(site.vacant, growth), site.pages);
  std::size_t fresh = site.vacant;
  for (const Idle& donor : donors) fresh = excess(fresh, donor.range.size);
  if (fresh > excess(ceiling, committed()) || !(sparse || claim(fresh))) return Outcome::kRefused;

  Transfer transfer(extents_, totals_, fresh);
  // Donors first. One may be the back of an extent whose front, which keeps its id, is in the site.
  for (const Idle& donor : donors) transfer.add_donor(donor);
  // Likewise, the pages after the spared ones come before those at the front.
  const Range front =
      site.spared.empty() ? site.pages : Range::between(site.pages.begin, site.spared.begin);
  if (!site.spared.empty()) {
    transfer.add_target(arena, site.first, Range::between(site.spared.end(), site.pages.end()));
  }
  for (ExtentId id = site.first; id != kNoExtent; id = extents_[id].after) {
    const Range pages = extents_[id].range.overlap(front);
    if (pages.empty()) break;
    if (extents_[id].state == ExtentState::kVacant) {
      transfer.add_target(arena, id, pages);
    } else if (blocking_ && extents_[id].state == ExtentState::kFree) {
      transfer.keep(arena, id, pages);
    }
  }
  return call_driver([&, chunk = chunking_.size()] { return fill(transfer, fresh, chunk); });
}

// Fresh pages go first. They are what the system may refuse, and then nothing has moved in vain.
// Whatever a donor releases may be backed anew, since that does not grow the pool.
PagedStore::Outcome PagedStore::fill(Transfer& transfer, std::size_t fresh,
                                     std::size_t chunk) const {
  std::span<Transfer::Piece> donors = transfer.donors;
  bool donors_unused = false;
  for (Transfer::Piece& target : transfer.targets) {
    while (!target.left().empty()) {
      if (const std::size_t allowed = fresh + transfer.released - transfer.grown; allowed > 0) {
        const Range pages = target.left().first(std::min(target.left().size, allowed));
        if (!driver_.back_in_chunks(pages, chunk)) return Outcome::kRefused;
        transfer.grown += pages.size;
        target.done += pages.size;
        continue;
      }
      donors_unused = donors_unused || work_ends_within(kBriefWait);
      if (donors.empty() || !donors_unused) return Outcome::kStuck;
      const bool vacated = move(transfer, donors.front(), target);
      if (!vacated || donors.front().left().empty()) donors = donors.subspan(1);
    }
  }
  return Outcome::kFilled;
}

bool PagedStore::move(Transfer& transfer, Transfer::Piece& donor, Transfer::Piece& target) const {
  const Range left = donor.left();
  Range pages = chunking_.inner(left.first(std::min(left.size, target.left().size)));
  const bool fits = !pages.empty();
  if (!fits) pages = driver_.chunk_at(left.begin);

  const std::size_t moved = fits ? driver_.move(pages, target.left().begin) : 0;
  transfer.moved += moved;
  target.done += moved;
  donor.done += moved;
  const std::size_t released = moved < pages.size ? driver_.release(pages.after(moved)) : 0;
  transfer.released += released;
  donor.done += released;
  return moved + released == pages.size;
}

void PagedStore::vacate(Transfer& transfer) {
  call_driver([&] {
    for (Transfer::Piece& donor : transfer.donors) {
      donor.done = driver_.release(donor.range);
      transfer.released += donor.done;
    }
  });
}

void PagedStore::tidy(std::size_t released) {
  if (released > 0) peak_demand_ = std::min(peak_demand_, reserved());
  for (const auto& arena : placement_.arenas()) {
    unreserve_vacant(*arena);
    shrink_oversized(*arena);
  }
}

void PagedStore::before_fork() {
  const std::vector<Idle> found = placement_.find_idle(SIZE_MAX);
  kept_from_child_.resize(found.size());
  std::ranges::transform(found, kept_from_child_.begin(), &Idle::range);
  if (driver_.before_fork(kept_from_child_)) return;
  kept_from_child_.clear();
  release_all();
}

void PagedStore::after_fork(bool in_child) {
  driver_.after_fork(kept_from_child_, in_child);
  kept_from_child_.clear();
  if (in_child) release_all();
}

}  // namespace lowtide
