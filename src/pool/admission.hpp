#pragma once

#include "pool/pool_guard.hpp"

namespace lowtide {

/// Grants the pool's waiting reservations, in order, as far as they fit and it is their turn.
void admit_waiting(PoolCore& pool, const PoolGuard& guard) REQUIRES(pool.lock);

}  // namespace lowtide
