#include "trace/player.hpp"

#include "pool/pool_core.hpp"
#include "trace/decoder.hpp"

namespace lowtide::trace {
namespace {

/// Each pair of a stream and a private pool has its own cache, which a miss must visit.
constexpr std::size_t kMaxLanes = 1024;
constexpr std::uint64_t kEventsPerReport = 1U << 15U;
/// The collector tells no longer pauses apart.
constexpr std::uint64_t kLongestPause = 600'000'000;

sim::Spec with_capacity(sim::Spec spec, std::size_t capacity) {
  spec.capacity = capacity;
  spec.ceiling = 1;
  return spec;
}

/// A replay is the same whatever `LOWTIDE_` variables are set.
Settings default_settings() {
  return {{"limit", "none"},
          {"high_watermark", "auto"},
          {"low_watermark", concat(Config{}.low_watermark)},
          {"idle_release", "off"},
          {"wait_timeout", "10"}};
}

}  // namespace

Player::Player(const Trace& trace, std::uint32_t device, const Model& model, std::size_t capacity,
               std::size_t step)
    : trace_(trace),
      index_(device),
      model_(model),
      capacity_(capacity),
      step_(step),
      device_(with_capacity(model.spec, capacity)),
      pool_(std::make_unique<PoolCore>(device_.backend(), default_settings(), device_.clock())) {}

void Player::play(const std::function<void(double)>& progress) {
  for (Block& block : blocks_) {
    if (!block.from_start) pool_.deallocate(std::exchange(block, {}).address);
  }
  time_ = 0;
  failures_ = 0;
  const Content& content = trace_.data().content;
  Decoder decoder(content);
  std::uint64_t count = 0;
  while (const TraceEvent* event = decoder.next()) {
    if (event->device == index_) apply(*event);
    if (++count % kEventsPerReport == 0) {
      progress(static_cast<double>(decoder.offset()) / static_cast<double>(content.size));
    }
  }
}

// The request is made where it was refused, because the exception then frees what the step held.
void Player::make_fatal_request() {
  const TraceDevice& device = trace_.devices()[index_];
  if (++failures_ != device.failures || device.fatal_request > kMaxReplayBytes) return;
  const auto usual = requests_.empty() ? std::pair(0U, 0U) : requests_.begin()->first;
  pool_.deallocate(allocate(device.fatal_request, {usual.first, usual.second}));
}

void Player::apply(const TraceEvent& event) {
  using enum TraceEvent::Kind;
  if (event.kind == kFree) {
    pool_.deallocate(std::exchange(blocks_[event.slot], {}).address);
  } else if (event.kind == kFailure) {
    make_fatal_request();
  } else if (event.kind == kAllocate || event.kind == kLive) {
    if (event.slot >= blocks_.size()) blocks_.resize(2 * std::size_t{event.slot});
    if (const std::uint64_t pause = event.time - std::exchange(time_, event.time); pause > 0) {
      device_.meter().advance(std::chrono::microseconds(std::min(pause, kLongestPause)));
    }
    // A block from the start that was never freed still has its slot, from the last repetition.
    Block& block = blocks_[event.slot];
    if (block.from_start && event.kind == kLive) return;
    if (block.from_start) pool_.deallocate(std::exchange(block, {}).address);
    block = {allocate(event.size, event.origin), event.kind == kLive};
  }
}

void* Player::allocate(std::size_t size, Origin origin) {
  const Request& request = request_for(origin);
  const bool plain = request.stream == nullptr && request.private_pool == PrivatePool::kNone;
  for (std::size_t raises = 0;; ++raises) {
    try {
      return plain ? pool_.allocate(size) : pool_.allocate(size, request);
    } catch (const OutOfMemory&) {
      if (step_ == 0) throw;
      // The steps lengthen for a request that lacks much, so that it takes few of them.
      device_.memory().set_capacity(capacity_ += step_ * (1 + raises / 8));
    }
  }
}

const Request& Player::request_for(Origin origin) {
  const auto [entry, fresh] = requests_.try_emplace({origin.stream, origin.pool});
  Request& request = entry->second;
  if (!fresh) return request;
  if (requests_.size() > kMaxLanes) {
    throw TraceError(concat("it has more than ", kMaxLanes,
                            " streams and private pools, the limit for a replay"));
  }
  if (model_.spec.streams != Streams::kNone) {
    std::shared_ptr<Stream>& stream = streams_[origin.stream];
    if (!stream) stream = device_.stream({.commits_anywhere = true});
    request.stream = stream.get();
  }
  if (origin.pool != 0) {
    PrivatePool& pool = private_pools_[origin.pool];
    if (pool == PrivatePool::kNone) pool = pool_.create_private_pool();
    request.private_pool = pool;
  }
  return request;
}

std::uint64_t Player::driver_calls() {
  std::uint64_t calls = 0;
  for (int index = 0; index <= static_cast<int>(sim::Call::kSetPurgeable); ++index) {
    const auto call = static_cast<sim::Call>(index);
    calls += model_.driver_calls[call] * device_.meter().count(call);
  }
  return calls;
}

}  // namespace lowtide::trace
