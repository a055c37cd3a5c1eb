// The list of every pool in the process. It takes them through a fork together.
#pragma once

#include <functional>

#include "pool/pool_core.hpp"

namespace lowtide::registry {

void add(PoolCore& pool);
/// Waits until no other thread is visiting the pool.
void remove(PoolCore& pool) noexcept;

/// Visits each pool with no lock held, since a visit may run callbacks. The pool outlasts its
/// visit. An exception ends that visit alone, with a warning.
void visit_each(const std::function<void(PoolCore&)>& visit);

}  // namespace lowtide::registry
