#include "trace/verdict.hpp"

#include <algorithm>
#include <array>

#include "backend/host/host_backend.hpp"
#include "base/bytes.hpp"
#include "base/text.hpp"
#include "lowtide/settings.hpp"

namespace lowtide::trace {
namespace {

/// Others' use is judged on the lows of this many equal parts of the job, after as much again as
/// two of them for warming up and before one for tearing down.
constexpr std::size_t kParts = 7;
constexpr std::size_t kLeastSamplesInPart = 2;
/// Free memory in the allocator matters from this share of it, unless it is only a few pages,
constexpr double kWasteShare = 0.15;
constexpr std::uint64_t kLeastWaste = 32 * kMiB;
/// and when a request is refused, from that share or this size.
constexpr std::uint64_t kNotableWaste = 512 * kMiB;
/// A device counts as full from this share of its capacity.
constexpr double kFullShare = 0.8;
/// Python and the frameworks themselves take less than this outside the pools.
constexpr std::uint64_t kNotableOutsidePool = 512 * kMiB;
/// A smaller peak needs no cure.
constexpr std::uint64_t kNotablePeak = 16 * kMiB;

constexpr std::string_view kLookOutside =
    "Look for Python objects, NumPy arrays and libraries that allocate for themselves: "
    "`lowtide run --malloc --trace FILE --call-sites` records their large blocks too.";

std::uint64_t outside_of(const Sample& sample) { return sample.bounds.outside.value_or(0); }

/// How much the lows of outside use rise, if they rise at a fairly even pace; otherwise 0.
std::uint64_t rise_of_outside_use(const std::vector<Sample>& samples) {
  const std::size_t length = samples.size() / (kParts + 3);
  if (length < kLeastSamplesInPart) return 0;
  const std::span judged = std::span(samples).last((kParts + 1) * length);
  std::array<std::uint64_t, kParts> lows{};
  for (std::size_t part = 0; part < kParts; ++part) {
    lows[part] =
        outside_of(std::ranges::min(judged.subspan(part * length, length), {}, outside_of));
  }
  const std::uint64_t rise = excess(lows.back(), lows.front());
  const auto stalls = [&](std::uint64_t a, std::uint64_t b) { return b <= a + rise / kParts / 4; };
  return std::ranges::adjacent_find(lows, stalls) == lows.end() ? rise : 0;
}

/// The most that was reserved, without cache from before the trace that it releases or never uses.
std::uint64_t reserved_for_the_trace(std::span<const Sample> samples) {
  const auto reserved = [](const Sample& s) { return s.state.reserved; };
  const auto cached = [](const Sample& s) { return s.state.cached.value_or(0); };
  // What is released after the last allocation may have served the trace.
  while (samples.size() > 1 && samples.back().live <= samples[samples.size() - 2].live) {
    samples = samples.first(samples.size() - 1);
  }
  const auto lowest = std::ranges::min_element(samples, {}, reserved);
  const std::uint64_t released = reserved(samples.front()) - reserved(*lowest);
  std::uint64_t most = 0;
  for (auto sample = samples.begin(); sample != samples.end(); ++sample) {
    most = std::max<std::uint64_t>(most, excess(reserved(*sample), sample < lowest ? released : 0));
  }
  return excess(most, cached(std::ranges::min(samples, {}, cached)));
}

class Judge {
 public:
  explicit Judge(const Evidence& evidence)
      : evidence_(evidence),
        device_(evidence.device),
        analysis_(evidence.analysis),
        failed_(analysis_.last_failure.has_value()),
        worst_(analysis_.last_failure.value_or(analysis_.peak)) {}

  [[nodiscard]] Verdict verdict() const {
    for (const auto test : {&Judge::refused_with_room, &Judge::leak, &Judge::outside_pool,
                            &Judge::outside_use, &Judge::waste, &Judge::undecided}) {
      if (std::optional<Verdict> found = (this->*test)()) return *found;
    }
    return {Cause::kLiveData, concat(state(), cure_for_live_data())};
  }

 private:
  [[nodiscard]] std::string opening() const {
    if (!failed_) return "At the peak, ";
    return concat("When a request for ", format_bytes(analysis_.last_refused), " was refused, ");
  }

  [[nodiscard]] std::string state() const {
    const std::uint64_t reserved = worst_.state.reserved;
    return concat(opening(), format_bytes(worst_.live), " was in live blocks",
                  reserved == 0 ? "" : concat(", of ", format_bytes(reserved), " reserved"), ". ");
  }

  /// Every verdict on a job that was refused starts with that.
  [[nodiscard]] std::string refusal() const { return failed_ ? state() : ""; }

  [[nodiscard]] bool grew(Growth::Kind kind) const {
    return evidence_.growth && evidence_.growth->kind == kind;
  }

  [[nodiscard]] bool at_limit() const {
    return failed_ && worst_.bounds.limit != 0 &&
           worst_.state.reserved + analysis_.last_refused > worst_.bounds.limit;
  }

  [[nodiscard]] std::string cure_for_live_data() const {
    if (failed_ && analysis_.last_refused > std::max(device_.peak_live, worst_.state.reserved)) {
      return "That one request is larger than all the rest: check its shape, or split the work.";
    }
    if (!failed_ && device_.peak_live < kNotablePeak) return "That is too little to matter.";
    return concat(grew(Growth::Kind::kOnePass)
                      ? "It rose to the end, but no longer than one forward pass does. "
                      : "",
                  "To need less, keep less alive: smaller batches, recomputed activations or "
                  "narrower types.");
  }

