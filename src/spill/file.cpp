#include "spill/file.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <system_error>

#include "base/text.hpp"
#include "lowtide/error.hpp"
#include "spill/system.hpp"

namespace lowtide::spill {
namespace {

/// Long enough that a thread's wait for a core between two calls costs the disk little.
constexpr std::size_t kDirectChunk = 32 * kMiB;
/// Without direct I/O, each transfer has this much in the page cache.
constexpr std::size_t kCachedChunk = 2 * kMiB;

std::string text_of(std::ptrdiff_t error) {
  return std::generic_category().message(static_cast<int>(error));
}

std::size_t size_of(std::span<const iovec> buffers) {
  std::size_t size = 0;
  for (const iovec& each : buffers) size += each.iov_len;
  return size;
}

/// Where the file system has no nameless files, this one has a name for an instant.
int open_unlinked(const std::string& folder) {
  int file = open_nameless(folder);
  if (file >= 0 || (errno != EOPNOTSUPP && errno != EISDIR)) return file;
  std::string path = folder + "/lowtide-spill-XXXXXX";
  file = ::mkostemp(path.data(), O_CLOEXEC);
  if (file >= 0) ::unlink(path.c_str());
  return file;
}

}  // namespace

File::File(std::string folder) : folder_(std::move(folder)), file_(open_unlinked(folder_)) {
  if (!file_) throw InvalidArgument(concat("cannot spill to ", folder_, ": ", text_of(errno)));
  if (is_in_memory(file_.number())) {
    throw InvalidArgument(concat("cannot spill to ", folder_,
                                 ": its files are kept in memory, so that would free none"));
  }
  direct_ = set_direct(file_.number(), true);
}

std::size_t File::chunk_size() const { return direct_ ? kDirectChunk : kCachedChunk; }

std::size_t File::take(std::size_t size) {
  const LockGuard guard(lock_);
  std::size_t offset = first_gap_;
  for (auto next = taken_.lower_bound(offset); next != taken_.end() && next->first < offset + size;
       ++next) {
    if (next->first == first_gap_) first_gap_ += next->second;
    offset = next->first + next->second;
  }
  taken_.emplace(offset, size);
  return offset;
}

void File::give_back(std::size_t offset) noexcept {
  const LockGuard guard(lock_);
  taken_.erase(offset);
  first_gap_ = std::min(first_gap_, offset);
}

void File::trim() noexcept {
  const LockGuard guard(lock_);
  if (taken_.empty() && file_.is_open()) std::ignore = ::ftruncate(file_.number(), 0);
}

template <typename Call>
std::ptrdiff_t File::transfer(const Call& call, std::span<const iovec> buffers,
                              std::size_t offset) {
  if (!file_.is_open()) return -EBADF;
  while (true) {
    const bool direct = direct_;
    const std::ptrdiff_t done = call(file_.number(), buffers.data(),
                                     static_cast<int>(buffers.size()), static_cast<off_t>(offset));
    if (done >= 0) {
      return direct || evict_from_cache(file_.number(), offset, size_of(buffers)) ? done : -errno;
    }
    if (errno == EINVAL && direct) {  // The file system only pretends, or needs more alignment.
      direct_ = set_direct(file_.number(), false);
    } else if (errno != EINTR) {
      return -errno;
    }
  }
}

void File::write(std::span<const iovec> buffers, std::size_t offset) {
  const std::size_t size = size_of(buffers);
  const std::ptrdiff_t done =
      file_may_grow_to(offset + size) ? transfer(::pwritev, buffers, offset) : -EFBIG;
  if (std::cmp_equal(done, size)) return;
  const std::ptrdiff_t error = done < 0 ? -done : ENOSPC;
  const bool full = error == ENOSPC || error == EDQUOT || error == EFBIG;
  throw std::runtime_error(concat("the disk of ", folder_, full ? " is full" : " has failed", " (",
                                  text_of(error),
                                  "). Make room there, or choose another with "
                                  "--spill-dir"));
}

void File::read(std::span<const iovec> buffers, std::size_t offset) {
  const std::ptrdiff_t done = transfer(::preadv, buffers, offset);
  if (std::cmp_equal(done, size_of(buffers))) return;
  throw std::runtime_error(done < 0 ? text_of(-done) : "the file is too short");
}

std::string usable_folder(const std::string& folder) {
  const auto checked = [](const std::filesystem::path& path) {
    return File(std::filesystem::absolute(path)).folder();
  };
  if (!folder.empty()) return checked(folder);
  std::string reasons;
  for (const char* each :
       std::initializer_list<const char*>{std::getenv("TMPDIR"), "/var/tmp", "/tmp", "."}) {
    try {
      if (each != nullptr && *each != '\0') return checked(each);
    } catch (const std::exception& error) {
      reasons += concat(reasons.empty() ? "" : "; ", error.what());
    }
  }
  throw InvalidArgument(reasons);
}

}  // namespace lowtide::spill
