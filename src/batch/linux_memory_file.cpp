#include "batch/linux_memory_file.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <filesystem>
#include <system_error>

#include "backend/shared/linux_shared_backend.hpp"
#include "base/text.hpp"

namespace lowtide::batch {
namespace {

struct flock lock_on(Range bytes, int type) {
  struct flock range{};
  range.l_type = static_cast<decltype(range.l_type)>(type);
  range.l_start = static_cast<off_t>(bytes.begin);
  range.l_len = static_cast<off_t>(bytes.size);
  return range;
}

}  // namespace

void throw_system_error(const std::string& what) {
  throw std::system_error(errno, std::generic_category(), "lowtide: " + what);
}

std::size_t base_page() { return static_cast<std::size_t>(getpagesize()); }

MemoryFile::MemoryFile(int descriptor) : file_(descriptor) {
  if (!file_) throw_system_error("cannot open a file in memory");
}

MemoryFile MemoryFile::create(const char* name) {
  return MemoryFile(::memfd_create(name, MFD_CLOEXEC));
}

// The link is read first, since merely opening some other kind of file could have an effect.
std::optional<MemoryFile> MemoryFile::open(int pid, int descriptor, const char* name) {
  const std::string path = concat("/proc/", pid, "/fd/", descriptor);
  std::error_code ignored;
  if (std::filesystem::read_symlink(path, ignored) != concat("/memfd:", name, " (deleted)")) {
    return std::nullopt;
  }
  return MemoryFile(::open(path.c_str(), O_RDWR | O_CLOEXEC));
}

bool MemoryFile::lock(Range bytes) const {
  struct flock range = lock_on(bytes, F_WRLCK);
  return file_.is_open() && ::fcntl(file_.number(), F_OFD_SETLK, &range) == 0;
}

void MemoryFile::unlock(Range bytes) const {
  struct flock range = lock_on(bytes, F_UNLCK);
  if (file_.is_open()) ::fcntl(file_.number(), F_OFD_SETLK, &range);
}

bool MemoryFile::is_locked(Range bytes) const {
  struct flock range = lock_on(bytes, F_WRLCK);
  return !file_.is_open() || ::fcntl(file_.number(), F_OFD_GETLK, &range) != 0 ||
         range.l_type != F_UNLCK;
}

void MemoryFile::discard(Range bytes) const {
  if (bytes.empty() || !file_.is_open()) return;
  ::fallocate(file_.number(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
              static_cast<off_t>(bytes.begin), static_cast<off_t>(bytes.size));
}

Mapping::Mapping(const MemoryFile& file, Range part) : part_(part.outer(base_page())) {
  begin_ = shared_memory::map_part(file.descriptor(), part_, base_page());
  if (begin_ == 0) throw_system_error("cannot map shared memory");
}

void Mapping::shrink(std::size_t size) {
  size = round_up(size, base_page());
  if (size >= part_.size) return;
  ::munmap(to_pointer(begin_ + size), part_.size - size);
  part_.size = size;
}

}  // namespace lowtide::batch
