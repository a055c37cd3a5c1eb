#include <utility>

#include "trace/decoder.hpp"
#include "trace/writer.hpp"

namespace lowtide {

struct TraceBuilder::State final : trace::Sink {
  explicit State(std::string_view source) : writer(*this, source) {}
  void append(std::string_view record) override { bytes += record; }

  std::string bytes;
  trace::Writer writer;
  std::vector<std::string> assumptions;
};

TraceBuilder::TraceBuilder(std::string_view source) : state_(std::make_unique<State>(source)) {}

TraceBuilder::~TraceBuilder() = default;

std::uint32_t TraceBuilder::device(std::string_view name, bool addresses) {
  return state_->writer.device(name, addresses);
}

std::uint32_t TraceBuilder::site(std::span<const Frame> frames) {
  return state_->writer.site(frames);
}

void TraceBuilder::at(std::uint64_t time) { state_->writer.at(time); }

void TraceBuilder::live_from_start(std::uint32_t device, std::uint64_t block, std::uint64_t size,
                                   Origin origin) {
  state_->writer.add_block(trace::Tag::kLive, device, block, size, origin);
}

void TraceBuilder::allocate(std::uint32_t device, std::uint64_t block, std::uint64_t size,
                            Origin origin) {
  state_->writer.add_block(trace::Tag::kAllocate, device, block, size, origin);
}

void TraceBuilder::free(std::uint32_t device, std::uint64_t block) {
  state_->writer.free(device, block);
}

void TraceBuilder::state(std::uint32_t device, const MemoryState& state) {
  state_->writer.state(device, state);
}

void TraceBuilder::bounds(std::uint32_t device, const Bounds& bounds) {
  state_->writer.bounds(device, bounds);
}

void TraceBuilder::failure(std::uint32_t device, std::uint64_t size, std::string_view message) {
  state_->writer.failure(device, size, message);
}

std::uint64_t TraceBuilder::begin_stage(std::string_view name) {
  return state_->writer.begin_stage(name);
}

void TraceBuilder::end_stage(std::uint64_t stage) { state_->writer.end_stage(stage); }

void TraceBuilder::assume(std::string_view sentence) { state_->assumptions.emplace_back(sentence); }

Trace TraceBuilder::finish() {
  state_->writer.end();
  std::shared_ptr<Trace::Data> data = trace::scan({.bytes = std::exchange(state_->bytes, {})});
  data->assumptions = std::exchange(state_->assumptions, {});
  return Trace(std::move(data));
}

}  // namespace lowtide
