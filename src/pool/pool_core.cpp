#include "pool/pool_core.hpp"

#include "job/groups.hpp"
#include "pool/layout.hpp"
#include "pool/pool_guard.hpp"
#include "store/choose_store.hpp"

namespace lowtide {
namespace {

/// The background thread is woken only if its next look would come later than this.
constexpr Duration kLookTolerance = FillRate::kShortestLook / 2;

DemandPaging* demand_paging(PageDriver* pages) {
  return pages == nullptr ? nullptr : pages->demand_paging();
}

}  // namespace

PoolCore::PoolCore(std::unique_ptr<Backend> owned, const Settings& settings, Clock clock,
                   CaptureGate* shared_captures)
    : backend(std::move(owned)),
      traits(backend->traits()),
      config(Config::for_device(traits.name, traits.host).with(settings)),
      pages(working_pages(*backend)),
      placement(geometry_of(traits, pages)),
      max_alignment(pages == nullptr ? kMaxHeapAlignment : placement.geometry().page_size),
      share({traits, ledger, store, owned_, demand_paging(pages)}),
      store(make_store(pages, {*backend, placement, owned_, *this})),
      streams(placement, traits.streams),
      gauge(*backend, demand_paging(pages), share, *store, config),
      headroom(demand_paging(pages), placement, *store, gauge),
      collector(*store, gauge, config),
      captures(shared_captures != nullptr ? *shared_captures : own_captures_),
      clock_(std::move(clock)) {
  backend->configure(config);
  const LockGuard guard(lock);
  update_warm_paths();
}

PoolCore::~PoolCore() {
  // The store is about to unmap everything, so let submitted work on its blocks finish.
  try {
    streams.drain(config.wait_timeout);
  } catch (const std::exception& error) {
    say("could not wait for a stream before destroying its pool: ", error.what());
  }
}

[[gnu::flatten]] Address PoolCore::allocate_in_lane(std::size_t size, const Stream& stream) {
  const WarmGuard guard(lock);
  const Spot spot = streams.warm_spot(size, stream);
  if (!warm_ || spot.lane == nullptr) return 0;
  const std::size_t idle = spot.lane->totals.idle;
  const Address block = placement.place_quickly(size, *spot.lane, spot.stream);
  if (block == 0) return 0;
  streams.on_placed_warm();
  ledger.add_classed_block({size, placement.rounded(size)});
  ledger.change_idle(spot.lane->fenced, idle, spot.lane->totals.idle);
  return block;
}

[[gnu::flatten]] bool PoolCore::deallocate_in_lane(Address block) {
  const WarmGuard guard(lock);
  const ExtentId id = placement.extents().find_block(block);
  if (!warm_ || streams.waiters > 0 || id == kNoExtent) return false;
  const Lane* lane = streams.warm_lane(id);
  if (lane == nullptr) return false;
  const std::size_t idle = lane->totals.idle;
  ledger.remove_classed_block(placement.size_of(id));
  streams.free_warm(id, *lane);
  ledger.change_idle(true, idle, lane->totals.idle);
  return true;
}

void PoolCore::update_warm_paths() noexcept {
  warm_ = pages != nullptr && !pages->checked() && !orphaned_ && tracers_.empty() &&
          !callbacks.any(Event::kAllocated) && !callbacks.any(Event::kFreed) &&
          !ladder.watches_frees() && !reservations.any_held();
  const bool plain = warm_ && streams.unused() && !captures.capturing() && !headroom.releasing();
  // A slot comes from a slab that is open already, and so takes no page that may have been offered.
  const std::size_t largest = headroom.checking() ? placement.slot_limit() : kMaxBlockSize;
  plain_limit_ = plain ? largest : 0;
}

[[gnu::noinline]] void PoolCore::review_headroom(bool may_release) noexcept {
  if (!headroom.enabled() || captures.capturing()) return;
  headroom.review(may_release);
  update_warm_paths();
  const Duration wanted = headroom.next_look();
  const Duration planned = std::min(schedule.look_interval, kCollectInterval);
  if (schedule.scheduler == nullptr || wanted >= planned - kLookTolerance) return;
  schedule.look_interval = wanted;
  schedule.scheduler->wake();
}

Status PoolCore::bad_pointer(Address address) const {
  if (owns(address)) {
    return {LOWTIDE_INVALID_POINTER,
            concat(to_pointer(address), " is not a live block of the ", traits.name,
                   " pool: it was freed already, or points inside a block")};
  }
  return {LOWTIDE_FOREIGN_POINTER,
          concat(to_pointer(address), " did not come from this ", traits.name, " pool")};
}

std::vector<Range> PoolCore::owned_ranges() const {
  std::vector<Range> ranges;
  while (!owned_.at(ranges.size()).empty()) ranges.push_back(owned_.at(ranges.size()));
  return ranges;
}

BlockSize PoolCore::live_block(Address block) const {
  const BlockSize size = placement.find(block);
  if (size.rounded == 0) bad_pointer(block).throw_if_failed();
  return size;
}

void PoolCore::update_counters() noexcept {
  const Placement::Shares shares = placement.shares();
  const std::size_t cached = shares.cached + store->detached();
  const std::size_t pending = streams.queued_bytes() + shares.fenced;
  assert(ledger.stats().allocated.current + cached + pending + shares.held <= store->reserved());
  ledger.set_reserved(store->reserved(), shares.small, store->grown());
  ledger.update_counters(cached, pending, shares.held);
  share.set_promised(reservations.outstanding());
  share.publish_changes();
}

void PoolCore::publish_counters() noexcept {
  update_counters();
  notify_tracers(&Tracer::on_counters, ledger.stats(), gauge);
}

Stats PoolCore::current_stats() {
  update_counters();
  Stats stats = ledger.snapshot();
  stats.system_calls = backend->system_calls();
  stats.moved = store->moved();
  return stats;
}

ClassStats PoolCore::class_stats() {
  if (!has_streams()) throw InvalidArgument("only a pool with streams keeps figures by size class");
  const LockGuard guard(lock);
  return ledger.classes();
}

bool PoolCore::claim_growth(std::size_t bytes) { return gauge.claim(bytes, 0, *store, now()); }

// Others must learn that the cache no longer covers a promise before they see the room.
void PoolCore::before_release() noexcept {
  if (share.promised() > 0) update_counters();
}

void PoolCore::unlock_for_driver() noexcept {
  gauge.on_driver_call(/*begins=*/true);
  update_counters();
  lock.unlock();
}

void PoolCore::relock_after_driver() noexcept {
  lock.lock();
  gauge.on_driver_call(/*begins=*/false);
}

void PoolCore::share_budget(const Config& with) {
  if (!share.enabled() || with.source_of("budget") != "argument") return;
  const std::size_t bytes =
      with.budget.of(with.budget.fraction > 0 ? backend->budget().capacity : 0);
  const LockGuard guard(job::lock);
  if (job::jobs().empty() && bytes == 0) return;
  job::Group& job = job::jobs().empty() ? job::begin() : *job::jobs().front();
  if (share.memory() != job::kHostKey) return;
  job.enter();
  job.set_budget(bytes);
}

void PoolCore::change_settings(const Settings& settings) {
  const LockGuard guard(lock);
  Config changed = config.with(settings);
  if (std::ranges::count(settings, "budget", &Setting::name) > 0) share_budget(changed);
  config = std::move(changed);
  backend->configure(config);
  update_warm_paths();
}

std::uint64_t PoolCore::subscribe(Event event, Callback callback) {
  if (!callback) throw InvalidArgument("the callback is empty");
  static std::atomic<std::uint64_t> last_id = 0;
  const auto listener = std::make_shared<Listener>(++last_id, event, std::move(callback));
  Listeners outdated;  // Outlives the lock.
  const LockGuard guard(lock);
  outdated = callbacks.all();
  callbacks.add(listener);
  update_warm_paths();
  return listener->id();
}

void PoolCore::unsubscribe(std::uint64_t id) noexcept {
  Listeners outdated;  // Outlives the lock.
  const LockGuard guard(lock);
  outdated = callbacks.all();
  callbacks.remove(id);
  update_warm_paths();
}

void PoolCore::add_tracer(Tracer& tracer) {
  const PoolGuard guard(*this);
  if (std::ranges::count(tracers_, &tracer) > 0) return;
  std::vector<Segment> found;
  if (tracer.wants_whole_state()) found = segments_of(placement, streams);
  tracers_.push_back(&tracer);
  schedule.outside_seen = 0;
  update_warm_paths();
  for (const Segment& segment : found) {
    for (const Piece& piece : segment.pieces) {
      if (piece.state != Piece::State::kAllocated) continue;
      const Address block = to_address(piece.address);
      tracer.on_allocated(block, piece.requested, placement.stream_of(block), segment.private_pool);
    }
  }
}

void PoolCore::remove_tracer(Tracer& tracer) {
  const LockGuard guard(lock);
  std::erase(tracers_, &tracer);
  update_warm_paths();
}

// If the records for a fork cannot be allocated, it only costs memory: the child shares the cache.
void PoolCore::before_fork() noexcept {
  lock.lock_beside_peers();
  try {
    if (traits.host) store->before_fork();
  } catch (const std::bad_alloc&) {
    return;
  }
}

void PoolCore::after_fork(bool in_child) noexcept {
  if (in_child) {
    share.leave_seats_to_parent();
    gauge.reset_in_child();
    reservations.reset_in_child();
  }
  try {
    if (traits.host) store->after_fork(in_child);
  } catch (const std::bad_alloc&) {
    log("the child keeps some empty pages");
  }
  if (in_child) {
    orphaned_ = !traits.host;
    placement.forget_chunks();
    captures.reset_in_child();
    streams.waiters = 0;
    ladder.reset_in_child();
    // The child has no background thread until its first miss.
    if (schedule.scheduler != nullptr && headroom.next_look() < kCollectInterval) {
      headroom.suspend_looks();
    }
    schedule.look_interval = Duration::max();
    headroom.review(/*may_release=*/false);
    update_warm_paths();
  }
  update_counters();
  if (in_child) share.restart_counters();
  lock.unlock();
}

}  // namespace lowtide
