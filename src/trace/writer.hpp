#pragma once

#include <array>
#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "lowtide/trace.hpp"
#include "trace/format.hpp"

namespace lowtide::trace {

class Sink {
 public:
  virtual ~Sink() = default;
  /// Takes the header, and then one whole record a call.
  virtual void append(std::string_view bytes) = 0;
};

/// Encodes events. It leaves out a state or bounds that have not changed, and cuts texts and stacks
/// to the format's limits.
class Writer {
 public:
  Writer(Sink& sink, std::string_view source);

  std::uint32_t device(std::string_view name, bool addresses);
  /// Returns 0 once the trace has all the sites or frames that it can hold.
  std::uint32_t site(std::span<const Frame> frames);
  void at(std::uint64_t time);

  /// `tag` is kLive or kAllocate.
  void add_block(Tag tag, std::uint32_t device, std::uint64_t block, std::uint64_t size,
                 Origin origin);
  void free(std::uint32_t device, std::uint64_t block);
  void use(std::uint32_t device, std::uint64_t block, std::uint32_t stream);
  void state(std::uint32_t device, const MemoryState& state);
  void bounds(std::uint32_t device, const Bounds& bounds);
  void pressure(std::uint32_t device, std::uint64_t size);
  void failure(std::uint32_t device, std::uint64_t size, std::string_view message);
  /// Totals since the trace began.
  void spilling(std::uint32_t device, std::uint64_t bytes, std::uint64_t stalled_microseconds);
  void outside_pool(const OutsidePool& outside);
  /// Stages count from 1.
  std::uint64_t begin_stage(std::string_view name);
  void end_stage(std::uint64_t stage);
  void end();

 private:
  struct Device {
    std::uint64_t block = 0;
    std::array<std::uint64_t, kStateFields> state{};
    Bounds bounds;
  };

  template <typename... Fields>
  void put(Tag tag, const Fields&... fields);
  Device& select(std::uint32_t device);
  std::uint64_t step_to(std::uint32_t device, std::uint64_t block);

  Sink& sink_;
  std::vector<Device> devices_;
  std::uint32_t selected_ = 0;
  Origin origin_;
  std::optional<std::uint64_t> time_;
  std::uint64_t stages_ = 0;
  std::map<std::tuple<std::string, std::uint32_t, std::string>, std::uint64_t> frames_;
  std::map<std::vector<std::uint64_t>, std::uint32_t> sites_;
};

}  // namespace lowtide::trace
