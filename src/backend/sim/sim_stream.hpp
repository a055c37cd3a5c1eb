#pragma once

#include <atomic>
#include <chrono>
#include <memory>

#include "backend/sim/audit.hpp"
#include "backend/sim/faults.hpp"
#include "backend/sim/meter.hpp"
#include "base/lock.hpp"
#include "lowtide/stream.hpp"

namespace lowtide::sim {

/// When work completes. `SimStream::complete` works in every case.
enum class Completion : std::uint8_t {
  kLate,    ///< Once `lag` later ticks have been submitted, or when waited for.
  kByHand,  ///< Only when waited for.
  kNever,   ///< The device hangs, and a wait times out.
};

struct StreamSpec {
  Completion completion = Completion::kLate;
  Tick lag = 0;
  /// The simulated time that a wait takes for each tick that it completes.
  std::chrono::nanoseconds tick_time = std::chrono::milliseconds(1);
  bool commits_anywhere = false;
};

/// Thread-safe. It never blocks: a wait advances the device's clock instead.
class SimStream final : public EagerStream {
 public:
  SimStream(const StreamSpec& spec, Meter& meter, Faults& faults, Audit& audit)
      : spec_(spec), meter_(meter), faults_(faults), audit_(audit) {}

  /// Records an operation, and returns its tick.
  Tick record();
  /// Records an operation on this memory, which must stay mapped until the operation completes.
  Tick use(Range range);
  /// Completes submitted work, up to a tick.
  void complete(Tick tick = UINT64_MAX);

  [[nodiscard]] Tick recording() const noexcept override { return recording_; }
  [[nodiscard]] Tick submitted() const noexcept override { return submitted_; }
  [[nodiscard]] Tick completed() const noexcept override;
  void commit() override;
  bool wait(Tick tick, std::chrono::nanoseconds timeout) override;
  [[nodiscard]] bool commits_anywhere() const noexcept override { return spec_.commits_anywhere; }

 private:
  StreamSpec spec_;
  Meter& meter_;
  Faults& faults_;
  Audit& audit_;

  Lock lock_{Rank::kLeaf};  // Held to change a tick, not to read one.
  std::atomic<Tick> recording_ = 0;
  std::atomic<Tick> submitted_ = 0;
  std::shared_ptr<std::atomic<Tick>> completed_ = std::make_shared<std::atomic<Tick>>(0);
};

}  // namespace lowtide::sim
