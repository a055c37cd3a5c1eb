#pragma once

#include "runtime/shared_pools.hpp"
#include "spill/level.hpp"

namespace lowtide::spill {

/// Below a card. Its transfers are on a stream of its own, and no thread waits for one.
class PinnedLevel final : public Level {
 public:
  /// Throws cuda::Error.
  explicit PinnedLevel(Card& card);

  [[nodiscard]] bool blocks() const override { return false; }
  bool can_order(Address block, StreamHandle stream) override;
  std::unique_ptr<Copy> write(Range bytes, StreamHandle stream,
                              const std::atomic<bool>& cancelled) override;

 private:
  Card& card_;
  cuda::StreamHandle side_ = nullptr;
};

}  // namespace lowtide::spill
