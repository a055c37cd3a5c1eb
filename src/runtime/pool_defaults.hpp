#pragma once

#include "lowtide/pool_defaults.hpp"
#include "runtime/shared_pools.hpp"

namespace lowtide {

/// Changes those of the settings that nobody has set for the pool. It calls nobody back.
void configure_unless_set(Pool& pool, Settings settings);

// For a new pool, before its first block. Later defaults reach it once it is published.

/// Throws InvalidArgument if the pool refuses one.
void apply_default_settings(CudaPool& made) REQUIRES(shared_lock);
/// Subscribes the shared callbacks, and calls the visitors.
void apply_default_callbacks(CudaPool& made) REQUIRES(shared_lock);

}  // namespace lowtide
