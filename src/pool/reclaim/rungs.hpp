// The rungs that every pool's ladder has, cheapest first.
#pragma once

#include "pool/pool_guard.hpp"

namespace lowtide {

/// Waits are short, since another stream or thread may free enough in the meantime.
inline constexpr Duration kWaitSlice = std::chrono::milliseconds(10);
/// Every call of a stream uses up some of the timeout, so a climb ends whatever a stream does.
inline constexpr Duration kLeastCharge = std::chrono::microseconds(100);

/// Commits or waits for one stream that has pending memory. `pool` may be a sibling of the pool
/// that is short.
Progress wait_for_streams(PoolCore& pool, PoolGuard& guard, Shortage& shortage) REQUIRES(pool.lock);

/// Lets other threads finish growing or releasing: until then their memory is of use to nobody.
Progress wait_for_driver_calls(PoolCore& pool, PoolGuard& guard, Shortage& shortage)
    REQUIRES(pool.lock);

/// Spills, in a step that is known to need it. Much of that is on its way already.
Progress go_on_spilling(PoolCore& pool, PoolGuard& guard, Shortage& shortage) REQUIRES(pool.lock);

/// Has the other processes of a job or container give up cache, and makes their figures exact.
Progress draw_on_peers(PoolCore& pool, PoolGuard& guard, Shortage& shortage) REQUIRES(pool.lock);

/// Calls the next pressure callback that may yet free something.
Progress call_pressure_callback(PoolCore& pool, PoolGuard& guard, Shortage& shortage)
    REQUIRES(pool.lock);

/// Releases all cache, waiting for the device if it must, and reads the budget afresh.
Progress release_cache(PoolCore& pool, PoolGuard& guard, Shortage& shortage) REQUIRES(pool.lock);

/// As `call_pressure_callback`, with the last-resort callbacks and those that are backing off.
Progress call_last_resort(PoolCore& pool, PoolGuard& guard, Shortage& shortage) REQUIRES(pool.lock);

/// Spills in any step. It comes last, so that a job which can fit in another way writes nothing.
Progress begin_spilling(PoolCore& pool, PoolGuard& guard, Shortage& shortage) REQUIRES(pool.lock);

}  // namespace lowtide
