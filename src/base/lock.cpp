#include "base/lock.hpp"

#include <algorithm>
#include <array>
#include <chrono>
#include <thread>

#include "base/check.hpp"

namespace lowtide {
namespace {

// Doubling pauses up to this many add up to about the length of a short system call.
constexpr int kMaxPauses = 256;
constexpr std::chrono::microseconds kShortestSleep{20};
constexpr std::chrono::microseconds kLongestSleep{500};

/// Its address names a thread, and stays the same in the child of a fork.
thread_local const char this_thread_marker = 0;

void pause_processor() {
#ifdef __x86_64__
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb");
#endif
}

}  // namespace

[[gnu::noinline]] void Lock::wait() {
  for (int pauses = 1; pauses <= kMaxPauses; pauses *= 2) {
    for (int i = 0; i < pauses; ++i) pause_processor();
    if (take_if_free()) return;
  }
  for (auto sleep = kShortestSleep; !take_if_free(); sleep = std::min(2 * sleep, kLongestSleep)) {
    std::this_thread::sleep_for(sleep);
  }
}

void RecursiveLock::lock() NO_LOCK_ANALYSIS {
  if (holder_ != &this_thread_marker) {
    lock_.lock();
    holder_ = &this_thread_marker;
  }
  ++depth_;
}

void RecursiveLock::unlock() NO_LOCK_ANALYSIS {
  assert(holder_ == &this_thread_marker);
  if (--depth_ > 0) return;
  holder_ = nullptr;
  lock_.unlock();
}

#ifndef NDEBUG
namespace held_ranks {
namespace {

thread_local std::array<int, static_cast<std::size_t>(Rank::kLeaf) + 1> counts{};

int& count_of(Rank rank) { return counts.at(static_cast<std::size_t>(rank)); }

}  // namespace

void check_order(Rank rank) {
  if (std::any_of(&count_of(rank), counts.end(), [](int count) { return count > 0; })) {
    fatal("a lock was taken out of the order of lowtide::Rank");
  }
}

void add(Rank rank) { ++count_of(rank); }
void remove(Rank rank) { --count_of(rank); }
bool contains(Rank rank) { return count_of(rank) > 0; }

}  // namespace held_ranks
#endif

}  // namespace lowtide
