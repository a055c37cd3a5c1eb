// A pool's dealings with the other processes of its job or container.
#pragma once

#include "pool/pool_guard.hpp"

namespace lowtide {

/// One bound that the pool shares with other processes.
struct SharedBound {
  job::Group* group;
  std::size_t whole;
  std::size_t room;
  std::size_t spare;  ///< The cache that they would hand over.
};

/// Reads every bound afresh, and returns the shared ones, innermost first.
std::vector<SharedBound> read_shared_bounds(PoolCore& pool, std::size_t growth) REQUIRES(pool.lock);

/// For the background thread: answers requests, and keeps the pool's seats up to date.
void attend_to_peers(PoolCore& pool) EXCLUDES(pool.lock);

}  // namespace lowtide
