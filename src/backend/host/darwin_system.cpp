#include <mach/mach.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include <algorithm>
#include <array>

#include "backend/host/page_map.hpp"
#include "backend/host/system.hpp"
#include "base/check.hpp"

namespace lowtide::host {
namespace {

/// For anonymous memory, the descriptor argument carries a tag, which `vmmap` shows.
void* map(Range range, int protection, int flags, unsigned tag) {
  return mmap(to_pointer(range.begin), range.size, protection, MAP_PRIVATE | MAP_ANON | flags,
              static_cast<int>(VM_MAKE_TAG(tag)), 0);
}

// The kernel frees a memory object's pages only once nothing maps any part of it. So each of the
// pool's pages gets an object of its own, and neighbours' tags differ so that they never merge.
unsigned tag_of(Address address) {
  return VM_MEMORY_APPLICATION_SPECIFIC_1 + static_cast<unsigned>(address / kPageSize % 2);
}

bool is_limited(decltype(RLIMIT_AS) resource) {
  rlimit limit{};
  return getrlimit(resource, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY;
}

class DarwinSystem final : public System {
 public:
  [[nodiscard]] SystemFacts facts() const override {
    return {.base_page = vm_page_size,
            .huge_page = 0,
            .max_mappings = SIZE_MAX,
            // Both limits are compared with the size of the whole address map.
            .addresses_capped = is_limited(RLIMIT_AS) || is_limited(RLIMIT_DATA),
            // A remapped page faults in again, base page by base page, so it would save little.
            .can_move = false};
  }
  [[nodiscard]] std::uint64_t calls() const override { return calls_; }

  Address reserve(std::size_t size) override {
    ++calls_;
    void* begin = map({0, size}, PROT_NONE, 0, tag_of(0));
    return begin == MAP_FAILED ? 0 : to_address(begin);
  }

  bool unreserve(Range range) override {
    ++calls_;
    return munmap(to_pointer(range.begin), range.size) == 0;
  }

  bool commit(Range range) override { return replace(range, Access::kReadWrite); }

  // MAP_FIXED swaps the mappings in one step, and puts the old ones back if it fails.
  bool replace(Range range, Access access) override {
    if (access == Access::kNone) return map_over(range, PROT_NONE, tag_of(0));
    while (!range.empty()) {
      const Range part = range.overlap({round_down(range.begin, kPageSize), kPageSize});
      if (!map_over(part, PROT_READ | PROT_WRITE, tag_of(part.begin))) return false;
      range = range.after(part.size);
    }
    return true;
  }

  bool advise(Range range, Advice advice) override {
    switch (advice) {
      case Advice::kDiscard:  // No madvise both frees memory now and makes it read as zeros.
        return replace(range, Access::kReadWrite);
      case Advice::kBasePages:
      case Advice::kKeepOnFork:
      case Advice::kInherit:
        return true;
      case Advice::kHugePages:
      case Advice::kSplit:
      case Advice::kFreeLazily:
      case Advice::kWipeOnFork:  // VM_INHERIT_NONE would leave holes for the child's malloc.
        return false;
    }
    fatal("unknown advice");
  }

  bool move(Range /*from*/, Address /*to*/) override { return false; }

  std::size_t resident(Range range) override {
    ++calls_;
    return written(range, false).value_or(0);
  }

  // A compressed page still counts in the footprint, and so does one that was only read.
  std::optional<std::size_t> written(Range range, bool /*shared*/) override {
    std::size_t bytes = 0;
    std::array<char, 512> states{};
    while (!range.empty()) {
      const Range part = range.first(std::min(range.size, states.size() * vm_page_size));
      if (mincore(to_pointer(part.begin), part.size, states.data()) != 0) return {};
      for (std::size_t i = 0; i < part.size / vm_page_size; ++i) {
        if ((states[i] & (MINCORE_INCORE | MINCORE_PAGED_OUT)) != 0) bytes += vm_page_size;
      }
      range = range.after(part.size);
    }
    return bytes;
  }

 private:
  bool map_over(Range range, int protection, unsigned tag) {
    ++calls_;
    return map(range, protection, MAP_FIXED, tag) != MAP_FAILED;
  }

  std::uint64_t calls_ = 0;
};

}  // namespace

std::unique_ptr<System> native_system() { return std::make_unique<DarwinSystem>(); }

}  // namespace lowtide::host
