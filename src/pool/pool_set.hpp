#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <vector>

#include "base/clock.hpp"
#include "base/lock.hpp"

namespace lowtide {

class PoolCore;

/// How often the background thread runs the collector of a pool that has cache. It polls, because
/// waking it would put a system call on the warm path.
inline constexpr Duration kTendInterval = std::chrono::milliseconds(250);

/// Every pool of the process. It takes them through a fork together, lets those of one device make
/// way for each other, and tends them from one background thread.
class PoolSet {
 public:
  /// Never destroyed, since pools outlive `main`.
  static PoolSet& instance();

  void add(PoolCore& pool);
  /// Waits until no other thread is visiting the pool.
  void remove(PoolCore& pool);

  /// Visits the other pools on `pool`'s budget. Call with no lock held.
  void visit_siblings(const PoolCore& pool, const std::function<void(PoolCore&)>& visit);

  /// Starts the background thread, unless this process has it already.
  void start_tending() noexcept;
  /// Starts it, or ends its sleep. A pool's lock may be held.
  void tend_now() noexcept;

 private:
  struct Member {
    PoolCore* pool;
    std::uint64_t serial;
    int visitors = 0;
    bool leaving = false;
  };

  /// What the background thread sleeps on.
  struct Alarm {
    std::mutex mutex;
    std::condition_variable rung;
    bool ringing = false;
  };

  PoolSet();

  /// Visits the pools with no lock held, since they may call back.
  template <typename Visit>
  void visit_each(const Visit& visit);
  void tend_forever();
  void sleep_for(Duration interval);
  static void stop_tending_at_exit();
  void stop_tending();

  void before_fork();
  void after_fork(bool in_child);

  Lock lock_{Rank::kRegistry};
  std::vector<Member> members_;
  std::uint64_t last_serial_ = 0;
  Alarm alarm_;  // Its mutex is taken after any pool's lock.
  std::atomic<bool> started_ = false;
  std::atomic<bool> tending_ = false;
  std::atomic<bool> exiting_ = false;
};

}  // namespace lowtide
