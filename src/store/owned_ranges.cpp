#include "store/owned_ranges.hpp"

#include <algorithm>
#include <cassert>
#include <thread>

namespace lowtide {

// A reader may see the array half shifted, which std::upper_bound does not allow.
std::size_t OwnedRanges::count_up_to(const Bounds& bounds, std::size_t size, Address address) {
  std::size_t low = 0;
  for (std::size_t high = std::min(size, bounds.size()); low < high;) {
    const std::size_t middle = (low + high) / 2;
    bounds[middle] <= address ? low = middle + 1 : high = middle;
  }
  return low;
}

bool OwnedRanges::contains(Address address) const noexcept {
  for (;; std::this_thread::yield()) {
    const std::uint64_t version = version_;
    const Bounds* bounds = bounds_;
    const bool inside = bounds != nullptr && count_up_to(*bounds, size_, address) % 2 == 1;
    if (version % 2 == 0 && version == version_) return inside;
  }
}

Range OwnedRanges::at(std::size_t index) const noexcept {
  if (2 * index >= size_) return {};
  const Bounds& bounds = *bounds_;
  return Range::between(bounds[2 * index], bounds[2 * index + 1]);
}

void OwnedRanges::make_room(std::size_t count) {
  const std::size_t wanted = size_ + 2 * count;
  const Bounds* old = bounds_;
  if (old != nullptr && wanted <= old->size()) return;
  Bounds& wider = *arrays_.emplace_back(std::make_unique<Bounds>(2 * wanted));
  if (old != nullptr) std::ranges::transform(*old, wider.begin(), [](Address at) { return at; });
  bounds_ = &wider;
}

void OwnedRanges::add(Range range) noexcept {
  Bounds& bounds = *bounds_;
  const std::size_t at = count_up_to(bounds, size_, range.begin);
  assert(size_ + 2 <= bounds.size() && at % 2 == 0 && (at == size_ || range.end() <= bounds[at]));
  ++version_;
  for (std::size_t index = size_; index-- > at;) bounds[index + 2] = bounds[index].load();
  bounds[at] = range.begin;
  bounds[at + 1] = range.end();
  size_ += 2;
  ++version_;
}

void OwnedRanges::remove(Range range) noexcept {
  Bounds& bounds = *bounds_;
  const std::size_t at = count_up_to(bounds, size_, range.begin) - 1;
  assert(at % 2 == 0 && bounds[at] == range.begin && bounds[at + 1] == range.end());
  ++version_;
  size_ -= 2;
  for (std::size_t index = at; index < size_; ++index) bounds[index] = bounds[index + 2].load();
  ++version_;
}

// One store, which a reader sees whole.
void OwnedRanges::shorten(Range range, std::size_t size) noexcept {
  Bounds& bounds = *bounds_;
  std::atomic<Address>& end = bounds[count_up_to(bounds, size_, range.begin)];
  assert(end == range.end() && size > 0 && size <= range.size);
  end = range.begin + size;
}

}  // namespace lowtide
