#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "lowtide/trace.hpp"

namespace lowtide {

class Pool;

/// Tells where the calling thread is in its program. It is asked under a pool's lock, so it must
/// not wait for anything or call a pool.
class CallSites {
 public:
  virtual ~CallSites() = default;

  /// Equal for equal stacks, and 0 if the thread has none. Asked at every allocation.
  virtual std::uint64_t fingerprint() noexcept = 0;
  /// Innermost first. Asked once for each fingerprint.
  virtual std::vector<Frame> frames() = 0;
};

/// Writes all that happens in some pools to a trace file. Thread-safe.
///
/// Each event is in the file as soon as it happens, so the trace survives a kill. If the file
/// cannot grow, the recording ends with a warning. In the child of a fork it records nothing.
class LOWTIDE_API Recording {
 public:
  /// Replaces a trace or an empty file. Throws TraceError rather than replace anything else.
  explicit Recording(const std::string& path, std::unique_ptr<CallSites> sites = nullptr);
  ~Recording();

  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;

  /// Starts with the pool's live blocks. The pool must last until the recording is closed. Adding
  /// it again changes nothing.
  void add(Pool& pool);

  /// Returns the number that ends the stage.
  std::uint64_t begin_stage(std::string_view name) noexcept;
  void end_stage(std::uint64_t stage) noexcept;

  /// Completes the file. Later calls of any kind record nothing.
  void close() noexcept;

 private:
  class State;
  std::unique_ptr<State> state_;
};

// The processes of a job share one name for their traces, the `base`.

/// The variable that carries it.
inline constexpr const char* kTraceVariable = "_LOWTIDE_TRACE";

/// `base` with this process's rank, if it has one, and its id before the suffix. Empty if `base` is
/// a special file, such as a pipe, after which no other can be named.
LOWTIDE_API std::string child_trace_path(const std::string& base);
/// `base` itself for the first process that asks, or if it is a special file; `base` with the rank
/// for the first process of a rank; otherwise as above.
LOWTIDE_API std::string claim_trace_path(const std::string& base);
/// The files beside `base` that have such names.
LOWTIDE_API std::vector<std::string> other_trace_paths(const std::string& base);
/// Removes the traces of an earlier job's ranks. Returns the name that a new job's first process
/// will claim, or nothing if `base` is a special file.
LOWTIDE_API std::string prepare_trace_paths(const std::string& base);

}  // namespace lowtide
