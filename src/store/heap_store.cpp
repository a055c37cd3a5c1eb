#include "store/heap_store.hpp"

#include <algorithm>
#include <atomic>
#include <bit>
#include <utility>

#include "base/log.hpp"

namespace lowtide {
namespace {

struct SizeRange {
  std::size_t least;
  std::size_t most;
};

/// Larger heaps save driver calls, which cost up to milliseconds; smaller ones strand less.
constexpr SizeRange heap_sizes(Tier tier) {
  if (tier == Tier::kExtraLarge) return {32 * kMiB, kGiB};
  return tier == Tier::kLarge ? SizeRange{8 * kMiB, 32 * kMiB} : SizeRange{2 * kMiB, 8 * kMiB};
}

/// Within its tier's range a heap is this fraction of the working set, which bounds the unused end
/// of the newest heap, while the count of heaps grows with the logarithm of the set.
constexpr std::size_t kWorkingSetDivisor = 8;

/// Idle heaps that fit no request would pile up as sizes drift. So the store releases them rather
/// than grow this far past its peak demand. The margin spares a small job the churn.
constexpr double kMostOverPeak = 1.2;
constexpr std::size_t kMargin = 32 * kMiB;

// For a device on which a release waits for all work.

/// A heap that replaces outgrown ones is this much larger than needed, so that rising sizes cause
/// few releases.
constexpr double kRoomToGrow = 1.25;
/// How long a miss waits for the device once the excess is half of the peak demand: about a
/// training step. It must end, as a collective may be waiting for this thread.
constexpr Duration kLongWait = std::chrono::milliseconds(250);

/// An address for a heap that has none. It lies where no process has memory, so using it faults;
/// it is unique in the process, so no other pool takes a block for its own; and it is aligned, so
/// an aligned address is an aligned offset.
Address make_up_address(std::size_t size) {
  static std::atomic<Address> next = Address{1} << 62;
  return next.fetch_add(round_up(size, kMaxHeapAlignment));
}

}  // namespace

HeapStore::HeapStore(HeapDriver& driver, const Parts& parts)
    : Store(parts), driver_(driver), traits_(driver.heap_traits()) {}

HeapStore::~HeapStore() {
  for (const auto& [address, record] : heaps_) driver_.destroy(record.heap);
}

Location HeapStore::locate(Address block) const {
  const auto& [begin, record] = *std::prev(heaps_.upper_bound(block));
  return {record.heap.handle, block - begin};
}

bool HeapStore::supply(Placement::Need need, const Room& room) {
  const std::size_t exact = round_up(need.size, traits_.granule);
  if (exact > traits_.max_size) return false;

  // A release drops the lock, and other threads may then use up the room.
  const std::size_t ceiling = committed() + std::min(room.most, SIZE_MAX - committed());
  const auto attempt = [&](std::size_t size) {
    const std::size_t left = excess(ceiling, committed());
    if (size > left) size = exact;
    return size <= left && claim(size) && create(*need.arena, size, exact);
  };
  if (const std::size_t lack = excess(exact, room.most); lack > 0) {
    // Releasing too little to make it fit would only throw cache away.
    if (!room.may_unmap || placement_.shares().cached < lack) return false;
    release(lack, Duration::max());
  }
  const std::size_t usual = usual_size(need, room.demand);
  std::size_t size = usual <= room.easy ? usual : exact;
  peak_demand_ = std::max(peak_demand_, room.demand);
  if (room.may_unmap && traits_.destroy_waits) {
    size = replace_outgrown(*need.arena, size, room.easy);
  } else if (room.may_unmap) {
    const std::size_t most = scale(peak_demand_, kMostOverPeak) + kMargin;
    if (committed() + size > most) release(committed() + size - most);
  }
  return attempt(size) || (room.may_unmap && release_all(Duration::max()) > 0 && attempt(exact));
}

// Where a release stalls the device, a job that repeats itself must stop causing them. So only the
// arena's own idle heaps go, all of which are too small for the request: the new heap can serve
// whatever they did. They stay if the device stays busy, or if asking it could take for ever. The
// new size is then a power of two, which bounds the pile by a geometric series.
std::size_t HeapStore::replace_outgrown(const Arena& arena, std::size_t size, std::size_t most) {
  const std::size_t allowed = scale(peak_demand_, kMostOverPeak);
  const auto in_arena = [&](const Idle& idle) { return idle.arena == &arena; };
  if (committed() + size <= allowed ||
      std::ranges::none_of(placement_.find_idle(SIZE_MAX, /*with_fenced=*/true), in_arena)) {
    return size;
  }
  const std::size_t power_of_two = std::bit_ceil(size);
  const std::size_t roomy =
      std::min(round_up(scale(size, kRoomToGrow), traits_.granule), power_of_two);
  const std::size_t over = committed() + roomy - allowed;
  const Duration wait = over > peak_demand_ / 2 ? kLongWait : kBriefWait;
  const std::size_t released = traits_.wait_is_bounded ? release_from(arena, over, wait) : 0;
  const std::size_t wanted = released > 0 ? roomy : power_of_two;
  const bool fits = excess(wanted, released) <= most && wanted <= traits_.max_size;
  return fits && wanted < refused_size_ ? wanted : size;
}

std::size_t HeapStore::usual_size(Placement::Need need, std::size_t demand) const {
  const Tier tier = need.arena->tier();
  const auto [least, most] = heap_sizes(tier);
  std::size_t size = std::clamp(demand / kWorkingSetDivisor, least, most);
  // Where memory is costly to give back, a small job gets small heaps.
  if (traits_.destroy_waits) size = std::min(size, std::bit_ceil(demand));
  size = round_down(std::min({size, traits_.max_size, refused_size_ / 2}), traits_.granule);
  // Sizes recur, so a whole number of this one leaves no awkward end.
  if (tier != Tier::kSmall) size -= size % need.size;
  return round_up(std::max(size, need.size), traits_.granule);
}

bool HeapStore::create(Arena& arena, std::size_t size, std::size_t least) {
  Transfer transfer(extents_, totals_, size);
  // Allocate the records first: once the heap exists, nothing may throw.
  SpareExtent spare(extents_);
  owned_.make_room(totals_.transfers.size());
  std::map<Address, Record> records = {{0, {}}};

  const std::size_t first_size = size;
  const auto try_size = [&] { return call_driver([&] { return driver_.create(size); }); };
  std::optional<Heap> heap = try_size();
  while (!heap && size > least) {
    refused_size_ = size;
    size = std::max(least, round_up(size / 2, traits_.granule));
    heap = try_size();
  }
  if (!heap) return false;

  const Range range{heap->address != 0 ? heap->address : make_up_address(size), size};
  auto node = records.extract(0);
  node.key() = range.begin;
  node.mapped().heap = *heap;
  heaps_.insert(std::move(node));
  owned_.add(range);
  spare.give_back();
  arena.add(range, ExtentState::kFree);
  transfer.grown = size;

  if (size < first_size && !std::exchange(explained_refusal_, true)) {
    say("the driver refused a heap of ", format_bytes(first_size),
        ", so the pool uses smaller ones");
  }
  return true;
}

// The heaps are forgotten first, since the driver may at once give their addresses to a new one.
void HeapStore::vacate(Transfer& transfer) {
  std::map<Address, Record> leaving;
  for (Transfer::Piece& donor : transfer.donors) {
    const Record& record = leaving.insert(heaps_.extract(donor.range.begin)).position->second;
    if (record.purgeable) --purgeable_count_;
    owned_.remove(donor.range);
    donor.arena->remove(std::exchange(donor.extent, kNoExtent));
    transfer.released += donor.range.size;
  }
  call_driver([&] {
    for (const auto& [address, record] : leaving) driver_.destroy(record.heap);
  });
  refused_size_ = SIZE_MAX;
}

void HeapStore::on_cold(const Idle& idle) {
  if (traits_.purgeable) set_purgeable(heaps_.at(idle.range.begin), true);
}

void HeapStore::on_placed(Address block) noexcept {
  if (purgeable_count_ > 0) set_purgeable(std::prev(heaps_.upper_bound(block))->second, false);
}

void HeapStore::set_purgeable(Record& record, bool purgeable) {
  if (std::exchange(record.purgeable, purgeable) == purgeable) return;
  purgeable ? ++purgeable_count_ : --purgeable_count_;
  driver_.set_purgeable(record.heap, purgeable);
}

}  // namespace lowtide
