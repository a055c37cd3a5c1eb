// The message of a refusal is for someone who has never read about lowtide. It says what was asked,
// which bound refused it and who set that, what holds the memory, and what to do.
#include "pool/explain.hpp"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/text.hpp"
#include "job/holders.hpp"

namespace lowtide {
namespace {

enum class Bound : std::uint8_t { kLimit, kBudget, kWatermark, kCapacity, kSystem };

/// Growth comes in whole pages or heaps, so a bound may stop a request that is a little smaller.
constexpr std::size_t kGrowthRounding = 4 * kMiB;
/// A holder of less than this share of the largest one's memory is not worth naming.
constexpr double kLeastShare = 0.01;

Bound bound_hit(std::size_t request, const Gauge& gauge, const Config& config,
                std::size_t reserved) {
  const std::size_t room = gauge.room(reserved);
  if (excess(room, kGrowthRounding) >= std::min(request, kMaxBlockSize)) return Bound::kSystem;
  if (room == gauge.room_under_limit(reserved)) return Bound::kLimit;
  if (room == gauge.job().room(reserved)) return Bound::kBudget;
  return config.high_watermark ? Bound::kWatermark : Bound::kCapacity;
}

/// Such as "4.00 GiB of addresses (ulimit -v)". Empty if the process has no such limit.
std::string describe_rlimits() {
  std::string text;
  const auto add = [&](auto resource, std::string_view what) {
    rlimit limit{};
    if (::getrlimit(resource, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) return;
    text += concat(text.empty() ? "" : " and ", format_bytes(limit.rlim_cur), " of ", what);
  };
  add(RLIMIT_AS, "addresses (ulimit -v)");
  add(RLIMIT_DATA, "data (ulimit -d)");
  return text;
}

std::size_t resident_in_process() try {
  return job::read_process(::getpid()).value_or(job::Process{}).resident;
} catch (const std::runtime_error&) {
  return 0;  // Out of descriptors.
}

class Refusal {
 public:
  Refusal(std::size_t request, const Stats& stats, const Gauge& gauge, const Share& share,
          const Config& config)
      : request_(request),
        stats_(stats),
        gauge_(gauge),
        share_(share),
        config_(config),
        bound_(bound_hit(request, gauge, config, reserved())),
        on_host_(config.host || share.memory() == job::kHostKey),
        rlimits_(on_host_ && bound_ == Bound::kSystem ? describe_rlimits() : "") {
    if (bound_ == Bound::kLimit) return;  // Nothing but the pool counts towards it.
    // Unwritten memory has been counted exactly only for the bounds that lowtide keeps itself.
    const std::size_t written =
        excess(reserved(), bound_ == Bound::kSystem ? 0 : gauge.unwritten());
    const std::size_t beside_pool =
        bound_ == Bound::kBudget ? excess(JobGauge::used(*gauge.job().tightest(), written), written)
                                 : excess(gauge.budget().used, written);
    if (on_host_) rest_of_process_ = std::min(excess(resident_in_process(), written), beside_pool);
    if (rlimits_.empty()) others_ = beside_pool - rest_of_process_;
  }

  /// Completes "A request for 1.00 GiB ...".
  [[nodiscard]] std::string bound() const {
    const Budget& budget = gauge_.budget();
    const std::string size = format_bytes(whole());
    const std::string capacity = concat(format_bytes(budget.capacity), " (", budget.source, ")");
    switch (bound_) {
      case Bound::kLimit:
        return concat("does not fit under the limit of ", size, ", set by ",
                      config_.setter_of("limit"));
      case Bound::kBudget:
        return concat("does not fit in the job's budget of ", size, ", set by ", budget_setter());
      case Bound::kWatermark:
        return concat("does not fit under the high watermark, ", config_.high_watermark.value_or(0),
                      " of ", capacity, ", set by ", config_.setter_of("high_watermark"));
      case Bound::kCapacity:
        return concat("does not fit in ", budget.container.empty() ? "" : "the container's ",
                      capacity, budget.swaps ? " and its swap" : "",
                      budget.margin > 0 ? ", less a margin of " + format_bytes(budget.margin) : "");
      case Bound::kSystem:
        break;
    }
    if (!rlimits_.empty())
      return "was refused by the system, which limits this process to " + rlimits_;
    if (refused_free_memory()) {
      return concat("was refused by the driver, although it reports ",
                    format_bytes(reported_free()), " free of ", capacity);
    }
    return concat("was refused by the ", on_host_ ? "system" : "driver", ", which has ", capacity);
  }

  /// Whole sentences, each followed by a space.
  [[nodiscard]] std::string holders() const {
    using Holder = std::pair<std::uint64_t, std::string_view>;
    std::array holders = {
        Holder{stats_.allocated.current, "allocated to live tensors"},
        Holder{stats_.pending.current, "pending (freed, but queued work still uses it)"},
        Holder{stats_.held.current, "held for captured graphs and other private pools"},
        Holder{stats_.cached.current, "in cache"},
        Holder{stats_.stranded.current, "in gaps between live tensors"},
        Holder{rest_of_process_, "in the rest of this process"},
        Holder{others_, name_of_others()},
    };
    std::ranges::stable_sort(holders, std::greater{}, &Holder::first);
    std::string text;
    for (const auto& [bytes, where] : holders) {
      if (bytes <= scale(holders.front().first, kLeastShare)) break;
      text += concat(text.empty() ? "In use: " : ", ", format_bytes(bytes), ' ', where);
    }
    return concat(text, text.empty() ? "" : ". ", what_counts(), processes());
  }

  [[nodiscard]] std::string cure(bool capturing) const {
    const std::string or_raise = raise().empty() ? "." : concat(", or ", raise(), ".");
    if (request_ > whole()) {
      return "The request alone is too large: check its shape or use smaller batches" + or_raise;
    }
    const std::uint64_t live = stats_.allocated.current;
    const std::size_t lack = excess(request_, gauge_.room(reserved()));
    const auto would_do = [&](std::uint64_t bytes) { return bytes > 0 && bytes >= lack; };
    if (capturing && would_do(stats_.cached.current + stats_.pending.current)) {
      return "Nothing can be reclaimed while a graph is captured: empty the cache before "
             "capturing.";
    }
    if (refused_free_memory()) {
      return "Not all free memory can be allocated: use smaller batches, or check the driver's "
             "largest allocation.";
    }
    if (bound_ == Bound::kSystem && rlimits_.empty()) {
      return on_host_ ? "Use smaller batches, or check vm.overcommit_memory and vm.max_map_count."
                      : "Use smaller batches, or check the driver's largest allocation.";
    }
    if (bound_ != Bound::kSystem) {
      if (would_do(stats_.pending.current)) {
        return "The queued work did not finish in time: submit it sooner, or raise wait_timeout.";
      }
      if (would_do(stats_.held.current)) {
        return "Private pools hold enough: delete the graphs and pools that are not in use.";
      }
      if (others_ > std::max<std::uint64_t>(live, rest_of_process_)) {
        return (bound_ == Bound::kBudget
                    ? "Run fewer processes or have them take turns with lowtide.reserve"
                    : "Most of it is not this program's tensors: see what else is running") +
               or_raise;
      }
      if (rest_of_process_ > 2 * live) {  // PyTorch alone takes as much as a small job's tensors.
        return "Most of it is not tensors: use less for Python's objects and libraries" + or_raise;
      }
      if (would_do(stats_.stranded.current) && stats_.stranded.current > live / 8) {
        return "The gaps are too small to use: allocate long-lived tensors first" + or_raise;
      }
    }
    return "Use smaller batches or keep fewer tensors alive" + or_raise;
  }

  /// The kernel alone might have let this request through, so say how to leave it to the kernel.
  [[nodiscard]] std::string_view way_around() const {
    if (bound_ != Bound::kCapacity || !config_.host) return "";
    return " To risk being killed in place of this error, set LOWTIDE_HIGH_WATERMARK=off "
           "(high_watermark=off).";
  }

 private:
  [[nodiscard]] std::size_t reserved() const { return stats_.reserved.current; }

  [[nodiscard]] std::size_t reported_free() const {
    return excess(gauge_.budget().capacity, gauge_.budget().used);
  }

  [[nodiscard]] bool refused_free_memory() const {
    return bound_ == Bound::kSystem && !on_host_ && reported_free() >= request_;
  }

  /// The size of the bound.
  [[nodiscard]] std::size_t whole() const {
    if (bound_ == Bound::kLimit) return gauge_.limit();
    if (bound_ == Bound::kBudget) return gauge_.job().tightest()->budget;
    return bound_ == Bound::kSystem ? gauge_.budget().capacity : gauge_.high_mark();
  }

  /// Empty for a bound that nobody can change.
  [[nodiscard]] std::string_view raise() const {
    if (bound_ == Bound::kLimit) return "raise the limit";
    if (bound_ == Bound::kBudget) return "raise the budget";
    if (bound_ == Bound::kWatermark) return "raise high_watermark";
    if (!rlimits_.empty()) return "raise the ulimit";
    return gauge_.budget().container.empty() ? "" : "give the container more memory";
  }

  /// Any process may change a job's budget, and a job may be inside another.
  [[nodiscard]] std::string budget_setter() const {
    const bool own = config_.budget.of(gauge_.budget().capacity) == whole();
    return own ? config_.setter_of("budget") : "another process of the job";
  }

  [[nodiscard]] std::string_view name_of_others() const {
    if (bound_ == Bound::kBudget) return "in the job's other processes";
    return on_host_ ? "in other processes and the kernel"
                    : "in other processes, the driver and libraries";
  }

  /// Where the sizes above do not add up as a reader would expect.
  [[nodiscard]] std::string what_counts() const {
    if (bound_ == Bound::kLimit) {
      const std::size_t counted =
          gauge_.limit() - gauge_.room_under_limit(reserved()) + gauge_.over_limit(reserved());
      if (counted >= reserved()) return "";
      return concat(format_bytes(reserved() - counted),
                    " of that came with a fork, and does not count. ");
    }
    if (bound_ == Bound::kSystem || gauge_.unwritten() <= kGrowthRounding) return "";
    return concat("Of that, ", format_bytes(gauge_.unwritten()),
                  " has been granted but not yet written, so the system does not show it. ");
  }

  [[nodiscard]] std::string processes() const try {
    const LockGuard guard(job::lock);
    if (bound_ == Bound::kBudget) {
      return concat("In the job, ",
                    job::describe_holders(*gauge_.job().tightest()->job, share_.memory()), ". ");
    }
    if (bound_ == Bound::kLimit || bound_ == Bound::kSystem || gauge_.peers().pids.empty()) {
      return "";
    }
    return concat("Of the container's tensors, ",
                  job::describe_holders(*share_.container(), share_.memory()), ". ");
  } catch (const std::runtime_error&) {
    return "";  // Out of descriptors.
  }

  const std::size_t request_;
  const Stats& stats_;
  const Gauge& gauge_;
  const Share& share_;
  const Config& config_;
  const Bound bound_;
  const bool on_host_;
  const std::string rlimits_;
  // What counts towards the bound beside the pool. Only the host can tell the two apart.
  std::size_t rest_of_process_ = 0;
  std::size_t others_ = 0;
};

}  // namespace

std::string explain_failure(std::size_t request, const Stats& stats, const Gauge& gauge,
                            const Share& share, const Config& config, bool capturing) {
  const Refusal refusal(request, stats, gauge, share, config);
  // Batch-size finders recognise the error by " out of memory.", full stop included.
  return concat("lowtide: ", config.device, " is out of memory. A request for ",
                format_bytes(request), " ", refusal.bound(), ". ", refusal.holders(),
                refusal.cure(capturing), refusal.way_around());
}

}  // namespace lowtide
