// What a job needs of the operating system. The build takes it from the linux_ or darwin_ files.
//
// A process may end at any moment, so whatever cannot be read reads as nothing.
#pragma once

#include <atomic>
#include <compare>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/bytes.hpp"
#include "base/clock.hpp"
#include "base/descriptor.hpp"
#include "lowtide/job.hpp"

namespace lowtide::job {

// Boards

std::string board_folder();
/// Gives a part of a file its memory, so that touching it can never fault. Returns an `errno`.
int preallocate(int file, std::size_t offset, std::size_t size);

/// A count of rings, in shared memory.
using Doorbell = std::atomic<std::uint32_t>;
void ring(Doorbell& bell);
/// Returns once the count differs from `seen`, or sooner. The bell's file may have been truncated.
void wait_for_ring(Doorbell& bell, std::uint32_t seen, Duration timeout);

// Processes

/// Pids are reused, but not with the same start time.
struct ProcessId {
  std::int64_t pid = 0;
  std::uint64_t start = 0;

  friend auto operator<=>(const ProcessId&, const ProcessId&) = default;
};

/// What the system counts anyway, and can tell in microseconds. Shared pages count in full.
struct Process {
  ProcessId id;
  int parent = 0;
  std::uint64_t user = 0;    ///< The effective one.
  bool forked = false;       ///< It still runs its parent's program.
  bool stopped = false;      ///< By a signal.
  std::size_t resident = 0;  ///< Anonymous and shared memory.
  std::size_t files = 0;     ///< Mapped files and code.
  std::size_t peak = 0;      ///< Of both together.
  std::size_t faulted = 0;   ///< A running total, with a base page for each fault.
};

/// A pid, and a number that changes when the pid is reused.
using ProcessEntry = std::pair<int, std::uint64_t>;

/// In order of pid.
std::vector<ProcessEntry> list_processes();
std::optional<Process> read_process(int pid);
/// Quicker, but only its id and its parent are sure to be set.
std::optional<Process> read_lineage(int pid);
ProcessId own_process_id();
/// Differs between processes that number processes differently.
std::uint64_t pid_namespace();
/// Its words, each ended by a zero.
std::string read_command(int pid);
/// Whether the process was started with "NAME=value".
bool started_with(int pid, std::string_view variable);

// Their memory

/// What only a walk of a process's page tables shows. That takes milliseconds.
struct Footprint {
  MemoryParts parts;
  /// The part of Process::resident that is other processes' share.
  std::size_t overlap = 0;
  /// How much it maps of each file that is neither code nor shared memory.
  std::map<FileId, std::size_t> mapped;
  /// Its share of the resident pages of each piece of shared memory that it maps.
  std::map<FileId, std::size_t> shared;
  /// The size of each nameless piece that it has open. Nobody need map such a piece.
  std::map<FileId, std::size_t> open;
};

/// Anonymous memory in the `pools` counts as tensors.
std::optional<Footprint> read_footprint(int pid, std::span<const Range> pools);

}  // namespace lowtide::job
