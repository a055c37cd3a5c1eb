#pragma once

#include <array>
#include <deque>
#include <unordered_map>
#include <vector>

#include "trace/input.hpp"
#include "trace/live_blocks.hpp"

namespace lowtide {

struct Trace::Data {
  trace::Content content;
  std::string source;
  std::vector<TraceDevice> devices;
  std::vector<Frame> frames;
  std::vector<std::vector<std::uint32_t>> sites;
  std::optional<OutsidePool> outside_pool;
  std::vector<OutsideLook> outside_looks;
  std::vector<std::string> assumptions;
  bool timed = false;
  bool complete = false;
};

namespace trace {

/// The first pass, which checks all of the content. Throws TraceError.
std::shared_ptr<Trace::Data> scan(Content content);

/// Turns records into events, and refuses any that breaks the format's rules with a TraceError.
class Decoder {
 public:
  /// A device as of the latest event.
  struct Device {
    std::uint64_t live = 0;
    MemoryState state;
    Bounds bounds;
    LiveBlocks blocks;
    std::uint64_t last_block = 0;
  };

  /// The first pass over some content gives `notes`, to be filled with all that is not an event.
  explicit Decoder(const Content& content, Trace::Data* notes = nullptr);

  /// Null at the end, or at a cut.
  const TraceEvent* next();

  [[nodiscard]] const Device& device(std::uint32_t index) const { return devices_[index]; }
  /// Where the last whole record ends.
  [[nodiscard]] std::size_t offset() const { return offset_; }

 private:
  using Kind = TraceEvent::Kind;

  void read_header();
  /// Returns whether the record is an event.
  bool read(Tag tag);
  void read_definition(Tag tag);
  void read_block(Kind kind);
  void read_state();
  void read_bounds();
  void read_outside_pool();
  void read_spilling();
  void read_stage(Kind kind);
  /// Starts an event of the selected device.
  Device& begin(Kind kind);

  Input input_;
  Trace::Data* notes_;
  std::size_t offset_ = 0;
  bool ended_ = false;
  std::deque<Device> devices_;
  std::uint32_t selected_ = 0;
  Origin origin_;
  std::uint32_t frames_ = 0;
  std::uint32_t sites_ = 0;
  std::uint64_t stages_ = 0;
  std::uint64_t looks_ = 0;
  std::uint64_t look_stride_ = 1;
  std::unordered_map<std::uint64_t, std::string> open_stages_;
  std::string ended_stage_;
  TraceEvent event_;
};

}  // namespace trace
}  // namespace lowtide
