#include "pool/reclaim/rungs.hpp"

namespace lowtide {
namespace {

Progress spill(PoolCore& pool, PoolGuard& guard, Shortage& shortage, bool only_if_begun)
    REQUIRES(pool.lock) {
  Spilling* spilling = pool.spilling;
  if (spilling == nullptr || !guard.may_call_device()) return Progress::kNone;
  Spilling::Outcome outcome;
  guard.unlocked([&] { outcome = spilling->make_room(shortage.order.size, only_if_begun); });
  if (!only_if_begun) pool.spill_obstacle = std::move(outcome.obstacle);
  if (!outcome.freed) return Progress::kNone;
  shortage.spent_rungs = 0;
  return Progress::kSome;
}

}  // namespace

Progress go_on_spilling(PoolCore& pool, PoolGuard& guard, Shortage& shortage) {
  return spill(pool, guard, shortage, /*only_if_begun=*/true);
}

Progress begin_spilling(PoolCore& pool, PoolGuard& guard, Shortage& shortage) {
  return spill(pool, guard, shortage, /*only_if_begun=*/false);
}

}  // namespace lowtide
