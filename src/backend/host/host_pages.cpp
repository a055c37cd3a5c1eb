#include "backend/host/host_pages.hpp"

#include <algorithm>
#include <cstring>

#include "base/check.hpp"

namespace lowtide::host {
namespace {

using std::chrono_literals::operator""us;

/// Addresses cost nothing unless they are capped, and blocks merge only within a reservation.
constexpr std::size_t kReservation = 64 * kGiB;
constexpr std::size_t kCappedReservation = 64 * kMiB;

/// The pool leaves the rest of the kernel's mappings to libraries, threads, malloc and forks.
constexpr std::size_t kMappingShareDivisor = 4;

void clear(Range range) { std::memset(to_pointer(range.begin), 0, range.size); }
void copy(Range from, Address to) {
  std::memcpy(to_pointer(to), to_pointer(from.begin), from.size);
}

}  // namespace

HostPages::HostPages(System& system)
    : system_(system),
      residency_(system, maps_),
      density_(system),
      fault_cost_(system),
      promoter_(system, maps_, residency_, density_) {}

HugePages HostPages::huge_pages() const {
  // With 16 or 64 KiB base pages, a huge page is 32 or 512 MiB: too coarse to be lean.
  const bool usable = facts().huge_page == kPageSize && !residency_.avoids_huge_pages();
  return usable ? huge_pages_ : HugePages::kNever;
}

PageTraits HostPages::page_traits() const {
  constexpr auto kFault = 200us;
  return {.page_size = kPageSize,
          .reservation = facts().addresses_capped ? kCappedReservation : kReservation,
          .back_cost = kFault,
          .move_cost = 10us};
}

Address HostPages::reserve(std::size_t size) {
  const std::size_t padded = size + kPageSize - facts().base_page;
  const Range raw{system_.reserve(padded), padded};
  residency_.refresh_facts();  // A refusal may be the first sign of a new limit.
  if (raw.begin == 0) return 0;
  const Range range{round_up(raw.begin, kPageSize), size};
  try {
    maps_.add(range);
  } catch (const std::bad_alloc&) {
    system_.unreserve(raw);
    return 0;
  }
  for (const Range edge :
       {Range::between(raw.begin, range.begin), Range::between(range.end(), raw.end())}) {
    if (!edge.empty()) system_.unreserve(edge);
  }
  return range.begin;
}

void HostPages::unreserve(Range reservation) {
  forget(reservation);
  for (Address page = reservation.begin; checked() && page < reservation.end(); page += kPageSize) {
    if (maps_.of(page).state(page).backed) poison_.allow({page, kPageSize});
  }
  if (!system_.unreserve(reservation)) system_.advise(reservation, Advice::kDiscard);
  maps_.remove(reservation);
}

bool HostPages::shrink(Range reservation, std::size_t size) {
  forget(reservation.after(size));
  if (!system_.unreserve(reservation.after(size))) return false;
  maps_.of(reservation.begin).shrink(size);
  return true;
}

bool HostPages::back(Range pages) {
  PageMap& map = maps_.of(pages.begin);
  map.cut(pages);
  if (!system_.commit(pages)) {
    close(map, pages);  // The call may have got partway.
    return false;
  }
  prepare(map, pages, choose_huge(pages));
  poison_.forbid(pages);
  if (facts().writable_capped) residency_.refresh_facts();
  return true;
}

Range HostPages::choose_huge(Range pages) {
  if (huge_pages() != HugePages::kAuto || crowded()) return {};
  const Range dense = density_.dense_part(pages);
  if (!dense.empty()) return fault_cost_.huge_part(maps_.of(dense.begin), dense);
  if (pages.size > Density::kRun) promoter_.follow(pages);
  return {};
}

void HostPages::forget(Range pages) noexcept {
  density_.forget(pages);
  promoter_.forget(pages);
}

Duration HostPages::promote(Scope scope, Time now, const Unlocked& unlocked) {
  if (scope == Scope::kNothing || huge_pages() == HugePages::kNever || crowded()) {
    promoter_.forget(Range::between(0, SIZE_MAX));
    promoter_.expect_work();
    return Duration::max();
  }
  const Duration next_look = promoter_.look_at_probes(now);
  return scope == Scope::kCopies ? std::min(next_look, promoter_.sweep(now, unlocked)) : next_look;
}

void HostPages::prepare(PageMap& map, Range pages, Range huge) {
  if (huge_pages() == HugePages::kAlways) huge = pages;
  // Advice that changes from page to page costs mappings, so a crowded pool gives one kind.
  if (huge_pages() == HugePages::kNever || (huge != pages && crowded())) huge = {};
  const Range base = pages.first(pages.size - huge.size);
  map.set(base, {.backed = true});
  promoter_.expect_work();
  residency_.add_base_pages(base.size);
  if (!base.empty() && facts().huge_page != 0) system_.advise(base, Advice::kBasePages);
  if (huge.empty()) return;
  map.set(huge, {.backed = true, .huge = true});
  map.cut(huge);
  system_.advise(huge, Advice::kHugePages);
}

std::size_t HostPages::release(Range pages) {
  PageMap& map = maps_.of(pages.begin);
  forget(pages);
  // Closing pages can split a mapping; emptying them never does, but keeps their commit charge.
  // Closing also merges what lies between its two ends, which is how a crowded pool recovers.
  const Range run = map.with_emptied_neighbours(pages);
  if (crowded(excess(map.seams_inside(run), 2)) || !close(map, run)) {
    if (!system_.advise(pages, Advice::kDiscard)) return 0;
    map.set(pages, {});
  }
  poison_.allow(pages);
  return pages.size;
}

bool HostPages::close(PageMap& map, Range pages) {
  if (!system_.replace(pages, Access::kNone)) return false;
  map.close(pages);
  return true;
}

std::size_t HostPages::move(Range pages, Address to) {
  const std::size_t moved = move_mappings(pages, to);
  vacate_moved(pages.first(moved));
  poison_.forbid({to, moved});
  return moved;
}

std::size_t HostPages::move_mappings(Range pages, Address to) {
  if (!facts().can_move) return 0;
  forget(pages);
  promoter_.expect_work();
  PageMap& source = maps_.of(pages.begin);
  PageMap& target = maps_.of(to);
  std::size_t moved = 0;
  // One mapping a call, which is all that kernels before 6.17 accept.
  while (moved < pages.size && !crowded()) {
    const Range from = source.first_mapping(pages.after(moved));
    const Range onto{to + moved, from.size};
    source.cut(from);
    target.cut(onto);
    if (!system_.move(from, onto.begin)) break;
    target.join(onto);
    for (std::size_t offset = 0; offset < from.size; offset += kPageSize) {
      target.set({onto.begin + offset, kPageSize}, source.state(from.begin + offset));
    }
    moved += from.size;
  }
  return moved;
}

void HostPages::vacate_moved(Range pages) {
  if (pages.empty()) return;
  PageMap& map = maps_.of(pages.begin);
  poison_.allow(pages);
  if (!close(map, pages)) map.set(pages, {});
}

std::optional<std::size_t> HostPages::relocate(Range block, Address to) {
  const auto target_of = [&](Range part) {
    return Range{to + (part.begin - block.begin), part.size};
  };
  poison_.allow(block);
  const Range whole = block.inner(kPageSize);
  const Range moved = whole.first(move_mappings(whole, target_of(whole).begin));
  const Range rest = whole.after(moved.size);
  if (!rest.empty() && !back(target_of(rest))) {
    if (moved.empty()) return {};
    copy(target_of(moved), moved.begin);
    PageMap& map = maps_.of(to);
    if (release(target_of(moved)) == 0) map.set(target_of(moved), {});
    return {};
  }
  vacate_moved(moved);

  poison_.allow(target_of(block));
  // Each page goes once it is copied, so the block is never in memory twice.
  std::size_t vacated = moved.size;
  for (Address page = rest.begin; page < rest.end(); page += kPageSize) {
    copy({page, kPageSize}, target_of({page, kPageSize}).begin);
    if (page == whole.begin + vacated) vacated += release({page, kPageSize});
  }
  const Range head = Range::between(block.begin, whole.begin);
  for (const Range end : {head, Range::between(whole.end(), block.end())}) {
    copy(end, target_of(end).begin);
  }
  poison_.forbid(head);
  poison_.forbid(Range::between(whole.begin + vacated, block.end()));
  return vacated;
}

bool HostPages::on_freed(Range block, Range idle) noexcept {
  const bool sparse = residency_.remove_sparse(block);
  if (idle.empty()) return sparse;
  PageMap& map = maps_.of(idle.begin);
  if (!map.any_shared(idle)) [[likely]] {
    return sparse;
  }
  renew_shared(map, idle);
  return true;
}

// An idle page's contents do not matter, so it needs no copy: a fresh page takes its place, and
// the next write faults that in.
[[gnu::noinline]] void HostPages::renew_shared(PageMap& map, Range idle) {
  for (const bool huge : {false, true}) {
    const auto due = [&](const PageState& state) { return state.shared && state.huge == huge; };
    map.each_run(idle, due, [&](Range run) {
      residency_.before_emptying(run.size, /*shared=*/true);
      if (!renew(map, run, huge ? run : Range{})) map.set(run, {.backed = true});
    });
  }
}

bool HostPages::renew(PageMap& map, Range pages, Range huge) {
  forget(pages);
  // Replacing also frees the page tables of base pages, which would block a huge page. Under a cap
  // it can fail with the pages unmapped, and no way to map them again.
  residency_.refresh_facts();
  if (!crowded() && !facts().writable_capped && system_.replace(pages, Access::kReadWrite)) {
    map.join(pages);
    prepare(map, pages, huge);
    return true;
  }
  if (!system_.advise(pages, Advice::kDiscard)) return false;
  if (crowded()) {
    map.set(pages, {.backed = true});
  } else {
    map.cut(pages);
    prepare(map, pages, huge);
  }
  return true;
}

void HostPages::mark(Range block, std::size_t usable) noexcept {
  poison_.forbid(block);
  poison_.allow(block.first(usable));
  if (reset_dontfork_ && usable == 0) {
    system_.advise(block.outer(facts().base_page), Advice::kInherit);
  }
}

void HostPages::zero(Range block, bool sparse) {
  poison_.allow(block);
  const Range lazy = block.inner(facts().base_page);
  // Clearing a small block is quicker than replacing its memory, and touches little.
  if (block.size < kSparseSize) {
    clear(block);
    return;
  }
  PageMap& map = maps_.of(block.begin);
  if (!sparse) residency_.before_emptying(lazy.size, /*shared=*/false);
  const Range whole = block.inner(kPageSize);
  const auto discard = [&](Range part) {
    if (part.empty()) return;
    if (!system_.advise(part, Advice::kDiscard)) {
      clear(part);
      return;
    }
    // That split any huge page here, so have the page looked at again.
    map.update(part.outer(kPageSize), [](Address, PageState& state) { state.collapsed = false; });
    promoter_.expect_work();
  };
  if (!whole.empty() && renew(map, whole, {})) {
    discard(Range::between(lazy.begin, whole.begin));
    discard(Range::between(whole.end(), lazy.end()));
  } else {
    discard(lazy);
  }
  clear(Range::between(block.begin, lazy.begin));
  clear(Range::between(lazy.end(), block.end()));
  sparse ? residency_.add_sparse(block, lazy) : residency_.count_as_unwritten(block);
}

// A child that inherited the cache would make the parent copy it, base page by base page. Wiping
// gives the child empty pages instead; leaving them out would open holes for its malloc to fill.
bool HostPages::before_fork(std::span<const Range> idle) {
  for (std::size_t done = 0; done < idle.size(); ++done) {
    const bool tried = !crowded();
    if (tried) maps_.of(idle[done].begin).cut(idle[done]);
    if (tried && system_.advise(idle[done], Advice::kWipeOnFork)) continue;
    // A call that failed may still have got partway.
    for (const Range pages : idle.first(tried ? done + 1 : done)) keep_on_fork(pages);
    return false;
  }
  return true;
}

void HostPages::after_fork(std::span<const Range> idle, bool in_child) {
  const auto mark = [](PageMap& map, Range pages, bool shared) {
    map.update(pages, [&](Address, PageState& state) { state.shared = shared; });
  };
  for (PageMap& map : maps_) mark(map, map.used_range(), true);
  for (const Range pages : idle) {
    mark(maps_.of(pages.begin), pages, false);
    keep_on_fork(pages);
  }
  promoter_.after_fork(in_child);
  if (in_child) residency_.leave_shared_to_parent();
}

void HostPages::keep_on_fork(Range pages) {
  if (system_.advise(pages, Advice::kKeepOnFork)) return;
  // Left as they are, these pages would give the next child zeros in place of a live block.
  forget(pages);
  if (!system_.replace(pages, Access::kReadWrite)) fatal("cannot undo MADV_WIPEONFORK");
  PageMap& map = maps_.of(pages.begin);
  map.join(pages);
  prepare(map, pages, {});
}

bool HostPages::crowded(std::size_t merged) const {
  return maps_.total(&PageMap::mappings) - merged >= facts().max_mappings / kMappingShareDivisor;
}

}  // namespace lowtide::host
