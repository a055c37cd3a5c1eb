#pragma once

#include <optional>
#include <utility>

#include "pool/pool_core.hpp"

namespace lowtide {

/// Holds a pool's lock for an operation that may change its memory, and a capture pass if there is
/// one to be had. It updates the counters before it unlocks, and then delivers the callbacks.
class LOWTIDE_ANNOTATE(scoped_lockable) PoolGuard {
 public:
  explicit PoolGuard(PoolCore& pool) ACQUIRES(pool.lock) : pool_(pool), pass_(pool.captures) {
    pool.lock.lock();
  }
  ~PoolGuard() RELEASES() { unlock(/*keep_pass=*/false); }

  PoolGuard(const PoolGuard&) = delete;
  PoolGuard& operator=(const PoolGuard&) = delete;

  /// Whether the operation may query streams, wait and unmap. Ask again after `unlocked`.
  [[nodiscard]] bool may_call_device() const { return pass_.held() && !pool_.orphaned(); }

  /// Runs foreign or slow code. Anything about the pool may have changed afterwards.
  template <typename Work>
  void unlocked(const Work& work) {
    unlock(/*keep_pass=*/false);
    const Relock relock{*this, 0};
    work();
  }

  /// As `unlocked`, for commits and waits: it keeps the pass, and so puts off the callbacks. While
  /// any thread is `waiting` for memory, the lanes' fences stand still.
  template <typename Work>
  void calling_streams(bool waiting, const Work& work) NO_LOCK_ANALYSIS {
    assert(may_call_device());
    const int waiters = waiting ? 1 : 0;
    pool_.streams.waiters += waiters;
    unlock(/*keep_pass=*/true);
    const Relock relock{*this, waiters};
    assert_may_block();
    work();
  }

  /// Delivers `notice` once the lock is dropped.
  void announce(const Notice& notice) NO_LOCK_ANALYSIS {
    if (pool_.callbacks.any(notice.event)) notice_ = notice;
  }

 private:
  struct Relock {
    PoolGuard& guard;
    int waiters;

    ~Relock() NO_LOCK_ANALYSIS {
      guard.pass_.drop();  // So that a capture waits for one call, not for a series of them.
      guard.pass_.renew();
      guard.pool_.lock.lock();
      guard.pool_.streams.waiters -= waiters;
    }
  };

  void unlock(bool keep_pass) noexcept NO_LOCK_ANALYSIS {
    if (pass_.held()) pool_.review_headroom(/*may_release=*/true);
    pool_.publish_counters();
    const bool silent = keep_pass || preload::serving();
    const std::size_t released = silent ? 0 : pool_.callbacks.newly(pool_.store->released());
    const std::optional<Notice> notice = silent ? std::nullopt : std::exchange(notice_, {});
    const Listeners listeners = released > 0 || notice ? pool_.callbacks.all() : nullptr;
    pool_.lock.unlock();
    if (!keep_pass) pass_.drop();
    if (released > 0) deliver(listeners, {.event = Event::kReleased, .size = released});
    if (notice) deliver(listeners, *notice);
  }

  PoolCore& pool_;
  CaptureGate::Pass pass_;
  std::optional<Notice> notice_;
};

}  // namespace lowtide
