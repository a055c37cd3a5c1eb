#include <fcntl.h>
#include <sys/mount.h>
#include <unistd.h>

#include <cerrno>
#include <string_view>

#include "spill/system.hpp"

namespace lowtide::spill {

int open_nameless(const std::string& /*folder*/) {
  errno = EOPNOTSUPP;
  return -1;
}

bool is_in_memory(int file) {
  struct statfs system{};
  return ::fstatfs(file, &system) == 0 && std::string_view(system.f_fstypename) == "tmpfs";
}

bool set_direct(int file, bool direct) {
  return ::fcntl(file, F_NOCACHE, direct ? 1 : 0) != -1 && direct;
}

bool evict_from_cache(int file, std::size_t /*offset*/, std::size_t /*size*/) {
  return ::fsync(file) == 0;
}

}  // namespace lowtide::spill
