#include "backend/host/linux_neighbours.hpp"

#include <unistd.h>

#include <set>

#include "backend/host/linux_files.hpp"
#include "base/bytes.hpp"
#include "base/descriptor.hpp"
#include "base/text.hpp"

namespace lowtide::host {
namespace {

std::set<std::string> processes_under(const std::string& folder) {
  std::set<std::string> processes;
  for (std::vector<std::string> groups = {folder}; !groups.empty();) {
    const std::string group = std::move(groups.back());
    groups.pop_back();
    const std::string text = read_file(group + "/cgroup.procs");
    for (std::string_view lines = text; !lines.empty();) processes.emplace(take_until(lines, '\n'));
    for (const FolderEntry& entry : list_folder(group).value_or(std::vector<FolderEntry>())) {
      if (entry.is_folder) groups.push_back(concat(group, '/', entry.name));
    }
  }
  return processes;
}

}  // namespace

std::size_t offered_by_neighbours(const std::string& root, const std::string& folder,
                                  std::span<const int> except) try {
  std::set<std::string> processes = processes_under(folder);
  processes.erase(std::to_string(::getpid()));
  for (const int pid : except) processes.erase(std::to_string(pid));
  std::size_t offered = 0;
  for (const std::string& process : processes) {
    const std::string figures = read_file(concat(root, "/proc/", process, "/smaps_rollup"));
    offered = saturating_sum(offered, find_bytes(figures, "LazyFree:").value_or(0));
  }
  return offered;
} catch (const CannotReadNow&) {
  return 0;
}

}  // namespace lowtide::host
