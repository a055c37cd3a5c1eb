// The spillers of the shared pools.
#pragma once

#include "spill/spiller.hpp"

namespace lowtide::spill {

/// That of the pool which owns the block, made on first use. Null if spilling is off, or the block
/// is in no pool that can spill.
Spiller* spiller_of(Address block, const lowtide_storage_calls& calls);

}  // namespace lowtide::spill
