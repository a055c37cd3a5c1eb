#pragma once

#include <algorithm>
#include <array>
#include <vector>

#include "backend/host/page_map.hpp"

namespace lowtide::host {

/// The page maps of all of a pool's reservations, in the order of their addresses.
class PageMaps {
 public:
  void add(Range reservation) {
    const auto next = std::ranges::find_if(
        maps_, [&](const PageMap& map) { return map.range().begin > reservation.begin; });
    recent_ = {};
    maps_.emplace(next, reservation);
  }

  void remove(Range reservation) {
    recent_ = {};
    std::erase_if(maps_, [&](const PageMap& map) { return map.range() == reservation; });
  }

  /// `address` must be in a reservation.
  PageMap& of(Address address) {
    PageMap*& map = recent_[address / (4 * kGiB) % recent_.size()];
    if (map == nullptr || !map->range().contains(address)) [[unlikely]] {
      map = &*std::ranges::partition_point(
          maps_, [&](const PageMap& each) { return each.range().end() <= address; });
    }
    return *map;
  }

  auto begin() { return maps_.begin(); }
  auto end() { return maps_.end(); }

  /// The sum of one of their figures.
  [[nodiscard]] std::size_t total(std::size_t (PageMap::*figure)() const) const {
    std::size_t sum = 0;
    for (const PageMap& map : maps_) sum += (map.*figure)();
    return sum;
  }

 private:
  std::vector<PageMap> maps_;
  std::array<PageMap*, 32> recent_{};  // Spares a warm free the search.
};

}  // namespace lowtide::host
