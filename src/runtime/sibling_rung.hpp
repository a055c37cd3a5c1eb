#pragma once

#include "pool/pool_guard.hpp"

namespace lowtide {

/// The rung that empties the caches of the process's other pools on the same budget.
Progress draw_on_siblings(PoolCore& pool, PoolGuard& guard, Shortage& shortage) REQUIRES(pool.lock);

}  // namespace lowtide
