// Traces: what happened to the memory of one process. docs/trace-format.md defines their bytes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "lowtide/export.h"

namespace lowtide {

/// A trace that cannot be read or written. The message is one line, and names the cause.
class LOWTIDE_API TraceError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

struct Frame {
  std::string file;
  std::uint32_t line = 0;
  std::string function;
};

/// Where a block belongs and where it was asked for. Each is 0 for none.
struct Origin {
  std::uint32_t stream = 0;
  std::uint32_t pool = 0;
  std::uint32_t site = 0;

  friend bool operator==(const Origin&, const Origin&) = default;
};

/// The recorded allocator's bytes. What live blocks and these states leave of `reserved` is
/// stranded.
struct MemoryState {
  std::uint64_t reserved = 0;
  std::uint64_t pending = 0;
  std::uint64_t held = 0;
  std::optional<std::uint64_t> cached;

  friend bool operator==(const MemoryState&, const MemoryState&) = default;
};

/// What the recorded allocator had to live within, in bytes. A bound of 0 is none, or unknown.
struct Bounds {
  std::uint64_t capacity = 0;
  std::uint64_t limit = 0;
  std::uint64_t low_watermark = 0;  ///< Like the next, what the mark leaves to the allocator.
  std::uint64_t high_watermark = 0;
  std::optional<std::uint64_t> outside;

  friend bool operator==(const Bounds&, const Bounds&) = default;
};

/// The recorded process's host memory that no pool had, in bytes.
struct OutsidePool {
  std::uint64_t mapped_files = 0;  ///< Such as weights, whether or not they were read yet.
  std::uint64_t other = 0;         ///< `malloc`, Python's objects, stacks and shared memory.

  [[nodiscard]] std::uint64_t total() const { return mapped_files + other; }
  friend bool operator==(const OutsidePool&, const OutsidePool&) = default;
};

/// The recorded process's `OutsidePool::other` at one time.
struct OutsideLook {
  std::uint64_t time = 0;
  std::uint64_t allocations = 0;  ///< How many all devices had seen by then.
  std::uint64_t other = 0;
};

struct TraceEvent {
  enum class Kind : std::uint8_t {
    kLive,  ///< A block from before the trace began.
    kAllocate,
    kFree,
    kUse,  ///< Another stream uses a live block.
    kState,
    kBounds,
    kPressure,
    kFailure,
    kBeginStage,
    kEndStage,
  };

  Kind kind = Kind::kLive;
  std::uint32_t device = 0;  ///< An index of the trace's devices.
  std::uint64_t time = 0;    ///< Microseconds from the start.
  std::uint64_t block = 0;   ///< A block's address or other name, or a stage's number.
  std::uint32_t slot = 0;    ///< A small number that no other live block has.
  std::uint64_t size = 0;    ///< As requested.
  Origin origin;
  std::string_view text;  ///< A stage's name or a failure's message. Valid until the next event.
};

/// One device of a trace, summed up.
struct TraceDevice {
  std::string name;
  bool addresses = false;  ///< Whether its blocks are named by their addresses.
  std::uint64_t events = 0;
  std::uint64_t allocations = 0;  ///< Without the blocks that were live from the start.
  std::uint64_t peak_live = 0;
  std::optional<std::uint64_t> peak_reserved;
  /// The size of a refused request after which nothing was allocated, or 0.
  std::uint64_t fatal_request = 0;
  std::uint64_t failures = 0;  ///< How many requests were refused.
  /// Bytes written to the level below. A block that is spilled is freed, and later allocated anew.
  std::uint64_t spilled = 0;
  double stalled_seconds = 0;
};

/// A trace that has been checked from end to end. Immutable, and cheap to copy.
class LOWTIDE_API Trace {
 public:
  static constexpr std::string_view kMagic = "\x89LOWTIDE";

  /// Reads the file again for each pass, so memory does not grow with it. Throws TraceError.
  static Trace open(const std::string& path);
  static Trace from_bytes(std::string bytes);

  /// What it was made from, such as "PyTorch snapshot".
  [[nodiscard]] const std::string& source() const;
  [[nodiscard]] const std::vector<TraceDevice>& devices() const;
  [[nodiscard]] bool timed() const;
  /// False if it was cut off, as by a kill. It then holds all that came before the cut.
  [[nodiscard]] bool complete() const;
  /// The most that was seen outside the pools. Nothing if the trace does not say.
  [[nodiscard]] std::optional<OutsidePool> outside_pool() const;
  /// What was assumed where events are missing, in sentences for the reader of any result.
  [[nodiscard]] const std::vector<std::string>& assumptions() const;
  /// A call site's frames, innermost first.
  [[nodiscard]] std::vector<Frame> frames(std::uint32_t site) const;

  struct Data;
  [[nodiscard]] const Data& data() const { return *data_; }

 private:
  friend class TraceBuilder;

  explicit Trace(std::shared_ptr<const Data> data) : data_(std::move(data)) {}

  std::shared_ptr<const Data> data_;
};

/// One pass over a trace's events.
class LOWTIDE_API TraceReader {
 public:
  explicit TraceReader(Trace trace);
  ~TraceReader();

  /// Null at the end. Throws TraceError if the file has changed since it was opened.
  const TraceEvent* next();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// Makes a trace from another tool's events, given in order. Calls throw TraceError.
class LOWTIDE_API TraceBuilder {
 public:
  explicit TraceBuilder(std::string_view source);
  ~TraceBuilder();

  std::uint32_t device(std::string_view name, bool addresses);
  /// Equal stacks get the same number.
  std::uint32_t site(std::span<const Frame> frames);
  /// Microseconds from the start. A trace in which this is never called has no times.
  void at(std::uint64_t time);

  void live_from_start(std::uint32_t device, std::uint64_t block, std::uint64_t size,
                       Origin origin);
  void allocate(std::uint32_t device, std::uint64_t block, std::uint64_t size, Origin origin);
  void free(std::uint32_t device, std::uint64_t block);
  /// Follows the allocation or free that caused it.
  void state(std::uint32_t device, const MemoryState& state);
  void bounds(std::uint32_t device, const Bounds& bounds);
  void failure(std::uint32_t device, std::uint64_t size, std::string_view message);
  std::uint64_t begin_stage(std::string_view name);
  void end_stage(std::uint64_t stage);
  /// Adds to the trace's `assumptions()`.
  void assume(std::string_view sentence);

  /// Leaves the builder with nothing.
  Trace finish();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace lowtide
