#include "pool/pool_set.hpp"

#include <pthread.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <memory>
#include <system_error>
#include <thread>

#include "pool/pool_core.hpp"

namespace lowtide {
namespace {

using namespace std::chrono_literals;

constexpr Duration kLongestSleep = 2 * kTendInterval;

constexpr auto kVisitorNap = 200us;
/// How long exit waits for a visit to end. A callback may be stuck on the exiting thread's locks.
constexpr int kExitNaps = 2500;

#ifdef __SANITIZE_THREAD__
constexpr bool kChildMayStartThreads = false;  // The sanitizer would end the process.
#else
constexpr bool kChildMayStartThreads = true;
#endif

// Made as the library loads. On first use, a fork could catch another thread halfway through, and
// fork handlers that the program had registered by then would run while the pools are locked.
[[maybe_unused]] const PoolSet& set_at_load = PoolSet::instance();

}  // namespace

PoolSet& PoolSet::instance() {
  static auto* const kSet = new PoolSet;
  return *kSet;
}

PoolSet::PoolSet() {
  const int error =
      pthread_atfork([] { instance().before_fork(); }, [] { instance().after_fork(false); },
                     [] { instance().after_fork(true); });
  if (error != 0) throw std::system_error(error, std::generic_category(), "pthread_atfork");
}

void PoolSet::add(PoolCore& pool) {
  if (!pool.traits().host && started_) stop_tending_at_exit();
  const std::scoped_lock guard(lock_);
  members_.push_back({&pool, ++last_serial_});
}

void PoolSet::remove(PoolCore& pool) {
  for (;; std::this_thread::sleep_for(kVisitorNap)) {
    const std::scoped_lock guard(lock_);
    const auto member = std::ranges::find(members_, &pool, &Member::pool);
    member->leaving = true;
    if (member->visitors > 0) continue;
    members_.erase(member);
    return;
  }
}

template <typename Visit>
void PoolSet::visit_each(const Visit& visit) {
  std::unique_lock guard(lock_);
  for (std::uint64_t serial = 0;;) {
    const auto next = std::ranges::upper_bound(members_, serial, {}, &Member::serial);
    if (next == members_.end()) return;
    serial = next->serial;
    if (next->leaving) continue;
    ++next->visitors;
    PoolCore& pool = *next->pool;
    guard.unlock();
    try {
      visit(pool);
    } catch (const std::exception& error) {
      say("could not release the cache of ", pool.traits().name, ": ", error.what());
    }
    guard.lock();
    int& visitors = std::ranges::find(members_, serial, &Member::serial)->visitors;
    visitors = std::max(0, visitors - 1);  // A fork during the visit has reset the count.
  }
}

void PoolSet::visit_siblings(const PoolCore& pool, const std::function<void(PoolCore&)>& visit) {
  const void* key = pool.traits().budget_key;
  if (key == nullptr) return;
  visit_each([&](PoolCore& other) {
    if (&other != &pool && other.traits().budget_key == key) visit(other);
  });
}

void PoolSet::start_tending() noexcept {
  if (started_.load(std::memory_order_relaxed) || started_.exchange(true)) return;
  stop_tending_at_exit();
  // The thread inherits a full mask, so the program's signals never land on it.
  sigset_t all;
  sigset_t former;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &former);
  try {
    std::thread([this] { tend_forever(); }).detach();
  } catch (const std::exception& error) {
    say("idle memory will not be released by itself, as no thread can start: ", error.what());
  }
  pthread_sigmask(SIG_SETMASK, &former, nullptr);
}

void PoolSet::tend_now() noexcept {
  start_tending();
  {
    const std::scoped_lock guard(alarm_.mutex);
    alarm_.ringing = true;
  }
  alarm_.rung.notify_one();
}

void PoolSet::tend_forever() {
  for (Duration interval = kTendInterval; !exiting_;) {
    sleep_for(interval);
    interval = kLongestSleep;
    tending_ = true;
    if (!exiting_) visit_each([&](PoolCore& pool) { interval = std::min(interval, pool.tend()); });
    tending_ = false;
  }
}

void PoolSet::sleep_for(Duration interval) {
  std::unique_lock guard(alarm_.mutex);
  alarm_.rung.wait_for(guard, interval, [&] { return alarm_.ringing; });
  alarm_.ringing = false;
}

// The latest handler runs first, so this one comes before those of the drivers already in use.
void PoolSet::stop_tending_at_exit() {
  std::atexit([] { instance().stop_tending(); });
}

void PoolSet::stop_tending() {
  exiting_ = true;
  for (int naps = 0; tending_ && naps < kExitNaps; ++naps) std::this_thread::sleep_for(kVisitorNap);
}

void PoolSet::before_fork() {
  lock_.lock();
  for (const Member& member : members_) member.pool->before_fork();
  alarm_.mutex.lock();
}

void PoolSet::after_fork(bool in_child) {
  alarm_.mutex.unlock();
  // The child's copy still lists the parent's thread as a waiter, and could never be destroyed.
  if (in_child) std::construct_at(&alarm_.rung);
  for (Member& member : members_) {
    member.pool->after_fork(in_child);
    if (in_child) member.visitors = 0;
  }
  // The child starts with no cache, and gets a thread of its own at its first miss.
  if (in_child) {
    started_ = !kChildMayStartThreads;
    tending_ = false;
  }
  lock_.unlock();
}

}  // namespace lowtide
