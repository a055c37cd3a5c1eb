#include "lowtide/trace.hpp"

#include "trace/decoder.hpp"

namespace lowtide {

std::shared_ptr<Trace::Data> trace::scan(Content content) {
  using enum TraceEvent::Kind;
  auto data = std::make_shared<Trace::Data>();
  data->content = std::move(content);
  Decoder decoder(data->content, data.get());
  while (const TraceEvent* event = decoder.next()) {
    if (event->kind == kBeginStage || event->kind == kEndStage) continue;
    const Decoder::Device& now = decoder.device(event->device);
    TraceDevice& device = data->devices[event->device];
    ++device.events;
    device.peak_live = std::max(device.peak_live, now.live);
    if (event->kind == kAllocate) {
      ++device.allocations;
      device.fatal_request = 0;
    } else if (event->kind == kFailure) {
      ++device.failures;
      device.fatal_request = event->size;
    } else if (event->kind == kState) {
      device.peak_reserved = std::max(device.peak_reserved.value_or(0), now.state.reserved);
    }
  }
  data->content.size = decoder.offset();
  if (!data->complete) {
    data->assumptions.emplace_back(
        "The trace was cut off, as by a kill, or is still being written. This covers it up to the "
        "cut.");
  }
  return data;
}

Trace Trace::open(const std::string& path) {
  return Trace(trace::scan({.file = std::make_unique<trace::File>(path, O_RDONLY)}));
}

Trace Trace::from_bytes(std::string bytes) {
  return Trace(trace::scan({.bytes = std::move(bytes)}));
}

const std::string& Trace::source() const { return data_->source; }

const std::vector<TraceDevice>& Trace::devices() const { return data_->devices; }

bool Trace::timed() const { return data_->timed; }

std::optional<OutsidePool> Trace::outside_pool() const { return data_->outside_pool; }

const std::vector<std::string>& Trace::assumptions() const { return data_->assumptions; }

bool Trace::complete() const { return data_->complete; }

std::vector<Frame> Trace::frames(std::uint32_t site) const {
  std::vector<Frame> frames;
  if (site == 0 || site > data_->sites.size()) return frames;
  for (const std::uint32_t frame : data_->sites[site - 1]) frames.push_back(data_->frames[frame]);
  return frames;
}

struct TraceReader::State {
  explicit State(Trace kept) : trace(std::move(kept)), decoder(trace.data().content) {}

  Trace trace;
  trace::Decoder decoder;
};

TraceReader::TraceReader(Trace trace) : state_(std::make_unique<State>(std::move(trace))) {}

TraceReader::~TraceReader() = default;

const TraceEvent* TraceReader::next() { return state_->decoder.next(); }

}  // namespace lowtide
