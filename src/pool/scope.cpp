#include "lowtide/scope.hpp"

#include "pool/pool_core.hpp"

namespace lowtide {

PeakScope::PeakScope(Pool& pool) : pool_(&pool), record_(std::make_unique<ScopeRecord>()) {
  PoolCore& core = PoolCore::of(pool);
  const LockGuard guard(core.lock);
  core.ledger.open(*record_);
}

PeakScope::~PeakScope() { close(); }

ScopeFigures PeakScope::figures() {
  if (pool_ == nullptr) return record_->figures;
  PoolCore& core = PoolCore::of(*pool_);
  const LockGuard guard(core.lock);
  core.ledger.update(*record_);
  return record_->figures;
}

ScopeFigures PeakScope::close() noexcept {
  if (pool_ == nullptr) return record_->figures;
  PoolCore& core = PoolCore::of(*std::exchange(pool_, nullptr));
  const LockGuard guard(core.lock);
  core.ledger.close(*record_);
  return record_->figures;
}

}  // namespace lowtide
