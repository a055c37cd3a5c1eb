#pragma once

#include <algorithm>

#include "backend/backend.hpp"

namespace lowtide {

/// Sizes a driver's chunks, and rounds ranges to them. Without chunks, each page acts as one.
class Chunking {
 public:
  explicit Chunking(const PageDriver& driver) : driver_(driver), traits_(driver.page_traits()) {}

  /// For the pages that are backed next.
  [[nodiscard]] std::size_t size() const { return size_; }

  /// Large chunks save driver calls, but one block keeps all of its chunk from moving. So they
  /// shrink as the device fills.
  void choose_size(std::size_t free) {
    const std::size_t wanted = stranding_ ? 0 : std::min(traits_.max_chunk, free / kFreeDivisor);
    size_ = std::max(traits_.page_size, round_down(wanted, traits_.page_size));
  }

  /// That is too late for a job that cuts long-lived blocks from the memory of short-lived ones.
  /// Each cut strands the rest of a chunk until after the job's peak. So once a job is seen to do
  /// that, and may fill the device, its new chunks are single pages. `stranded` sums the free pages
  /// that share a chunk with a block, and is called only if need be.
  template <typename Stranded>
  void review(std::size_t demand, std::size_t capacity, const Stranded& stranded) {
    const bool may_fill = traits_.max_chunk != 0 && demand > scale(capacity, kRoomyShare);
    stranding_ = may_fill && (stranding_ || stranded() > capacity / kStrandedDivisor);
  }

  /// For when the job gives back its cache, as what it does next may strand nothing.
  void forget_stranding() { stranding_ = false; }

  /// The whole chunks among backed pages.
  [[nodiscard]] Range inner(Range pages) const {
    return traits_.max_chunk == 0 ? pages : driver_.whole_chunks(pages);
  }

  /// The fewest of these chunks, from the back, that cover `bytes`; or all of them.
  [[nodiscard]] Range last(Range chunks, std::size_t bytes) const {
    const Range pages = chunks.last(round_up(std::min(bytes, chunks.size), traits_.page_size));
    if (traits_.max_chunk == 0 || pages.empty()) return pages;
    return Range::between(driver_.chunk_at(pages.begin).begin, pages.end());
  }

 private:
  static constexpr std::size_t kFreeDivisor = 512;
  /// A job that the device could hold four times keeps its large chunks, whatever they strand.
  static constexpr double kRoomyShare = 0.26;
  /// The aim is to strand 1% at most, and the edges of single pages take about half of that.
  static constexpr std::size_t kStrandedDivisor = 256;

  const PageDriver& driver_;
  PageTraits traits_;
  std::size_t size_ = 0;
  bool stranding_ = false;
};

}  // namespace lowtide
