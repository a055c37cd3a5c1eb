#include "lowtide/replay.hpp"

#include "backend/host/host_backend.hpp"
#include "base/text.hpp"
#include "base/values.hpp"
#include "trace/player.hpp"

namespace lowtide {
namespace {

using trace::Player;

/// Room to spare is a large card's, or this many times the job's peak.
constexpr std::size_t kLargeCard = 80 * kGiB;
constexpr std::size_t kRoomFactor = 4;

/// The smallest capacity is sought to this fraction of the peak, or to one page or heap.
constexpr std::size_t kResolutionDivisor = 1000;
constexpr std::size_t kFinestResolution = 2 * kMiB;
/// The search refines a capacity that fits only until it has played this many allocations.
constexpr std::uint64_t kSearchEffort = 2'000'000;

class Replay {
 public:
  Replay(const Trace& trace, std::uint32_t device, const ReplayOptions& options)
      : trace_(trace),
        index_(device),
        device_(trace.devices()[device]),
        options_(options),
        model_(trace::model_named(options.model)) {}

  ReplayResult run() {
    const std::size_t roomy = std::max<std::size_t>(kLargeCard, kRoomFactor * least());
    ReplayResult result{.capacity = options_.capacity != 0 ? options_.capacity : roomy};
    {
      Player player(trace_, index_, model_, result.capacity);
      while (result.calls_by_repetition.size() < options_.repetitions && !result.failure) {
        result.failure = play(player);
        result.calls_by_repetition.push_back(player.driver_calls() - result.driver_calls);
        result.driver_calls = player.driver_calls();
      }
      result.peak_reserved = player.peak_reserved();
      result.driver_seconds = std::chrono::duration<double>(player.time_in_calls()).count();
    }
    result.smallest_capacity = smallest_capacity();
    if (!result.failure) {
      result.smallest_capacity = std::min(result.smallest_capacity, result.capacity);
    }
    if (device_.name == host::kDeviceName) result.outside_pool = trace_.outside_pool();
    const std::size_t outside = result.outside_pool.value_or(OutsidePool{}).total();
    result.trace_fits =
        !result.failure && device_.fatal_request <= trace::kMaxReplayBytes &&
        (options_.capacity == 0 || result.smallest_capacity + outside <= result.capacity);
    result.may_need_more = may_need_more();
    result.fits = result.trace_fits && !result.may_need_more;
    return result;
  }

 private:
  [[nodiscard]] std::optional<std::string> may_need_more() const {
    if (device_.fatal_request != 0) return "the recording ends at a refused request";
    if (device_.failures != 0) return "the job went on without a request that was refused";
    if (device_.spilled != 0) return "the job spilled, and without that it needs more";
    if (!trace_.complete()) return "the trace was cut off";
    if (device_.allocations == 0 && device_.peak_live != 0) return "the trace has no history";
    return std::nullopt;
  }

  [[nodiscard]] std::size_t least() const {
    const bool replayed = device_.fatal_request <= trace::kMaxReplayBytes;
    return std::max(device_.peak_live, replayed ? device_.fatal_request : 0);
  }

  std::optional<std::string> play(Player& player) {
    ++passes_;
    try {
      player.play([&](double done) {
        if (options_.progress) options_.progress(passes_, done);
      });
    } catch (const OutOfMemory& error) {
      return error.what();
    }
    return std::nullopt;
  }

  std::size_t smallest_capacity() {
    if (least() == 0) return 0;
    const std::size_t step =
        round_up(std::max(kFinestResolution, least() / kResolutionDivisor), kFinestResolution);
    std::size_t fails = round_up(least(), kFinestResolution) - kFinestResolution;

    // Grow the device whenever a request fails. The pool's choices depend on the capacity, so the
    // answer stands only once a whole pass has needed no more.
    std::size_t fits = fails + kFinestResolution;
    for (std::size_t stride = step;; stride += spent() ? stride : 0) {
      Player player(trace_, index_, model_, fits, stride);
      play(player);
      if (player.capacity() == fits) break;
      fits = player.capacity();
    }
    while (fits - fails > step && !spent()) {
      const std::size_t middle = round_up(fails + (fits - fails) / 2, kFinestResolution);
      Player player(trace_, index_, model_, middle);
      (play(player) ? fails : fits) = middle;
    }
    return fits;
  }

  [[nodiscard]] bool spent() const {
    const auto searches = static_cast<std::uint64_t>(passes_) - 1;
    return searches * device_.allocations > kSearchEffort;
  }

  const Trace& trace_;
  std::uint32_t index_;
  const TraceDevice& device_;
  const ReplayOptions& options_;
  trace::Model model_;
  int passes_ = 0;
};

}  // namespace

std::uint64_t parse_capacity(std::string_view text) {
  Limit limit;
  try {
    limit = parse_limit(text);
  } catch (const InvalidArgument& fix) {
    throw InvalidArgument(concat("the capacity cannot be '", text, "': ", fix.what()));
  }
  if (limit.bytes == 0 || limit.bytes > kMaxBlockSize) {
    throw InvalidArgument(concat("the capacity cannot be '", text, "': use a size such as 24GiB"));
  }
  return limit.bytes;
}

ReplayResult replay(const Trace& trace, std::uint32_t device, const ReplayOptions& options) {
  if (device >= trace.devices().size()) {
    throw InvalidArgument(concat("the trace has no device ", device));
  }
  if (options.repetitions == 0) throw InvalidArgument("a replay needs at least one repetition");
  if (options.capacity > kMaxBlockSize) throw InvalidArgument("no device has such a capacity");
  if (trace.devices()[device].peak_live > trace::kMaxReplayBytes) {
    throw TraceError(concat("more than ", format_bytes(trace::kMaxReplayBytes),
                            " is live in it, the limit for a replay"));
  }
  return Replay(trace, device, options).run();
}

}  // namespace lowtide
