#pragma once

#include <optional>
#include <vector>

#include "base/config.hpp"
#include "pool/share.hpp"

namespace lowtide {

/// Compares a pool's jobs with their budgets, as Gauge does the pool with its device.
///
/// A reading of the host costs a glance at every process of the job, so only growth takes one. All
/// of the pool's memory counts, written or not, which lets the warm path reuse cache without a
/// look. Every figure is for the pool at the given `committed` bytes.
class JobGauge {
 public:
  /// One job's budget, and its use as of the last reading.
  struct Bound {
    job::Group* job;
    std::size_t budget;
    std::size_t at_most;  ///< With every claim.
    std::size_t spare;    ///< As in Peers.
    std::size_t likely;   ///< What is really in use, less this pool's committed bytes. It wraps.
  };

  JobGauge(Share& share, DemandPaging* paging, const Store& store, const Config& config)
      : share_(share), paging_(paging), store_(store), config_(config) {}

  /// A budget that is a share is one of `capacity`.
  void set_capacity(std::size_t capacity) { capacity_ = capacity; }

  /// If `growth` does not fit, it makes the pool's own part exact.
  void read(Time now, std::size_t growth);
  /// Reads, unless the last reading still vouches that `growth` fits.
  void refresh(Time now, std::size_t growth);
  /// Reads if the last reading is older than `age`, and shows no room for `growth`.
  void recheck(Time now, std::size_t growth, Duration age);
  /// Takes the figures that the job's watcher has found. It glances at no process.
  void follow(Time now);
  void reset_in_child() { read_at_.reset(); }

  /// Whether the pool has gained cache that it never claimed, as by freeing an inherited block.
  [[nodiscard]] bool unsettled() const { return !bounds_.empty() && settled_ != share_.unshared(); }
  /// Returns how much cache must go for that.
  std::size_t settle(Time now);

  [[nodiscard]] std::span<const Bound> bounds() const { return bounds_; }
  /// The one with the least room, or null.
  [[nodiscard]] const Bound* tightest() const;
  [[nodiscard]] std::size_t room(const Bound& bound, std::size_t committed) const {
    return excess(bound.budget, claimed(bound, committed));
  }
  [[nodiscard]] std::size_t room(std::size_t committed) const;
  [[nodiscard]] static std::size_t used(const Bound& bound, std::size_t committed) {
    return offset_by(committed, static_cast<std::ptrdiff_t>(bound.likely));
  }
  /// How far the job is above the low watermark of a budget, or with a minus sign below it.
  [[nodiscard]] std::ptrdiff_t over_low_mark(std::size_t committed) const;

 private:
  [[nodiscard]] std::size_t claimed(const Bound& bound, std::size_t committed) const;
  [[nodiscard]] std::size_t drift() const { return paging_ != nullptr ? paging_->drift() : 0; }
  std::size_t budget_of(job::Group& job, bool innermost) const REQUIRES(job::lock);
  [[nodiscard]] bool budgets_changed(std::span<job::Group* const> groups) const REQUIRES(job::lock);
  void take_reading(std::span<job::Group* const> groups, Time now) EXCLUDES(job::lock);
  Bound read_job(job::Group& job, std::size_t budget) REQUIRES(job::lock);

  Share& share_;
  DemandPaging* paging_;
  const Store& store_;
  const Config& config_;
  std::size_t capacity_ = 0;
  std::vector<Bound> bounds_;
  std::optional<Time> read_at_;
  std::size_t claim_at_reading_ = 0;
  std::size_t settled_ = 0;
};

/// At least the peers' unwritten bytes. It must follow the system's figure.
std::size_t unwritten_of(const Peers& peers, DemandPaging* paging);
/// The same for the pool's own.
std::size_t unwritten_of(DemandPaging& paging);

}  // namespace lowtide
