#pragma once

#include <vector>

#include "lowtide/layout.hpp"
#include "pool/streams.hpp"

namespace lowtide {

/// A pool's memory, piece by piece, in the order of its addresses.
std::vector<Segment> segments_of(Placement& placement, const StreamTable& streams);

}  // namespace lowtide
