#include "backend/host/linux_budget.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "backend/host/linux_cgroup_usage.hpp"
#include "backend/host/linux_files.hpp"
#include "backend/host/linux_neighbours.hpp"
#include "backend/host/system.hpp"

namespace lowtide::host {
namespace {

/// The machine, or a group under `memory.high`, is short of memory from this share of it up.
constexpr double kStrainedShare = 0.85;

/// Pages that were offered with MADV_FREE stay on the kernel's file lists after they have been
/// written again, so `MemAvailable` takes live data for cache.
std::size_t anonymous_on_file_lists(std::string_view meminfo) {
  const auto figure = [&](std::string_view key) { return find_bytes(meminfo, key).value_or(0); };
  const std::optional<std::size_t> cached = find_bytes(meminfo, "Cached:");
  if (!cached) return 0;
  return excess(figure("Active(file):") + figure("Inactive(file):"),
                excess(*cached + figure("Buffers:"), figure("Shmem:")));
}

Budget machine_budget(std::string_view meminfo) {
  Budget budget{.capacity = find_bytes(meminfo, "MemTotal:").value_or(0),
                .source = "the machine's RAM"};
  if (budget.capacity == 0) {
    budget.capacity = static_cast<std::size_t>(::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE));
  } else if (const auto available = find_bytes(meminfo, "MemAvailable:")) {
    budget.used = excess(budget.capacity, excess(*available, anonymous_on_file_lists(meminfo)));
  }
  return budget;
}

/// How far short of a group's kill point requests are refused, with `room` bytes left before it.
std::size_t margin_for(const CgroupUsage& usage, std::size_t room) {
  // The kernel evicts all code before it kills, and a job that must reread its code for each
  // instruction never gets as far as the error. Mapped files beyond the most are data.
  constexpr std::size_t kLeastCode = 16 * kMiB;
  constexpr std::size_t kMostCode = 256 * kMiB;
  // Entries for files that are open, mapped or cached cannot be dropped.
  constexpr std::size_t kPinnedSlabDivisor = 4;
  // A refusal comes within 2% of the limit, or 32 MiB, of which whole pages and the kernel's
  // own records use up a part.
  constexpr double kMostShare = 0.02;
  constexpr std::size_t kMostIfSmall = 32 * kMiB;
  constexpr std::size_t kOverheads = 12 * kMiB;
  // A tiny group must be left room to work in.
  constexpr std::size_t kTinyGroupDivisor = 6;

  const std::size_t most =
      std::min(std::max(scale(usage.limit, kMostShare), kMostIfSmall) - kOverheads,
               usage.limit / kTinyGroupDivisor);
  const std::size_t code = std::clamp(usage.mapped_files, kLeastCode, kMostCode);
  // The tables for what is in use are charged already. Those for swap stay in memory too.
  const std::size_t page_tables = std::min(room / kBytesPerPageTableByte, usage.limit);
  return std::max(std::min(code + usage.slab / kPinnedSlabDivisor + page_tables, most),
                  std::min(page_tables, usage.limit / 2));
}

}  // namespace

BudgetReader native_budget() {
  const char* root = std::getenv("LOWTIDE_SYSTEM_ROOT");
  return [budget = LinuxBudget(root == nullptr || *root == '\0' ? "/" : root)] {
    return budget.read();
  };
}

LinuxBudget::LinuxBudget(std::string root) : root_(std::move(root)) {}

Budget LinuxBudget::read() const {
  try {
    if (!groups_) groups_ = find_cgroups(root_);
    return read(*groups_);
  } catch (const CannotReadNow&) {
    Budget budget = machine_budget("");
    budget.unreadable = true;
    return budget;
  }
}

Budget LinuxBudget::read(const Cgroups& groups) const {
  const std::string meminfo = read_file(root_ + "/proc/meminfo");
  const Budget machine = machine_budget(meminfo);
  Budget budget = machine;

  // Figures relative to the present use, since each group has a use of its own.
  std::size_t headroom = excess(machine.capacity, machine.used);
  std::size_t least_room = kUnbounded;
  std::ptrdiff_t to_strain = PTRDIFF_MAX;
  std::ptrdiff_t to_ceiling = PTRDIFF_MAX;  // Swap can make another group the first to kill.
  const auto note_soft_bound = [&](std::size_t bound, std::size_t used) {
    headroom = std::min(headroom, excess(bound, used));
    to_strain = std::min(to_strain, difference(scale(bound, kStrainedShare), used));
  };

  std::optional<std::size_t> swap;
  std::size_t lowest_limit = kUnbounded;
  for (const Cgroup& group : groups.chain) {
    const std::optional<CgroupUsage> usage = read_usage(group, groups.version1, meminfo);
    if (!usage) continue;
    if (usage->throttle <= machine.capacity) note_soft_bound(usage->throttle, usage->used);
    if (usage->limit > machine.capacity) continue;
    const std::size_t room = excess(usage->limit, usage->used);
    if (room < least_room) {
      least_room = room;
      budget.capacity = usage->limit;
      budget.used = usage->used;
      budget.source = "the memory limit of cgroup " + group.name;
    }
    if (!usage->exact) continue;
    if (usage->limit <= lowest_limit) {
      lowest_limit = usage->limit;
      budget.container = group.folder;
    }
    if (!swap) swap = swap_room(groups, find_bytes(meminfo, "SwapFree:").value_or(kUnbounded));
    const std::size_t to_kill = std::min(saturating_sum(room, *swap), usage->room_with_swap);
    if (to_kill > kMaxBlockSize) continue;
    const std::size_t margin = margin_for(*usage, to_kill);
    if (difference(to_kill, margin) >= to_ceiling) continue;
    to_ceiling = difference(to_kill, margin);
    budget.margin = margin;
    budget.swaps = to_kill > room;
    budget.offered_at_most = usage->once_offered;
    budget.count_offered_by_others = [root = root_, folder = group.folder](auto except) {
      return offered_by_neighbours(root, folder, except);
    };
  }
  if (least_room != kUnbounded) note_soft_bound(machine.capacity, machine.used);

  const auto use_after = [&](std::ptrdiff_t growth) {
    return growth == PTRDIFF_MAX ? kUnbounded : offset_by(budget.used, growth);
  };
  budget.ceiling = use_after(to_ceiling);
  budget.strained_above = use_after(to_strain);
  budget.headroom = std::min(headroom, least_room);
  return budget;
}

std::size_t LinuxBudget::swap_room(const Cgroups& groups, std::size_t free_swap) const {
  if (free_swap == 0) return 0;
  // At a swappiness of 0, a group that reaches its limit kills rather than swaps.
  const std::string swappiness = groups.version1 ? groups.chain.front().folder + "memory.swappiness"
                                                 : root_ + "/proc/sys/vm/swappiness";
  if (read_number(swappiness) == 0) return 0;
  if (groups.version1) return free_swap;
  std::size_t room = free_swap;
  for (const Cgroup& group : groups.chain) {
    if (const auto limit = read_number(group.folder + "memory.swap.max")) {
      room = std::min(
          room, excess(*limit, read_number(group.folder + "memory.swap.current").value_or(0)));
    }
  }
  return room;
}

}  // namespace lowtide::host
