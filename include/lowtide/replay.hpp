// Runs a trace through the real pool, on a simulated device.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "lowtide/trace.hpp"

namespace lowtide {

struct ReplayOptions {
  /// Whose geometry and costs the device has: one of `replay_models()`.
  std::string model = "cuda";
  /// 0 gives the job room to spare.
  std::uint64_t capacity = 0;
  /// Between repetitions, the blocks go back to those that were live at the start.
  std::uint32_t repetitions = 1;
  /// Is told now and then which pass is under way, from 1, and how much of it is done. It may
  /// throw.
  std::function<void(int pass, double done)> progress;
};

struct ReplayResult {
  std::uint64_t capacity = 0;
  /// Why the job does not fit, or nothing. The figures below then reach only that far.
  std::optional<std::string> failure;
  std::uint64_t peak_reserved = 0;
  std::uint64_t driver_calls = 0;
  double driver_seconds = 0;  ///< Estimated from the model's costs.
  std::vector<std::uint64_t> calls_by_repetition;
  /// A capacity at which one repetition was seen to fit, as small as the search could find.
  std::uint64_t smallest_capacity = 0;
  /// For the host: the memory that the replay does not include, if the trace says.
  std::optional<OutsidePool> outside_pool;
  /// Whether the job is known to fit, with that memory too.
  bool fits = false;
  /// Whether what was replayed fits, with that memory too.
  bool trace_fits = false;
  /// Why the job may need more than the trace shows, so that the figures are lower bounds.
  std::optional<std::string> may_need_more;
};

LOWTIDE_API std::vector<std::string_view> replay_models();

/// Reads a size as people type it, such as "24GiB". Throws InvalidArgument with the fix.
LOWTIDE_API std::uint64_t parse_capacity(std::string_view text);

/// Replays one of the trace's devices, with its fatal request if it has one. Throws InvalidArgument
/// for a wrong option, and TraceError for a trace past the limits.
LOWTIDE_API ReplayResult replay(const Trace& trace, std::uint32_t device,
                                const ReplayOptions& options);

}  // namespace lowtide
