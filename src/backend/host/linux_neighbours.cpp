#include "backend/host/linux_neighbours.hpp"

#include <unistd.h>

#include <filesystem>
#include <set>

#include "backend/host/linux_files.hpp"
#include "base/bytes.hpp"
#include "base/text.hpp"

namespace lowtide::host {
namespace {

std::set<std::string> processes_under(const std::string& folder) {
  std::set<std::string> processes;
  std::error_code error;
  for (std::filesystem::recursive_directory_iterator entry(folder, error), end; entry != end;
       entry.increment(error)) {
    if (entry->path().filename() != "cgroup.procs") continue;
    const std::string text = read_file(entry->path());
    for (std::string_view lines = text; !lines.empty();) processes.emplace(take_until(lines, '\n'));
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
