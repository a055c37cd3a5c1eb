#include "spill/spiller.hpp"

#include <algorithm>
#include <ranges>

#include "base/text.hpp"

namespace lowtide::spill {
namespace {

using enum Item::State;

/// Beyond any forecast, this share of the capacity is written ahead of a step that spills.
constexpr std::size_t kWindowShare = 8;
/// Under a bound that it shares, the pool leaves this much for memory that it cannot refuse.
constexpr std::size_t kSlackShare = 16;
constexpr std::size_t kLeastSlack = 16 * kMiB;
/// A node of the backward pass needs room for about so many tensors of the largest size.
constexpr std::size_t kTensorsOfNode = 2;
constexpr double kFadingOfVainReads = 0.75;

}  // namespace

Spiller::Spiller(PoolCore& pool, std::unique_ptr<Level> level, const lowtide_storage_calls& calls)
    : pool_(pool), level_(std::move(level)), calls_(calls) {
  const LockGuard guard(pool.lock);
  pool.spilling = this;
}

Spiller::Room Spiller::room() const {
  const LockGuard guard(pool_.lock);
  const std::size_t committed = pool_.store->committed();
  const std::size_t growth = std::min(pool_.gauge.free(committed), kMaxBlockSize);
  const Placement::Shares shares = pool_.placement.shares();
  Room now{.allocated = pool_.ledger.stats().allocated.current,
           .cached = shares.cached,
           .free = growth + shares.cached + shares.fenced,
           .capacity = growth + committed};
  if (growth < pool_.gauge.room_under_limit(committed)) {
    now.slack = std::max(kLeastSlack, now.capacity / kSlackShare);
  }
  return now;
}

Item* Spiller::hold(const lowtide_saved_storage& saved) {
  if (Guard::in_this_thread()) return nullptr;
  Guard guard(*this);
  follow_step(saved, room());

  Item& item = items_.add(saved.storage);
  assert(item.state == kDirty);  // The caller refers to the storage.
  if (item.holds++ == 0) item.stream = saved.stream;
  item.movable = item.movable && item.stream == saved.stream;
  item.spiller = this;
  item.step = step_;
  items_.set_size(item, saved.bytes.size);
  items_.make_latest(item);
  if (step_spills() && !pool_.captures.capturing()) work_ahead(guard, saved.in_backward != 0);
  return &item;
}

// The caller has its hold by now, so nothing may throw.
void Spiller::work_ahead(Guard& guard, bool in_backward) noexcept try {
  Room now = room();
  while (now.free < now.slack && evict_one(guard) > 0) now = room();
  if (!in_backward) plan_writes(now);
  start_transfers(guard);
} catch (const std::exception&) {
  return;  // A request that needs the room tries again.
}

// Checkpointing and second derivatives save tensors during the backward pass, within one step.
void Spiller::follow_step(const lowtide_saved_storage& saved, const Room& now) {
  if (saved.in_backward != 0) return;
  const std::size_t demand = now.allocated + items_.bytes_in(kEvicted);
  if (used_in_step_ || items_.none_held()) {
    forecast_.begin_step(saved.position, demand);
    ++step_;
    used_in_step_ = false;
    largest_ = to_write_ = read_ahead_ = 0;
    read_in_vain_ = scale(read_in_vain_, kFadingOfVainReads);
    failure_.clear();
  }
  forecast_.on_saved(saved.position, demand, now.capacity);
}

void Spiller::plan_writes(const Room& now) {
  const std::size_t window = now.capacity / kWindowShare;
  const std::size_t evicted = items_.bytes_in(kEvicted);
  const bool outruns_forecast = forecast_.has_spilled() && evicted >= forecast_.expected();
  const std::size_t wanted = outruns_forecast ? evicted + window : forecast_.expected();
  const bool past_peak = read_ahead_ > window;
  to_write_ = past_peak || !failure_.empty()
                  ? 0
                  : excess(wanted, items_.bytes_in(kWriting, kClean, kEvicted));
}

Item* Spiller::next_to_write() {
  for (const auto& [order, item] : items_.in(kDirty)) {
    if (!item->movable || item->users > 0) continue;
    const lowtide_storage_bytes bytes = calls_.bytes_if_unshared(item->storage, item->holds);
    const Address block = to_address(bytes.block);
    if (bytes.size >= LOWTIDE_LEAST_SPILLED && pool_.owns(block) &&
        level_->can_order(block, item->stream)) {
      return item.get();
    }
  }
  return nullptr;
}

std::size_t Spiller::evict_one(Guard& guard) {
  for (const Item::State state : {kQueued, kClean}) {
    const auto items = items_.in(state) | std::views::values;
    const auto oldest = std::ranges::find(items, 0U, &Item::users);
    if (oldest == items.end()) continue;
    Item& item = **oldest;
    void* memory =
        state == kQueued ? std::exchange(item.memory, nullptr) : calls_.take(item.storage);
    if (memory == nullptr) return 0;
    item.copy->order_before(item.stream);
    items_.set_state(item, kEvicted);
    const std::size_t size = item.size;
    if (item.read_ahead) read_in_vain_ += size;
    forecast_.on_spilled(items_.bytes_in(kEvicted), room().capacity);
    free(guard, memory);
    return size;
  }
  return 0;
}

Spilling::Outcome Spiller::make_room(std::size_t request, bool only_if_begun) {
  if (Guard::in_this_thread()) return {};
  Guard guard(*this);
  const Room now = room();
  // Cache that is enough but in the wrong place is for a later rung.
  if (only_if_begun && (!step_spills() || now.cached > 2 * request + kLeastSlack)) return {};
  const std::size_t resident = items_.bytes_in(kDirty, kWriting, kClean, kQueued, kReading);
  if (request > excess(now.capacity, excess(now.allocated, resident))) {
    return {.obstacle = resident == 0 ? obstacle() : " Spilling cannot make that much room."};
  }

  const Time start = std::chrono::steady_clock::now();
  const std::size_t lack = std::max<std::size_t>(excess(request, now.free), 1);
  std::size_t freed = 0;
  bool waited = false;  // A dropped item's block is freed as its transfer ends.
  for (bool may_write = true; freed < lack;) {
    if (const std::size_t size = evict_one(guard); size > 0) {
      freed += size;
      continue;
    }
    const std::size_t coming = items_.bytes_in(kWriting, kReading);
    if (Item* next = may_write && freed + coming < lack ? next_to_write() : nullptr) {
      may_write = write(guard, *next);
    } else if (coming > 0) {
      transfer_ended_.wait(guard.lock());
      waited = true;
    } else {
      break;
    }
  }
  if (freed == 0 && !waited) return {.obstacle = obstacle()};
  count(0, std::chrono::steady_clock::now() - start);
  plan_writes(now);
  start_transfers(guard);
  return {.freed = true};
}

std::string Spiller::obstacle() const {
  if (!failure_.empty()) return concat(" Nothing more can be spilled, as ", failure_, '.');
  const std::size_t evicted = items_.bytes_in(kEvicted);
  if (evicted == 0)
    return " Nothing can be spilled, as no tensor is kept only for a backward pass.";
  return concat(' ', format_bytes(evicted),
                " is spilled, and no more is kept only for a backward pass.");
}

void Spiller::use(Item& item, void* user, StreamHandle stream) {
  Memory memory;
  std::exception_ptr error;
  std::optional<Guard> guard(*this);
  used_in_step_ = true;
  largest_ = std::max(largest_, item.size);
  ++item.users;
  item.cancelled = true;
  if (!level_->blocks() && pool_.captures.capturing()) item.movable = false;
  const Time start = item.state == kDirty ? Time() : std::chrono::steady_clock::now();
  const bool stalls = item.state != kDirty && item.state != kClean;
  while (item.state != kDirty && item.state != kClean && !error) {
    if (item.state == kWriting || item.state == kReading) {
      transfer_ended_.wait(guard->lock());
    } else if (item.state == kQueued) {
      error = read(*guard, item);
    } else if (memory.owner != nullptr) {
      std::tie(item.memory, item.block) =
          std::pair(std::exchange(memory.owner, nullptr), memory.block);
      items_.set_state(item, kQueued);
    } else {
      const std::size_t size = item.copy->block_size();
      guard.reset();  // This request may well need others to be evicted.
      memory = allocate(user, size);
      guard.emplace(*this);
      if (memory.owner == nullptr)
        error = std::make_exception_ptr(OutOfMemory("no room to read into"));
    }
  }
  --item.users;
  if (item.state == kClean) {
    if (stream != item.stream) item.copy->order_before(stream);
    discard_copy(item);
  }
  if (stalls) count(0, std::chrono::steady_clock::now() - start);
  free(*guard, memory.owner);  // Another thread may have been quicker.
  if (error) std::rethrow_exception(error);
  read_ahead_of(*guard, item, user);
}

// Only the same step's items are needed soon: an older graph may never have a backward pass.
void Spiller::read_ahead_of(Guard& guard, const Item& used, void* user) {
  while (used.movable && !pool_.captures.capturing()) {
    const Items::InOrder& evicted = items_.in(kEvicted);
    auto next = evicted.lower_bound(used.order);
    if (next == evicted.begin()) break;
    const std::shared_ptr<Item> item = (--next)->second;
    if (item->step != used.step || item->stream != used.stream || item->unreadable) break;

    const Room now = room();
    const std::size_t size = item->copy->block_size();
    const std::size_t kept = kTensorsOfNode * largest_ + std::min(read_in_vain_, now.capacity / 4);
    if (now.free < size + kept + now.slack) break;
    const Memory memory = guard.unlocked([&] {
      const Ladder::Optional only_if_it_fits;
      return allocate(user, size);
    });
    if (memory.owner == nullptr) break;
    if (item->storage == nullptr || item->state != kEvicted || item->copy->block_size() != size) {
      free(guard, memory.owner);
      break;
    }
    item->memory = memory.owner;
    item->block = memory.block;
    item->read_ahead = true;
    items_.set_state(*item, kQueued);
    read_ahead_ += size;
    if (read_ahead_ > now.capacity / kWindowShare) to_write_ = 0;
  }
  start_transfers(guard);
}

void Spiller::drop(Item& item) noexcept {
  Guard guard(*this);
  if (--item.holds > 0) return;
  item.cancelled = true;
  if (item.state == kWriting) item.memory = calls_.take(item.storage);  // The write still reads it.
  items_.forget_storage(item);
  if (item.state != kWriting && item.state != kReading) destroy(guard, item);
}

}  // namespace lowtide::spill
