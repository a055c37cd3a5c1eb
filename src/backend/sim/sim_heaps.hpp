#pragma once

#include <map>
#include <optional>
#include <string_view>

#include "backend/sim/device.hpp"

namespace lowtide::sim {

/// A call with a wrong size or heap is reported to the audit, and changes nothing.
class SimHeaps final : public HeapDriver {
 public:
  explicit SimHeaps(Device& device) : device_(device) {}
  ~SimHeaps() override;

  SimHeaps(const SimHeaps&) = delete;
  SimHeaps& operator=(const SimHeaps&) = delete;

  [[nodiscard]] HeapTraits heap_traits() const override;
  std::optional<Heap> create(std::size_t size) override;
  void destroy(const Heap& heap) noexcept override;
  void set_purgeable(const Heap& heap, bool purgeable) noexcept override;

  [[nodiscard]] std::uint64_t calls() const { return calls_; }

 private:
  void charge(Call call, std::size_t bytes);
  bool admits(std::size_t size);
  /// The heap's addresses, if it is one of this driver's and still exists.
  std::optional<Range> check(std::string_view call, const Heap& heap) REQUIRES(lock_);

  Device& device_;
  Lock lock_{Rank::kDriver};
  std::map<std::uint64_t, Range> heaps_ GUARDED_BY(lock_);  // By handle.
  std::atomic<std::uint64_t> calls_ = 0;
};

}  // namespace lowtide::sim
