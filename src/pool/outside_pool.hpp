// Tells a host pool's tracers how much of the process's memory is not the pool's.
#pragma once

#include "pool/pool_core.hpp"

namespace lowtide {

/// It walks the process's page tables. It does nothing for another kind of pool.
void trace_outside_pool(PoolCore& pool) noexcept EXCLUDES(pool.lock);

/// The same, if that memory seems to have changed. Returns how soon to call it again.
Duration follow_outside_pool(PoolCore& pool) EXCLUDES(pool.lock);

}  // namespace lowtide
