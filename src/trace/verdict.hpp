#pragma once

#include <optional>

#include "lowtide/analysis.hpp"
#include "trace/growth.hpp"

namespace lowtide::trace {

/// What a verdict on one device rests on.
struct Evidence {
  const TraceDevice& device;
  const DeviceAnalysis& analysis;
  std::optional<Growth> growth;
  /// For the host: the most that the process had outside the pools, and how much that grew.
  std::uint64_t outside_pool = 0;
  std::uint64_t outside_growth = 0;
  bool recorded_by_lowtide = false;
};

/// Names what filled a device.
Verdict judge(const Evidence& evidence);

}  // namespace lowtide::trace
