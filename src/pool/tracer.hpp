#pragma once

#include "lowtide/pool.hpp"
#include "lowtide/trace.hpp"
#include "place/extent.hpp"
#include "pool/gauge.hpp"

namespace lowtide {

/// Receives every event of a pool, in order, on the thread that causes it.
///
/// Unlike a callback it runs under the pool's lock: it must be quick, and call no pool.
class Tracer {
 public:
  virtual ~Tracer() = default;

  /// If not, it hears neither of the blocks that are live as it is added, nor of outside memory.
  [[nodiscard]] virtual bool wants_whole_state() const noexcept { return true; }

  /// A stream's number may pass to another stream once no block uses it.
  virtual void on_allocated(Address block, std::size_t size, StreamId stream,
                            PrivatePool owner) noexcept = 0;
  virtual void on_freed(Address block, std::size_t size) noexcept = 0;
  /// Another stream uses a live block.
  virtual void on_stream_use(Address block, StreamId stream) noexcept = 0;
  /// A request did not fit by growing or moving, and starts up the ladder.
  virtual void on_pressure(std::size_t size) noexcept = 0;
  virtual void on_failure(std::size_t size) noexcept = 0;
  /// An operation has ended or paused. Only the `current` of each counter is of use.
  virtual void on_counters(const Stats& stats, const Gauge& gauge) noexcept = 0;
  /// Of a host pool, now and then.
  virtual void on_outside_pool(const OutsidePool& /*outside*/) noexcept {}
};

}  // namespace lowtide
