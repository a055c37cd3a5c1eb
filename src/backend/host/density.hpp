#pragma once

#include <algorithm>
#include <utility>

#include "backend/host/page_map.hpp"
#include "backend/host/system.hpp"

namespace lowtide::host {

/// Guesses whether fresh memory will be used densely, and so may be on huge pages.
///
/// On a huge page one written byte costs all 2 MiB, which ruins a sparsely written tensor. Only
/// base pages show how much was touched. So each base page found densely used earns a limited run
/// of huge pages, and each run starts with one more base page, as the probe for the next. A range
/// too big for a run is judged by the last such range instead.
class Density {
 public:
  /// The longest run, and so the most that a wrong guess about smaller ranges wastes.
  static constexpr std::size_t kRun = 64 * kMiB;

  explicit Density(System& system) : system_(system) {}

  /// The part of these fresh pages, at their end, that is expected to be used densely.
  Range dense_part(Range pages) {
    if (pages.size > kRun) return dense_part_of_big(pages);
    if (pages.size > credit_ && probe_ != 0) is_dense(probe_);
    if (pages.size > credit_) {
      probe_ = middle(pages);
      return pages.last(0);
    }
    credit_ -= pages.size;
    if (probe_ != 0) return pages;
    probe_ = pages.begin;
    return pages.after(kPageSize);
  }

  /// Looks at a page that is on base pages, and learns from it.
  bool is_dense(Address page) {
    if (system_.resident({page, kPageSize}) < kPageSize / 2) return false;
    credit_ = kRun;
    probe_ = 0;
    return true;
  }

  /// These pages are about to lose what was written to them, so a probe among them is read now.
  void forget(Range pages) {
    if (pages.contains(probe_)) is_dense(std::exchange(probe_, 0));
    if (pages.contains(big_probe_)) big_was_dense_ = is_dense(std::exchange(big_probe_, 0));
  }

 private:
  /// The most that a wrong guess about a big range wastes. Anything larger starts on base pages.
  static constexpr std::size_t kMaxBigCredit = 256 * kMiB;

  static Address middle(Range pages) { return pages.begin + round_down(pages.size / 2, kPageSize); }

  Range dense_part_of_big(Range pages) {
    const bool alike = pages.size <= std::min(2 * big_size_, kMaxBigCredit);
    const bool trusted = alike && (big_was_dense_ || (big_probe_ != 0 && is_dense(big_probe_)));
    big_size_ = pages.size;
    big_was_dense_ = false;
    // Promoter leaves the first page of each run on base pages.
    big_probe_ = pages.begin + (trusted ? 0 : std::max(kRun, round_down(pages.size / 2, kRun)));
    return trusted ? pages.after(kPageSize) : pages.last(0);
  }

  System& system_;
  std::size_t credit_ = 0;
  Address probe_ = 0;
  // The last big range.
  std::size_t big_size_ = 0;
  Address big_probe_ = 0;
  bool big_was_dense_ = false;
};

}  // namespace lowtide::host
