#include "backend/host/page_map.hpp"

#include <utility>

namespace lowtide::host {

void PageMap::set(Range pages, PageState state) {
  const auto unsettled = [](PageState of) { return of.backed ? kPageSize - of.settled : 0; };
  const auto whole_if = [](bool flag) { return flag ? kPageSize : 0; };
  for (std::size_t i = index(pages.begin); i < index(pages.end()); ++i) {
    const PageState old = std::exchange(states_[i], state);
    unsettled_bytes_ += unsettled(state) - unsettled(old);
    offered_bytes_ += whole_if(state.offered) - whole_if(old.offered);
    lazy_bytes_ += whole_if(state.lazy) - whole_if(old.lazy);
    inherited_bytes_ += whole_if(state.inherited) - whole_if(old.inherited);
    const std::uint64_t bit = std::uint64_t{1} << (i % kWordBits);
    std::uint64_t& word = shared_[i / kWordBits];
    word = state.shared ? word | bit : word & ~bit;
  }
  if (state.backed) used_ = std::max(used_, pages.end() - range_.begin);
}

void PageMap::shrink(std::size_t size) {
  for (Address page = range_.begin + size; page <= range_.end(); page += kPageSize) {
    set_seam(page, false);
  }
  range_.size = size;
}

Range PageMap::with_emptied_neighbours(Range pages) const {
  const auto emptied = [&](Address page) {
    return range_.contains(page) && !state(page).backed && !state(page).closed;
  };
  while (emptied(pages.begin - kPageSize))
    pages = {pages.begin - kPageSize, pages.size + kPageSize};
  while (emptied(pages.end())) pages.size += kPageSize;
  return pages;
}

std::size_t PageMap::seams_inside(Range pages) const {
  std::size_t count = 0;
  for (std::size_t i = index(pages.begin) + 1; i < index(pages.end()); ++i) {
    if (seams_[i]) ++count;
  }
  return count;
}

void PageMap::cut(Range pages) {
  set_seam(pages.begin, true);
  set_seam(pages.end(), true);
}

void PageMap::join(Range pages) {
  cut(pages);
  for (Address page = pages.begin + kPageSize; page < pages.end(); page += kPageSize) {
    set_seam(page, false);
  }
}

void PageMap::close(Range pages) {
  set(pages, {.closed = true});
  join(pages);
  const auto closed = [&](Address page) { return !range_.contains(page) || state(page).closed; };
  if (closed(pages.begin - kPageSize)) set_seam(pages.begin, false);
  if (closed(pages.end())) set_seam(pages.end(), false);
}

Range PageMap::first_mapping(Range pages) const {
  Address end = pages.begin + kPageSize;
  while (end < pages.end() && !seams_[index(end)]) end += kPageSize;
  return Range::between(pages.begin, end);
}

void PageMap::set_seam(Address boundary, bool seam) {
  auto known = seams_[index(boundary)];
  if (known == seam) return;
  known = seam;
  seam ? ++seam_count_ : --seam_count_;
}

}  // namespace lowtide::host
