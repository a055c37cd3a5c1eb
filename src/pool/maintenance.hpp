// Giving memory back while no request waits for it: on demand, or from the background thread.
#pragma once

#include "pool/pool_guard.hpp"

namespace lowtide {

// These take the lock. Pool documents the first two.

/// It waits for streams no longer than `most_wait`, nor than `wait_timeout`. For the rest of the
/// device's work it waits `most_wait`.
std::size_t empty_cache(PoolCore& pool, Duration most_wait = Duration::max());
std::size_t collect(PoolCore& pool);
/// Makes a limit that was lowered hold at once, as far as the cache allows.
void enforce_limit(PoolCore& pool);
/// A step toward huge pages, for the background thread. Returns how soon the next one is due.
Duration promote(PoolCore& pool);
/// The background thread's visit. Returns how soon the next one is due.
Duration maintain(PoolCore& pool);

// These need it.

/// How much to ask of the streams that any thread may commit.
enum class Flush : std::uint8_t {
  kQueues,      ///< Commit the work that queued blocks wait for.
  kAll,         ///< Also that which the lanes' cache waits for.
  kAllAndWait,  ///< And wait for it to complete.
};
void flush_streams(PoolCore& pool, PoolGuard& guard, Flush flush,
                   Duration most_wait = Duration::max()) REQUIRES(pool.lock);

/// Lets the driver calls that other threads have under way now come to an end. Returns false if
/// there are none.
bool wait_for_transfers(PoolCore& pool, PoolGuard& guard, Duration most_wait = Duration::max())
    REQUIRES(pool.lock);

/// Adaptive commit: above the low watermark, asks the streams' owners to submit their work.
void commit_if_tight(PoolCore& pool, const PoolGuard& guard) noexcept REQUIRES(pool.lock);

/// Call it only if the guard `may_call_device`. Returns the bytes released.
std::size_t run_collector(PoolCore& pool, Time now) REQUIRES(pool.lock);

}  // namespace lowtide
