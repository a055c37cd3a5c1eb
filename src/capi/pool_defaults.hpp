#pragma once

#include "lowtide/pool_defaults.hpp"

namespace lowtide::capi {

/// Applies the defaults to a new shared pool, and later ones as they are added. Call it once,
/// before the pool's first block. The pool is never destroyed.
void adopt_defaults(Pool& pool);

}  // namespace lowtide::capi
