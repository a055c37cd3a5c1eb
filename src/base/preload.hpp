// What the library must know when `malloc` itself leads to the host pool. See src/preload.
#pragma once

#include <atomic>

namespace lowtide::preload {

struct ThreadState {
  /// While this is above zero, the thread's `malloc`s go to the next allocator.
  int bypasses = 0;
  /// The thread is in the pool on behalf of `malloc`, and may hold any lock of the program's.
  bool serving = false;
};

}  // namespace lowtide::preload

#ifdef __linux__
/// Null unless the preloaded library is there. The state lives in that library, because only its
/// thread-local storage can be reached without a call of `malloc`.
extern "C" [[gnu::weak]] lowtide::preload::ThreadState* lowtide_preload_thread() noexcept;
#endif

namespace lowtide::preload {

inline ThreadState* this_thread() noexcept {
#ifdef __linux__
  if (&lowtide_preload_thread != nullptr) return lowtide_preload_thread();
#endif
  return nullptr;
}

inline void change_bypasses(int by) noexcept {
  if (ThreadState* state = this_thread()) state->bypasses += by;
}

/// Keeps lowtide's own memory out of the pool for a scope. Holding any Lock does the same.
class Bypass {
 public:
  Bypass() noexcept { change_bypasses(1); }
  ~Bypass() { change_bypasses(-1); }

  Bypass(const Bypass&) = delete;
  Bypass& operator=(const Bypass&) = delete;
};

/// If so, the pool must call no code but its own.
inline bool serving() noexcept {
  const ThreadState* state = this_thread();
  return state != nullptr && state->serving;
}

/// Whether the program has started a thread in this process. Only the preloaded library sets it.
///
/// Starting a thread takes locks of the C library's, whose holder may be in `malloc`. So once there
/// is a second thread, lowtide starts none from `malloc` or under a lock of its own.
inline constinit std::atomic<bool> program_has_threads = false;

}  // namespace lowtide::preload
