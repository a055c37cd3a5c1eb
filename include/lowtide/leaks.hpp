// Finds what keeps growing in a running process.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "lowtide/export.h"
#include "lowtide/trace.hpp"

namespace lowtide {

enum class Trend : std::uint8_t {
  kFlat,      ///< Nothing that matters was added and kept.
  kLevelled,  ///< It grew and then stopped or slowed, as a cache or a warm-up does.
  kUnclear,   ///< It grew too seldom, too late or too unevenly to tell.
  kGrowing,   ///< It grew throughout, and none of that came back.
};

/// What was added during the search, and stayed.
struct Growth {
  Trend trend = Trend::kFlat;
  std::uint64_t bytes = 0;
  std::uint64_t blocks = 0;
  double rate = 0;  ///< Bytes a second.
};

/// The blocks that one line of the program allocated on one device.
struct GrownLine : Growth {
  std::string device;
  Frame frame;               ///< With no file, for a thread that runs no Python.
  std::vector<Frame> stack;  ///< The one that kept the most. Innermost first, and perhaps cut.
};

/// Memory that has no lines: "other", "shared" or "mapped" as in an account, an observed device,
/// or "tensors" for older ones that are being written for the first time.
struct GrownPart : Growth {
  std::string name;
};

/// Another process of the same job.
struct GrownProcess : Growth {
  int pid = 0;
  std::string command;
};

struct LeakReport {
  enum class Verdict : std::uint8_t {
    kNone,
    kCannotTell,
    kTensors,       ///< Mostly in `lines`.
    kOutside,       ///< Mostly in `parts`.
    kOtherProcess,  ///< Not in this process, but in `processes`.
  };
  /// What kept the search from seeing everything.
  enum class Obstacle : std::uint8_t {
    kNone,
    kNoPool,         ///< The process is in a job, but has used no pool. It has only parts.
    kStopped,        ///< It was stopped, or gave no answer.
    kEnded,          ///< It ended early.
    kTooManyBlocks,  ///< Its lines were followed only until too many blocks were live.
  };

  Verdict verdict = Verdict::kCannotTell;
  Obstacle obstacle = Obstacle::kNone;
  std::string command;
  double seconds = 0;
  std::uint64_t allocations = 0;
  // All that is not flat. What is still growing comes first, and then the fastest.
  std::vector<GrownLine> lines;
  std::vector<GrownPart> parts;
  std::vector<GrownProcess> processes;
};

/// Has a process of this user record its call sites, for as long as `step` keeps being called.
/// It stops by itself within seconds if this process is killed. It is not thread-safe.
class LOWTIDE_API LeakSearch {
 public:
  /// Throws InvalidArgument, which says why, if that process cannot be searched.
  LeakSearch(int pid, std::chrono::duration<double> length);
  ~LeakSearch();

  LeakSearch(const LeakSearch&) = delete;
  LeakSearch& operator=(const LeakSearch&) = delete;

  /// Waits up to a second, and takes a reading. Returns false once the search is over.
  bool step();
  /// Of the readings so far.
  [[nodiscard]] LeakReport report() const;

 private:
  class State;
  std::unique_ptr<State> state_;
};

// Which line to blame. Each gives an index in `stack`, which is innermost first and not empty.

/// The innermost frame outside PyTorch, NumPy and CuPy.
LOWTIDE_API std::size_t calling_frame(const std::vector<Frame>& stack);
/// The innermost frame outside every installed package, or else the calling frame.
LOWTIDE_API std::size_t own_frame(const std::vector<Frame>& stack);

}  // namespace lowtide
