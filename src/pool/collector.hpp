#pragma once

#include <optional>

#include "pool/gauge.hpp"
#include "store/store.hpp"

namespace lowtide {

/// How long cache must lie idle before it goes: twice as long each time that what went was soon
/// needed again, and half as long when it was not.
class Backoff {
 public:
  [[nodiscard]] Duration delay(Duration first) const { return first * factor_; }

  void on_release(std::size_t bytes, const Store& store, Time now);
  /// Judges the last release, once the pool has grown back or enough time has passed.
  void review(Duration first, const Store& store, Time now);

 private:
  int factor_ = 1;
  std::size_t released_ = 0;
  std::size_t grown_then_ = 0;
  Time released_at_;
};

/// Decides which cache goes back without anyone asking: under pressure, or when long idle.
class Collector {
 public:
  /// The bytes that one run released, by reason.
  struct Outcome {
    std::size_t for_outside = 0;
    std::size_t for_pressure = 0;
    std::size_t for_idleness = 0;

    [[nodiscard]] std::size_t total() const { return for_outside + for_pressure + for_idleness; }
  };

  Collector(Store& store, const Gauge& gauge, const Config& config)
      : store_(store), gauge_(gauge), config_(config) {}

  /// The gauge must have a recent reading.
  Outcome run(Time now);
  /// Whether a miss should run it. A run visits every idle extent, so a burst of misses shares one.
  [[nodiscard]] bool due(Time now) const;
  /// Learns from the pool's growth since the last release. Call it after every miss.
  void review(Time now);

 private:
  bool outside_is_growing(Time now);
  std::size_t release(std::size_t wanted, Backoff& backoff, Duration first_delay, Time now);

  Store& store_;
  const Gauge& gauge_;
  const Config& config_;
  Backoff under_pressure_;
  Backoff when_idle_;
  std::optional<Time> last_run_;
  std::optional<std::size_t> outside_peak_;
  Time outside_peak_at_;
};

}  // namespace lowtide
