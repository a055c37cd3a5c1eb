#pragma once

#include <deque>
#include <memory>
#include <vector>

#include "backend/sim/sim_stream.hpp"

namespace lowtide::sim {

/// The timeline of Backend::all_work: a tick completes once every stream of the device has
/// completed what it had at the commit. Thread-safe.
class AllWork final : public Stream {
 public:
  void add(const std::shared_ptr<SimStream>& stream);

  [[nodiscard]] Tick recording() const noexcept override { return submitted_ + 1; }
  [[nodiscard]] Tick submitted() const noexcept override { return submitted_; }
  [[nodiscard]] Tick completed() const noexcept override;
  void commit() override;
  bool wait(Tick tick, std::chrono::nanoseconds timeout) override;

 private:
  struct Part {
    Tick own;  ///< The tick of this timeline,
    std::weak_ptr<SimStream> stream;
    Tick awaited;  ///< and that of the stream which it needs.
  };

  std::atomic<Tick> submitted_ = 0;
  mutable Lock lock_{Rank::kDriver};
  std::vector<std::weak_ptr<SimStream>> streams_ GUARDED_BY(lock_);
  mutable std::deque<Part> open_ GUARDED_BY(lock_);
};

}  // namespace lowtide::sim
