#pragma once

#include <memory>
#include <mutex>

#include "backend/backend.hpp"
#include "base/clock.hpp"
#include "base/config.hpp"
#include "base/lock.hpp"
#include "base/log.hpp"
#include "lowtide/pool.hpp"
#include "place/placement.hpp"
#include "pool/callbacks.hpp"
#include "pool/collector.hpp"
#include "pool/gauge.hpp"
#include "pool/headroom.hpp"
#include "pool/ledger.hpp"
#include "pool/streams.hpp"
#include "pool/tracer.hpp"
#include "store/store.hpp"

namespace lowtide {

/// What stands behind a Pool: one lock over placement, a store, the streams and the counters.
///
/// A pool is *plain* while it has no streams, no private pools and nobody listening to each block.
/// The warm paths of a plain pool are here, to be inlined into the C and C++ interfaces.
class PoolCore {
 public:
  PoolCore(std::unique_ptr<Backend> backend, const Settings& settings, Clock clock = {});
  ~PoolCore();

  PoolCore(const PoolCore&) = delete;
  PoolCore& operator=(const PoolCore&) = delete;

  static PoolCore& of(Pool& pool) { return *pool.core_; }

  Address allocate(std::size_t size) {
    const Address block = allocate_warm(size);
    return block != 0 ? block : allocate_in_full(size, {});
  }

  void deallocate(Address block) {
    const bool ordered = traits_.streams == Streams::kOrdered;
    if (!(ordered ? deallocate_in_lane(block) : deallocate_warm(block))) deallocate_in_full(block);
  }

  // The warm paths of a plain pool. They change nothing if they return 0 or false.

  Address allocate_warm(std::size_t size) noexcept {
    const std::scoped_lock guard(lock_);
    if (size - 1 >= plain_limit_) return 0;
    const Address block = placement_.fits_slot(size)
                              ? placement_.slabs().take_open(size)
                              : placement_.place_quickly(size, placement_.common_lane(), kNoStream);
    if (block != 0)
      ledger_.add_plain_block({size, placement_.rounded(size)}, placement_.common_idle());
    return block;
  }

  bool deallocate_warm(Address block) noexcept {
    const std::scoped_lock guard(lock_);
    if (plain_limit_ == 0) return false;
    const auto [size, idle] = placement_.remove(block);
    if (size.rounded == 0) return false;
    ledger_.remove_plain_block(size, placement_.common_idle());
    if (idle.empty() && size.rounded < kSparseSize) return true;
    if (pages_->on_freed({block, size.rounded}, idle) || headroom_.offering()) [[unlikely]] {
      review_headroom(/*may_release=*/false);
    }
    return true;
  }

  // Pool documents these.
  Address allocate(std::size_t size, const Request& request);
  [[nodiscard]] std::size_t block_size(Address block);
  [[nodiscard]] Location locate(Address block);
  [[nodiscard]] std::vector<Segment> layout();
  /// It waits for streams no longer than `most_wait`, nor than `wait_timeout`.
  std::size_t empty_cache(Duration most_wait = Duration::max());
  std::size_t collect();
  void record_stream(Address block, Stream& stream);
  PrivatePool create_private_pool();
  void release_private_pool(PrivatePool pool);
  void begin_capture();
  void end_capture();
  std::uint64_t subscribe(Event event, Callback callback);
  void unsubscribe(std::uint64_t id);
  [[nodiscard]] Usage usage();
  [[nodiscard]] Stats stats();
  [[nodiscard]] ClassStats class_stats();
  void reset_peaks();
  void configure(const Settings& settings);
  [[nodiscard]] std::vector<SettingState> settings();
  [[nodiscard]] const DeviceTraits& traits() const { return traits_; }

  [[nodiscard]] bool paged() const { return pages_ != nullptr; }
  /// Whether it is a device's pool in the child of a fork, where its driver is dead.
  [[nodiscard]] bool orphaned() const { return orphaned_; }

