#pragma once

#include <cstdint>
#include <optional>

#include "backend/backend.hpp"
#include "base/clock.hpp"
#include "base/lock.hpp"
#include "lowtide/pool.hpp"
#include "place/placement.hpp"
#include "store/owned_ranges.hpp"
#include "store/transfer.hpp"

namespace lowtide {

/// What the pool allows a store on a miss, in bytes.
struct Room {
  std::size_t easy;    ///< Growth that stays under the low watermark.
  std::size_t most;    ///< Growth that is allowed at all.
  std::size_t free;    ///< What is left of the device's capacity, or of the limit.
  std::size_t demand;  ///< What is in use once the request is served.
  bool may_unmap;
  bool sparse = false;  ///< The block will stay unwritten, so its growth is not claimed.
};

/// Gives memory to placement's arenas, and takes idle memory back. Only misses come here.
///
/// The pool's lock guards it. On a blocking device, `supply` and the releases drop that lock around
/// their driver calls (see Transfer), so anything about the pool may have changed when they return.
class Store {
 public:
  /// The pool, whose lock it is.
  class Owner {
   public:
    virtual ~Owner() = default;
    /// Precedes all growth. It fails if another process has taken the room.
    virtual bool claim_growth(std::size_t bytes) = 0;
    /// Cache has been detached, and is about to go back to the system.
    virtual void before_release() noexcept = 0;
    virtual void unlock_for_driver() noexcept = 0;
    virtual void relock_after_driver() noexcept = 0;
  };

  struct Parts {
    Backend& backend;
    Placement& placement;
    OwnedRanges& owned;
    Owner& owner;
  };

  /// How long a release waits for the device's work, unless a request would otherwise fail: about
  /// what an idle device takes to answer. A busy one is left alone, since a collective may be
  /// waiting for work that this very thread has yet to launch.
  static constexpr Duration kBriefWait = std::chrono::microseconds(300);

  explicit Store(const Parts& parts);
  virtual ~Store() = default;

  Store(const Store&) = delete;
  Store& operator=(const Store&) = delete;

  [[nodiscard]] std::size_t reserved() const { return totals_.grown - totals_.released; }
  /// With the growth that is under way.
  [[nodiscard]] std::size_t committed() const { return reserved() + totals_.incoming; }
  /// The idle memory that transfers have detached.
  [[nodiscard]] std::size_t detached() const { return totals_.outgoing; }
  // Running totals.
  [[nodiscard]] std::size_t grown() const { return totals_.grown; }
  [[nodiscard]] std::size_t released() const { return totals_.released; }
  [[nodiscard]] std::size_t moved() const { return totals_.moved; }

  /// Numbers the latest transfer.
  [[nodiscard]] std::uint64_t last_transfer() const { return totals_.last_transfer; }
  /// Whether that transfer and all before it have settled.
  [[nodiscard]] bool settled(std::uint64_t transfer) const {
    return totals_.transfers.empty() || totals_.transfers.front() > transfer;
  }

  /// Throws InvalidArgument unless the store has heaps.
  [[nodiscard]] virtual Location locate(Address block) const;

  /// Makes a free extent that meets `need`. On failure, what was gathered so far stays as cache.
  virtual bool supply(Placement::Need need, const Room& room) = 0;
  /// Grows a live block of host memory by moving its pages to where there is room after them.
  /// Returns its new address, or 0.
  virtual Address relocate(ExtentId /*block*/, std::size_t /*size*/, const Room& /*room*/) {
    return 0;
  }
  /// A block was placed, on any path but a warm one.
  virtual void on_placed(Address /*block*/) noexcept {}
  /// The cache was emptied on request, which often ends a phase of the job.
  virtual void on_emptied() noexcept {}

  /// Starts the clock on cache that has been used since the last call.
  void age(Time now);

  // These release about `wanted` bytes, longest idle first, and return how many.

  /// Of what had been idle for `min_age` at the last call of `age`. On pages it works even while
  /// the device stays busy.
  std::size_t release_cold(std::size_t wanted, Stamp min_age);
  /// Of any cache. It releases nothing if the device's work takes longer than `wait`.
  std::size_t release(std::size_t wanted, Duration wait = kBriefWait);
  std::size_t release_all(Duration wait = kBriefWait) { return release(SIZE_MAX, wait); }

  virtual void before_fork() {}
  virtual void after_fork(bool /*in_child*/) {}

 protected:
  bool claim(std::size_t growth) { return growth == 0 || owner_.claim_growth(growth); }

  /// Makes driver calls, without the pool's lock if they may block.
  template <typename Calls>
  auto call_driver(const Calls& calls) {
    if (!blocking_) return calls();
    owner_.unlock_for_driver();
    const Relock relock{owner_};
    assert_may_block();
    return calls();
  }

  /// Whether all work given to the device so far ends within `wait`. For `call_driver`.
  [[nodiscard]] bool work_ends_within(Duration wait) const;

  /// As `release`, of one arena, even if its own stream is the only one that may reuse it so far.
  std::size_t release_from(const Arena& arena, std::size_t wanted, Duration wait);

  /// What can go back by itself from the back of some idle memory, as little over `wanted` as the
  /// store can.
  [[nodiscard]] virtual Range releasable(Range idle, std::size_t /*wanted*/) const { return idle; }
  /// Releases the donors, which no work uses any more.
  virtual void vacate(Transfer& transfer) = 0;
  /// Whether vacating waits for all of the device's work, however long ago the memory was used.
  [[nodiscard]] virtual bool vacating_waits() const { return false; }
  /// Ends a series of releases, of `released` bytes.
  virtual void tidy(std::size_t /*released*/) {}
  /// `idle` has gone unused from one call of `age` to the next.
  virtual void on_cold(const Idle& /*idle*/) {}

  Placement& placement_;
  ExtentTable& extents_;
  OwnedRanges& owned_;
  StoreTotals totals_;
  const bool blocking_;

 private:
  struct Relock {
    Owner& owner;
    ~Relock() { owner.relock_after_driver(); }
  };

  /// A tick of all the device's work, committed after the call of `age` at `aged_at`.
  struct Barrier {
    Tick tick;
    std::int64_t aged_at;
  };

  [[nodiscard]] bool uses_barriers() const { return all_work_ != nullptr && !vacating_waits(); }
  void advance_barriers();
  std::size_t release_after_waiting(std::size_t wanted, Duration wait);
  /// -1 for memory that has been used since the last call of `age`.
  [[nodiscard]] std::int64_t age_of(const Idle& idle) const;
  std::vector<Idle> find_cold(std::int64_t min_age);
  /// With no `wait`, the caller knows that no work uses the memory.
  std::size_t release_oldest(std::vector<Idle> found, std::size_t wanted,
                             std::optional<Duration> wait);

  Owner& owner_;
  Stream* const all_work_;
  std::int64_t now_ = 0;  // In milliseconds, as of the last call of `age`.
  std::optional<Barrier> barrier_;
  std::optional<std::int64_t> unused_before_;  // No work uses memory that went cold before this.
};

}  // namespace lowtide
