#pragma once

#include <optional>

#include "backend/backend.hpp"
#include "base/clock.hpp"
#include "base/config.hpp"
#include "pool/fill_rate.hpp"
#include "pool/job_gauge.hpp"

namespace lowtide {

/// Compares a pool with its limit, its device's watermarks and, through JobGauge, its job's budget.
///
/// Between readings of the budget it assumes that only the pool's own bytes change. Every figure
/// is for the pool at the given `reserved` bytes. The low mark is compared with what is in use; the
/// high mark with that and all that the pool could yet be charged for, its *unwritten* memory.
/// In a container, what the other pools there have claimed counts as unwritten too.
class Gauge {
 public:
  /// `paging` is null for memory that is charged as it is backed.
  Gauge(Backend& backend, DemandPaging* paging, Share& share, const Store& store,
        const Config& config)
      : backend_(backend),
        paging_(paging),
        share_(share),
        job_(share, paging, store, config),
        config_(config),
        lifetime_(backend.traits().budget_lifetime) {}

  /// If a block of `growth` bytes might pass the high mark, the reading is made exact.
  void read(std::size_t reserved, Time now, std::size_t growth = 0);
  /// As `read`, relying on nothing that was seen before. A refusal must rest on this.
  void read_afresh(std::size_t reserved, Time now, std::size_t growth);
  /// Whether the last reading can no longer vouch that `growth` stays under the high mark.
  [[nodiscard]] bool outdated(std::size_t reserved, std::size_t growth, Time now) const;
  /// Reads, unless a recent reading shows that growing by `growth` stays under both marks.
  void refresh(std::size_t reserved, std::size_t growth, Time now);

  /// Takes `bytes` of room on the pool's boards, if that leaves `kept` bytes more.
  bool claim(std::size_t bytes, std::size_t kept, const Store& store, Time now);
  /// Makes the unwritten bytes exact, for the sake of other pools, unless that was done of late.
  void recount_if_due(Time now);
  void reset_in_child();

  /// A reading that is taken while the driver works may or may not show that work, so it is never
  /// reused.
  void on_driver_call(bool begins) { driver_calls_ += begins ? 1 : -1; }

  [[nodiscard]] bool has_reading() const { return read_at_.has_value(); }
  [[nodiscard]] JobGauge& job() { return job_; }
  [[nodiscard]] const JobGauge& job() const { return job_; }
  /// In the container, as of the last reading.
  [[nodiscard]] const Peers& peers() const { return peers_; }
  [[nodiscard]] const FillRate& fill_rate() const { return fill_rate_; }
  [[nodiscard]] const Budget& budget() const { return budget_; }
  [[nodiscard]] std::size_t used(std::size_t reserved) const {
    return excess(budget_.used + reserved, reserved_at_reading_);
  }
  [[nodiscard]] std::size_t outside() const { return excess(budget_.used, reserved_at_reading_); }
  /// At least the pool's bytes that the last reading did not show.
  [[nodiscard]] std::size_t unwritten() const { return unwritten_; }
  /// As Budget::headroom.
  [[nodiscard]] std::size_t headroom(std::size_t reserved) const;

  // kNone where there is no such bound.
  static constexpr std::size_t kNone = SIZE_MAX;
  [[nodiscard]] std::size_t limit() const;
  /// The device's use at which requests are refused.
  [[nodiscard]] std::size_t high_mark() const;

  [[nodiscard]] std::size_t room_under_limit(std::size_t reserved) const {
    return excess(limit(), own(reserved));
  }
  [[nodiscard]] std::size_t over_limit(std::size_t reserved) const {
    return excess(own(reserved), limit());
  }
  [[nodiscard]] std::size_t room_on_device(std::size_t reserved) const {
    return excess(high_mark(), claimed(reserved));
  }
  /// Whatever the high mark has been set to.
  [[nodiscard]] std::size_t room_under_ceiling(std::size_t reserved) const {
    return excess(budget_.ceiling, claimed(reserved));
  }
  [[nodiscard]] std::size_t over_high_mark(std::size_t reserved) const {
    return excess(claimed(reserved), high_mark());
  }
  [[nodiscard]] std::size_t room(std::size_t reserved) const;
  /// As `room`, but never beyond the capacity.
  [[nodiscard]] std::size_t free(std::size_t reserved) const;
  [[nodiscard]] std::size_t room_under_low_mark(std::size_t reserved) const;

  [[nodiscard]] std::size_t over_device_low_mark(std::size_t reserved) const;
  [[nodiscard]] std::size_t over_low_mark(std::size_t reserved) const;

 private:
  /// Memory that other processes have offered to the system, which is not in use.
  struct OthersOffers {
    std::size_t bytes;
    std::size_t at_most_then;  ///< The budget's figure. Once that moves, `bytes` is unknown.
    Time expiry;
  };

  /// A limit leaves out what came with a fork, as it would be no part of a spawned process.
  [[nodiscard]] std::size_t own(std::size_t reserved) const {
    return excess(reserved, paging_ != nullptr ? paging_->inherited() : 0);
  }
  void recount(Time now);
  void take_reading(std::size_t reserved, Time now);
  void count_others_offers(std::size_t reserved, Time now);
  [[nodiscard]] bool might_pass_high_mark(std::size_t reserved, std::size_t growth) const;
  [[nodiscard]] bool recount_is_due(std::size_t reserved, Time now) const;
  /// How far the pool's claim on the device has risen since the reading.
  [[nodiscard]] std::ptrdiff_t growth_since_reading(std::size_t reserved) const;
  /// The use once the pool's memory has all been written.
  [[nodiscard]] std::size_t claimed(std::size_t reserved) const {
    return offset_by(budget_.used + unwritten_ + peers_unwritten_, growth_since_reading(reserved));
  }
  [[nodiscard]] std::size_t device_low_mark() const;
  [[nodiscard]] std::size_t limit_low_mark() const;

  Backend& backend_;
  DemandPaging* paging_;
  Share& share_;
  JobGauge job_;
  const Config& config_;
  FillRate fill_rate_;
  Duration lifetime_;
  Budget budget_;
  std::size_t reserved_at_reading_ = 0;
  std::size_t unwritten_ = 0;
  Peers peers_;
  std::size_t peers_unwritten_ = 0;
  std::size_t drift_at_reading_ = 0;
  std::optional<Time> read_at_;
  int driver_calls_ = 0;
  bool read_during_call_ = false;
  Time next_recount_ = Time::min();
  std::optional<OthersOffers> others_offers_;
};

}  // namespace lowtide
