#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <tuple>
#include <unordered_map>

#include "base/lock.hpp"
#include "live/findings.hpp"
#include "live/floors.hpp"
#include "lowtide/recording.hpp"
#include "pool/tracer.hpp"

namespace lowtide::live {

/// Follows how much each line of the program has allocated since a search began, and not freed.
/// Thread-safe.
class LineTracker {
 public:
  /// It stops following at this many live blocks or stacks, so that it takes under 50 MiB.
  static constexpr std::size_t kMostBlocks = 400'000;
  static constexpr std::size_t kMostStacks = 10'000;

  /// Without `sites`, all blocks have one line. `clock` is as for a pool.
  LineTracker(Duration length, std::unique_ptr<CallSites> sites, Clock clock = {});

  /// For the pools of that device. It lasts as long as the tracker.
  Tracer& tracer(const std::string& device) EXCLUDES(lock_);
  Findings findings() EXCLUDES(lock_);

 private:
  /// A level whose changes reach its floors only when the pool's operation ends, since a resize is
  /// a free and then an allocation.
  struct Tally {
    Level level;
    Floors floors;
  };
  struct Stack;
  struct Line : Tally {
    std::vector<const Stack*> stacks;
  };
  struct Stack : Tally {
    Line* line = nullptr;
    std::vector<const Frame*> frames;
  };

  struct FrameOrder {
    bool operator()(const Frame& a, const Frame& b) const {
      return std::tie(a.line, a.file, a.function) < std::tie(b.line, b.file, b.function);
    }
  };

  struct Device final : Tracer {
    explicit Device(LineTracker& owner) : tracker(owner) {}

    [[nodiscard]] bool wants_whole_state() const noexcept override { return false; }
    void on_allocated(Address block, std::size_t size, StreamId /*stream*/,
                      PrivatePool /*owner*/) noexcept override;
    void on_freed(Address block, std::size_t size) noexcept override;
    void on_stream_use(Address /*block*/, StreamId /*stream*/) noexcept override {}
    void on_pressure(std::size_t /*size*/) noexcept override {}
    void on_failure(std::size_t /*size*/) noexcept override {}
    void on_counters(const Stats& /*stats*/, const Gauge& /*gauge*/) noexcept override;

    LineTracker& tracker;
    std::map<Frame, Line, FrameOrder> lines;
    std::unordered_map<std::uint64_t, Stack> stacks;  ///< By fingerprint.
    std::unordered_map<Address, Stack*> blocks;
    std::size_t most_blocks = 0;
    Tally replaced;  ///< Blocks from before the search that have been freed.
    std::vector<Stack*> changed;
  };

  [[nodiscard]] std::size_t slot_now() const;
  /// Runs `work` under the lock, unless following has ended. Running out of memory ends it.
  template <typename Work>
  void follow(const Work& work) noexcept EXCLUDES(lock_);
  Stack& current_stack(Device& device);
  [[nodiscard]] std::vector<GrownLine> grown_lines(const Device& device, std::size_t count) const;

  const Clock clock_;
  const Slots slots_;
  Lock lock_{Rank::kRecording};  // Guards all that follows.
  std::unique_ptr<CallSites> sites_;
  std::map<std::string, Device> devices_;
  std::set<Frame, FrameOrder> frames_;
  std::uint64_t allocations_ = 0;
  std::optional<std::size_t> cut_at_;  ///< The slot in which following ended early.
};

}  // namespace lowtide::live
