#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <string>
#include <system_error>

#include "base/descriptor.hpp"
#include "lowtide/trace.hpp"

namespace lowtide::trace {

/// Throws the cause of the system call that has just failed.
[[noreturn]] inline void throw_errno() { throw TraceError(std::generic_category().message(errno)); }

/// An open file. Throws TraceError.
class File {
 public:
  File(const std::string& path, int flags)
      : file_(::open(path.c_str(), flags | O_CLOEXEC | O_NONBLOCK, 0666)) {
    if (!file_) throw_errno();
  }

  [[nodiscard]] int descriptor() const { return file_.number(); }
  [[nodiscard]] bool is_open() const { return file_.is_open(); }

  /// Returns how much of `buffer` it filled, which is all of it short of the file's end.
  [[nodiscard]] std::size_t read(std::size_t offset, std::span<char> buffer) const {
    std::size_t filled = 0;
    while (filled < buffer.size()) {
      const ssize_t count = ::pread(descriptor(), buffer.data() + filled, buffer.size() - filled,
                                    static_cast<off_t>(offset + filled));
      if (count == 0) break;
      if (count < 0 && errno != EINTR) throw_errno();
      if (count > 0) filled += static_cast<std::size_t>(count);
    }
    return filled;
  }

 private:
  Descriptor file_;
};

}  // namespace lowtide::trace
