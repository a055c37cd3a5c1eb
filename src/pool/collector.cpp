#include "pool/collector.hpp"

#include <algorithm>

namespace lowtide {
namespace {

using namespace std::chrono_literals;

/// Under pressure, cache that no block has used for this long is not part of recent demand. A job
/// with longer steps takes it back, and so teaches the collector to wait.
constexpr Duration kFirstPressureDelay = 1s;
constexpr Duration kLeastTimeBetweenRuns = 50ms;

constexpr int kMaxFactor = 64;
/// A release was worth it if the memory stayed away for this many times the delay.
constexpr int kWorthwhileDelays = 10;

/// Outside use is growing when it passes its recent peak by this fraction of the capacity. A job's
/// own malloc rises and falls with every step, and that must not count each time.
constexpr double kOutsideNoise = 0.01;
constexpr Duration kOutsidePeakLifetime = 60s;

Stamp to_stamp(Duration time) {
  return static_cast<Stamp>(std::chrono::duration_cast<std::chrono::milliseconds>(time).count());
}

}  // namespace

void Backoff::on_release(std::size_t bytes, const Store& store, Time now) {
  if (bytes == 0) return;
  if (released_ == 0) grown_then_ = store.grown();
  released_ += bytes;
  released_at_ = now;
}

void Backoff::review(Duration first, const Store& store, Time now) {
  if (released_ == 0) return;
  if (now - released_at_ > kWorthwhileDelays * delay(first)) {
    factor_ = std::max(1, factor_ / 2);
  } else if (store.grown() - grown_then_ >= released_ / 2) {
    factor_ = std::min(kMaxFactor, factor_ * 2);
  } else {
    return;
  }
  released_ = 0;
}

bool Collector::due(Time now) const {
  return !last_run_ || now - *last_run_ >= kLeastTimeBetweenRuns;
}

void Collector::review(Time now) {
  if (!outside_peak_) outside_is_growing(now);
  under_pressure_.review(kFirstPressureDelay, store_, now);
  when_idle_.review(config_.idle_release, store_, now);
}

Collector::Outcome Collector::run(Time now) {
  last_run_ = now;
  review(now);
  store_.age(now);

  Outcome outcome;
  const bool crowded_out = outside_is_growing(now);
  if (const std::size_t over = gauge_.over_device_low_mark(store_.reserved());
      over > 0 && crowded_out) {
    outcome.for_outside = store_.release(over);
    // A busy device gives up only what has gone unused since an earlier run.
    if (outcome.for_outside < over) {
      outcome.for_outside += store_.release_cold(over - outcome.for_outside, 1);
    }
  }
  if (const std::size_t over = gauge_.over_low_mark(store_.reserved()); over > 0) {
    outcome.for_pressure = release(over, under_pressure_, kFirstPressureDelay, now);
  }
  if (config_.idle_release > Duration::zero()) {
    outcome.for_idleness = release(SIZE_MAX, when_idle_, config_.idle_release, now);
  }
  return outcome;
}

std::size_t Collector::release(std::size_t wanted, Backoff& backoff, Duration first_delay,
                               Time now) {
  constexpr Duration kLongestAge = std::chrono::milliseconds(INT32_MAX);
  const Stamp min_age = to_stamp(std::min(backoff.delay(first_delay), kLongestAge));
  const std::size_t released = store_.release_cold(wanted, min_age);
  backoff.on_release(released, store_, now);
  return released;
}

bool Collector::outside_is_growing(Time now) {
  const std::size_t outside = gauge_.outside();
  const bool growing =
      outside_peak_ && outside > *outside_peak_ + scale(gauge_.budget().capacity, kOutsideNoise);
  if (growing || !outside_peak_ || now - outside_peak_at_ > kOutsidePeakLifetime) {
    outside_peak_ = outside;
    outside_peak_at_ = now;
  }
  return growing;
}

}  // namespace lowtide
