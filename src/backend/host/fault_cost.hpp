#pragma once

#include "backend/host/page_map.hpp"
#include "backend/host/system.hpp"

namespace lowtide::host {

/// Chooses the size of page that is quicker to fault in, by timing faults now and then.
///
/// A huge page usually costs a twentieth of its base pages. But it costs twice as much as they do
/// while the kernel must compact memory for it, or a hypervisor has taken the free ones away. Both
/// come and go within seconds. A page that is timed is one that the job is about to fill, since a
/// spare page that was given back would be the next one timed, and would always seem cheap.
class FaultCost {
 public:
  explicit FaultCost(System& system) : system_(system) {}

  /// The part of these fresh pages, at their end, that should be huge. They are expected to be used
  /// densely. It may fault in the last two, and leave its advice on them.
  Range huge_part(PageMap& map, Range pages) {
    if (pages.size <= until_timing_) {
      until_timing_ -= pages.size;
      return huge_is_dearer_ ? pages.last(0) : pages;
    }
    until_timing_ = kTimingInterval;
    const Duration huge = time(map, pages.last(kPageSize), Advice::kHugePages);
    if (huge > kCheap && pages.size > kPageSize) {
      base_ = kFaultsOverOneCall *
              time(map, pages.last(2 * kPageSize).first(kPageSize), Advice::kBasePages);
    }
    huge_is_dearer_ = huge > base_;
    return huge_is_dearer_ ? pages.last(kPageSize) : pages;
  }

 private:
  static constexpr std::size_t kTimingInterval = 32 * kMiB;
  /// Base pages have not been measured at less.
  static constexpr Duration kCheap = std::chrono::microseconds(500);
  /// The job traps into the kernel for each base page, where the timed call enters it once.
  static constexpr int kFaultsOverOneCall = 2;

  Duration time(PageMap& map, Range page, Advice size) {
    map.cut(page);
    system_.advise(page, size);
    return system_.populate(page);
  }

  System& system_;
  std::size_t until_timing_ = 0;
  Duration base_ = 2 * kCheap;
  bool huge_is_dearer_ = false;
};

}  // namespace lowtide::host
