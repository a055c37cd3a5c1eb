#include "pool/ladder.hpp"

#include <algorithm>
#include <thread>

#include "pool/explain.hpp"
#include "pool/pool_set.hpp"

namespace lowtide {
namespace {

using namespace std::chrono_literals;

/// Waits are short, since another stream or thread may free enough in the meantime.
constexpr Duration kWaitSlice = 10ms;
/// Every call of a stream uses up some of the timeout, so the ladder ends whatever a stream does.
constexpr Duration kLeastCharge = 100us;

/// An owner who was asked to commit gets this many naps to do it. It may well be this very thread,
/// so the full timeout would be wasted.
constexpr int kMaxNaps = 100;
constexpr Duration kNap = 1ms;

/// Ends the ladder even if other threads' frees make a callback look fruitful for ever.
constexpr int kMaxCalls = 100'000;
/// Blocks were freed during a call, yet no less is allocated. Another thread may have taken what
/// the callback freed, or it freed only its own scratch blocks: it gets this many more calls.
constexpr int kMaxDoubts = 3;

}  // namespace

Address PoolCore::Ladder::climb() {
  if (pool_.orphaned_) {
    throw InvalidArgument(concat(pool_.traits_.name, " cannot be used in the child of a fork: ",
                                 "start the process with spawn or exec instead"));
  }
  if (size_ > kMaxBlockSize) fail();
  if (const Address block = search(); block != 0) return block;
  pool_.ledger_.count_retry();
  pool_.notify_tracers(&Tracer::on_pressure, size_);
  while (wait_for_streams(pool_, guard_) || call_back(false) || release_everything() ||
         call_back(true)) {
    if (const Address block = search(); block != 0) return block;
  }
  fail();
}

Address PoolCore::Ladder::search() {
  pool_.poll_streams();
  pool_.check_headroom();
  const Spot spot = pool_.streams_.spot_for(size_, alignment_, request_);
  Address block = pool_.placement_.place(spot);
  if (block == 0) block = grow(spot);
  if (block != 0) pool_.streams_.on_placed(spot);
  return block;
}

Address PoolCore::Ladder::grow(const Spot& spot) {
  Placement& placement = pool_.placement_;
  Store& store = *pool_.store_;
  Gauge& gauge = pool_.gauge_;
  const bool slot = placement.fits_slot(spot);
  const auto search_all = [&] { return placement.place_in_extent(spot, Placement::kAllProbes); };
  if (const Address block = slot ? 0 : search_all(); block != 0) return block;

  const Time now = pool_.now();
  gauge.refresh(store.reserved(), size_, now);
  if (!pool_.capturing()) pool_.headroom_.release_excess();
  if (gauge.room_under_low_mark(store.reserved()) < size_ && !pool_.capturing()) {
    pool_.streams_.ask_to_commit();
    if (pool_.collector_.due(now)) pool_.run_collector(now);
  }

  const std::size_t grown = store.grown();
  const std::size_t moved = store.moved();
  const auto supply = [&](Placement::Need need) {
    const std::size_t busy =
        pool_.ledger_.stats().allocated.current + pool_.streams_.queued_bytes();
    return store.supply(need, {.easy = gauge.room_under_low_mark(store.reserved()),
                               .most = most_growth(),
                               .free = gauge.free(store.reserved()),
                               .demand = busy + size_,
                               .may_unmap = !pool_.capturing()});
  };
  Address block = 0;
  if (slot && supply(placement.slot_need())) {
    block = placement.place(spot);
  } else if (slot) {
    if (block = search_all(); block != 0) return block;
  }
  if (block == 0 && supply(placement.extent_need(spot))) block = search_all();
  if (block == 0) return 0;

  pool_.ledger_.count_miss();
  pool_.collector_.review(now);
  if (!pool_.clock_) PoolSet::instance().start_tending();
  if (pool_.config_.log) {
    pool_.log("for ", format_bytes(size_), " grew by ", format_bytes(store.grown() - grown),
              " and moved ", format_bytes(store.moved() - moved), "; ",
              format_bytes(store.reserved()), " reserved");
  }
  return block;
}

// A zeroed block is usually filled next, so it must fit like any other. One that is larger than
// the whole container can only be meant to stay sparse.
std::size_t PoolCore::Ladder::most_growth() const {
  const Gauge& gauge = pool_.gauge_;
  const std::size_t reserved = pool_.store_->reserved();
  const bool sparse = request_.zeroed && size_ >= kSparseSize && !pool_.config_.high_watermark &&
                      size_ > gauge.high_mark();
  return sparse ? gauge.room_under_limit(reserved) : gauge.room(reserved);
}

bool PoolCore::Ladder::wait_for_streams(PoolCore& pool, PoolGuard& guard) {
  std::vector<StreamTable::Awaited> awaited = pool.streams_.awaited();
  if (pool.capturing() || wait_left_ <= Duration::zero()) return false;
  const auto submitted = [](const auto& next) { return next.tick <= next.stream->submitted(); };
  // Work that is already submitted may free enough, and costs no batch.
  const bool worth_a_commit = stalled_ || std::ranges::none_of(awaited, submitted);
  const auto may_commit = [&](const auto& next) {
    const bool owner = request_.at_boundary && next.stream.get() == request_.stream;
    return worth_a_commit && !submitted(next) && (owner || next.stream->commits_anywhere());
  };
  // `awaited` may hold a stream's last reference by the time a call ends: drop it while unlocked.
  if (const auto next = std::ranges::find_if(awaited, may_commit); next != awaited.end()) {
    pool.log("committing tick ", next->tick);
    call_stream(guard, [&] {
      const auto held = std::move(awaited);
      next->stream->commit();
    });
    return true;
  }
  pool.streams_.ask_to_commit();
  if (const auto next = std::ranges::find_if(awaited, submitted); next != awaited.end()) {
    pool.log("waiting for tick ", next->tick);
    const Duration slice = std::min(kWaitSlice, wait_left_);
    const Duration before = wait_left_;
    bool reached = false;
    call_stream(guard, [&] {
      const auto held = std::move(awaited);
      reached = next->stream->wait(next->tick, slice);
    });
    stalled_ = !reached;
    if (!reached) wait_left_ = std::min(wait_left_, before - slice);
    return true;
  }
  const auto others = [&](const auto& next) { return next.stream.get() != request_.stream; };
  if (std::ranges::none_of(awaited, others) || ++naps_ > kMaxNaps) return false;
  guard.unlocked([&] {
    awaited.clear();
    std::this_thread::sleep_for(kNap);
  });
  wait_left_ -= kNap;
  return true;
}

template <typename Work>
void PoolCore::Ladder::call_stream(PoolGuard& guard, const Work& work) {
  const Time start = pool_.now();
  guard.calling_streams(true, work);
  wait_left_ -= std::max(kLeastCharge, pool_.now() - start);
}

// A resting callback gives up its turn, but is still tried before a failure if it may have news.
std::shared_ptr<Listener> PoolCore::Ladder::next_listener(bool last_resort) {
  const Listeners& listeners = pool_.callbacks_.all();
  if (!listeners || Listener::inside(Event::kPressure) || ++calls_ > kMaxCalls) return nullptr;
  const Time now = pool_.now();
  const std::uint64_t allocated_total = pool_.ledger_.stats().allocated.total;
  for (const auto& listener : *listeners) {
    const bool its_turn =
        listener->event() == Event::kPressure ||
        (listener->event() == Event::kLastResort && last_resort && !pool_.capturing());
    const bool awake =
        !listener->resting(now) || (last_resort && listener->has_news(allocated_total));
    const auto called = std::ranges::find(called_, listener->id(), &Called::id);
    if (its_turn && awake && (called == called_.end() || !called->spent)) return listener;
  }
  return nullptr;
}

bool PoolCore::Ladder::call_back(bool last_resort) {
  std::shared_ptr<Listener> listener = next_listener(last_resort);
  if (!listener) return false;
  const Counter& allocated = pool_.ledger_.stats().allocated;
  const Counter before = allocated;
  const Time start = pool_.now();
  auto called = std::ranges::find(called_, listener->id(), &Called::id);
  if (called == called_.end()) called = called_.insert(called, {listener->id()});

  guard_.unlocked([&] { listener->call({.event = listener->event(), .size = size_}); });

  const std::size_t recovered = excess(before.current, allocated.current);
  const bool any_freed = allocated.total - allocated.current > before.total - before.current;
  if (any_freed) released_everything_ = false;
  if (recovered > 0) {
    *called = {.id = called->id, .ever_fruitful = true};
    listener->on_fruitful();
  } else if (!any_freed || ++called->doubts > kMaxDoubts) {
    called->spent = true;
    if (!called->ever_fruitful) listener->on_fruitless(start, pool_.now(), allocated.total);
  }
  guard_.unlocked([&] { listener.reset(); });  // It may have been unsubscribed meanwhile.
  pool_.log("a callback recovered ", format_bytes(recovered));
  return true;
}

bool PoolCore::Ladder::release_everything() {
  if (pool_.capturing() || std::exchange(released_everything_, true)) return false;
  Gauge& gauge = pool_.gauge_;
  const std::size_t released = pool_.release_all();
  pool_.log("released all cache, ", format_bytes(released));
  // Other pools' cache is of no help against this pool's own limit.
  if (gauge.room_under_limit(pool_.store_->reserved()) >= size_) draw_on_siblings(released);
  gauge.read_afresh(pool_.store_->reserved(), pool_.now(), size_);
  return true;
}

// A sibling's pending blocks may yet make room, so this rung comes round again while there are any.
// Each round gives each sibling one step, so that a hung one cannot starve the rest.
void PoolCore::Ladder::draw_on_siblings(std::size_t released) {
  bool again = false;
  const auto draw_on = [&](PoolCore& sibling) {
    // The sibling's own timeout may be far longer than this request's.
    const Time start = pool_.now();
    released += sibling.empty_cache(std::max(wait_left_, kWaitSlice));
    wait_left_ -= pool_.now() - start;

    PoolGuard guard(sibling);  // Waiting through it holds off a capture there.
    if (sibling.capturing() || sibling.orphaned_ || sibling.streams_.awaited().empty()) return;
    sibling.streams_.ask_to_commit();
    wait_left_ -= kLeastCharge;
    // What was released may be enough, and then nothing need wait.
    if (released > 0 ? wait_left_ > Duration::zero() : wait_for_streams(sibling, guard)) {
      again = true;
    }
  };
  guard_.unlocked([&] { PoolSet::instance().visit_siblings(pool_, draw_on); });
  if (again) released_everything_ = false;
}

void PoolCore::Ladder::fail() {
  pool_.ledger_.count_failure();
  pool_.gauge_.read(pool_.store_->reserved(), pool_.now(), std::min(size_, kMaxBlockSize));
  pool_.update_counters();
  pool_.notify_tracers(&Tracer::on_counters, pool_.ledger_.stats(), pool_.gauge_);
  pool_.notify_tracers(&Tracer::on_failure, size_);
  const std::string message =
      explain_failure(size_, pool_.current_stats(), pool_.gauge_, pool_.config_, pool_.capturing());
  pool_.log("refused ", format_bytes(size_));
  guard_.announce({.event = Event::kFailure, .size = size_, .message = message});
  guard_.unlocked([] {});  // Delivers the notice while its message lives.
  throw OutOfMemory(message);
}

}  // namespace lowtide
