// Precautions for a file that lowtide keeps open inside somebody else's program.
#pragma once

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstddef>
#include <cstdint>
#include <utility>

namespace lowtide {

/// A device and an inode.
using FileId = std::pair<std::uint64_t, std::uint64_t>;

/// Zeros if the descriptor is not open. A program may close descriptors that are not its own, and
/// the number then goes to another file.
inline FileId file_id_of(int descriptor) {
  struct stat status{};
  return ::fstat(descriptor, &status) == 0 ? FileId(status.st_dev, status.st_ino) : FileId();
}

/// Moves a new descriptor off the number of a standard stream, which the program may have closed
/// and yet write to. Returns -1 if it is given that, or if there is no other number.
inline int clear_of_standard_streams(int descriptor) {
  if (descriptor < 0 || descriptor > STDERR_FILENO) return descriptor;
  const int moved = ::fcntl(descriptor, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
  ::close(descriptor);
  return moved;
}

/// Growing a file past `ulimit -f` would raise SIGXFSZ, which ends a process.
inline bool file_may_grow_to(std::size_t size) {
  rlimit limit{};
  return ::getrlimit(RLIMIT_FSIZE, &limit) != 0 || size <= limit.rlim_cur;
}

}  // namespace lowtide
