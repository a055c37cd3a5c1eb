#include "pool/explain.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "job/holders.hpp"

namespace lowtide {
namespace {

enum class Bound : std::uint8_t { kLimit, kBudget, kDevice, kSystem };

/// Growth comes in whole pages or heaps, so a bound may stop a request that is a little smaller.
constexpr std::size_t kGrowthRounding = 4 * kMiB;

Bound bound_hit(std::size_t request, const Gauge& gauge, std::size_t reserved) {
  if (excess(gauge.room(reserved), kGrowthRounding) >= std::min(request, kMaxBlockSize)) {
    return Bound::kSystem;
  }
  if (gauge.room(reserved) == gauge.room_under_limit(reserved)) return Bound::kLimit;
  return gauge.room(reserved) == gauge.job().room(reserved) ? Bound::kBudget : Bound::kDevice;
}

std::string origin(const Config& config, std::string_view setting) {
  const std::string source = config.source_of(setting);
  return concat("set by ", source == "argument" ? "an argument" : source);
}

std::string describe(Bound bound, const Gauge& gauge, const Config& config) {
  const Budget& budget = gauge.budget();
  const std::string capacity = concat(format_bytes(budget.capacity), " (", budget.source, ")");
  if (bound == Bound::kLimit) {
    return concat("does not fit under the limit of ", format_bytes(gauge.limit()), ", ",
                  origin(config, "limit"));
  }
  if (bound == Bound::kBudget) {
    return concat("does not fit in the job's budget of ",
                  format_bytes(gauge.job().tightest()->budget));
  }
  if (bound == Bound::kSystem) {
    return concat("was refused by the ", config.host ? "system" : "driver", "; the capacity is ",
                  capacity);
  }
  if (!config.high_watermark) {
    const std::string margin = concat(", less a margin of ", format_bytes(budget.margin));
    return concat("does not fit in the capacity of ", capacity, budget.margin > 0 ? margin : "");
  }
  return concat("does not fit under the high watermark, ", *config.high_watermark, " of ", capacity,
                ", ", origin(config, "high_watermark"));
}

/// The kernel alone might have let this request through, so say how to leave it to the kernel.
std::string way_around(Bound bound, const Gauge& gauge, const Config& config) {
  if (bound != Bound::kDevice || !config.host) return "";
  const std::string unwritten = concat(' ', format_bytes(gauge.unwritten()),
                                       " has been granted but not yet written, and counts.");
  return concat(gauge.unwritten() > kGrowthRounding ? unwritten : "",
                " To take the risk of a kill instead, set high_watermark=off"
                " (LOWTIDE_HIGH_WATERMARK=off).");
}

/// The pool's unwritten memory is in its reserved bytes, but not in the system's figure.
std::size_t outside_use(const Stats& stats, const Gauge& gauge) {
  return excess(gauge.budget().used + gauge.unwritten(), stats.reserved.current);
}

std::string cure(std::size_t request, Bound bound, const Stats& stats, const Gauge& gauge,
                 bool capturing) {
  std::size_t whole = gauge.budget().capacity;
  const char* raise = "";
  if (bound == Bound::kLimit) {
    whole = gauge.limit();
    raise = ", or raise the limit";
  } else if (bound == Bound::kBudget) {
    whole = gauge.job().tightest()->budget;
    raise = ", or raise the budget";
  }
  if (request > whole) return concat("The request alone is too large: check its size", raise, ".");
  const std::size_t lack = excess(request, gauge.room(stats.reserved.current));
  const auto would_do = [&](std::uint64_t bytes) { return bytes > 0 && bytes >= lack; };
  if (capturing && would_do(stats.cached.current + stats.pending.current)) {
    return "Nothing can be reclaimed while a graph is captured: empty the cache before capturing.";
  }
  if (bound == Bound::kSystem) {
    return "Check the system's own limits, such as ulimit -v or the driver's largest allocation.";
  }
  if (would_do(stats.pending.current)) {
    return "Freed memory is waiting for a stream: commit its work sooner, or raise wait_timeout.";
  }
  if (would_do(stats.held.current)) return "Private pools hold enough: release those not in use.";
  if (bound == Bound::kDevice && outside_use(stats, gauge) > stats.allocated.current) {
    return "Most of the memory is outside the pool: look at other processes and libraries.";
  }
  if (bound == Bound::kBudget && stats.allocated.current < whole / 2) {
    return "Most of it is outside this pool: run fewer processes, have them take turns with "
           "lowtide.reserve, or raise the budget.";
  }
  if (would_do(stats.stranded.current) && stats.stranded.current > stats.allocated.current / 8) {
    return concat("Live blocks are scattered: allocate the long-lived ones first", raise, ".");
  }
  return concat("Live data fills it: use smaller batches or keep less alive", raise, ".");
}

/// Who holds the memory that this pool does not.
std::string describe_others(Bound bound, const Stats& stats, const Gauge& gauge,
                            const Share& share) {
  const std::size_t outside = bound == Bound::kDevice ? outside_use(stats, gauge) : gauge.outside();
  std::string text = concat(format_bytes(outside), " is in use outside the pool. ");
  try {
    const LockGuard guard(job::lock);
    if (bound == Bound::kBudget) {
      return concat("In the job, ",
                    job::describe_holders(*gauge.job().tightest()->job, share.memory()), ". ");
    }
    if (bound == Bound::kDevice && !gauge.peers().pids.empty()) {
      text += concat("In the container's pools, ",
                     job::describe_holders(*share.container(), share.memory()), ". ");
    }
  } catch (const std::runtime_error&) {
    return text;  // Out of descriptors.
  }
  return text;
}

}  // namespace

std::string explain_failure(std::size_t request, const Stats& stats, const Gauge& gauge,
                            const Share& share, const Config& config, bool capturing) {
  const Bound bound = bound_hit(request, gauge, stats.reserved.current);
  // Batch-size finders recognise the error by " out of memory.", full stop included.
  return concat("lowtide: ", config.device, " is out of memory. A request for ",
                format_bytes(request), " ", describe(bound, gauge, config),
                ". The pool has reserved ", format_bytes(stats.reserved.current), ": ",
                format_bytes(stats.allocated.current), " allocated, ",
                format_bytes(stats.pending.current), " pending, ", format_bytes(stats.held.current),
                " held, ", format_bytes(stats.cached.current), " cached and ",
                format_bytes(stats.stranded.current), " stranded. ",
                describe_others(bound, stats, gauge, share),
                cure(request, bound, stats, gauge, capturing), way_around(bound, gauge, config));
}

}  // namespace lowtide
