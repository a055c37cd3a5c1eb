#pragma once

#include <cstdint>
#include <random>
#include <set>

#include "backend/sim/spec.hpp"
#include "base/lock.hpp"

namespace lowtide::sim {

/// Injects failures into the calls that can report one: reserve, back, release, move, create and
/// wait. Thread-safe.
class Faults {
 public:
  /// With kBack, the device advertises pages but cannot map them.
  void fail_always(Call call) {
    const LockGuard guard(lock_);
    plans_[call].always = true;
  }

  /// Counts from now: 1 is the next such call.
  void fail_nth(Call call, std::uint64_t n) {
    const LockGuard guard(lock_);
    plans_[call].due.insert(plans_[call].seen + n);
  }

  void fail_randomly(Call call, double rate, std::uint32_t seed) {
    const LockGuard guard(lock_);
    plans_[call].rate = rate;
    plans_[call].random.seed(seed);
  }

  void clear() {
    const LockGuard guard(lock_);
    plans_ = {};
  }

  /// Decides one call. Of its `units`, how many succeed: a passing failure strikes halfway.
  std::size_t allow(Call call, std::size_t units) {
    const LockGuard guard(lock_);
    Plan& plan = plans_[call];
    const bool due = plan.due.erase(++plan.seen) != 0;
    // The engine's output is standard, unlike that of the distributions.
    const bool unlucky = plan.rate > 0 && static_cast<double>(plan.random()) < plan.rate * 0x1p32;
    if (plan.always) return 0;
    return due || unlucky ? units / 2 : units;
  }

  /// Decides one call that succeeds whole or not at all.
  bool strikes(Call call) { return allow(call, 1) == 0; }

 private:
  // NOLINTNEXTLINE(bugprone-random-generator-seed): failures must repeat.
  struct Plan {
    bool always = false;
    std::uint64_t seen = 0;
    std::set<std::uint64_t> due;
    double rate = 0;
    std::mt19937 random;
  };

  Lock lock_{Rank::kLeaf};
  ByCall<Plan> plans_ GUARDED_BY(lock_);
};

}  // namespace lowtide::sim
