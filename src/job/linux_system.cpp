#include <fcntl.h>
#include <linux/futex.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <charconv>

#include "backend/host/linux_files.hpp"
#include "job/system.hpp"

namespace lowtide::job {
namespace {

std::uint64_t to_number(std::string_view text) {
  std::uint64_t number = 0;
  std::from_chars(std::to_address(text.begin()), std::to_address(text.end()), number);
  return number;
}

std::string read_proc(int pid, const char* file) {
  return host::read_file("/proc/" + std::to_string(pid) + '/' + file);
}

/// The fields are numbered as in proc_pid_stat(5).
std::optional<Process> parse_stat(std::string_view text) {
  constexpr std::uint64_t kForkedWithoutExec = 0x40;
  const std::size_t name_end = text.rfind(") ");
  if (name_end == std::string_view::npos) return std::nullopt;
  std::array<std::uint64_t, 23> field{0, to_number(text)};
  text.remove_prefix(name_end + 2);
  const bool stopped = text.starts_with('T');
  for (std::size_t i = 3; i < field.size(); ++i) field[i] = to_number(host::take_until(text, ' '));
  return Process{
      .id = {static_cast<std::int64_t>(field[1]), field[22]},
      .parent = static_cast<int>(field[4]),
      .forked = (field[9] & kForkedWithoutExec) != 0,
      .stopped = stopped,
      .faulted = (field[10] + field[12]) * static_cast<std::size_t>(::sysconf(_SC_PAGESIZE))};
}

std::size_t status_bytes(std::string_view status, std::string_view line_start) {
  const std::size_t at = status.find(line_start);
  if (at == std::string_view::npos) return 0;
  status.remove_prefix(at + line_start.size());
  return to_number(status.substr(std::min(status.find_first_not_of(" \t"), status.size()))) * kKiB;
}

}  // namespace

// NOLINTNEXTLINE(modernize-use-string-view): another system builds its name.
std::string board_folder() { return "/dev/shm"; }

int preallocate(int file, std::size_t offset, std::size_t size) {
  int error = EINTR;
  while (error == EINTR) {
    const int result = ::fallocate(file, 0, static_cast<off_t>(offset), static_cast<off_t>(size));
    error = result == 0 || errno == EOPNOTSUPP ? 0 : errno;
  }
  return error;
}

void ring(Doorbell& bell) {
  ++bell;
  ::syscall(SYS_futex, &bell, FUTEX_WAKE, INT32_MAX, nullptr, nullptr, 0);
}

void wait_for_ring(Doorbell& bell, std::uint32_t seen, Duration timeout) {
  const auto seconds = std::chrono::floor<std::chrono::seconds>(timeout);
  const timespec time{seconds.count(), std::chrono::nanoseconds(timeout - seconds).count()};
  ::syscall(SYS_futex, &bell, FUTEX_WAIT, seen, &time, nullptr, 0);
}

std::vector<ProcessEntry> list_processes() {
  const auto listing = list_folder("/proc");
  if (!listing && errno != ENOENT) throw host::CannotReadNow("/proc");
  if (!listing) return {};
  std::vector<ProcessEntry> entries;
  for (const FolderEntry& entry : *listing) {
    if (const auto pid = static_cast<int>(to_number(entry.name)); pid > 0) {
      entries.emplace_back(pid, entry.inode);
    }
  }
  std::ranges::sort(entries);
  return entries;
}

std::optional<Process> read_lineage(int pid) { return parse_stat(read_proc(pid, "stat")); }

std::optional<Process> read_process(int pid) {
  std::optional<Process> process = read_lineage(pid);
  if (!process) return std::nullopt;
  const std::string status = read_proc(pid, "status");
  if (const std::size_t users = status.find("\nUid:\t"); users != std::string::npos) {
    process->user = to_number(std::string_view(status).substr(status.find('\t', users + 6) + 1));
  }
  process->files = status_bytes(status, "\nRssFile:");
  process->resident = excess(status_bytes(status, "\nVmRSS:"), process->files);
  process->peak = status_bytes(status, "\nVmHWM:");
  return process;
}

// By the numbers of /proc, which may have been mounted in another namespace.
ProcessId own_process_id() {
  const std::optional<Process> process = parse_stat(host::read_file("/proc/self/stat"));
  return process ? process->id : ProcessId{.pid = ::getpid()};
}

std::uint64_t pid_namespace() {
  struct stat link{};
  return ::stat("/proc/self/ns/pid", &link) == 0 ? link.st_ino : 0;
}

std::string read_command(int pid) { return read_proc(pid, "cmdline"); }

bool started_with(int pid, std::string_view variable) {
  const std::string environment = read_proc(pid, "environ");
  for (std::string_view rest = environment; !rest.empty();) {
    if (host::take_until(rest, '\0') == variable) return true;
  }
  return false;
}

}  // namespace lowtide::job
