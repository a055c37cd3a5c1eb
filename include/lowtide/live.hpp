// A look at this user's running jobs, from outside them.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "lowtide/export.h"
#include "lowtide/job.hpp"

namespace lowtide {

class CallSites;

/// One device of one process. A bound is 0 if there is none, or none is known.
struct DeviceCounters {
  std::uint64_t allocated = 0;
  std::uint64_t reserved = 0;
  std::uint64_t cached = 0;
  std::uint64_t peak_allocated = 0;
  std::uint64_t peak_reserved = 0;
  std::uint64_t limit = 0;
  std::uint64_t budget = 0;    ///< Of the job, on this device.
  std::uint64_t capacity = 0;  ///< Of the card, the container or the machine.
  std::uint64_t hits = 0;
  std::uint64_t misses = 0;
  std::uint64_t failures = 0;
  std::uint64_t spilled = 0;
  std::uint64_t stalled_ns = 0;
};

struct DeviceView : DeviceCounters {
  std::string name;
  bool managed = false;  ///< If not, lowtide only observes it.
};

/// Its texts are in no particular encoding.
struct ProcessView {
  int pid = 0;
  std::optional<int> rank;
  std::string command;
  std::string stage;     ///< The one that was opened last, after its parents: "train/forward".
  bool stopped = false;  ///< Its devices and its stage are then the last that it gave.
  std::size_t rss = 0;
  MemoryParts parts;
  std::vector<DeviceView> devices;  ///< Empty if it is not managed.
};

struct JobView {
  int root = 0;  ///< The pid of the process from which it descends.
  std::size_t budget = 0;
  std::size_t used = 0;  ///< Of the host, in the terms of a budget.
  std::vector<ProcessView> processes;
};

/// Reads the boards of this user's jobs. It is not thread-safe.
class LOWTIDE_API Viewer {
 public:
  struct Options {
    std::optional<int> job_of;  ///< Only the job of the process with this pid.
    /// The share of the time that may go to walking page tables. Between walks, the parts of an
    /// account are estimated from the system's counters.
    double walk_share = 0.002;
  };

  Viewer();
  explicit Viewer(const Options& options);
  ~Viewer();

  Viewer(const Viewer&) = delete;
  Viewer& operator=(const Viewer&) = delete;

  /// Asks each process for new figures. One that gives none in half a second keeps its last.
  std::vector<JobView> look();

 private:
  class State;
  std::unique_ptr<State> state_;
};

// For the process that is looked at. All of this is thread-safe.

/// Shows this process and its forks to viewers. The processes of a job are shown anyway.
LOWTIDE_API void show_process();

/// Names what the program is doing, from construction until `close` or destruction.
class LOWTIDE_API OpenStage {
 public:
  OpenStage(std::string_view name, const OpenStage* parent);
  ~OpenStage() { close(); }

  OpenStage(const OpenStage&) = delete;
  OpenStage& operator=(const OpenStage&) = delete;

  void close() noexcept;

 private:
  std::uint64_t number_;
};

/// What only the program's language can tell. lowtide uses it only while somebody looks.
struct Introspection {
  /// Must not wait. It has some thread call `show_observed_devices` soon.
  void (*observe_devices)() = nullptr;
  std::unique_ptr<CallSites> (*make_call_sites)() = nullptr;
};

LOWTIDE_API void set_introspection(const Introspection& introspection);
LOWTIDE_API void show_observed_devices(std::span<const DeviceView> devices);

}  // namespace lowtide
