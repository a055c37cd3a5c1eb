#include "backend/sim/device.hpp"

#include "backend/sim/sim_heaps.hpp"
#include "backend/sim/sim_pages.hpp"

namespace lowtide::sim {
namespace {

class SimBackend final : public Backend {
 public:
  explicit SimBackend(Device& device) : device_(device), pages_(device), heaps_(device) {}

  [[nodiscard]] DeviceTraits traits() const override {
    const Spec& spec = device_.spec();
    return {.name = spec.name,
            .alignment = spec.alignment,
            .streams = spec.streams,
            .budget_lifetime = spec.budget_lifetime,
            .budget_key = &device_,
            .blocking = spec.blocking};
  }

  Budget budget() override {
    device_.meter().charge(Call::kBudget);
    return device_.memory().budget();
  }

  PageDriver* pages() override { return device_.spec().paged ? &pages_ : nullptr; }
  HeapDriver* heaps() override { return device_.spec().heaped ? &heaps_ : nullptr; }
  Stream* all_work() override { return device_.spec().blocking ? &device_.all_work() : nullptr; }
  [[nodiscard]] std::uint64_t system_calls() const override {
    return pages_.calls() + heaps_.calls();
  }

 private:
  Device& device_;
  SimPages pages_;
  SimHeaps heaps_;
};

}  // namespace

void Device::begin_blocking_call(Call call) {
  if (!spec_.blocking) return;
  if (held_ranks::contains(Rank::kPool)) audit_.report("a blocking call", "a pool is locked");
  if (hook_) hook_(call);
}

std::unique_ptr<Backend> Device::backend() { return std::make_unique<SimBackend>(*this); }

}  // namespace lowtide::sim
