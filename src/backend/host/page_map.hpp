#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "base/bytes.hpp"

namespace lowtide::host {

/// The host's page: the size of a huge page on x86-64, and on arm64 with 4 KiB base pages.
inline constexpr std::size_t kPageSize = 2 * kMiB;

/// A page is vacant, and then perhaps closed, or backed. The other fields are for backed pages, and
/// all start at zero when a page gets fresh memory.
struct PageState {
  bool backed = false;
  /// Vacant and inaccessible, rather than only emptied. Such pages share one mapping.
  bool closed = false;
  /// A fork left the page shared with another process, so a write to it would copy it.
  bool shared = false;
  /// The same, and this process is the child.
  bool inherited = false;

  // The size of the kernel's pages.

  /// The kernel was asked for a huge page here.
  bool huge = false;
  /// It was seen full, and the kernel was asked to make it a huge page if it was not one.
  bool collapsed = false;

  // What the kernel charges for it, which Residency keeps.

  /// It was offered to the kernel, and has been idle since.
  bool offered = false;
  /// It was offered at some time, so the kernel may take whatever has not been written since.
  bool lazy = false;
  /// At least this many of its bytes were written when last seen, or are in a sparse block.
  std::uint32_t settled = 0;
};

/// What the host back end knows about the pages of one reservation.
class PageMap {
 public:
  explicit PageMap(Range range)
      : range_(range),
        states_(range.size / kPageSize, {.closed = true}),
        seams_(states_.size() + 1),
        shared_(states_.size() / kWordBits + 1) {}

  [[nodiscard]] Range range() const { return range_; }
  [[nodiscard]] PageState state(Address page) const { return states_[index(page)]; }

  /// From the start to the last page that has ever been backed.
  [[nodiscard]] Range used_range() const { return range_.first(std::min(used_, range_.size)); }

  // Sums over the backed pages.
  [[nodiscard]] std::size_t unsettled_bytes() const { return unsettled_bytes_; }
  [[nodiscard]] std::size_t offered_bytes() const { return offered_bytes_; }
  [[nodiscard]] std::size_t lazy_bytes() const { return lazy_bytes_; }
  [[nodiscard]] std::size_t inherited_bytes() const { return inherited_bytes_; }

  void set(Range pages, PageState state);

  /// Calls `change` with the address and the state of each backed page.
  template <typename Change>
  void update(Range pages, const Change& change) {
    for (Address page = pages.begin; page < pages.end(); page += kPageSize) {
      PageState changed = state(page);
      if (!changed.backed) continue;
      change(page, changed);
      set({page, kPageSize}, changed);
    }
  }

  /// Visits each longest run of pages whose states `match`.
  template <typename Match, typename Visit>
  void each_run(Range pages, const Match& match, const Visit& visit) const {
    for (Address page = pages.begin; page < pages.end(); page += kPageSize) {
      const Address begin = page;
      while (page < pages.end() && match(state(page))) page += kPageSize;
      if (page > begin) visit(Range::between(begin, page));
    }
  }

  /// Forgets the vacant pages past `size`.
  void shrink(std::size_t size);

  /// `pages`, widened over the pages on either side that are vacant but not closed.
  [[nodiscard]] Range with_emptied_neighbours(Range pages) const;

  /// Whether any of the pages is shared. Reads one word for every 128 MiB.
  [[nodiscard]] bool any_shared(Range pages) const {
    const std::size_t first = index(pages.begin);
    const std::size_t last = index(pages.end()) - 1;
    std::uint64_t mask = ~std::uint64_t{0} << (first % kWordBits);
    for (std::size_t word = first / kWordBits; word < last / kWordBits; ++word) {
      if ((shared_[word] & mask) != 0) return true;
      mask = ~std::uint64_t{0};
    }
    return (shared_[last / kWordBits] & mask) << (kWordBits - 1 - last % kWordBits) != 0;
  }

  // A seam is a page boundary where one of the kernel's mappings may end. Pages with no seam
  // between them are surely in one mapping, and the seams are an upper bound on the mappings.

  [[nodiscard]] std::size_t mappings() const { return 1 + seam_count_; }
  [[nodiscard]] std::size_t seams_inside(Range pages) const;
  /// A call changed the properties of these pages.
  void cut(Range pages);
  /// A call put these pages into one mapping.
  void join(Range pages);
  /// An inaccessible mapping went over these pages, and merged with any such beside it.
  void close(Range pages);
  /// The front of `pages`, up to the first seam.
  [[nodiscard]] Range first_mapping(Range pages) const;

 private:
  static constexpr std::size_t kWordBits = 64;

  [[nodiscard]] std::size_t index(Address page) const { return (page - range_.begin) / kPageSize; }
  void set_seam(Address boundary, bool seam);

  Range range_;
  std::vector<PageState> states_;
  std::vector<bool> seams_;
  std::vector<std::uint64_t> shared_;
  std::size_t seam_count_ = 0;
  std::size_t used_ = 0;
  std::size_t unsettled_bytes_ = 0;
  std::size_t offered_bytes_ = 0;
  std::size_t lazy_bytes_ = 0;
  std::size_t inherited_bytes_ = 0;
};

}  // namespace lowtide::host
