#include <fcntl.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <sstream>

#include "backend/host/linux_facts.hpp"
#include "backend/host/linux_files.hpp"
#include "backend/host/linux_mappings.hpp"
#include "backend/host/system.hpp"
#include "base/check.hpp"
#include "base/descriptor.hpp"

namespace lowtide::host {
namespace {

/// A huge page's worth of base pages, for the buffers that ask about them.
constexpr std::size_t kPagesPerCall = 512;

std::optional<std::size_t> resident_pages(Range range, std::size_t page) {
  std::size_t pages = 0;
  std::array<unsigned char, kPagesPerCall> states{};
  while (!range.empty()) {
    const Range part = range.first(std::min(range.size, states.size() * page));
    if (mincore(to_pointer(part.begin), part.size, states.data()) != 0) return {};
    for (std::size_t i = 0; i < part.size / page; ++i) pages += states[i] & 1U;
    range = range.after(part.size);
  }
  return pages;
}

// Bits of an entry in the page map. A page that was only read maps the kernel's one page of zeros.
// mincore takes that for memory, while the page map shows that it is not the process's alone.
constexpr std::uint64_t kPresent = std::uint64_t{1} << 63;
constexpr std::uint64_t kSwapped = std::uint64_t{1} << 62;
constexpr std::uint64_t kExclusive = std::uint64_t{1} << 56;

/// Counts the pages that have any of the `wanted` bits.
std::optional<std::size_t> pages_with(std::uint64_t wanted, Range range, std::size_t page) {
  const Descriptor file = Descriptor::open("/proc/self/pagemap", O_RDONLY);
  if (!file) return {};
  std::size_t pages = 0;
  std::array<std::uint64_t, kPagesPerCall> entries{};
  while (!range.empty()) {
    const std::size_t count = std::min(range.size / page, entries.size());
    const auto bytes = static_cast<ssize_t>(count * sizeof entries[0]);
    const auto offset = static_cast<off_t>(range.begin / page * sizeof entries[0]);
    if (::pread(file.number(), entries.data(), count * sizeof entries[0], offset) != bytes) break;
    for (std::size_t i = 0; i < count; ++i) pages += (entries[i] & wanted) != 0 ? 1U : 0U;
    range = range.after(count * page);
  }
  return range.empty() && file.is_open() ? std::optional(pages) : std::nullopt;
}

int native_advice(Advice advice) {
  switch (advice) {
    case Advice::kHugePages:
      return MADV_HUGEPAGE;
    case Advice::kBasePages:
      return MADV_NOHUGEPAGE;
    case Advice::kSplit:  // To mark a part of a huge page as cold, the kernel splits it.
      return kMadvCold;
    case Advice::kDiscard:
      return MADV_DONTNEED;
    case Advice::kFreeLazily:
      return MADV_FREE;
    case Advice::kWipeOnFork:
      return MADV_WIPEONFORK;
    case Advice::kKeepOnFork:
      return MADV_KEEPONFORK;
    case Advice::kInherit:
      return MADV_DOFORK;
  }
  fatal("unknown advice");
}

int native_protection(Access access) {
  return access == Access::kReadWrite ? PROT_READ | PROT_WRITE : PROT_NONE;
}

class LinuxSystem final : public System {
 public:
  [[nodiscard]] SystemFacts facts() const override { return facts_.read(); }
  [[nodiscard]] std::uint64_t calls() const override { return calls_; }

  // Without MAP_NORESERVE, so that `commit` refuses exactly what malloc would be refused.
  Address reserve(std::size_t size) override {
    ++calls_;
    void* begin = map({0, size}, PROT_NONE, 0);
    return begin == MAP_FAILED ? 0 : to_address(begin);
  }

  bool unreserve(Range range) override {
    ++calls_;
    return munmap(to_pointer(range.begin), range.size) == 0;
  }

  bool commit(Range range) override {
    ++calls_;
    return mprotect(to_pointer(range.begin), range.size, PROT_READ | PROT_WRITE) == 0;
  }

  bool replace(Range range, Access access) override {
    // An RDMA library hooks the C library to learn that memory has gone, and `map` would bypass it.
    if (access == Access::kNone) advise(range, Advice::kDiscard);
    ++calls_;
    if (map(range, native_protection(access), MAP_FIXED) != MAP_FAILED) return true;
    return reclaim(range, access);
  }

  bool advise(Range range, Advice advice) override {
    ++calls_;
    return madvise(to_pointer(range.begin), range.size, native_advice(advice)) == 0;
  }

  bool move(Range from, Address to) override {
    ++calls_;
    if (remap(from, to)) return true;
    reclaim({to, from.size}, Access::kNone);
    return false;
  }

  std::size_t resident(Range range) override {
    ++calls_;
    return resident_pages(range, base_page_).value_or(0) * base_page_;
  }

  Duration populate(Range range) override {
    const Duration start = thread_time();
    if (madvise(to_pointer(range.begin), range.size, kMadvPopulateWrite) != 0) return {};
    return thread_time() - start;
  }

  void collapse(Range range) override {
    madvise(to_pointer(range.begin), range.size, kMadvCollapse);
  }

  // The file's fourth field counts the threads that are ready to run, on the whole machine.
  bool has_idle_core() override try {
    std::string skipped;
    int ready = 0;
    std::istringstream(read_file("/proc/loadavg")) >> skipped >> skipped >> skipped >> ready;
    cpu_set_t cores;
    return ready > 0 && sched_getaffinity(0, sizeof cores, &cores) == 0 &&
           ready <= CPU_COUNT(&cores);
  } catch (const std::exception&) {
    return false;
  }

  // A process that has changed its user may not open its own page map.
  std::optional<std::size_t> written(Range range, bool shared) override {
    std::optional<std::size_t> pages =
        pages_with(kSwapped | (shared ? kPresent : kExclusive), range, base_page_);
    if (!pages) pages = resident_pages(range, base_page_);
    return pages ? std::optional(*pages * base_page_) : std::nullopt;
  }

  std::size_t owned(Range range) override {
    return pages_with(kExclusive, range, base_page_).value_or(0) * base_page_;
  }

  std::optional<std::size_t> lazily_freed() override {
    try {
      const std::optional<std::size_t> pages = find_bytes(read_file("/proc/vmstat"), "pglazyfreed");
      return pages ? std::optional(*pages * base_page_) : std::nullopt;
    } catch (const CannotReadNow&) {
      return {};
    }
  }

 private:
  /// A failed call may already have unmapped its target, and the next mmap of any thread could
  /// land there. Takes such a hole back, and returns whether there was one.
  bool reclaim(Range range, Access access) {
    ++calls_;
    const bool hole = msync(to_pointer(range.begin), range.size, MS_ASYNC) != 0 && errno == ENOMEM;
    if (!hole) return false;
    ++calls_;
    if (map(range, native_protection(access), kMapFixedNoReplace) != to_pointer(range.begin)) {
      fatal("the kernel unmapped part of the pool during a failed call and did not give it back");
    }
    return true;
  }

  mutable LinuxFacts facts_;
  std::size_t base_page_ = facts_.read().base_page;
  std::uint64_t calls_ = 0;
};

}  // namespace

std::unique_ptr<System> native_system() { return std::make_unique<LinuxSystem>(); }

}  // namespace lowtide::host
