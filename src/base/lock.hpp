#pragma once

#include <atomic>
#include <cassert>
#include <cstdint>

#include "base/annotations.hpp"
#include "base/preload.hpp"

namespace lowtide {

/// The order of all locks. A thread may take a lock only if it holds none of the same or a later
/// rank, so no two threads can wait for each other. Debug builds abort on a breach.
enum class Rank : std::uint8_t {
  kMalloc,         ///< No lock, but what a fork must wait for first: the calls from `malloc`.
  kSpill,          ///< What is saved for a backward pass. Only a fork needs this rank.
  kSharedPools,    ///< Which shared pools exist, and their defaults.
  kRecordedPools,  ///< Which pools a recording or a search for leaks follows.
  kRegistry,       ///< The list of all pools.
  kStreamMap,      ///< A CUDA device's streams.
  kPool,           ///< One pool.
  kJob,            ///< The boards that the process is on.
  kRecording,      ///< A recording's file, or what a search for leaks has seen.
  kDriver,         ///< A back end's or a stream's own state, or the batches that are held.
  kLeaf,           ///< Anything under which no other lock is taken.
};

/// Which ranks this thread holds. Release builds keep no record.
namespace held_ranks {
#ifdef NDEBUG
inline void check_order(Rank /*rank*/) {}
inline void add(Rank /*rank*/) {}
inline void remove(Rank /*rank*/) {}
inline bool contains(Rank /*rank*/) { return false; }
#else
void check_order(Rank rank);
void add(Rank rank);
void remove(Rank rank);
bool contains(Rank rank);
#endif
}  // namespace held_ranks

/// Precedes a call that may take long, such as a wait for a device or a user's callback. Every
/// allocation, reading of statistics and fork would stall behind it if a pool were locked.
inline void assert_may_block() {
  assert(!held_ranks::contains(Rank::kPool) && !held_ranks::contains(Rank::kRegistry));
}

/// A lock for sections that last nanoseconds but now and then make a system call.
///
/// Unlocking is a plain store, which halves the cost of a mutex. The price is that no waiter is
/// woken: it spins, then sleeps briefly. It has no owner, so the child of a fork may unlock it.
class LOWTIDE_ANNOTATE(capability("lock")) Lock {
 public:
  explicit constexpr Lock(Rank rank) : rank_(rank) {}

  void lock() ACQUIRES() NO_LOCK_ANALYSIS {
    held_ranks::check_order(rank_);
    lock_beside_peers();
  }

  /// For a fork, which takes every lock of one rank. Only one thread at a time may do so.
  void lock_beside_peers() ACQUIRES() NO_LOCK_ANALYSIS {
    preload::change_bypasses(1);
    take();
  }

  [[nodiscard]] bool try_lock() LOWTIDE_ANNOTATE(try_acquire_capability(true)) {
    if (!take_if_free()) return false;
    held_ranks::add(rank_);
    preload::change_bypasses(1);
    return true;
  }

  void unlock() RELEASES() NO_LOCK_ANALYSIS {
    give_back();
    preload::change_bypasses(-1);
  }

  /// In the child of a fork, frees a lock that another thread of the parent may have held.
  void reset_in_child() { held_.store(false, std::memory_order_relaxed); }

  /// Tells the analysis what it cannot see, as inside a lambda.
  void assert_held() const LOWTIDE_ANNOTATE(assert_capability(this)) {
    assert(held_ && held_ranks::contains(rank_));
  }

 private:
  friend class WarmGuard;

  void take() {
    if (held_.exchange(true, std::memory_order_acquire)) [[unlikely]] {
      wait();
    }
    held_ranks::add(rank_);
  }
  void give_back() {
    held_ranks::remove(rank_);
    held_.store(false, std::memory_order_release);
  }
  bool take_if_free() {
    return !held_.load(std::memory_order_relaxed) &&
           !held_.exchange(true, std::memory_order_acquire);
  }
  void wait();

  std::atomic<bool> held_ = false;
  Rank rank_;
};

/// A Lock that its holder may take again, for code that calls a user's function under it.
class LOWTIDE_ANNOTATE(capability("lock")) RecursiveLock {
 public:
  explicit constexpr RecursiveLock(Rank rank) : lock_(rank) {}

  void lock() ACQUIRES();
  void unlock() RELEASES();

 private:
  Lock lock_;
  std::atomic<const void*> holder_ = nullptr;
  int depth_ = 0;
};

template <typename AnyLock>
class LOWTIDE_ANNOTATE(scoped_lockable) LockGuard {
 public:
  explicit LockGuard(AnyLock& lock) ACQUIRES(lock) : lock_(lock) { lock_.lock(); }
  ~LockGuard() RELEASES() { lock_.unlock(); }

  LockGuard(const LockGuard&) = delete;
  LockGuard& operator=(const LockGuard&) = delete;

 private:
  AnyLock& lock_;
};

/// For the warm paths, which neither call `malloc` nor `free`, and so need no preload::Bypass.
class LOWTIDE_ANNOTATE(scoped_lockable) WarmGuard {
 public:
  explicit WarmGuard(Lock& lock) ACQUIRES(lock) NO_LOCK_ANALYSIS : lock_(lock) {
    held_ranks::check_order(lock.rank_);
    lock.take();
  }
  ~WarmGuard() RELEASES() NO_LOCK_ANALYSIS { lock_.give_back(); }

  WarmGuard(const WarmGuard&) = delete;
  WarmGuard& operator=(const WarmGuard&) = delete;

 private:
  Lock& lock_;
};

}  // namespace lowtide
