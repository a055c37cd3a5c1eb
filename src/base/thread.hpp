#pragma once

#include <pthread.h>

#include <csignal>
#include <thread>

#include "base/fork.hpp"
#include "base/log.hpp"
#include "lowtide/thread.hpp"

namespace lowtide {

/// ThreadSanitizer ends the child of a fork if it starts a thread.
inline bool may_start_threads() {
#ifdef __SANITIZE_THREAD__
  return !ForkStamp::in_child();
#else
  return true;
#endif
}

/// How many threads `start_thread` has running.
inline constinit std::atomic<unsigned> own_threads = 0;

/// A process whose main thread has called `pthread_exit` ends with its last thread. This tells
/// whether only lowtide's threads keep it from that.
bool program_has_ended();

/// Starts a detached thread on which the program's signals never land. If it cannot, it warns of
/// the `consequence`.
template <typename Work>
void start_thread(const char* consequence, Work work) noexcept {
  const preload::Bypass bypass;
  sigset_t all;
  sigset_t former;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &former);
  try {
    std::thread([work = std::move(work)] {
      const preload::Bypass for_life;
      ++own_threads;
      trim_stack();
      work();
      --own_threads;
    }).detach();
  } catch (const std::exception& error) {
    say(consequence, ", as no thread can start: ", error.what());
  }
  pthread_sigmask(SIG_SETMASK, &former, nullptr);
}

}  // namespace lowtide
