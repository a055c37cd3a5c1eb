// macOS gives each process one figure, its footprint, in which a shared page counts only once.
#include <libproc.h>
#include <sys/proc.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <thread>

#include "job/system.hpp"

namespace lowtide::job {

std::string board_folder() {
  const char* folder = std::getenv("TMPDIR");
  return folder != nullptr && *folder != '\0' ? folder : "/tmp";
}

int preallocate(int /*file*/, std::size_t /*offset*/, std::size_t /*size*/) { return 0; }

// Before macOS 14.4 there is no public way to wait on shared memory.
void ring(Doorbell& bell) { ++bell; }

void wait_for_ring(Doorbell& /*bell*/, std::uint32_t /*seen*/, Duration timeout) {
  std::this_thread::sleep_for(std::min<Duration>(timeout, std::chrono::milliseconds(20)));
}

// Pids go round in order, so one is not reused between two listings.
std::vector<ProcessEntry> list_processes() {
  std::vector<pid_t> pids(2 * static_cast<std::size_t>(std::max(1, proc_listallpids(nullptr, 0))));
  const int count = proc_listallpids(pids.data(), static_cast<int>(pids.size() * sizeof(pid_t)));
  pids.resize(static_cast<std::size_t>(std::max(0, count)));
  std::vector<ProcessEntry> entries;
  for (const pid_t pid : pids) entries.emplace_back(pid, 0);
  std::ranges::sort(entries);
  return entries;
}

std::optional<Process> read_process(int pid) {
  proc_bsdinfo info{};
  rusage_info_v4 usage{};
  if (proc_pidinfo(pid, PROC_PIDTBSDINFO, 0, &info, sizeof info) != sizeof info ||
      proc_pid_rusage(pid, RUSAGE_INFO_V4, reinterpret_cast<rusage_info_t*>(&usage)) != 0) {
    return std::nullopt;
  }
  return Process{.id = {pid, info.pbi_start_tvsec * 1'000'000 + info.pbi_start_tvusec},
                 .parent = static_cast<int>(info.pbi_ppid),
                 .user = info.pbi_uid,
                 .stopped = info.pbi_status == SSTOP,
                 .resident = usage.ri_phys_footprint,
                 .peak = usage.ri_lifetime_max_phys_footprint};
}

std::optional<Process> read_lineage(int pid) { return read_process(pid); }

ProcessId own_process_id() {
  const std::optional<Process> process = read_process(::getpid());
  return process ? process->id : ProcessId{.pid = ::getpid()};
}

std::uint64_t pid_namespace() { return 0; }

std::string read_command(int pid) {
  std::array<char, PROC_PIDPATHINFO_MAXSIZE> path{};
  proc_pidpath(pid, path.data(), path.size());
  return path.data();
}

bool started_with(int /*pid*/, std::string_view /*variable*/) { return false; }

std::optional<Footprint> read_footprint(int /*pid*/, std::span<const Range> /*pools*/) {
  return std::nullopt;
}

}  // namespace lowtide::job
