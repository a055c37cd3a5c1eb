// What a trace shows, reduced to a size that does not depend on its length.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "lowtide/trace.hpp"

namespace lowtide {

/// A moment is in microseconds or, in a trace with no times, counts allocations and frees.
using Moment = std::uint64_t;

/// A device from one moment until the next sample's.
struct Sample {
  Moment moment = 0;
  std::uint64_t live = 0;
  MemoryState state;
  Bounds bounds;
};

/// A request that met pressure, or was refused.
struct Mark {
  Moment moment;
  std::uint64_t size;
  bool failed;
};

struct StageSpan {
  std::string name;
  Moment begin;
  Moment end;
  std::uint32_t depth;  ///< How many stages were open as it began.
};

struct SiteShare {
  std::uint32_t site = 0;
  std::uint64_t bytes = 0;
  std::uint64_t blocks = 0;
};

enum class Cause : std::uint8_t {
  kLiveData,
  kFragmentation,
  kOutsideUse,
  kSteadyGrowth,
  kOutsideGrowth,  ///< In the recorded process, but in no pool.
  kCannotTell,
};

struct Verdict {
  Cause cause = Cause::kLiveData;
  std::string explanation;  ///< With the figures, and the likely cure.
};

struct DeviceAnalysis {
  /// Thinned, but with the exact highs and lows of each stretch.
  std::vector<Sample> samples;
  Sample peak;                         ///< The first with the most live bytes.
  std::optional<Sample> last_failure;  ///< The device as it last refused a request,
  std::uint64_t last_refused = 0;      ///< and that request.
  std::vector<Mark> marks;             ///< Thinned likewise.
  std::uint64_t pressure_events = 0;
  std::uint64_t failures = 0;
  /// What was live at the peak, by call site, the largest first.
  std::vector<SiteShare> at_peak;
  Verdict verdict;
  /// With steady growth: the blocks that were allocated during it and stayed, likewise.
  std::vector<SiteShare> grown;
  std::vector<OutsideLook> outside_pool;  ///< For the host. Thinned.
};

struct Analysis {
  std::vector<DeviceAnalysis> devices;  ///< In the order of the trace's.
  std::vector<StageSpan> stages;        ///< The longest ones, in order of time.
  std::uint64_t stage_count = 0;
  Moment end = 0;
};

LOWTIDE_API Analysis analyse(const Trace& trace);

}  // namespace lowtide
