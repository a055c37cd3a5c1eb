#include "trace/writer.hpp"

#include <algorithm>
#include <utility>

#include "base/text.hpp"

namespace lowtide::trace {
namespace {

char* encode(char* at, std::uint64_t number) {
  for (; number >= 0x80; number >>= 7U) *at++ = static_cast<char>(number | 0x80U);
  *at++ = static_cast<char>(number);
  return at;
}

char* encode(char* at, std::string_view text) {
  text = text.substr(0, kMaxText);
  return std::ranges::copy(text, encode(at, text.size())).out;
}

char* encode(char* at, std::span<const std::uint64_t> numbers) {
  for (const std::uint64_t number : numbers) at = encode(at, number);
  return at;
}

std::uint64_t optional(std::optional<std::uint64_t> value) { return value ? *value + 1 : 0; }

}  // namespace

template <typename... Fields>
void Writer::put(Tag tag, const Fields&... fields) {
  std::array<char, kMaxRecord> record;
  char* at = record.data();
  *at++ = static_cast<char>(tag);
  ((at = encode(at, fields)), ...);
  sink_.append({record.data(), at});
}

Writer::Writer(Sink& sink, std::string_view source) : sink_(sink) {
  std::string header(Trace::kMagic);
  for (unsigned shift = 0; shift < 32; shift += 8) header += static_cast<char>(kVersion >> shift);
  sink_.append(header);
  put(Tag::kSource, source);
}

std::uint32_t Writer::device(std::string_view name, bool addresses) {
  if (devices_.size() == kMaxDevices) {
    throw TraceError(concat("it has more than ", kMaxDevices, " devices, the limit"));
  }
  devices_.emplace_back();
  put(Tag::kDevice, name, addresses ? 1U : 0U);
  return static_cast<std::uint32_t>(devices_.size() - 1);
}

std::uint32_t Writer::site(std::span<const Frame> frames) {
  const bool full = std::max(sites_.size(), frames_.size() + kMaxSiteFrames) >= kMaxDefinitions;
  if (frames.empty() || full) return 0;
  std::vector<std::uint64_t> numbers;
  for (const auto& [file, line, function] : frames.first(std::min(frames.size(), kMaxSiteFrames))) {
    const auto [known, fresh] = frames_.try_emplace({file, line, function}, frames_.size());
    if (fresh) put(Tag::kFrame, std::string_view(file), line, std::string_view(function));
    numbers.push_back(known->second);
  }
  const auto [known, fresh] = sites_.try_emplace(numbers, sites_.size() + 1);
  if (fresh) put(Tag::kSite, numbers.size(), std::span<const std::uint64_t>(numbers));
  return known->second;
}

void Writer::at(std::uint64_t time) {
  if (time_ && time <= *time_) return;
  put(Tag::kTime, time - time_.value_or(0));
  time_ = time;
}

Writer::Device& Writer::select(std::uint32_t device) {
  if (device >= devices_.size()) throw TraceError(concat("it has no device ", device));
  if (std::exchange(selected_, device) != device) put(Tag::kSelect, device);
  return devices_[device];
}

std::uint64_t Writer::step_to(std::uint32_t device, std::uint64_t block) {
  return zigzag(block - std::exchange(select(device).block, block));
}

void Writer::add_block(Tag tag, std::uint32_t device, std::uint64_t block, std::uint64_t size,
                       Origin origin) {
  if (std::exchange(origin_, origin) != origin) {
    put(Tag::kOrigin, origin.stream, origin.pool, origin.site);
  }
  put(tag, step_to(device, block), size);
}

void Writer::free(std::uint32_t device, std::uint64_t block) {
  put(Tag::kFree, step_to(device, block));
}

void Writer::use(std::uint32_t device, std::uint64_t block, std::uint32_t stream) {
  put(Tag::kUse, step_to(device, block), stream);
}

void Writer::state(std::uint32_t device, const MemoryState& state) {
  const std::array now = {state.reserved, state.pending, state.held, optional(state.cached)};
  const auto before = std::exchange(select(device).state, now);
  std::array<std::uint64_t, kStateFields> steps{};
  std::size_t count = 0;
  unsigned changed = 0;
  for (std::size_t field = 0; field < kStateFields; ++field) {
    if (now[field] == before[field]) continue;
    changed |= 1U << field;
    steps[count++] = zigzag(now[field] - before[field]);
  }
  if (count > 0) put(Tag::kState, changed, std::span<const std::uint64_t>(steps).first(count));
}

void Writer::bounds(std::uint32_t device, const Bounds& bounds) {
  if (std::exchange(select(device).bounds, bounds) == bounds) return;
  put(Tag::kBounds, bounds.capacity, bounds.limit, bounds.low_watermark, bounds.high_watermark,
      optional(bounds.outside));
}

void Writer::pressure(std::uint32_t device, std::uint64_t size) {
  select(device);
  put(Tag::kPressure, size);
}

void Writer::failure(std::uint32_t device, std::uint64_t size, std::string_view message) {
  select(device);
  put(Tag::kFailure, size, message);
}

void Writer::spilling(std::uint32_t device, std::uint64_t bytes,
                      std::uint64_t stalled_microseconds) {
  select(device);
  put(Tag::kSpilling, bytes, stalled_microseconds);
}

void Writer::outside_pool(const OutsidePool& outside) {
  put(Tag::kOutsidePool, outside.mapped_files, outside.other);
}

std::uint64_t Writer::begin_stage(std::string_view name) {
  put(Tag::kBeginStage, name);
  return ++stages_;
}

void Writer::end_stage(std::uint64_t stage) { put(Tag::kEndStage, stages_ - stage); }

void Writer::end() { put(Tag::kEnd); }

}  // namespace lowtide::trace
