#pragma once

#include <chrono>
#include <memory>
#include <utility>

#include "backend/backend.hpp"
#include "backend/host/host_pages.hpp"
#include "backend/host/system.hpp"

namespace lowtide::host {

inline constexpr const char* kDeviceName = "cpu";

class HostBackend final : public Backend {
 public:
  explicit HostBackend(std::unique_ptr<System> system = native_system(),
                       BudgetReader read_budget = native_budget())
      : system_(std::move(system)), pages_(*system_), read_budget_(std::move(read_budget)) {}

  [[nodiscard]] DeviceTraits traits() const override {
    return {.name = kDeviceName,
            .alignment = kAlignment,
            .host = true,
            .budget_lifetime = kBudgetLifetime,
            .budget_key = &kBudgetKey,
            .memory = std::string(kHostMemory)};
  }
  Budget budget() override { return read_budget_(); }
  PageDriver* pages() override { return &pages_; }
  [[nodiscard]] std::uint64_t system_calls() const override { return system_->calls(); }
  void configure(const Config& config) override { pages_.configure(config); }

 private:
  /// A cache line, the widest vector register, and what PyTorch promises its kernels.
  static constexpr std::size_t kAlignment = 64;
  /// A reading takes tens of microseconds, so this keeps its share of the time near a thousandth.
  static constexpr std::chrono::milliseconds kBudgetLifetime{50};
  static constexpr char kBudgetKey = 0;

  std::unique_ptr<System> system_;
  HostPages pages_;
  BudgetReader read_budget_;
};

}  // namespace lowtide::host
