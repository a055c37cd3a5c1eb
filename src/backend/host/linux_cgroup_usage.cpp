#include "backend/host/linux_cgroup_usage.hpp"

#include <unistd.h>

#include <algorithm>

#include "backend/host/linux_files.hpp"

namespace lowtide::host {
namespace {

/// A group's memory.stat, whose keys differ between the versions.
struct Stat {
  std::string text;
  bool version1;

  [[nodiscard]] std::optional<std::size_t> find(std::string_view key1,
                                                std::string_view key2) const {
    return find_bytes(text, version1 ? key1 : key2);
  }
};

std::optional<std::size_t> on_file_lists(const Stat& stat) {
  const auto active = stat.find("total_active_file", "active_file");
  const auto inactive = stat.find("total_inactive_file", "inactive_file");
  if (!active || !inactive) return std::nullopt;
  return saturating_sum(*active, *inactive);
}

// Each of the kernel's two figures has too much in it. Its file lists keep a page that was offered
// with MADV_FREE, even once it is live data again. Its file total has locked pages.
std::size_t file_cache(const Stat& stat, std::size_t listed) {
  const std::size_t total = stat.find("total_cache", "file").value_or(kUnbounded);
  return std::min(listed, excess(total, stat.find("total_shmem", "shmem").value_or(0)));
}

// Version 1 has one figure for all of the kernel's memory. Most of a large one is its cache of
// file names, so all but the page tables is taken for that, if the machine has so much of it.
std::size_t reclaimable_slab(const Cgroup& group, const Stat& stat, std::string_view meminfo) {
  if (!stat.version1) return find_bytes(stat.text, "slab_reclaimable").value_or(0);
  const auto figure = [&](std::string_view key) { return find_bytes(stat.text, key).value_or(0); };
  const std::size_t mapped =
      figure("total_rss") + figure("total_swap") + figure("total_mapped_file");
  const std::size_t kernel = read_number(group.folder + "memory.kmem.usage_in_bytes").value_or(0);
  return std::min(excess(kernel, mapped / kBytesPerPageTableByte),
                  find_bytes(meminfo, "SReclaimable:").value_or(kUnbounded));
}

}  // namespace

std::optional<CgroupUsage> read_usage(const Cgroup& group, bool version1,
                                      std::string_view meminfo) {
  const std::string stat_path = group.folder + "memory.stat";
  Stat stat{group.hides_ancestors ? read_file(stat_path) : "", version1};
  const auto number = [&](const char* file) { return read_number(group.folder + file); };
  const auto bound = [&](const char* file, std::string_view inherited) {
    const std::size_t bytes = std::min(number(file).value_or(kUnbounded),
                                       find_bytes(stat.text, inherited).value_or(kUnbounded));
    return bytes == 0 ? kUnbounded : bytes;
  };

  CgroupUsage usage;
  usage.limit =
      bound(version1 ? "memory.limit_in_bytes" : "memory.max", "hierarchical_memory_limit");
  if (!version1) usage.throttle = bound("memory.high", "");
  const std::size_t ram = find_bytes(meminfo, "MemTotal:").value_or(kMaxBlockSize);
  if (std::min(usage.limit, usage.throttle) > ram) return std::nullopt;

  if (stat.text.empty()) stat.text = read_file(stat_path);
  const auto charged = number(version1 ? "memory.usage_in_bytes" : "memory.current");
  const auto listed = on_file_lists(stat);
  if (!charged || !listed) {
    // A sandbox such as gVisor has no such file.
    if (::access(stat_path.c_str(), F_OK) != 0) usage.used = charged.value_or(0);
    return usage;
  }
  const std::size_t cache = file_cache(stat, *listed);
  usage.once_offered = *listed - cache;
  usage.slab = reclaimable_slab(group, stat, meminfo);
  usage.mapped_files = std::min(stat.find("total_mapped_file", "file_mapped").value_or(0), cache);
  const std::size_t reclaimable = saturating_sum(cache, usage.slab);
  usage.used = excess(*charged, reclaimable);
  usage.exact = true;

  if (!version1) return usage;
  const std::size_t joint_limit = bound("memory.memsw.limit_in_bytes", "hierarchical_memsw_limit");
  if (joint_limit != kUnbounded && joint_limit >= usage.limit) {
    const std::size_t joint_use = number("memory.memsw.usage_in_bytes").value_or(*charged);
    usage.room_with_swap = excess(joint_limit, excess(joint_use, reclaimable));
  }
  return usage;
}

}  // namespace lowtide::host
