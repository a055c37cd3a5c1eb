#include "backend/sim/sim_heaps.hpp"

namespace lowtide::sim {

SimHeaps::~SimHeaps() {
  for (const auto& [handle, range] : heaps_) device_.audit().report("heap", range, "leaked");
}

HeapTraits SimHeaps::heap_traits() const {
  const Spec& spec = device_.spec();
  return {.granule = spec.heap_granule,
          .max_size = spec.advertised_max_heap,
          .purgeable = spec.purgeable};
}

std::optional<Heap> SimHeaps::create(std::size_t size) {
  device_.begin_blocking_call(Call::kCreate);
  const LockGuard guard(lock_);
  const bool created = admits(size) && device_.memory().take(size);
  charge(Call::kCreate, created ? size : 0);
  if (!created) return std::nullopt;
  const Range range = device_.memory().new_addresses(size, device_.spec().heap_granule);
  const Heap heap{Memory::handle_of(range.begin), size,
                  device_.spec().heaps_have_addresses ? range.begin : 0};
  heaps_.emplace(heap.handle, range);
  device_.memory().map_heap(range);
  return heap;
}

void SimHeaps::destroy(const Heap& heap) noexcept {
  device_.begin_blocking_call(Call::kDestroy);
  const LockGuard guard(lock_);
  const std::optional<Range> range = check("destroy", heap);
  charge(Call::kDestroy, range ? range->size : 0);
  if (!range) return;
  device_.audit().check_not_capturing("destroy");
  device_.audit().check_unused("destroy", *range);
  device_.memory().unmap(*range);
  device_.memory().give_back(range->size);
  heaps_.erase(heap.handle);
}

void SimHeaps::set_purgeable(const Heap& heap, bool purgeable) noexcept {
  const LockGuard guard(lock_);
  const std::optional<Range> range = check("set_purgeable", heap);
  if (!range || !device_.spec().purgeable) return;
  charge(Call::kSetPurgeable, range->size);
  if (purgeable) {
    device_.audit().check_unused("set_purgeable", *range);
    device_.memory().unmap(*range);
  } else {
    device_.memory().map_heap(*range);
  }
}

void SimHeaps::charge(Call call, std::size_t bytes) {
  ++calls_;
  device_.meter().charge(call, bytes);
}

bool SimHeaps::admits(std::size_t size) {
  const Spec& spec = device_.spec();
  if (size == 0 || size % spec.heap_granule != 0) {
    device_.audit().report("create", {0, size}, "not whole granules");
    return false;
  }
  if (size > spec.advertised_max_heap) {
    device_.audit().report("create", {0, size}, "larger than advertised");
    return false;
  }
  return !device_.faults().strikes(Call::kCreate) && size <= spec.real_max_heap;
}

std::optional<Range> SimHeaps::check(std::string_view call, const Heap& heap) {
  const auto found = heaps_.find(heap.handle);
  if (found != heaps_.end() && found->second.size == heap.size) return found->second;
  device_.audit().report(call, {heap.address, heap.size}, "no such heap");
  return std::nullopt;
}

}  // namespace lowtide::sim
