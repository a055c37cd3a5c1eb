#pragma once

#include "backend/host/host_backend.hpp"
#include "lowtide/lowtide.hpp"
#include "pool/pool_core.hpp"
#include "support/strict_system.hpp"

namespace lowtide::test {

inline host::SystemFacts native_facts() { return host::native_system()->facts(); }

/// A machine with room to spare, whatever this one has.
inline Budget roomy_budget() { return {.capacity = kTiB}; }

/// A host pool on a StrictSystem. Its clock stands still, so nothing is released unasked.
class TestPool : public Pool {
 public:
  explicit TestPool(
      const host::SystemFacts& facts = native_facts(), const Settings& settings = {},
      host::BudgetReader budget = roomy_budget, Clock clock = [] { return Time{}; })
      : TestPool(new StrictSystem(facts), settings, std::move(budget), std::move(clock)) {}

  [[nodiscard]] StrictSystem& system() const { return *system_; }

 private:
  TestPool(StrictSystem* system, const Settings& settings, host::BudgetReader budget, Clock clock)
      : Pool(std::make_unique<PoolCore>(
            std::make_unique<host::HostBackend>(std::unique_ptr<host::System>(system),
                                                std::move(budget)),
            settings, std::move(clock))),
        system_(system) {}

  StrictSystem* system_;
};

}  // namespace lowtide::test
