#include <fcntl.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <filesystem>

#include "base/text.hpp"
#include "spill/system.hpp"

namespace lowtide::spill {

int open_nameless(const std::string& folder) {
  return ::open(folder.c_str(), O_TMPFILE | O_EXCL | O_RDWR | O_CLOEXEC, 0600);
}

bool is_in_memory(int file) {
  struct statfs system{};
  struct stat status{};
  if (::fstatfs(file, &system) != 0 || ::fstat(file, &status) != 0) return false;
  const auto type = static_cast<std::uint32_t>(system.f_type);
  if (type == TMPFS_MAGIC || type == RAMFS_MAGIC || type == HUGETLBFS_MAGIC) return true;
  std::error_code no_device;
  const std::string device =
      std::filesystem::read_symlink(
          concat("/sys/dev/block/", major(status.st_dev), ':', minor(status.st_dev)), no_device)
          .filename();
  return device.starts_with("zram") || device.starts_with("ram");
}

bool set_direct(int file, bool direct) {
  if (::fcntl(file, F_SETFL, direct ? O_DIRECT : 0) == 0 && direct) return true;
  ::posix_fadvise(file, 0, 0, POSIX_FADV_RANDOM);  // What is read ahead would not be evicted.
  return false;
}

bool evict_from_cache(int file, std::size_t offset, std::size_t size) {
  if (::fdatasync(file) != 0) return false;
  ::posix_fadvise(file, static_cast<off_t>(offset), static_cast<off_t>(size), POSIX_FADV_DONTNEED);
  return true;
}

}  // namespace lowtide::spill