  [[nodiscard]] std::optional<Verdict> refused_with_room() const {
    const std::uint64_t idle = excess(worst_.state.reserved, worst_.live);
    const std::uint64_t least =
        std::min<std::uint64_t>(scale(worst_.state.reserved, kWasteShare), kNotableWaste);
    if (!failed_ || idle < std::max(analysis_.last_refused, least)) return std::nullopt;
    return Verdict{Cause::kFragmentation,
                   concat(opening(), "the allocator had ", format_bytes(idle),
                          " that no live block used, but no free piece could serve it. "
                          "`lowtide replay` tells whether lowtide would fit the job.")};
  }

  [[nodiscard]] std::optional<Verdict> leak() const {
    const bool leaks = grew(Growth::Kind::kMoreBlocks) || grew(Growth::Kind::kLargerBlock);
    const std::uint64_t inside = leaks && evidence_.growth ? evidence_.growth->rise.bytes : 0;
    const std::uint64_t outside = evidence_.outside_growth;
    if (outside > inside && !at_limit()) {
      return Verdict{
          Cause::kOutsideGrowth,
          concat(refusal(), "This process's memory outside the tensors rose by ",
                 format_bytes(outside), " and had not stopped, while the tensors ",
                 leaks ? concat("rose by ", format_bytes(inside))
                       : concat("took at most ", format_bytes(device_.peak_live)),
                 ". ", kLookOutside, " `lowtide leaks PID` measures it in the running job.")};
    }
    if (!leaks) return std::nullopt;
    return Verdict{
        Cause::kSteadyGrowth,
        concat(refusal(), "Live memory keeps rising: its lows climb by ", format_bytes(inside),
               ", to a peak of ", format_bytes(device_.peak_live), ". Unless that is meant, ",
               grew(Growth::Kind::kLargerBlock)
                   ? "look for a tensor that each step extends, as with `torch.cat`. "
                   : "look for what each step keeps, such as a loss stored with its graph. ",
               how_to_find_the_line(), "Emptying the cache will not help.")};
  }

  [[nodiscard]] std::string_view how_to_find_the_line() const {
    if (evidence_.growth && std::ranges::any_of(evidence_.growth->kept, &SiteShare::site)) {
      return "The report lists the lines whose blocks stayed. ";
    }
    if (!evidence_.recorded_by_lowtide) return "A trace with stacks would name the line. ";
    return "To find the line, run `lowtide leaks PID` on the running job, or record it with "
           "`--call-sites`. ";
  }

  [[nodiscard]] std::optional<Verdict> outside_pool() const {
    const std::uint64_t own = std::max(device_.peak_live, device_.peak_reserved.value_or(0));
    const std::uint64_t least = std::max({kNotableOutsidePool, own, analysis_.last_refused});
    if (at_limit() || evidence_.outside_pool < least) return std::nullopt;
    return Verdict{Cause::kOutsideUse,
                   concat(refusal(), "This process had up to ",
                          format_bytes(evidence_.outside_pool), " outside the tensors, against ",
                          format_bytes(device_.peak_live), " in them. ", kLookOutside)};
  }

  [[nodiscard]] std::optional<Verdict> outside_use() const {
    const auto use = [](const Sample& s) { return s.state.reserved + outside_of(s); };
    const Sample fullest = failed_ ? worst_ : std::ranges::max(analysis_.samples, {}, use);
    const std::uint64_t capacity = fullest.bounds.capacity;
    const bool full = use(fullest) + analysis_.last_refused >= scale(capacity, kFullShare);
    // A host is shared with the whole machine, whose ups and downs matter only once it is full.
    const bool growing =
        (full || device_.name != host::kDeviceName) &&
        rise_of_outside_use(analysis_.samples) > std::max(device_.peak_live, kLeastWaste);
    const bool crowded =
        full && outside_of(fullest) > fullest.state.reserved && analysis_.last_refused < capacity;
    if (at_limit() || (!growing && !crowded)) return std::nullopt;
    return Verdict{Cause::kOutsideUse,
                   concat(opening(), format_bytes(outside_of(fullest)),
                          " was in use outside the allocator", growing ? " and growing" : "",
                          ", against its own ", format_bytes(fullest.state.reserved),
                          ". Look at other processes, and at libraries that allocate for "
                          "themselves. Emptying the cache will not help.")};
  }

  [[nodiscard]] std::optional<Verdict> waste() const {
    const std::uint64_t reserved = reserved_for_the_trace(analysis_.samples);
    const std::uint64_t wasted = excess(reserved, device_.peak_live);
    if (failed_ || wasted < std::max<std::uint64_t>(kLeastWaste, scale(reserved, kWasteShare))) {
      return std::nullopt;
    }
    return Verdict{Cause::kFragmentation,
                   concat("The allocator reserved ", format_bytes(reserved), " for at most ",
                          format_bytes(device_.peak_live),
                          " of live blocks. `lowtide replay` tells how little the job needs.")};
  }

  [[nodiscard]] std::optional<Verdict> undecided() const {
    if (!failed_ && device_.peak_live == 0) {
      return Verdict{Cause::kCannotTell, "The trace has no blocks on this device."};
    }
    const bool loading = grew(Growth::Kind::kLoading);
    if (!loading && !grew(Growth::Kind::kLargerBlocks)) return std::nullopt;
    const std::string_view how =
        loading ? "with no sign of repeated steps, as while a model or a data set is loaded"
                : "as the same few blocks got larger, as attention's cache does in one sequence";
    return Verdict{Cause::kCannotTell, concat(state(), "It rose to the end ", how,
                                              ". A longer trace would show whether that stops.")};
  }

  const Evidence& evidence_;
  const TraceDevice& device_;
  const DeviceAnalysis& analysis_;
  bool failed_;
  Sample worst_;
};

}  // namespace

Verdict judge(const Evidence& evidence) { return Judge(evidence).verdict(); }

}  // namespace lowtide::trace
