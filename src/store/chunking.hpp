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
  /// shrink as the device fills, and what they strand stays a small part of it.
  void choose_size(std::size_t free) {
    const std::size_t wanted = std::min(traits_.max_chunk, free / kFreeDivisor);
    size_ = std::max(traits_.page_size, round_down(wanted, traits_.page_size));
  }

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

  const PageDriver& driver_;
  PageTraits traits_;
  std::size_t size_ = 0;
};

}  // namespace lowtide
