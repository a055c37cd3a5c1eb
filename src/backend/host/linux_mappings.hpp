// mmap and mremap, as the pool calls them.
#pragma once

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/bytes.hpp"
#include "base/linux_flags.hpp"

namespace lowtide::host {

/// Addresses with no access bypass the C library, where profilers such as memray would count them
/// as memory.
inline void* map(Range range, int protection, int flags) {
  flags |= MAP_PRIVATE | MAP_ANONYMOUS;
  if (protection != PROT_NONE) {
    return mmap(to_pointer(range.begin), range.size, protection, flags, -1, 0);
  }
  return to_pointer(static_cast<Address>(
      syscall(SYS_mmap, range.begin, range.size, long{PROT_NONE}, long{flags}, -1L, 0L)));
}

/// It bypasses the C library too. A hook there may drop the last argument, as UCX's did before
/// 2023, and a live block's pages would land at an address of the kernel's choosing.
inline bool remap(Range from, Address to) {
  constexpr long kFlags = MREMAP_MAYMOVE | MREMAP_FIXED | kMremapDontUnmap;
  return syscall(SYS_mremap, from.begin, from.size, from.size, kFlags, to) != -1;
}

}  // namespace lowtide::host
