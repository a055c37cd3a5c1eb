#include "trace/file_sink.hpp"

#include <sys/file.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <filesystem>

#include "base/bytes.hpp"

namespace lowtide::trace {
namespace {

/// A multiple of any system's page. The file grows by this much at first,
constexpr std::size_t kLeastStep = 64 * kKiB;
/// and by this much once it is large.
constexpr std::size_t kMostStep = kMiB;

/// An old trace is unlinked, not truncated: a process that still maps it would die of SIGBUS.
std::string vacated(const std::string& path) {
  std::error_code ignored;
  const std::filesystem::path target = std::filesystem::canonical(path, ignored);
  if (!std::filesystem::is_regular_file(target, ignored)) return path;
  std::string head(Trace::kMagic.size(), '\0');
  const std::size_t size = File(path, O_RDONLY).read(0, head);
  if (size > 0 && head != Trace::kMagic) {
    throw TraceError("it exists and is not a lowtide trace. Remove it, or choose another name");
  }
  if (size > 0 && ::unlink(target.c_str()) != 0) throw_errno();
  return target;
}

}  // namespace

// Processes that start together find the same empty file. The first to trim it would kill the rest.
FileSink::FileSink(const std::string& path) : file_(vacated(path), O_RDWR | O_CREAT) {
  const bool taken = ::flock(file_.descriptor(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
  std::error_code ignored;
  if (taken && std::filesystem::is_regular_file(path, ignored)) {
    throw TraceError("another recording has just started there. Give each process its own name");
  }
}

void FileSink::append(std::string_view bytes) {
  if (used_ + bytes.size() > ready_) [[unlikely]] {
    advance();
  }
  // The tag goes last, so a record that a kill interrupts reads as unwritten.
  char* at = &window_[used_ - window_start_];
  std::memcpy(at + 1, bytes.data() + 1, bytes.size() - 1);
  std::atomic_signal_fence(std::memory_order_release);
  *at = bytes.front();
  used_ += bytes.size();
}

// Writing zeros first makes a full disk an error here, and not a SIGBUS in the mapping.
void FileSink::advance() {
  static const std::array<char, kLeastStep> zeros{};
  const std::size_t end = ready_ + std::clamp(ready_, kLeastStep, kMostStep);
  if (!file_.is_open()) throw TraceError("the program has closed its descriptor");
  if (!file_may_grow_to(end)) throw TraceError(std::generic_category().message(EFBIG));
  for (std::size_t at = ready_; at < end;) {
    const ssize_t count = ::pwrite(file_.descriptor(), zeros.data(),
                                   std::min(zeros.size(), end - at), static_cast<off_t>(at));
    if (count < 0 && errno != EINTR) throw_errno();
    if (count > 0) at += static_cast<std::size_t>(count);
  }
  const std::size_t start = round_down(used_, kLeastStep);
  void* window = ::mmap(nullptr, end - start, PROT_READ | PROT_WRITE, MAP_SHARED,
                        file_.descriptor(), static_cast<off_t>(start));
  if (window == MAP_FAILED) throw_errno();
  unmap();
  window_ = {static_cast<char*>(window), end - start};
  window_start_ = start;
  ready_ = end;
}

void FileSink::trim() noexcept {
  unmap();
  if (!file_.is_open()) return;
  // If this fails, the zeros stay. A reader stops at the first of them.
  [[maybe_unused]] const int result = ::ftruncate(file_.descriptor(), static_cast<off_t>(used_));
}

void FileSink::unmap() noexcept {
  if (!window_.empty()) ::munmap(window_.data(), window_.size());
  window_ = {};
}

}  // namespace lowtide::trace
