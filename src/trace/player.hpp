#pragma once

#include <map>
#include <vector>

#include "backend/sim/device.hpp"
#include "lowtide/pool.hpp"
#include "lowtide/replay.hpp"
#include "trace/models.hpp"

namespace lowtide::trace {

/// The simulated device keeps a record for each chunk, so a replay has a limit on bytes.
inline constexpr std::size_t kMaxReplayBytes = 4 * kTiB;

/// Plays one device of a trace to a new pool. A trace does not say how far its streams lagged, so
/// here their work completes at once.
class Player {
 public:
  /// With a `step`, a request that does not fit raises the capacity by that much until it does.
  Player(const Trace& trace, std::uint32_t device, const Model& model, std::size_t capacity,
         std::size_t step = 0);

  /// One repetition. Throws OutOfMemory.
  void play(const std::function<void(double)>& progress);

  [[nodiscard]] std::size_t capacity() const { return capacity_; }
  [[nodiscard]] std::size_t peak_reserved() { return device_.memory().peak_held(); }
  [[nodiscard]] std::uint64_t driver_calls();
  [[nodiscard]] Duration time_in_calls() { return device_.meter().time_in_calls(); }

 private:
  struct Block {
    void* address = nullptr;
    bool from_start = false;
  };

  void apply(const TraceEvent& event);
  void make_fatal_request();
  void* allocate(std::size_t size, Origin origin);
  const Request& request_for(Origin origin);

  const Trace& trace_;
  std::uint32_t index_;
  const Model& model_;
  std::size_t capacity_;
  std::size_t step_;
  sim::Device device_;
  std::map<std::uint32_t, std::shared_ptr<Stream>> streams_;
  Pool pool_;
  std::map<std::uint32_t, PrivatePool> private_pools_;
  std::map<std::pair<std::uint32_t, std::uint32_t>, Request> requests_;  // By stream and pool.
  std::vector<Block> blocks_;                                            // By slot.
  std::uint64_t time_ = 0;
  std::uint64_t failures_ = 0;
};

}  // namespace lowtide::trace
