#pragma once

#include <algorithm>
#include <memory>

#include "backend/backend.hpp"
#include "base/clock.hpp"
#include "base/config.hpp"
#include "base/lock.hpp"
#include "base/log.hpp"
#include "lowtide/pool.hpp"
#include "place/placement.hpp"
#include "pool/callbacks.hpp"
#include "pool/capture_gate.hpp"
#include "pool/collector.hpp"
#include "pool/gauge.hpp"
#include "pool/headroom.hpp"
#include "pool/ledger.hpp"
#include "pool/reclaim/ladder.hpp"
#include "pool/reservations.hpp"
#include "pool/schedule.hpp"
#include "pool/spilling.hpp"
#include "pool/status.hpp"
#include "pool/streams.hpp"
#include "pool/tracer.hpp"
#include "store/store.hpp"

namespace lowtide {

/// What stands behind a Pool: its parts, and the one lock that guards them.
///
/// The warm paths are here, to be inlined into the C and C++ interfaces. The full paths are in
/// allocate.cpp, and what no allocation passes through is in pool.cpp and maintenance.cpp.
///
/// A pool is *plain* while it has no streams, no private pools and nobody listening to each block.
class PoolCore final : private Store::Owner {
 public:
  /// Without `shared_captures` the pool has a gate of its own.
  PoolCore(std::unique_ptr<Backend> owned, const Settings& settings, Clock clock = {},
           CaptureGate* shared_captures = nullptr);
  ~PoolCore() override;

  PoolCore(const PoolCore&) = delete;
  PoolCore& operator=(const PoolCore&) = delete;

  static PoolCore& of(const Pool& pool) { return *pool.core_; }

  // The warm paths of a plain pool. They change nothing if they return 0 or false.

  Address allocate_warm(std::size_t size) noexcept {
    const WarmGuard guard(lock);
    if (size - 1 >= plain_limit_) return 0;
    const Address block = placement.fits_slot(size)
                              ? placement.slabs().take_open(size)
                              : placement.place_quickly(size, placement.common_lane(), kNoStream);
    if (block != 0)
      ledger.add_plain_block({size, placement.rounded(size)}, placement.common_idle());
    return block;
  }

  bool deallocate_warm(Address block) noexcept {
    const WarmGuard guard(lock);
    if (plain_limit_ == 0) return false;
    const auto [size, idle] = placement.remove(block);
    if (size.rounded == 0) return false;
    ledger.remove_plain_block(size, placement.common_idle());
    if (idle.empty() && size.rounded < kSparseSize) return true;
    const preload::Bypass bypass;
    if (pages->on_freed({block, size.rounded}, idle) || headroom.offering()) [[unlikely]] {
      review_headroom(/*may_release=*/false);
    }
    return true;
  }

  // The warm paths of an ordered stream, likewise.

  /// `size` is from 1 to kMaxBlockSize.
  Address allocate_in_lane(std::size_t size, const Stream& stream);
  bool deallocate_in_lane(Address block);

  // The full paths, which serve any request. Pool documents them.

  Status allocate(std::size_t size, const Request& request, Address& block) EXCLUDES(lock);
  Status deallocate(Address block) EXCLUDES(lock);
  /// It changes `block` only if it succeeds.
  Status reallocate(Address& block, std::size_t size) EXCLUDES(lock);

  // These take the lock.

  std::uint64_t subscribe(Event event, Callback callback);
  void unsubscribe(std::uint64_t id) noexcept;
  /// The tracer first receives every live block. No call reaches it after `remove_tracer` returns.
  /// Adding it again changes nothing.
  void add_tracer(Tracer& tracer);
  void remove_tracer(Tracer& tracer);
  [[nodiscard]] ClassStats class_stats();
  /// As Pool::configure, but it releases nothing and so calls nobody back.
  void change_settings(const Settings& settings);

  /// The pool stays locked from one to the other.
  void before_fork() noexcept ACQUIRES(lock);
  void after_fork(bool in_child) noexcept RELEASES(lock);

  // These need no lock.

