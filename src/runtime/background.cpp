#include "runtime/background.hpp"

#include <array>
#include <condition_variable>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <thread>

#include "base/fork.hpp"
#include "base/immortal.hpp"
#include "base/thread.hpp"
#include "job/groups.hpp"
#include "pool/maintenance.hpp"
#include "runtime/registry.hpp"

namespace lowtide::background {
namespace {

constexpr Duration kLongestSleep = 2 * kCollectInterval;
/// How long exit waits for a round of visits to end. A callback may be stuck on a lock that the
/// exiting thread holds.
constexpr Duration kExitTimeout = std::chrono::milliseconds(500);

constinit std::array<std::atomic<Duration (*)()>, 2> duties{};

class Thread final : public Scheduler {
 public:
  void start() noexcept override;
  void wake() noexcept override;
  void stop_at_exit();
  void reset_in_child();

 private:
  void run();
  void stop();

  std::atomic<bool> started_ = false;
  std::atomic<bool> stops_at_exit_ = false;
  std::atomic<bool> visiting_ = false;
  std::atomic<bool> exiting_ = false;
  /// A condition variable needs a real mutex. No other lock is taken under it.
  std::mutex mutex_;
  std::condition_variable alarm_;
  bool woken_ = false;
};

Thread& the_thread() {
  static Immortal<Thread> thread;
  return *thread;
}

// Made as the library loads: a fork could catch a first use halfway.
[[maybe_unused]] const Thread& thread_at_load = the_thread();
const ForkHandler kResetThread([] { the_thread().reset_in_child(); });

void Thread::start() noexcept {
  if (started_.load(std::memory_order_relaxed) || started_.exchange(true)) return;
  // The child of a fork has the handler already, and perhaps a locked list of handlers.
  if (!stops_at_exit_) stop_at_exit();
  start_thread("idle memory will not be released by itself", [this] { run(); });
}

void Thread::wake() noexcept {
  start();
  const std::scoped_lock guard(mutex_);
  woken_ = true;
  alarm_.notify_one();
}

void Thread::run() {
  const ForkStamp stamp;
  for (Duration interval = kCollectInterval; !exiting_;) {
    {
      std::unique_lock guard(mutex_);
      alarm_.wait_for(guard, interval, [&] { return std::exchange(woken_, false); });
    }
    job::start_waiting_listeners();
    interval = kLongestSleep;
    visiting_ = true;
    for (Duration (*const attend)() : duties) {
      if (attend != nullptr && !exiting_) interval = std::min(interval, attend());
    }
    registry::visit_each([&](PoolCore& pool) {
      if (!exiting_) interval = std::min(interval, maintain(pool));
      // A callback has forked, and this is the child: it has no program to go back to.
      if (stamp.inherited()) std::_Exit(EXIT_SUCCESS);
    });
    visiting_ = false;
    if (!exiting_ && program_has_ended()) std::exit(EXIT_SUCCESS);
  }
}

// The latest handler runs first, so this one comes before those of the drivers already in use.
void Thread::stop_at_exit() {
  stops_at_exit_ = true;
  std::atexit([] { the_thread().stop(); });
}

void Thread::stop() {
  exiting_ = true;
  const Time deadline = std::chrono::steady_clock::now() + kExitTimeout;
  while (visiting_ && std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  }
}

// The child starts with no cache, and gets a thread of its own at its first miss. Its copies of
// the mutex and the condition variable may still name the parent's thread.
void Thread::reset_in_child() {
  std::construct_at(&mutex_);
  std::construct_at(&alarm_);
  started_ = !may_start_threads();
  visiting_ = false;
}

}  // namespace

Scheduler& scheduler() { return the_thread(); }

void wake() { the_thread().wake(); }

void assign(Duty duty, Duration (*attend)()) { duties[static_cast<std::size_t>(duty)] = attend; }

void stop_at_exit() { the_thread().stop_at_exit(); }

}  // namespace lowtide::background
