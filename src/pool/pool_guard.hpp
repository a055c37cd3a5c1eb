#pragma once

#include <utility>

#include "pool/pool_core.hpp"

namespace lowtide {

/// Holds a pool's lock for anything but a plain warm path. It updates the counters before it
/// unlocks, and then tells the callbacks what was released.
class PoolCore::PoolGuard {
 public:
  explicit PoolGuard(PoolCore& pool) : pool_(pool) { pool_.lock_.lock(); }
  ~PoolGuard() { leave(); }

  PoolGuard(const PoolGuard&) = delete;
  PoolGuard& operator=(const PoolGuard&) = delete;

  /// Runs foreign or slow code. Anything about the pool may have changed afterwards.
  template <typename Work>
  decltype(auto) unlocked(const Work& work) {
    leave();
    const Relock relock{pool_.lock_};
    return work();
  }

  /// As `unlocked`, for commits and waits, which a capture must not begin during. While any
  /// thread is `waiting` for memory, the lanes' fences stand still.
  template <typename Work>
  void calling_streams(bool waiting, const Work& work) {
    const Counted call(pool_.stream_calls_, 1);
    const Counted wait(pool_.stream_waits_, waiting ? 1 : 0);
    unlocked(work);
  }

  /// Delivers `notice` once the lock is dropped.
  void announce(const Notice& notice) {
    if (pool_.callbacks_.any(notice.event)) notice_ = notice;
  }

 private:
  struct Relock {
    Lock& lock;
    ~Relock() { lock.lock(); }
  };

  struct Counted {
    Counted(int& counter, int step) : count(counter += step), amount(step) {}
    ~Counted() { count -= amount; }

    int& count;
    int amount;
  };

  void leave() noexcept {
    pool_.review_headroom(/*may_release=*/true);
    pool_.update_counters();
    pool_.notify_tracers(&Tracer::on_counters, pool_.ledger_.stats(), pool_.gauge_);
    const std::size_t total = pool_.store_->released();
    const std::size_t released = total - std::exchange(pool_.announced_release_, total);
    const Listeners listeners = released > 0 || notice_ ? pool_.callbacks_.all() : nullptr;
    pool_.lock_.unlock();
    if (released > 0) deliver(listeners, {.event = Event::kReleased, .size = released});
    if (notice_) deliver(listeners, *notice_);
    notice_.reset();
  }

  PoolCore& pool_;
  std::optional<Notice> notice_;
};

}  // namespace lowtide
