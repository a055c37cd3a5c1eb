#include "backend/host/residency.hpp"

#include <algorithm>
#include <new>

namespace lowtide::host {
namespace {

/// Most runs are wholly written or wholly not, so one look settles this much at a time.
constexpr std::size_t kRecountRun = 16 * kPageSize;

std::uint32_t part_of_page(Address page, Range range) {
  return static_cast<std::uint32_t>(range.overlap({page, kPageSize}).size);
}

}  // namespace

void Residency::add_sparse(Range block, Range unwritten) {
  try {
    sparse_.emplace(block.begin, unwritten);
  } catch (const std::bad_alloc&) {
    count_as_unwritten(block);  // Its pages were emptied all the same.
    return;
  }
  drift_ -= unwritten.size;
  maps_.of(block.begin).update(unwritten.outer(kPageSize), [&](Address page, PageState& state) {
    state.settled = std::max(state.settled, part_of_page(page, unwritten));
  });
}

void Residency::count_as_unwritten(Range block) noexcept {
  maps_.of(block.begin).update(block.outer(kPageSize), [](Address, PageState& state) {
    state.settled = 0;
  });
}

bool Residency::erase_sparse(Address block) noexcept {
  const auto node = sparse_.extract(block);
  if (node.empty()) return false;
  count_again(node.mapped());
  return true;
}

void Residency::count_again(Range part) noexcept {
  if (part.empty()) return;
  before_emptying(part.size, /*shared=*/true);  // They were never counted, so no figure falls.
  maps_.of(part.begin).update(part.outer(kPageSize), [&](Address page, PageState& state) {
    state.settled -= std::min(state.settled, part_of_page(page, part));
  });
}

void Residency::resize_sparse(Range from, Range to) noexcept {
  auto node = sparse_.extract(from.begin);
  if (node.empty()) return;
  const Range old = node.mapped();
  const Range kept =
      old.overlap(from.begin == to.begin ? to.inner(facts_.base_page) : from.inner(kPageSize));
  if (kept.empty() || to.size < kSparseSize) {
    count_again(old);
    return;
  }
  count_again(Range::between(old.begin, kept.begin));
  count_again(Range::between(kept.end(), old.end()));
  node.key() = to.begin;
  node.mapped() = {to.begin + (kept.begin - from.begin), kept.size};
  sparse_.insert(std::move(node));
}

void Residency::leave_shared_to_parent() noexcept {
  for (PageMap& map : maps_) {
    map.update(map.used_range(), [](Address, PageState& state) {
      if (!state.shared) return;
      state.inherited = true;
      state.settled = kPageSize;
      state.lazy = false;
    });
  }
}

void Residency::before_emptying(std::size_t bytes, bool shared) noexcept {
  if (shared) drift_ += bytes;
  if (listener_) listener_(bytes, shared);
}

DemandPaging::Unwritten Residency::unwritten() const {
  return {.known = maps_.total(&PageMap::unsettled_bytes),
          .lazy = maps_.total(&PageMap::lazy_bytes),
          .taken = taken_at_recount_};
}

void Residency::recount() {
  // The count comes first, so that a page that is taken during the looks is in the next one.
  const std::optional<std::size_t> taken =
      maps_.total(&PageMap::lazy_bytes) == 0 ? taken_at_recount_ : system_.lazily_freed();
  for (PageMap& map : maps_) {
    for (const bool shared : {false, true}) {
      const auto in_doubt = [&](const PageState& state) {
        return state.backed && state.shared == shared &&
               (state.settled < kPageSize || (state.lazy && taken != taken_at_recount_));
      };
      map.each_run(map.used_range(), in_doubt, [&](Range run) { recount(map, run, shared); });
    }
  }
  taken_at_recount_ = taken.value_or(taken_at_recount_);
}

void Residency::recount(PageMap& map, Range pages, bool shared) {
  while (!pages.empty()) {
    const Range run = pages.first(std::min(pages.size, kRecountRun));
    const std::size_t settled = settled_in(run, shared);
    const bool uniform = run.size == kPageSize || settled == 0 || settled == run.size;
    map.update(run, [&](Address page, PageState& state) {
      state.settled = static_cast<std::uint32_t>(uniform ? std::min(settled, kPageSize)
                                                         : settled_in({page, kPageSize}, shared));
    });
    pages = pages.after(run.size);
  }
}

std::size_t Residency::settled_in(Range range, bool shared) {
  // Where the system will not tell, counting the memory twice would refuse jobs that fit.
  const auto written = [&](Range part) {
    return part.empty() ? 0 : system_.written(part, shared).value_or(part.size);
  };
  std::size_t settled = 0;
  auto next = sparse_.upper_bound(range.begin);
  if (next != sparse_.begin()) --next;
  for (; next != sparse_.end() && next->first < range.end(); ++next) {
    const Range sparse = next->second.overlap(range);
    if (sparse.empty()) continue;
    settled += written(Range::between(range.begin, sparse.begin)) + sparse.size;
    range = Range::between(sparse.end(), range.end());
  }
  return settled + written(range);
}

void Residency::offer(Range idle) noexcept {
  PageMap& map = maps_.of(idle.begin);
  for (const bool shared : {false, true}) {
    const auto due = [&](const PageState& state) {
      return !state.offered && state.shared == shared;
    };
    map.each_run(idle, due, [&](Range run) { offer_run(map, run, shared); });
  }
}

// Freeing lazily does nothing to a page that is shared with a child.
void Residency::offer_run(PageMap& map, Range pages, bool shared) {
  const bool lazy = !shared && facts_.can_free_lazily && system_.advise(pages, Advice::kFreeLazily);
  if (!lazy) before_emptying(pages.size, shared);
  if (!lazy) system_.advise(pages, Advice::kDiscard);
  map.update(pages, [&](Address, PageState& state) {
    state.offered = true;
    state.shared = state.inherited = false;
    state.lazy = state.lazy || lazy;
    // The kernel drops at once what it had swapped out, and does not count that as taken.
    if (!lazy || facts_.has_swap) state.settled = 0;
  });
}

void Residency::on_placed(Range block) noexcept {
  maps_.of(block.begin).update(block.outer(kPageSize), [](Address, PageState& state) {
    state.offered = false;
  });
}

void Residency::forget_offers() noexcept {
  for (PageMap& map : maps_) {
    map.update(map.used_range(), [](Address, PageState& state) { state.offered = false; });
  }
}

void Residency::avoid_huge_pages(bool avoid) noexcept {
  avoids_huge_pages_ = avoid;
  if (!avoid) return;
  for (PageMap& map : maps_) {
    const auto split = [&](Range run) {
      map.cut(run);
      system_.advise(run, Advice::kBasePages);
      map.update(run, [&](Address page, PageState& state) {
        system_.advise({page, facts_.base_page}, Advice::kSplit);
        state.huge = state.collapsed = false;
        state.settled = 0;  // A split may free the base pages that hold only zeros.
      });
    };
    map.each_run(map.used_range(), [](const PageState& state) { return state.huge; }, split);
  }
}

}  // namespace lowtide::host
