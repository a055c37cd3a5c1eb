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
      : descriptor_(
            clear_of_standard_streams(::open(path.c_str(), flags | O_CLOEXEC | O_NONBLOCK, 0666))) {
    if (descriptor_ < 0) throw_errno();
    identity_ = file_id_of(descriptor_);
  }
  ~File() {
    if (is_open()) ::close(descriptor_);
  }

  File(const File&) = delete;
  File& operator=(const File&) = delete;

  [[nodiscard]] int descriptor() const { return descriptor_; }

  /// False once the program has closed it.
  [[nodiscard]] bool is_open() const { return file_id_of(descriptor_) == identity_; }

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
  FileId identity_;
};

}  // namespace lowtide::trace
