#include "resident.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <string_view>

namespace lowtide::python {
namespace {

/// /proc/self/statm, kept open because opening it costs several times as much as reading it.
class Statm {
 public:
  std::uint64_t resident_pages() {
    if (const std::uint64_t pages = read(); pages != 0) return pages;
    close();
    file_ = ::open("/proc/self/statm", O_RDONLY | O_CLOEXEC);
    ::fstat(file_, &identity_);
    return read();
  }

  void close() {
    // The program may have closed the descriptor, and its number may now be another file's.
    struct stat now{};
    if (::fstat(file_, &now) == 0 && now.st_dev == identity_.st_dev &&
        now.st_ino == identity_.st_ino) {
      ::close(file_);
    }
    file_ = -1;
  }

 private:
  /// The second of the file's seven numbers, or 0 if it is some other file by now.
  [[nodiscard]] std::uint64_t read() const {
    std::array<char, 128> text{};
    const char* const begin = text.data();
    const char* const end = begin + std::max(::pread(file_, text.data(), text.size(), 0), 0L);
    const std::string_view line(begin, end);
    std::uint64_t pages = 0;
    if (std::ranges::count(line, ' ') == 6 && line.ends_with(" 0\n")) {
      std::from_chars(std::find(begin, end, ' ') + 1, end, pages);
    }
    return pages;
  }

  int file_ = -1;
  struct stat identity_{};
};

Statm statm;

// The descriptor that a child inherits describes its parent.
[[maybe_unused]] const int kClosesInChild =
    ::pthread_atfork(nullptr, nullptr, [] { statm.close(); });

}  // namespace

std::uint64_t resident_bytes() {
  static const auto kPageSize = static_cast<std::uint64_t>(::sysconf(_SC_PAGESIZE));
  return statm.resident_pages() * kPageSize;
}

std::uint64_t resident_record() {
  // The mark is the whole process's either way, and RUSAGE_SELF would visit every thread.
  rusage usage{};
  ::getrusage(RUSAGE_THREAD, &usage);
  return static_cast<std::uint64_t>(usage.ru_maxrss) * 1024;
}

}  // namespace lowtide::python
