#include "trace/growth.hpp"

#include <algorithm>
#include <bit>
#include <map>
#include <set>
#include <utility>

#include "base/bytes.hpp"
#include "trace/decoder.hpp"

namespace lowtide::trace {
namespace {

using Kind = TraceEvent::Kind;

/// A rise matters from this size and this share of the peak, over this many allocations.
constexpr std::uint64_t kLeastRise = 8 * kMiB;
constexpr double kLeastShare = 0.05;
constexpr std::uint64_t kLeastAllocations = 10;
/// A stretch is judged at this many marks, which part it in thirds.
constexpr std::size_t kMarks = 16;
/// A forward pass makes up to this many allocations for each tensor of weights.
constexpr std::uint64_t kAllocationsPerWeight = 12;
/// A model whose weights the trace does not show is taken to have this many.
constexpr std::uint64_t kUnseenWeights = 150;
/// Beyond this many, old blocks are more likely what a leak kept before the trace began.
constexpr std::uint64_t kMostWeights = 2000;

/// Outside the pools, a rise matters from this size,
constexpr std::uint64_t kLeastOutsideRise = 48 * kMiB;
/// or from more than imports take if it does not go in step with allocations.
constexpr std::uint64_t kMoreThanImports = 256 * kMiB;
/// A loop that leaks fast can end within this many looks.
constexpr std::size_t kFewLooks = 5;
/// The recorder reports no smaller change, except in its last look.
constexpr std::uint64_t kLeastOutsideStep = 4 * kMiB;

/// Whether each third has a good part of the rise, and the last pause is no longer than others.
bool is_steady(const std::array<std::uint64_t, kMarks>& floors) {
  constexpr std::size_t kThird = kMarks / 3;
  const std::uint64_t rise = floors.back() - floors.front();
  for (std::size_t mark = kThird; mark < kMarks; mark += kThird) {
    if (floors[mark] - floors[mark - kThird] < rise / 10) return false;
  }
  std::size_t pause = 0;
  std::size_t longest = 0;
  for (std::size_t mark = 1; mark < kMarks; ++mark) {
    const bool paused = floors[mark] - floors[mark - 1] < rise / kMarks / 4;
    if (!paused) longest = std::max(longest, pause);
    pause = paused ? pause + 1 : 0;
  }
  return pause <= 2 * longest;
}

struct Block {
  std::uint64_t born = 0;  ///< A count of allocations. It is 0 for a block from before the trace.
  std::uint64_t size = 0;
  std::uint32_t site = 0;
};

/// The blocks that are live at the end of a rise, and the bytes that were allocated during it.
struct Survivors {
  std::vector<Block> blocks;
  std::uint64_t allocated = 0;
};

Survivors survivors_of(const Trace& trace, std::uint32_t device, const Rise& rise) {
  Survivors found;
  std::uint64_t allocations = 0;
  Decoder decoder(trace.data().content);
  for (const TraceEvent* event = decoder.next(); event != nullptr && allocations < rise.end;
       event = decoder.next()) {
    if (event->device != device) continue;
    if (event->kind == Kind::kLive || event->kind == Kind::kAllocate) {
      if (event->slot >= found.blocks.size()) found.blocks.resize(2 * std::size_t{event->slot});
      const std::uint64_t born = event->kind == Kind::kLive ? 0 : ++allocations;
      found.blocks[event->slot] = {born, event->size, event->origin.site};
      if (born > rise.begin) found.allocated += event->size;
    } else if (event->kind == Kind::kFree) {
      found.blocks[event->slot] = {};
    }
  }
  std::erase_if(found.blocks, [](const Block& block) { return block.size == 0; });
  return found;
}

/// The older blocks that can be weights: all but those of a call site and an order of size that
/// gained blocks in each of the last two thirds of the rise.
std::uint64_t count_weights(const std::vector<Block>& blocks, const Rise& rise) {
  const auto sort_of = [](const Block& b) { return std::pair(b.site, std::bit_width(b.size)); };
  const std::uint64_t third = (rise.end - rise.begin) / 3;
  std::set<decltype(sort_of({}))> middle;
  std::set<decltype(sort_of({}))> last;
  for (const Block& block : blocks) {
    if (block.born <= rise.begin + third) continue;
    (block.born > rise.end - third ? last : middle).insert(sort_of(block));
  }
  const auto is_weight = [&](const Block& b) {
    return b.born <= rise.end - third &&
           !(middle.contains(sort_of(b)) && last.contains(sort_of(b)));
  };
  return std::min(static_cast<std::uint64_t>(std::ranges::count_if(blocks, is_weight)),
                  kMostWeights);
}

// Layer after layer of one forward pass keeps blocks just as step after step of a leak does. What
// tells them apart is that each layer has weights of its own, where steps use the same ones again.
Growth::Kind kind_of(const Rise& rise, std::uint64_t weights, bool sees_weights,
                     const Survivors& kept) {
  using enum Growth::Kind;
  const std::uint64_t allocations = rise.end - rise.begin;
  if (allocations <= kAllocationsPerWeight * weights) return kOnePass;
  if (kept.blocks.empty()) return kLargerBlocks;
  std::map<std::uint64_t, std::uint64_t> counts;  // By size.
  for (const Block& block : kept.blocks) ++counts[block.size];
  const auto nearly_all = [](std::uint64_t part, std::uint64_t all) {
    return part >= all - all / 10;
  };
  const bool one_size = std::ranges::any_of(
      counts, [&](const auto& entry) { return nearly_all(entry.second, kept.blocks.size()); });
  if (nearly_all(kept.blocks.size(), allocations) && !one_size) return kLoading;

  // With no weights to count, a short rise that keeps much of what it allocates may be a model's.
  if (allocations <= kAllocationsPerWeight * kUnseenWeights && rise.bytes >= kept.allocated / 4) {
    const bool varied = counts.size() > 2 && 2 * counts.size() > kept.blocks.size();
    if (!sees_weights || (weights < 2 && varied)) return kOnePass;
    const auto recurs = [](const auto& entry) { return entry.second > 2; };
    if (weights == 0 && std::ranges::count_if(counts, recurs) > 1) return kLoading;
  }
  if (counts.rbegin()->first >= rise.bytes / 3) return kLargerBlock;
  return rise.blocks < 3 ? kLargerBlocks : kMoreBlocks;
}

std::vector<SiteShare> by_site(const std::vector<Block>& blocks) {
  std::map<std::uint32_t, SiteShare> shares;
  for (const Block& block : blocks) {
    SiteShare& share = shares[block.site];
    share = {block.site, share.bytes + block.size, share.blocks + 1};
  }
  std::vector<SiteShare> sorted;
  sorted.reserve(shares.size());
  for (const auto& [site, share] : shares) sorted.push_back(share);
  std::ranges::stable_sort(sorted, std::greater{}, &SiteShare::bytes);
  return sorted;
}

/// How much `floors` rise, if they do so in several steps by `clock` that are spread over the job,
/// go on until its `end`, and matter without the largest. Otherwise 0.
std::uint64_t repeated_rise(std::span<const OutsideLook> floors, std::uint64_t OutsideLook::* clock,
                            std::uint64_t end) {
  std::map<std::uint64_t, std::uint64_t> steps;
  for (std::size_t index = 1; index < floors.size(); ++index) {
    const std::uint64_t step = floors[index].other - floors[index - 1].other;
    if (step >= kLeastOutsideStep) steps[floors[index].*clock] += step;
  }
  if (steps.size() < 2) return 0;
  std::uint64_t rise = 0;
  std::uint64_t largest = 0;
  std::uint64_t longest_pause = 0;
  const std::uint64_t first = steps.begin()->first;
  std::uint64_t last = first;
  for (const auto& [at, step] : steps) {
    rise += step;
    largest = std::max(largest, step);
    longest_pause = std::max(longest_pause, at - std::exchange(last, at));
  }
  const std::uint64_t length = excess(end, floors.front().*clock);
  const bool goes_on = excess(end, last) <= std::min(2 * longest_pause, length / 3);
  const bool spread = last - first - longest_pause >= length / 5;
  const bool sudden = floors.size() <= kFewLooks && rise >= kMoreThanImports;
  return goes_on && (spread || sudden) && rise - largest >= kLeastOutsideRise ? rise : 0;
}

}  // namespace

void Lows::on_event(const TraceEvent& event, std::uint64_t live) {
  if (event.kind == Kind::kAllocate && allocations_ < device_.allocations) {
    Low& low = lows_[allocations_++ * kSlices / device_.allocations];
    low = {std::min(low.bytes, live - event.size), std::min(low.blocks, blocks_)};
  }
  if (event.kind == Kind::kLive || event.kind == Kind::kAllocate) ++blocks_;
  if (event.kind == Kind::kFree) --blocks_;
}

std::optional<Rise> Lows::rise() const {
  // The first fifth is for warming up, and a leak may begin as late as halfway.
  constexpr std::size_t kWarm = kSlices / 5;
  constexpr std::size_t kHalf = kSlices / 2;
  for (const std::size_t first : {kWarm, kHalf}) {
    if (const std::optional<Rise> found = rise_over(first, kSlices)) return found;
  }
  // A job may drop all that it kept, and then do a little more, such as save its model.
  constexpr std::size_t kLate = kSlices - kSlices / 10;
  const bool dropped = least(kLate, kSlices).bytes < least(kHalf, kLate).bytes;
  return dropped ? rise_over(kWarm, kLate) : std::nullopt;
}

Lows::Low Lows::least(std::size_t first, std::size_t last) const {
  Low least;
  for (const Low& low : std::span(lows_).subspan(first, last - first)) {
    least = {std::min(least.bytes, low.bytes), std::min(least.blocks, low.blocks)};
  }
  return least;
}

std::optional<Rise> Lows::rise_over(std::size_t first, std::size_t last) const {
  Rise rise{device_.allocations * first / kSlices, device_.allocations * last / kSlices};
  if (rise.end - rise.begin < kLeastAllocations) return std::nullopt;
  // A floor is the least that is live from its mark on, so a step's own ups and downs vanish.
  std::array<std::uint64_t, kMarks> floors{};
  Low floor;
  for (std::size_t mark = 0; mark < kMarks; ++mark) {
    const Low next = least(first + mark * (last - first) / kMarks, last);
    if (next.bytes != UINT64_MAX) floor = next;  // A short trace leaves slices empty.
    floors[mark] = floor.bytes;
  }
  rise.bytes = floors.back() - floors.front();
  rise.blocks = floor.blocks - least(first, last).blocks;
  const bool matters =
      rise.bytes >= std::max<std::uint64_t>(kLeastRise, scale(device_.peak_live, kLeastShare));
  return matters && is_steady(floors) ? std::optional(rise) : std::nullopt;
}

Growth explain(const Trace& trace, std::uint32_t device, const Rise& rise) {
  Survivors survivors = survivors_of(trace, device, rise);
  const std::uint64_t weights = count_weights(survivors.blocks, rise);
  // PyTorch's profiler does not know the host's blocks from before it began.
  const bool sees_weights =
      trace.source() != "profiler trace" || !trace.devices()[device].name.starts_with("cpu");
  std::erase_if(survivors.blocks, [&](const Block& block) { return block.born <= rise.begin; });
  return {kind_of(rise, weights, sees_weights, survivors), rise, by_site(survivors.blocks)};
}

std::uint64_t outside_growth(const Trace& trace, Moment end) {
  std::vector<OutsideLook> floors = trace.data().outside_looks;
  // What comes before the first tensor is imports, and what follows the highest is tearing down.
  const auto working = std::ranges::find_if(floors, &OutsideLook::allocations);
  if (working == floors.end()) return 0;
  if (working != floors.begin()) floors.erase(floors.begin(), working - 1);
  floors.erase(std::ranges::max_element(floors, {}, &OutsideLook::other) + 1, floors.end());
  for (std::size_t index = floors.size() - 1; index > 0; --index) {
    floors[index - 1].other = std::min(floors[index - 1].other, floors[index].other);
  }
  std::uint64_t allocations = 0;
  for (const TraceDevice& device : trace.devices()) allocations += device.allocations;
  const std::uint64_t in_time = repeated_rise(floors, &OutsideLook::time, end);
  if (in_time >= kMoreThanImports) return in_time;
  return repeated_rise(floors, &OutsideLook::allocations, allocations);
}

}  // namespace lowtide::trace
