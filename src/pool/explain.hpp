#pragma once

#include <string>

#include "lowtide/stats.hpp"
#include "pool/gauge.hpp"

namespace lowtide {

/// Why a request failed: the bound that it hit, where the memory is, and the likely cure.
std::string explain_failure(std::size_t request, const Stats& stats, const Gauge& gauge,
                            const Share& share, const Config& config, bool capturing);

}  // namespace lowtide
