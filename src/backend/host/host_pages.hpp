#pragma once

#include "backend/backend.hpp"
#include "backend/host/density.hpp"
#include "backend/host/fault_cost.hpp"
#include "backend/host/page_maps.hpp"
#include "backend/host/poison.hpp"
#include "backend/host/promoter.hpp"
#include "backend/host/residency.hpp"
#include "backend/host/system.hpp"

namespace lowtide::host {

/// Pages of anonymous memory. Each is faulted in once, as a huge page if Density expects dense use
/// and FaultCost finds that quicker. Promoter sees to the rest later.
class HostPages final : public PageDriver, private Promotion {
 public:
  explicit HostPages(System& system);

  void configure(const Config& config) {
    huge_pages_ = config.huge_pages;
    reset_dontfork_ = config.reset_dontfork;
  }

  [[nodiscard]] PageTraits page_traits() const override;
  Address reserve(std::size_t size) override;
  void unreserve(Range reservation) override;
  bool back(Range pages) override;
  std::size_t release(Range pages) override;
  std::size_t move(Range pages, Address to) override;
  std::optional<std::size_t> relocate(Range block, Address to) override;
  bool shrink(Range reservation, std::size_t size) override;
  DemandPaging* demand_paging() override { return &residency_; }
  Promotion* promotion() override { return this; }
  bool on_freed(Range block, Range idle) noexcept override;
  void on_resized(Range from, Range to) noexcept override { residency_.resize_sparse(from, to); }
  [[nodiscard]] bool checked() const override { return poison_.active() || reset_dontfork_; }
  void mark(Range block, std::size_t usable) noexcept override;
  void zero(Range block, bool sparse) override;
  bool before_fork(std::span<const Range> idle) override;
  void after_fork(std::span<const Range> idle, bool in_child) override;

 private:
  [[nodiscard]] bool promotion_is_urgent() const override { return promoter_.has_new_block(); }
  Duration promote(Scope scope, Time now, const Unlocked& unlocked) override;

  [[nodiscard]] const SystemFacts& facts() const { return residency_.facts(); }
  /// The setting, as far as the system allows.
  [[nodiscard]] HugePages huge_pages() const;
  /// Whether the pool has its share of the process's mappings, and must split no more, even
  /// with `merged` seams fewer.
  [[nodiscard]] bool crowded(std::size_t merged = 0) const;

  /// The part of fresh pages, at their end, that should be huge.
  Range choose_huge(Range pages);
  /// Precedes any call that takes the memory of these pages away.
  void forget(Range pages) noexcept;
  /// Gives untouched pages their size. `huge` ends the range.
  void prepare(PageMap& map, Range pages, Range huge);
  /// Replaces pages with untouched ones.
  bool renew(PageMap& map, Range pages, Range huge);
  bool close(PageMap& map, Range pages);
  /// Moves pages from the front with their contents, and returns how many bytes. It leaves empty
  /// pages that can still be written, for `vacate_moved`.
  std::size_t move_mappings(Range pages, Address to);
  void vacate_moved(Range pages);
  void renew_shared(PageMap& map, Range idle);
  void keep_on_fork(Range pages);

  System& system_;
  PageMaps maps_;
  Residency residency_;
  HugePages huge_pages_ = HugePages::kNever;
  bool reset_dontfork_ = false;
  Density density_;
  FaultCost fault_cost_;
  Promoter promoter_;
  Poison poison_;  // Backed pages are poisoned outside live blocks, and vacant ones never.
};

}  // namespace lowtide::host
