#include "backend/host/linux_facts.hpp"

#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/sysinfo.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "backend/host/linux_files.hpp"
#include "backend/host/linux_mappings.hpp"

namespace lowtide::host {
namespace {

constexpr std::size_t kDefaultMaxMappings = 65530;
constexpr std::size_t kStrictOvercommit = 2;

std::size_t base_page_size() { return static_cast<std::size_t>(sysconf(_SC_PAGESIZE)); }

std::size_t huge_page_size() {
  const std::string modes = read_file("/sys/kernel/mm/transparent_hugepage/enabled");
  const bool off = modes.empty() || modes.find("[never]") != std::string::npos ||
                   prctl(PR_GET_THP_DISABLE, 0, 0, 0, 0) == 1;
  return off ? 0 : read_number("/sys/kernel/mm/transparent_hugepage/hpage_pmd_size").value_or(0);
}

/// Old kernels lack the flag, and sandboxes refuse it or ignore it, so try a move and look.
bool try_a_move(std::size_t page) {
  void* scratch = map({0, 2 * page}, PROT_READ | PROT_WRITE, 0);
  if (scratch == MAP_FAILED) return false;
  auto* bytes = static_cast<volatile char*>(scratch);
  bytes[0] = 1;
  const bool works = remap({to_address(scratch), page}, to_address(scratch) + page) &&
                     msync(scratch, page, MS_ASYNC) == 0 && bytes[page] == 1;
  munmap(scratch, 2 * page);
  return works;
}

/// Before 5.18, reclaim could drop a page that a direct read was filling. Before 5.19, it counted
/// a huge page that it took as one base page. A sandbox may hide that count altogether.
bool lazy_free_is_safe() {
  if (!find_bytes(read_file("/proc/vmstat"), "pglazyfreed")) return false;
  utsname system{};
  if (uname(&system) != 0) return false;
  char* rest = nullptr;
  const long major = std::strtol(system.release, &rest, 10);
  const long minor = *rest == '.' ? std::strtol(rest + 1, nullptr, 10) : 0;
  return std::pair(major, minor) >= std::pair(5L, 19L);
}

std::size_t soft_limit(decltype(RLIMIT_AS) resource) {
  rlimit limit{};
  const bool limited = getrlimit(resource, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY;
  return limited ? limit.rlim_cur : kUnbounded;
}

bool has_swap() {
  struct sysinfo machine{};
  return sysinfo(&machine) != 0 || machine.totalswap > 0;
}

std::size_t room_under(std::size_t limit, std::string_view text, std::string_view use) {
  return limit == kUnbounded ? kUnbounded : excess(limit, find_bytes(text, use).value_or(0));
}

std::size_t room_under_rlimits() {
  const std::size_t addresses = soft_limit(RLIMIT_AS);
  const std::size_t data = soft_limit(RLIMIT_DATA);
  if (std::min(addresses, data) == kUnbounded) return kUnbounded;
  std::string status = read_file("/proc/self/status");
  std::ranges::replace(status, '\t', ' ');
  return std::min(room_under(addresses, status, "VmSize:"), room_under(data, status, "VmData:"));
}

std::size_t room_under_commit_limit() {
  const std::string meminfo = read_file("/proc/meminfo");
  return room_under(find_bytes(meminfo, "CommitLimit:").value_or(kUnbounded), meminfo,
                    "Committed_AS:");
}

}  // namespace

SystemFacts LinuxFacts::read() noexcept {
  try {
    read_files();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the last values stand.
  }
  SystemFacts facts = constants_.value_or(
      SystemFacts{.base_page = base_page_size(), .max_mappings = kDefaultMaxMappings});
  facts.addresses_capped = soft_limit(RLIMIT_AS) != kUnbounded;
  facts.writable_capped = strict_overcommit_ || soft_limit(RLIMIT_DATA) != kUnbounded;
  facts.mapping_room = mapping_room_;
  facts.has_swap = has_swap();
  // A refused move would leave a hole at its target, which another thread's mmap could take.
  if (!facts.writable_capped && !moves_work_) moves_work_ = try_a_move(facts.base_page);
  facts.can_move = !facts.writable_capped && moves_work_ == true;
  return facts;
}

void LinuxFacts::read_files() {
  if (!constants_) {
    constants_ = SystemFacts{
        .base_page = base_page_size(),
        .huge_page = huge_page_size(),
        .max_mappings = read_number("/proc/sys/vm/max_map_count").value_or(kDefaultMaxMappings),
        .can_free_lazily = lazy_free_is_safe()};
  }
  strict_overcommit_ = read_number("/proc/sys/vm/overcommit_memory") == kStrictOvercommit;
  mapping_room_ =
      std::min(room_under_rlimits(), strict_overcommit_ ? room_under_commit_limit() : kUnbounded);
}

}  // namespace lowtide::host
