#include <pthread.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/bytes.hpp"
#include "base/linux_flags.hpp"
#include "lowtide/thread.hpp"

namespace lowtide {

// A stack smaller than a huge page would need none of this, but these threads run the program's
// callbacks, and the program's thread-local variables take their room from every stack.
void trim_stack() noexcept {
  constexpr std::size_t kRoomForCalls = 32 * kKiB;
  // Under gevent, Python's threads run on the main one. Its stack has no fixed bottom, and the heap
  // may grow into the range that the C library reports.
  if (::syscall(SYS_gettid) == ::getpid()) return;
  pthread_attr_t attributes;
  if (pthread_getattr_np(pthread_self(), &attributes) != 0) return;
  void* bottom = nullptr;
  std::size_t size = 0;
  pthread_attr_getstack(&attributes, &bottom, &size);
  pthread_attr_destroy(&attributes);

  const Address frame = to_address(__builtin_frame_address(0));
  const auto page = static_cast<std::size_t>(::sysconf(_SC_PAGESIZE));
  const std::size_t unused = round_down(frame - kRoomForCalls, page) - to_address(bottom);
  if (unused >= size) return;  // A coroutine, on a stack of its own.
  ::madvise(bottom, size, MADV_NOHUGEPAGE);
  // Only a huge page that has been split can be freed in part.
  ::madvise(bottom, unused, kMadvCold);
  ::madvise(bottom, unused, MADV_DONTNEED);
}

}  // namespace lowtide
