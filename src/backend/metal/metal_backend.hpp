#pragma once

#include <memory>

#include "backend/backend.hpp"
#include "backend/metal/context.hpp"
#include "backend/metal/placement_heap.hpp"

namespace lowtide::metal {

/// One kind of a device's memory, in placement heaps.
class MetalBackend final : public Backend, public HeapDriver {
 public:
  /// `machine` is a back end of the host, whose memory the GPU shares. Only its budget is read.
  MetalBackend(Context& context, Memory memory, bool track_hazards,
               std::unique_ptr<Backend> machine);

  [[nodiscard]] DeviceTraits traits() const override;
  Budget budget() override;
  HeapDriver* heaps() override { return this; }
  [[nodiscard]] std::uint64_t system_calls() const override { return calls_; }
  void configure(const Config& config) override;

  [[nodiscard]] HeapTraits heap_traits() const override;
  std::optional<Heap> create(std::size_t size) override;
  void destroy(const Heap& heap) noexcept override;
  void set_purgeable(const Heap& heap, bool purgeable) noexcept override;

  // These need no lock.

  [[nodiscard]] std::size_t alignment() const { return alignment_; }
  [[nodiscard]] std::size_t max_length() const { return max_length_; }
  /// What a buffer takes up in a heap.
  [[nodiscard]] SizeAndAlign requirements(std::size_t length) const {
    return api_.buffer_size_and_align(context_.device(), length, options_);
  }
  [[nodiscard]] static PlacementHeap& heap_of(std::uint64_t handle) {
    return *static_cast<PlacementHeap*>(to_pointer(handle));
  }

 private:
  const Api& api_ = Api::get();
  Context& context_;
  Memory memory_;
  ResourceOptions options_;
  std::unique_ptr<Backend> machine_;
  std::size_t alignment_;
  std::size_t granule_;
  std::size_t max_length_;
  /// The fraction of the machine's memory beyond which the pool is under pressure.
  double machine_mark_ = Config{}.low_watermark;
  std::atomic<std::uint64_t> calls_ = 0;
};

}  // namespace lowtide::metal
