#include "backend/metal/metal_backend.hpp"

#include <algorithm>
#include <utility>

#include "backend/metal/profile.hpp"

namespace lowtide::metal {
namespace {

/// The least that DeviceTraits allows.
constexpr std::size_t kMinAlignment = 64;

}  // namespace

MetalBackend::MetalBackend(Context& context, Memory memory, bool track_hazards,
                           std::unique_ptr<Backend> machine)
    : context_(context),
      memory_(memory),
      options_((memory == Memory::kShared ? kStorageShared : kStoragePrivate) |
               (track_hazards ? kHazardsTracked : kHazardsUntracked)),
      machine_(std::move(machine)),
      alignment_(std::max(kMinAlignment, requirements(1).align)),
      granule_(std::max(kGranule, alignment_)),
      max_length_(round_down(api_.max_buffer_length(context.device()), granule_)) {}

DeviceTraits MetalBackend::traits() const {
  const DeviceTraits host = machine_->traits();
  return {.name = memory_ == Memory::kShared ? "metal:0:shared" : "metal:0",
          .alignment = alignment_,
          .streams = Streams::kUnordered,
          .budget_lifetime = host.budget_lifetime,
          .budget_key = host.budget_key,
          .blocking = true};
}

// What the host's pools and other programs use makes the pool give up cache before the machine
// swaps. It is kept out of `used`, so that it can never make the pool refuse a request.
Budget MetalBackend::budget() {
  const std::size_t recommended = api_.recommended_working_set(context_.device());
  const std::size_t allocated = api_.current_allocated_size(context_.device());
  const Budget machine = machine_->budget();
  const std::size_t mark = std::min(scale(machine.capacity, machine_mark_), machine.strained_above);
  return {
      .capacity = recommended,
      .used = allocated,
      .ceiling = scale(recommended, kCeiling),
      .source = "Metal's recommended working set",
      .strained_above = machine.capacity == 0 ? SIZE_MAX : excess(allocated + mark, machine.used)};
}

// Someone who raises the mark accepts swapping. One who lowers it means this process's share.
void MetalBackend::configure(const Config& config) {
  machine_mark_ = std::max(config.low_watermark, Config{}.low_watermark);
}

HeapTraits MetalBackend::heap_traits() const {
  return {.granule = granule_, .max_size = max_length_, .purgeable = true};
}

std::optional<Heap> MetalBackend::create(std::size_t size) {
  const objc::AutoreleasePool pool;
  const auto descriptor = objc::Object::adopt(api_.new_object(api_.heap_descriptor_class));
  api_.set_type(descriptor.get(), HeapType::kPlacement);
  api_.set_resource_options(descriptor.get(), options_);
  api_.set_size(descriptor.get(), size);
  ++calls_;
  auto heap = objc::Object::adopt(api_.new_heap(context_.device(), descriptor.get()));
  if (!heap) return std::nullopt;
  auto made = std::make_unique<PlacementHeap>(std::move(heap), options_);
  made->make(Purgeability::kNonVolatile);  // Metal does not document a new heap's state.
  return Heap{.handle = to_address(made.release()), .size = size};
}

// NOLINTNEXTLINE(bugprone-exception-escape): with a heap, Metal is loaded already.
void MetalBackend::destroy(const Heap& heap) noexcept {
  const std::unique_ptr<PlacementHeap> doomed(&heap_of(heap.handle));
  ++calls_;
  // A completed command buffer may hold the heap for a while yet. An empty one costs nothing.
  if (context_.may_discard()) doomed->make(Purgeability::kEmpty);
}

// An idle heap holds nothing, so one that was purged is as good as new: its pages fault in again.
// NOLINTNEXTLINE(bugprone-exception-escape): likewise.
void MetalBackend::set_purgeable(const Heap& heap, bool purgeable) noexcept {
  ++calls_;
  const Purgeability state = purgeable ? Purgeability::kVolatile : Purgeability::kNonVolatile;
  if (heap_of(heap.handle).make(state) == Purgeability::kEmpty) ++context_.purged_heaps;
}

}  // namespace lowtide::metal