  // The warm paths of an ordered stream. They change nothing if they return 0 or false.

  /// `size` is from 1 to kMaxBlockSize.
  Address allocate_in_lane(std::size_t size, const Stream& stream);
  bool deallocate_in_lane(Address block);

  /// The tracer first receives every live block. No call reaches it after `remove_tracer` returns.
  void add_tracer(Tracer& tracer);
  void remove_tracer(Tracer& tracer);

  /// For peak scopes.
  template <typename Work>
  void with_ledger(const Work& work) {
    const std::scoped_lock guard(lock_);
    work(ledger_);
  }

  // For the set of all pools.

  /// The background thread's visit. Returns how soon the next one is due.
  Duration tend();
  /// The pool stays locked from one to the other.
  void before_fork() noexcept;
  void after_fork(bool in_child) noexcept;

 private:
  class PoolGuard;
  class Ladder;

  Address allocate_in_full(std::size_t size, const Request& request);
  void deallocate_in_full(Address block);
  [[nodiscard]] std::size_t checked_alignment(const Request& request) const;
  [[nodiscard]] bool has_streams() const { return traits_.streams != Streams::kNone; }
  [[nodiscard]] Time now() const { return clock_ ? clock_() : std::chrono::steady_clock::now(); }

  // These need the lock.

  [[nodiscard]] BlockSize live_block(Address block) const;
  [[nodiscard]] bool capturing() const { return captures_ > 0; }
  void poll_streams();
  void commit_if_tight();
  /// How much to ask of the streams that any thread may commit.
  enum class Flush : std::uint8_t { kQueues, kAll, kAllAndWait };
  void flush_streams(PoolGuard& guard, Flush flush, Duration most_wait = Duration::max());
  [[nodiscard]] std::vector<Segment> segments();
  std::size_t run_collector(Time time);
  std::size_t release_all();
  /// Lets the headroom's precautions act, and has the warm path and the background thread follow.
  void review_headroom(bool may_release) noexcept;
  /// Precedes a placement outside the warm paths.
  void check_headroom();
  void look_at_headroom(Time time);
  /// Brings the ledger up to date with placement and the store.
  void update_counters();
  [[nodiscard]] Stats current_stats();
  void update_warm_path();

  template <typename... Parameters, typename... Arguments>
  void notify_tracers(void (Tracer::*event)(Parameters...) noexcept,
                      const Arguments&... arguments) {
    for (Tracer* tracer : tracers_) (tracer->*event)(arguments...);
  }

  template <typename... Parts>
  void log(const Parts&... parts) const {
    if (config_.log) say(traits_.name, ": ", parts...);
  }

  Lock lock_{Rank::kPool};
  std::size_t plain_limit_ = 0;  // The largest block of the plain warm path, or 0 if it is closed.
  bool unobserved_ = false;      // No tracer or callback is told of each block.
  Ledger ledger_;
  std::unique_ptr<Backend> backend_;
  DeviceTraits traits_;
  Config config_;
  PageDriver* pages_;     // Null if the pool uses heaps.
  DemandPaging* paging_;  // Null unless it is the host's.
  Placement placement_;
  std::unique_ptr<Store> store_;
  StreamTable streams_;
  Gauge gauge_;
  Headroom headroom_;
  Collector collector_;
  Callbacks callbacks_;
  std::vector<Tracer*> tracers_;
  Clock clock_;
  std::size_t announced_release_ = 0;  // The store's total, as of the last kReleased.
  // For the background thread.
  Duration look_interval_ = Duration::max();  // The one that it has been asked to keep.
  Time next_collection_;
  Time quiet_since_;
  std::uint64_t operations_seen_ = 0;

  int captures_ = 0;
  int stream_calls_ = 0;   // Waits and commits that are under way outside the lock.
  int stream_waits_ = 0;   // Those of them that someone makes in order to get memory.
  bool orphaned_ = false;  // Changes only in the child of a fork, before it has other threads.
};

}  // namespace lowtide
