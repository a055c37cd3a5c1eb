#include "trace/decoder.hpp"

namespace lowtide::trace {
namespace {

/// At this many looks outside the pool, every other one is dropped.
constexpr std::size_t kMaxLooks = 4096;

std::optional<std::uint64_t> from_optional(std::uint64_t number) {
  return number == 0 ? std::nullopt : std::optional(number - 1);
}

}  // namespace

Decoder::Decoder(const Content& content, Trace::Data* notes) : input_(content), notes_(notes) {
  if (!input_.load()) throw TraceError("it is empty");
  try {
    read_header();
  } catch (const Input::Cut&) {
    throw TraceError("it is truncated: it ends inside the header of a lowtide trace");
  }
  offset_ = input_.offset();
}

void Decoder::read_header() {
  for (const char expected : Trace::kMagic) {
    if (input_.bytes(1).front() != expected) throw TraceError("it is not a lowtide trace");
  }
  std::uint32_t version = 0;
  for (unsigned shift = 0; shift < 32; shift += 8) version |= std::uint32_t{input_.byte()} << shift;
  if (version == 0) input_.refuse("its version is 0");
  if (version > kVersion) {
    throw TraceError(concat("its format, version ", version, ", is newer than this lowtide reads (",
                            kVersion, "). Upgrade lowtide"));
  }
}

const TraceEvent* Decoder::next() {
  try {
    while (!ended_ && input_.load()) {
      const auto tag = static_cast<Tag>(input_.byte());
      if (tag == Tag::kUnwritten) break;
      const bool is_event = read(tag);
      offset_ = input_.offset();
      if (is_event) return &event_;
    }
  } catch (const Input::Cut&) {  // NOLINT(bugprone-empty-catch): all before the cut stands.
  }
  ended_ = true;
  return nullptr;
}

bool Decoder::read(Tag tag) {
  switch (tag) {
    case Tag::kLive:
      read_block(Kind::kLive);
      return true;
    case Tag::kAllocate:
      read_block(Kind::kAllocate);
      return true;
    case Tag::kFree:
      read_block(Kind::kFree);
      return true;
    case Tag::kUse:
      read_block(Kind::kUse);
      event_.origin.stream = input_.number(UINT32_MAX, "a stream");
      return true;
    case Tag::kState:
      read_state();
      return true;
    case Tag::kBounds:
      read_bounds();
      return true;
    case Tag::kPressure:
    case Tag::kFailure:
      begin(tag == Tag::kFailure ? Kind::kFailure : Kind::kPressure);
      event_.size = input_.number();
      if (tag == Tag::kFailure) event_.text = input_.text();
      return true;
    case Tag::kBeginStage:
      read_stage(Kind::kBeginStage);
      return true;
    case Tag::kEndStage:
      // A program may end a stage twice, or one that began before the recording.
      read_stage(Kind::kEndStage);
      return event_.block != 0;
    case Tag::kSelect:
      selected_ = input_.number(UINT32_MAX, "a device");
      return false;
    case Tag::kTime:
      event_.time += input_.number(kMaxBytes - event_.time, "a step in time");
      if (notes_ != nullptr) notes_->timed = true;
      return false;
    case Tag::kOrigin:
      origin_ = {input_.number(UINT32_MAX, "a stream"), input_.number(UINT32_MAX, "a pool"),
                 input_.number(sites_, "a site's number")};
      return false;
    case Tag::kOutsidePool:
      read_outside_pool();
      return false;
    case Tag::kSpilling:
      read_spilling();
      return false;
    default:
      read_definition(tag);
      return false;
  }
}

void Decoder::read_definition(Tag tag) {
  const auto count = [&](std::size_t so_far, std::size_t most, const char* what) {
    if (so_far == most) throw TraceError(concat("it has more than ", most, what, ", the limit"));
  };
  if (tag == Tag::kSource) {
    const std::string_view source = input_.text();
    if (notes_ != nullptr) notes_->source = source;
  } else if (tag == Tag::kDevice) {
    count(devices_.size(), kMaxDevices, " devices");
    TraceDevice device{std::string(input_.text()), input_.number() != 0};
    devices_.emplace_back();
    if (notes_ != nullptr) notes_->devices.push_back(std::move(device));
  } else if (tag == Tag::kFrame) {
    count(frames_++, kMaxDefinitions, " frames");
    Frame frame{std::string(input_.text()), input_.number(UINT32_MAX, "a line"),
                std::string(input_.text())};
    if (notes_ != nullptr) notes_->frames.push_back(std::move(frame));
  } else if (tag == Tag::kSite) {
    count(sites_++, kMaxDefinitions, " call sites");
    std::vector<std::uint32_t> site(input_.number(kMaxSiteFrames, "a site's depth"));
    if (frames_ == 0) input_.refuse("a site comes before any frame");
    for (std::uint32_t& frame : site) frame = input_.number(frames_ - 1, "a frame's number");
    if (notes_ != nullptr) notes_->sites.push_back(std::move(site));
  } else if (tag == Tag::kEnd) {
    ended_ = true;
    if (notes_ != nullptr) notes_->complete = true;
  } else {
    input_.refuse(concat("no record has the tag ", static_cast<int>(tag)));
  }
}

Decoder::Device& Decoder::begin(Kind kind) {
  if (selected_ >= devices_.size()) input_.refuse("an event's device is not defined");
  event_ = {.kind = kind, .device = selected_, .time = event_.time};
  return devices_[selected_];
}

void Decoder::read_block(Kind kind) {
  Device& device = begin(kind);
  const std::uint64_t name = event_.block = device.last_block += unzigzag(input_.number());
  if (kind == Kind::kLive || kind == Kind::kAllocate) {
    const std::uint64_t size = input_.number(kMaxBlockSize, "a block's size");
    event_.slot = device.blocks.add(name, size, origin_);
    if (event_.slot == LiveBlocks::kNone) input_.refuse("a live block is allocated again");
    if (device.live += size; device.live > kMaxBytes) input_.refuse("too many bytes are live");
  } else {
    event_.slot = kind == Kind::kFree ? device.blocks.remove(name) : device.blocks.find(name);
    if (event_.slot == LiveBlocks::kNone) input_.refuse("an event names no live block");
  }
  event_.size = device.blocks[event_.slot].size;
  event_.origin = device.blocks[event_.slot].origin;
  if (kind == Kind::kFree) device.live -= event_.size;
}

void Decoder::read_state() {
  MemoryState& state = begin(Kind::kState).state;
  std::array fields = {state.reserved, state.pending, state.held,
                       state.cached ? *state.cached + 1 : 0};
  const unsigned changed = input_.number((1U << kStateFields) - 1, "a state's mask");
  for (std::size_t field = 0; field < kStateFields; ++field) {
    if ((changed >> field & 1U) != 0) fields[field] += unzigzag(input_.number());
    if (fields[field] > kMaxBytes) input_.refuse("a state is out of range");
  }
  state = {fields[0], fields[1], fields[2], from_optional(fields[3])};
}

void Decoder::read_bounds() {
  const auto next = [&] { return input_.number(kMaxBytes, "a bound"); };
  const Bounds bounds{next(), next(), next(), next(), from_optional(next())};
  begin(Kind::kBounds).bounds = bounds;
}

void Decoder::read_spilling() {
  const std::uint64_t bytes = input_.number(kMaxBytes, "the bytes spilled");
  const std::uint64_t microseconds = input_.number(kMaxBytes, "the time stalled");
  if (notes_ == nullptr) return;
  if (selected_ >= notes_->devices.size()) input_.refuse("spilling is on an unknown device");
  notes_->devices[selected_].spilled = bytes;
  notes_->devices[selected_].stalled_seconds = static_cast<double>(microseconds) / 1e6;
}

void Decoder::read_outside_pool() {
  const auto next = [&] { return input_.number(kMaxBytes, "the memory outside the pool"); };
  const OutsidePool outside{next(), next()};
  if (notes_ == nullptr) return;
  if (outside.total() >= notes_->outside_pool.value_or(outside).total()) {
    notes_->outside_pool = outside;
  }
  if (looks_++ % look_stride_ != 0) return;
  std::vector<OutsideLook>& looks = notes_->outside_looks;
  looks.push_back({.time = event_.time, .other = outside.other});
  for (const TraceDevice& device : notes_->devices) looks.back().allocations += device.allocations;
  if (looks.size() == kMaxLooks) {
    for (std::size_t index = 0; index < kMaxLooks / 2; ++index) looks[index] = looks[2 * index];
    looks.resize(kMaxLooks / 2);
    look_stride_ *= 2;
  }
}

void Decoder::read_stage(Kind kind) {
  event_ = {.kind = kind, .time = event_.time};
  if (kind == Kind::kBeginStage) {
    event_.text = input_.text();
    event_.block = ++stages_;
    if (open_stages_.size() < kMaxOpenStages) open_stages_.emplace(stages_, event_.text);
  } else if (auto stage = open_stages_.extract(stages_ - input_.number())) {
    event_.block = stage.key();
    event_.text = ended_stage_ = std::move(stage.mapped());
  }
}

}  // namespace lowtide::trace
