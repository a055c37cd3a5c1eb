// The two ways to place a block that cost nobody anything: in the cache, and in new memory.
#pragma once

#include "pool/pool_guard.hpp"

namespace lowtide {

/// A quick search of the free memory. Returns 0 if none fits.
Address place_in_cache(PoolCore& pool, const PoolGuard& guard, const Order& order)
    REQUIRES(pool.lock);

/// Whether a live block is large enough that moving its pages beats copying them.
bool worth_moving(BlockSize size);

/// Takes in what the streams have finished with, searches all free memory, and then has the store
/// grow or move pages. Returns 0 if there is no room. The store may drop the lock meanwhile.
///
/// A block that is `growing` does so in place, or else by moving its pages if it is worth that.
Address place_or_grow(PoolCore& pool, const PoolGuard& guard, const Order& order)
    REQUIRES(pool.lock);

}  // namespace lowtide
