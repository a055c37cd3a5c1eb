#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <string>
#include <system_error>
#include <utility>

#include "lowtide/trace.hpp"

namespace lowtide::trace {

/// Throws the cause of the system call that has just failed.
[[noreturn]] inline void throw_errno() { throw TraceError(std::generic_category().message(errno)); }

/// An open file. Throws TraceError.
class File {
 public:
  File(const std::string& path, int flags)
      : descriptor_(::open(path.c_str(), flags | O_CLOEXEC | O_NONBLOCK, 0666)) {
    if (descriptor_ >= 0 && descriptor_ <= STDERR_FILENO) {  // The program may yet write to those.
      ::close(std::exchange(descriptor_, ::fcntl(descriptor_, F_DUPFD_CLOEXEC, STDERR_FILENO + 1)));
    }
    if (descriptor_ < 0) throw_errno();
    ::fstat(descriptor_, &identity_);
  }
  ~File() {
    if (is_open()) ::close(descriptor_);
  }

  File(const File&) = delete;
  File& operator=(const File&) = delete;

  [[nodiscard]] int descriptor() const { return descriptor_; }

  /// A program may close descriptors that are not its own, and the number then goes to another
  /// file.
  [[nodiscard]] bool is_open() const {
    struct stat now{};
    return ::fstat(descriptor_, &now) == 0 && now.st_dev == identity_.st_dev &&
           now.st_ino == identity_.st_ino;
  }

  /// Returns how much of `buffer` it filled, which is all of it short of the file's end.
  [[nodiscard]] std::size_t read(std::size_t offset, std::span<char> buffer) const {
    std::size_t filled = 0;
    while (filled < buffer.size()) {
      const ssize_t count = ::pread(descriptor_, buffer.data() + filled, buffer.size() - filled,
                                    static_cast<off_t>(offset + filled));
      if (count == 0) break;
      if (count < 0 && errno != EINTR) throw_errno();
      if (count > 0) filled += static_cast<std::size_t>(count);
    }
    return filled;
  }

 private:
  int descriptor_;
  struct stat identity_{};
};

}  // namespace lowtide::trace
