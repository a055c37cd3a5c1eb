// A job is a process and all that descend from it. Its processes share one budget and one account.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "lowtide/export.h"

namespace lowtide {

/// Resident host memory, in bytes. A page that several processes map is divided among them.
struct MemoryParts {
  std::size_t tensors = 0;         ///< In a pool: live blocks and cache.
  std::size_t shared = 0;          ///< Shared memory, such as a loader's batches.
  std::size_t mapped_clean = 0;    ///< Mapped files, such as weights, as they are on disk.
  std::size_t mapped_written = 0;  ///< Private copies of the pages of such files.
  std::size_t other = 0;           ///< `malloc`, Python's objects and stacks.
  std::size_t code = 0;            ///< Programs and libraries.

  /// What a budget bounds. The system can drop the rest and read it again.
  [[nodiscard]] std::size_t budgeted() const { return tensors + shared + mapped_written + other; }
  [[nodiscard]] std::size_t total() const { return budgeted() + mapped_clean + code; }
};

/// One device of one process. Another process's figures may be half a second old.
struct PoolFigures {
  std::string device;
  std::size_t allocated = 0;
  std::size_t reserved = 0;
  std::size_t cached = 0;
  std::size_t peak_allocated = 0;
  std::size_t peak_reserved = 0;
  std::uint64_t hits = 0;
  std::uint64_t misses = 0;
  std::uint64_t spilled = 0;
  std::uint64_t stalled_ns = 0;
  bool exact = true;  ///< If not, the peaks are only the last figures seen.
};

struct ProcessAccount {
  int pid = 0;
  std::optional<int> rank;  ///< Its `RANK` variable.
  std::string command;      ///< The start of it, in no particular encoding.
  bool running = false;
  bool own = false;      ///< It is the process that asked.
  MemoryParts parts;     ///< Zero once it has ended.
  std::size_t peak = 0;  ///< The highest total that was seen.
  /// The length of the files that it maps, other than code, whether resident or not.
  std::size_t mapped_size = 0;
  std::vector<PoolFigures> pools;
};

struct Account {
  MemoryParts parts;
  MemoryParts peak;             ///< At the highest total that was seen.
  std::size_t mapped_size = 0;  ///< As for a process, with each file counted once.
  std::size_t peak_mapped_size = 0;
  std::size_t budget = 0;  ///< On the host, or 0 for none.
  std::vector<ProcessAccount> processes;
  std::size_t unlisted = 0;  ///< Ended processes whose rows have gone to later ones.
};

/// Measures this process's job, or else the process and its descendants. It reads their page
/// tables, which takes some milliseconds for each process.
LOWTIDE_API Account account();

// For launchers.

/// Throws InvalidArgument, which starts with `label`, if this value of the `budget` setting leaves
/// the host less than this process needs without any tensor.
LOWTIDE_API void check_budget(std::string_view label, std::string_view value);

/// The variable through which a new program finds its job. A fork needs none.
inline constexpr const char* kJobVariable = "_LOWTIDE_JOB";

/// The value for that variable, or "" outside any job.
LOWTIDE_API std::string job_variable();
/// Makes this process the root of a job, which lies within the job that it is in already.
/// If it `reads_at_exit`, by a call of `account`, the figures of ended processes are kept for it.
LOWTIDE_API void begin_job(bool reads_at_exit = false);
/// Lets viewers find this process's job before it has a pool. It leaves no thread or descriptor.
LOWTIDE_API void announce_job();
/// Lists this process in its job now, rather than when a pool first grows. To `watch` is to start
/// the thread that follows the job's peak and its budget.
LOWTIDE_API void join_job(bool watch);
/// Brings the job's peak and this process's figures up to date, as before an exit.
LOWTIDE_API void update_job();
/// Lists a device that has no pool among this process's figures.
LOWTIDE_API void report_observed_device(const PoolFigures& figures);

}  // namespace lowtide
