#include "base/thread.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>

namespace lowtide {
namespace {

const ForkHandler kForgetThreads([] {
  own_threads = 0;
  preload::program_has_threads = false;
});

}  // namespace

// A main thread that has ended has no root folder, but is still listed. The list's links are its
// entries and two more.
bool program_has_ended() {
  char letter = 0;
  if (::readlink("/proc/self/root", &letter, 1) >= 0 || errno != ENOENT) return false;
  struct stat threads{};
  return ::stat("/proc/self/task", &threads) == 0 && threads.st_nlink == own_threads + 3;
}

}  // namespace lowtide
