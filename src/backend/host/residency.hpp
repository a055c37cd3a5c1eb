#pragma once

#include <map>

#include "backend/backend.hpp"
#include "backend/host/page_maps.hpp"
#include "backend/host/system.hpp"

namespace lowtide::host {

/// Tracks which of the pool's backed bytes the kernel has charged, and offers it idle ones.
///
/// The pool never sees a write, so each page has a lower bound, `PageState::settled`, that only a
/// look at the page tables raises. A settled page is not looked at again, unless it was once
/// offered: the kernel may take any part of such a page that has not been written since. The
/// kernel's count of all that it has taken in that way bounds the loss, and says when to look.
class Residency final : public DemandPaging {
 public:
  Residency(System& system, PageMaps& maps) : system_(system), maps_(maps) {}

  /// The facts as of the last refresh.
  [[nodiscard]] const SystemFacts& facts() const { return facts_; }

  [[nodiscard]] bool avoids_huge_pages() const { return avoids_huge_pages_; }

  /// A zeroed block, of which `unwritten` has no memory, is left out until it is freed.
  void add_sparse(Range block, Range unwritten);
  void add_base_pages(std::size_t bytes) { on_base_pages_ += bytes; }
  void remove_base_pages(std::size_t bytes) { on_base_pages_ -= bytes; }
  void count_as_unwritten(Range block) noexcept;
  /// Returns whether the block was sparse.
  bool remove_sparse(Range block) noexcept {
    return block.size >= kSparseSize && !sparse_.empty() && erase_sparse(block.begin);
  }
  /// A block stays sparse where its pages have stayed, or have moved with it.
  void resize_sparse(Range from, Range to) noexcept;
  /// These idle bytes are about to lose their memory. Another process keeps what was `shared`.
  void before_emptying(std::size_t bytes, bool shared) noexcept;
  /// In a new child. Its page tables will never show what the parent goes on to write, so the
  /// blocks that it has inherited are for the parent alone to count.
  void leave_shared_to_parent() noexcept;

  void refresh_facts() override { facts_ = system_.facts(); }
  [[nodiscard]] std::size_t mapping_room() const override { return facts_.mapping_room; }
  void listen(Listener listener) override { listener_ = std::move(listener); }
  [[nodiscard]] Unwritten unwritten() const override;
  std::size_t taken() override { return system_.lazily_freed().value_or(kUnbounded); }
  [[nodiscard]] std::size_t inherited() const override {
    return maps_.total(&PageMap::inherited_bytes);
  }
  [[nodiscard]] std::size_t on_base_pages() const override { return on_base_pages_; }
  void recount() override;
  [[nodiscard]] std::size_t drift() const override { return drift_; }
  void offer(Range idle) noexcept override;
  void on_placed(Range block) noexcept override;
  void forget_offers() noexcept override;
  void avoid_huge_pages(bool avoid) noexcept override;
  [[nodiscard]] std::size_t offered() const override {
    return maps_.total(&PageMap::offered_bytes);
  }

 private:
  bool erase_sparse(Address block) noexcept;
  /// A part of a sparse block counts as unwritten from now on.
  void count_again(Range part) noexcept;
  /// Looks at a run of pages that are all shared, or all not.
  void recount(PageMap& map, Range pages, bool shared);
  /// The bytes of `range` that are written, or in a sparse block.
  std::size_t settled_in(Range range, bool shared);
  void offer_run(PageMap& map, Range pages, bool shared);

  System& system_;
  PageMaps& maps_;
  SystemFacts facts_ = system_.facts();
  std::map<Address, Range> sparse_;  // By block: the part that is left out.
  Listener listener_;
  bool avoids_huge_pages_ = false;
  std::size_t on_base_pages_ = 0;
  std::size_t drift_ = 0;
  std::size_t taken_at_recount_ = 0;
};

}  // namespace lowtide::host