  [[nodiscard]] bool owns(Address address) const { return owned_.contains(address); }
  [[nodiscard]] Promotion* promotion() const {
    return pages != nullptr ? pages->promotion() : nullptr;
  }
  [[nodiscard]] bool has_streams() const { return traits.streams != Streams::kNone; }
  /// Whether it is a device's pool in the child of a fork, where its driver is dead.
  [[nodiscard]] bool orphaned() const { return orphaned_; }
  [[nodiscard]] bool has_own_clock() const { return static_cast<bool>(clock_); }
  [[nodiscard]] Time now() const { return clock_ ? clock_() : std::chrono::steady_clock::now(); }
  /// The answer to an address at which no live block starts.
  Status bad_pointer(Address address) const;

  // These need it.

  [[nodiscard]] bool traced() const REQUIRES(lock) {
    return std::ranges::any_of(tracers_, &Tracer::wants_whole_state);
  }
  [[nodiscard]] std::vector<Range> owned_ranges() const REQUIRES(lock);
  /// Throws InvalidPointer.
  BlockSize live_block(Address block) const REQUIRES(lock);
  /// Brings the ledger up to date with placement and the store, and tells the tracers.
  void publish_counters() noexcept REQUIRES(lock);
  [[nodiscard]] Stats current_stats() REQUIRES(lock);
  /// Gives the job a budget that was an argument, and begins a job if there is none.
  void share_budget(const Config& with) REQUIRES(lock);
  /// Opens or closes the warm paths. Call it after changing anything that it reads.
  void update_warm_paths() noexcept REQUIRES(lock);
  /// Lets the headroom's precautions act, and has the warm paths and the schedule follow.
  void review_headroom(bool may_release) noexcept REQUIRES(lock);

  template <typename... Parameters, typename... Arguments>
  void notify_tracers(void (Tracer::*event)(Parameters...) noexcept, const Arguments&... arguments)
      REQUIRES(lock) {
    for (Tracer* tracer : tracers_) (tracer->*event)(arguments...);
  }

  template <typename... Parts>
  void log(const Parts&... parts) const REQUIRES(lock) {
    if (config.log) say(traits.name, ": ", parts...);
  }

  Lock lock{Rank::kPool};

 private:  // Beside the lock, so that the warm paths touch few cache lines.
  /// The largest block of the plain warm path, or 0 if it is closed.
  std::size_t plain_limit_ GUARDED_BY(lock) = 0;
  /// Whether the warm paths may run at all: nobody needs to hear of each block.
  bool warm_ GUARDED_BY(lock) = false;

 public:
  Ledger ledger GUARDED_BY(lock);
  const std::unique_ptr<Backend> backend;
  const DeviceTraits traits;
  Config config GUARDED_BY(lock);
  PageDriver* const pages;  ///< Null if the pool uses heaps.
  Placement placement GUARDED_BY(lock);
  const std::size_t max_alignment;

 private:  // Before the store, which fills it.
  OwnedRanges owned_;

 public:
  Share share GUARDED_BY(lock);  // Before the store, so that its seats outlast the memory.
  const std::unique_ptr<Store> store PT_GUARDED_BY(lock);
  StreamTable streams GUARDED_BY(lock);
  Gauge gauge GUARDED_BY(lock);
  Headroom headroom GUARDED_BY(lock);
  Collector collector GUARDED_BY(lock);
  Callbacks callbacks GUARDED_BY(lock);
  Ladder ladder GUARDED_BY(lock);
  Reservations reservations GUARDED_BY(lock);
  Schedule schedule GUARDED_BY(lock);
  Spilling* spilling GUARDED_BY(lock) = nullptr;  ///< Once it is set, it outlives the pool's use.
  std::string spill_obstacle GUARDED_BY(lock);    ///< For the next refusal.
  CaptureGate& captures;

 private:
  bool claim_growth(std::size_t bytes) override REQUIRES(lock);
  void before_release() noexcept override REQUIRES(lock);
  void unlock_for_driver() noexcept override RELEASES(lock);
  void relock_after_driver() noexcept override ACQUIRES(lock);
  void update_counters() noexcept REQUIRES(lock);

  std::vector<Tracer*> tracers_ GUARDED_BY(lock);
  CaptureGate own_captures_;
  const Clock clock_;
  bool orphaned_ = false;  // Changes only in the child of a fork, before it has other threads.
};

}  // namespace lowtide
