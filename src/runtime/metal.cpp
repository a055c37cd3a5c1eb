#include "lowtide/metal.hpp"

#include <algorithm>
#include <bit>
#include <tuple>
#include <utility>

#include "backend/host/host_backend.hpp"
#include "backend/metal/metal_backend.hpp"
#include "pool/pool_core.hpp"

namespace lowtide::metal {
namespace {

OutOfMemory refusal(const Pool& pool, std::size_t size, std::string_view cause) {
  return OutOfMemory(concat("lowtide: ", pool.device(), " is out of memory. A request for ",
                            format_bytes(size), " ", cause));
}

}  // namespace

struct Device::State {
  /// A pool, and the back end that it owns.
  struct Kind {
    Kind(Context& context, Memory memory, const Options& options)
        : Kind(std::make_unique<MetalBackend>(context, memory, options.track_hazards,
                                              std::make_unique<host::HostBackend>()),
               options.settings) {}
    Kind(std::unique_ptr<MetalBackend> owned, const Settings& settings)
        : backend(*owned), pool(std::make_unique<PoolCore>(std::move(owned), settings)) {}

    MetalBackend& backend;
    Pool pool;
  };

  State(const Options& options, const Handles& handles)
      : context(handles),
        local(context, Memory::kPrivate, options),
        shared(context, Memory::kShared, options) {}

  Kind& of(Memory memory) { return memory == Memory::kShared ? shared : local; }

  Context context;
  Kind local;
  Kind shared;
};

Device::Device(const Options& options, const Handles& handles)
    : state_(std::make_unique<State>(options, handles)) {}

Device::~Device() {
  if (PoolCore::of(state_->local.pool).orphaned()) {
    std::ignore = state_.release();  // Destroying it would call the dead driver.
    return;
  }
  state_->context.begin_closing();
}

Handles Device::handles() const noexcept {
  return {state_->context.device(), state_->context.queue()};
}

Pool& Device::pool(Memory memory) const noexcept { return state_->of(memory).pool; }

Buffer Device::allocate(Memory memory, std::size_t size, Request request) {
  if (size == 0) return {};
  State::Kind& kind = state_->of(memory);
  if (size > kind.backend.max_length()) {
    throw refusal(kind.pool, size,
                  concat("is over Metal's maximum buffer length of ",
                         format_bytes(kind.backend.max_length()), ". Split it."));
  }
  const SizeAndAlign needs = kind.backend.requirements(size);
  // An alignment that is no power of two is left for the pool to refuse.
  if (std::popcount(request.alignment) <= 1) {
    request.alignment = std::max(request.alignment, needs.align);
  }
  // Where the pool's own rounding is enough, its statistics get the size as it was requested.
  const bool rounding_suffices = round_up(size, kind.backend.alignment()) >= needs.size;
  lowtide::Buffer block(kind.pool, rounding_suffices ? size : needs.size, request);

  const Location location = kind.pool.locate(block.data());
  PlacementHeap& heap = MetalBackend::heap_of(location.heap);
  PlacedBuffer placed = heap.place(location.offset, needs.size, size);
  if (placed.buffer == nullptr) {
    // Metal caps the number of buffers, and idle heaps keep theirs.
    state_->local.pool.empty_cache();
    state_->shared.pool.empty_cache();
    placed = heap.place(location.offset, needs.size, size);
  }
  if (placed.buffer == nullptr) {
    throw refusal(kind.pool, size,
                  "fits, but Metal makes no more buffers. Keep fewer alive, or join small ones.");
  }
  return {std::move(block), placed.buffer, placed.contents, size};
}

std::shared_ptr<CommandStream> Device::create_stream(StreamHooks hooks) {
  return state_->context.create_stream(std::move(hooks));
}

std::uint64_t Device::purged_heaps() const noexcept { return state_->context.purged_heaps; }

}  // namespace lowtide::metal
