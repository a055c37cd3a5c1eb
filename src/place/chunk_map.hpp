#pragma once

#include "base/bytes.hpp"

namespace lowtide {

/// Where memory is backed in chunks of several pages, which are released or moved only whole.
class ChunkMap {
 public:
  virtual ~ChunkMap() = default;

  /// Empty at a vacant address. It is quick, and any thread may ask at any time.
  [[nodiscard]] virtual Range chunk_at(Address /*address*/) const { return {}; }

  /// The whole chunks among backed pages.
  [[nodiscard]] Range whole_chunks(Range pages) const {
    if (pages.empty()) return pages;
    const Range front = chunk_at(pages.begin);
    const Range back = chunk_at(pages.end() - 1);
    return Range::between(front.begin < pages.begin ? front.end() : pages.begin,
                          back.end() > pages.end() ? back.begin : pages.end());
  }
};

}  // namespace lowtide
