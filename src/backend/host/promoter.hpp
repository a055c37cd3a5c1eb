#pragma once

#include <atomic>
#include <vector>

#include "backend/backend.hpp"
#include "backend/host/density.hpp"
#include "backend/host/page_maps.hpp"
#include "backend/host/residency.hpp"

namespace lowtide::host {

/// Brings densely used memory that began on base pages onto huge ones, from the background thread.
///
///   following   A big block, such as a table, may be sparse. One page in each of its runs is a
///               probe, and once that is dense the rest of the run is made huge, ahead of the
///               writer.
///   collapsing  A sweep finds the pages that are written almost whole, and has the kernel copy
///               each to a huge page. A copy costs up to 3 ms, so it waits until the job has lasted
///               a while, and takes a hundredth of a core unless one is idle.
///
/// The pool's lock guards it. Neither job changes what memory holds.
class Promoter {
 public:
  Promoter(System& system, PageMaps& maps, Residency& residency, Density& density)
      : system_(system), maps_(maps), residency_(residency), density_(density) {}

  /// Takes fresh base pages, of which the first is already a probe.
  void follow(Range pages) noexcept;
  [[nodiscard]] bool has_new_block() const { return has_new_block_; }
  /// Some page has become one that a sweep should look at.
  void expect_work() { expects_work_ = true; }
  /// These pages are about to lose their memory or their addresses. It waits while the kernel is
  /// copying one of them.
  void forget(Range pages) noexcept;
  void after_fork(bool in_child) noexcept;

  // These return how soon they are due again.

  Duration look_at_probes(Time now);
  /// Goes on for a few milliseconds at most.
  Duration sweep(Time now, const Promotion::Unlocked& unlocked);

 private:
  /// A part of a followed block, of which the first page is the probe.
  struct Run {
    Range pages;
    bool after_dense = false;  ///< The probe before its own was dense.
  };

  /// For a run's pages after its probe.
  void make_huge(Range run);
  /// For pages that all have one size. Returns whether they now have the advice.
  bool advise_huge(Range pages);

  /// The next pages from the cursor that are in one mapping and not collapsed yet. Empty at the
  /// end.
  Range next_candidates();
  /// Moves the cursor past the first of `pages`, and leaves those that are full in `full_`.
  void find_full(Range pages, const Promotion::Unlocked& unlocked);
  void collapse(Address page, const Promotion::Unlocked& unlocked);
  /// Runs `work` on the pages without the lock. Returns false if they were forgotten meanwhile.
  template <typename Work>
  bool with_pages(Range pages, const Promotion::Unlocked& unlocked, const Work& work);

  System& system_;
  PageMaps& maps_;
  Residency& residency_;
  Density& density_;

  std::vector<Run> runs_;
  bool has_new_block_ = false;
  Time last_progress_;

  bool expects_work_ = false;
  Time next_step_ = Time::max();
  Duration pause_{};         // Before the sweep that is due or under way.
  Duration scanning_{};      // What the last sweep, or this one, has spent on finding pages.
  Address cursor_ = 0;       // 0 between sweeps.
  bool passed_any_ = false;  // Whether this sweep has passed a page that may yet fill.
  Range full_;               // Advised, and still to be collapsed.
  Range in_use_;             // By `with_pages`.
  std::atomic<bool> in_kernel_ = false;  // The only field that is written without the lock.
};

}  // namespace lowtide::host
