#include "pool/pool_core.hpp"

#include <bit>

#include "pool/ladder.hpp"
#include "pool/pool_set.hpp"
#include "store/choose_store.hpp"

namespace lowtide {
namespace {

/// The background thread is woken only if its next look would come later than this.
constexpr Duration kLookTolerance = FillRate::kShortestLook / 2;

}  // namespace

PoolCore::PoolCore(std::unique_ptr<Backend> backend, const Settings& settings, Clock clock)
    : backend_(std::move(backend)),
      traits_(backend_->traits()),
      config_(Config::for_device(traits_.name, traits_.host).with(settings)),
      pages_(working_pages(*backend_)),
      paging_(pages_ == nullptr ? nullptr : pages_->demand_paging()),
      placement_({.alignment = traits_.alignment,
                  .page_size = pages_ == nullptr ? 0 : pages_->page_traits().page_size,
                  .slabs = traits_.streams == Streams::kNone}),
      store_(make_store(*backend_, pages_, placement_)),
      streams_(placement_, traits_.streams),
      gauge_(*backend_, paging_, config_),
      headroom_(paging_, placement_, *store_, gauge_),
      collector_(*store_, gauge_, config_),
      clock_(std::move(clock)) {
  backend_->configure(config_);
  update_warm_path();
  PoolSet::instance().add(*this);
}

PoolCore::~PoolCore() {
  PoolSet::instance().remove(*this);
  // The store is about to unmap everything, so let submitted work on its blocks finish.
  try {
    streams_.drain(config_.wait_timeout);
  } catch (const std::exception& error) {
    say("could not wait for a stream before destroying its pool: ", error.what());
  }
}

Address PoolCore::allocate(std::size_t size, const Request& request) {
  const bool usual = request.stream != nullptr && request.alignment == 0 && !request.zeroed &&
                     request.private_pool == PrivatePool::kNone && request.at == nullptr;
  if (traits_.streams == Streams::kOrdered && usual && size - 1 < kMaxBlockSize) {
    if (const Address block = allocate_in_lane(size, *request.stream); block != 0) return block;
  }
  return allocate_in_full(size, request);
}

[[gnu::flatten]] Address PoolCore::allocate_in_lane(std::size_t size, const Stream& stream) {
  const std::scoped_lock guard(lock_);
  const Spot spot = streams_.warm_spot(size, stream);
  if (!unobserved_ || spot.lane == nullptr) return 0;
  const std::size_t idle = spot.lane->totals.idle;
  const Address block = placement_.place_quickly(size, *spot.lane, spot.stream);
  if (block == 0) return 0;
  streams_.on_placed_warm();
  ledger_.add_classed_block({size, placement_.rounded(size)});
  ledger_.change_idle(spot.lane->fenced, idle, spot.lane->totals.idle);
  return block;
}

[[gnu::flatten]] bool PoolCore::deallocate_in_lane(Address block) {
  const std::scoped_lock guard(lock_);
  const ExtentId id = placement_.extents().find_block(block);
  if (!unobserved_ || stream_waits_ > 0 || id == kNoExtent) return false;
  const Lane* lane = streams_.warm_lane(id);
  if (lane == nullptr) return false;
  const std::size_t idle = lane->totals.idle;
  ledger_.remove_classed_block(placement_.size_of(id));
  streams_.free_warm(id, *lane);
  ledger_.change_idle(true, idle, lane->totals.idle);
  return true;
}

Address PoolCore::allocate_in_full(std::size_t size, const Request& request) {
  const std::size_t alignment = checked_alignment(request);
  if (size == 0) return 0;

  PoolGuard guard(*this);
  check_headroom();
  const Spot spot = streams_.spot_for(size, alignment, request);
  Address block = 0;
  if (request.at != nullptr) {
    poll_streams();
    const bool possible = request.private_pool != PrivatePool::kNone && size <= kMaxBlockSize;
    block = possible ? placement_.place_at(spot, to_address(request.at)) : 0;
    if (block == 0) {
      throw InvalidArgument(concat(format_bytes(size), " at ", request.at,
                                   " are not free in the request's private pool and stream"));
    }
  } else if (size <= kMaxBlockSize) {
    block = placement_.place(spot);
  }
  if (block != 0) {
    streams_.on_placed(spot);
  } else {
    block = Ladder(*this, guard, size, alignment, request).climb();
  }
  const BlockSize sizes{size, placement_.rounded(size)};
  has_streams() ? ledger_.add_classed_block(sizes) : ledger_.add_block(sizes);
  store_->on_placed(block);
  headroom_.on_placed({block, sizes.rounded});
  if (!tracers_.empty()) {
    const StreamId stream = placement_.extents()[placement_.extents().find_block(block)].stream;
    notify_tracers(&Tracer::on_allocated, block, size, stream, request.private_pool);
  }
  if (request.zeroed) pages_->zero({block, sizes.rounded});
  if (pages_ != nullptr) pages_->mark({block, sizes.rounded}, size);
  if (request.stream != nullptr) commit_if_tight();
  guard.announce({.event = Event::kAllocated, .block = to_pointer(block), .size = size});
  return block;
}

void PoolCore::deallocate_in_full(Address block) {
  if (block == 0) return;
  PoolGuard guard(*this);
  BlockSize size = live_block(block);
  if (callbacks_.any(Event::kFreed)) {
    guard.announce({.event = Event::kFreed, .block = to_pointer(block), .size = size.requested});
    guard.unlocked([] {});
    size = live_block(block);
  }
  has_streams() ? ledger_.remove_classed_block(size) : ledger_.remove_block(size);
  notify_tracers(&Tracer::on_freed, block, size.requested);
  if (pages_ != nullptr) pages_->mark({block, size.rounded}, 0);
  const std::size_t queued = streams_.queued_bytes();
  const Range idle = streams_.free(block, stream_waits_ > 0 && !capturing());
  if (pages_ != nullptr) pages_->on_freed({block, size.rounded}, capturing() ? Range{} : idle);
  commit_if_tight();
  // Marking the streams now keeps the block from waiting for work that comes later.
  if (traits_.streams == Streams::kOrdered && streams_.queued_bytes() > queued) {
    try {
      flush_streams(guard, Flush::kQueues);
    } catch (const std::exception& error) {
      log("a freed block stays pending, as its stream could not be marked: ", error.what());
    }
  }
}

std::size_t PoolCore::checked_alignment(const Request& request) const {
  if (request.zeroed && !traits_.host) {
    throw InvalidArgument("only host memory can be allocated zeroed");
  }
  const std::size_t most = pages_ == nullptr ? kMaxHeapAlignment : placement_.geometry().page_size;
  const std::size_t alignment = request.alignment;
  if (alignment != 0 && (!std::has_single_bit(alignment) || alignment > most)) {
    throw InvalidArgument(
        concat("an alignment of ", alignment, " is not a power of two up to ", most));
  }
  return std::max(alignment, traits_.alignment);
}

BlockSize PoolCore::live_block(Address block) const {
  if (const BlockSize size = placement_.find(block); size.rounded != 0) return size;
  if (store_->owns(block)) {
    throw InvalidPointer(concat(to_pointer(block), " is not a live block of the ", traits_.name,
                                " pool: it was freed already, or points inside a block"));
  }
  throw ForeignPointer(
      concat(to_pointer(block), " did not come from this ", traits_.name, " pool"));
}

void PoolCore::poll_streams() {
  if (!capturing() && !orphaned_) streams_.poll();
}

// Adaptive commit. Cache does not count, since a request can have it without any stream's help.
void PoolCore::commit_if_tight() {
  if (!has_streams() || capturing()) return;
  const auto tight = [&] {
    const Placement::Shares shares = placement_.shares();
    return streams_.queued_bytes() + shares.fenced > 0 &&
           gauge_.over_low_mark(store_->reserved() - shares.cached) > 0;
  };
  if (!tight()) return;
  poll_streams();
  if (tight()) streams_.ask_to_commit();
}

void PoolCore::flush_streams(PoolGuard& guard, Flush flush, Duration most_wait) {
  if (capturing() || orphaned_) return;
  std::vector<StreamTable::Awaited> awaited = streams_.committable(flush != Flush::kQueues);
  if (awaited.empty()) return;
  const Duration timeout = std::min<Duration>(most_wait, config_.wait_timeout);
  guard.calling_streams(flush == Flush::kAllAndWait, [&] {
    const auto held = std::move(awaited);  // The last reference to a stream goes unlocked.
    for (const auto& [stream, tick] : held) {
      if (tick > stream->submitted()) stream->commit();
    }
    if (flush != Flush::kAllAndWait) return;
    const Time start = now();
    for (const auto& [stream, tick] : held) {
      stream->wait(tick, std::max(timeout - (now() - start), Duration::zero()));
    }
  });
}

std::size_t PoolCore::run_collector(Time time) {
  const Collector::Outcome outcome = collector_.run(time);
  const auto report = [&](std::size_t bytes, const char* reason) {
    if (bytes > 0 && config_.log) log("released ", format_bytes(bytes), reason);
  };
  report(outcome.for_outside, " above the low watermark, as outside use is growing");
  report(outcome.for_pressure, " above the low watermark");
  report(outcome.for_idleness, " that lay idle");
  return outcome.total();
}

void PoolCore::check_headroom() {
  if (headroom_.checking() && !capturing()) headroom_.before_placing(now());
}

[[gnu::noinline]] void PoolCore::review_headroom(bool may_release) noexcept {
  if (!headroom_.enabled() || capturing()) return;
  headroom_.review(may_release);
  update_warm_path();
  const Duration wanted = headroom_.next_look();
  if (clock_ || wanted >= std::min(look_interval_, kTendInterval) - kLookTolerance) return;
  look_interval_ = wanted;
  PoolSet::instance().tend_now();
}

void PoolCore::update_counters() {
  const Placement::Shares shares = placement_.shares();
  ledger_.set_reserved(store_->reserved(), shares.small, store_->grown());
  ledger_.update_counters(shares.cached, streams_.queued_bytes() + shares.fenced, shares.held);
}

Stats PoolCore::current_stats() {
  update_counters();
  Stats stats = ledger_.snapshot();
  stats.system_calls = backend_->system_calls();
  stats.moved = store_->moved();
  if (const std::size_t unreleasable = store_->unreleasable(); unreleasable > 0) {
    stats.cached.current -= unreleasable;
    stats.stranded.current += unreleasable;
    stats.stranded.total += unreleasable;
    stats.stranded.peak = std::max(stats.stranded.peak, stats.stranded.current);
  }
  return stats;
}

void PoolCore::update_warm_path() {
  unobserved_ = pages_ != nullptr && !pages_->checked() && tracers_.empty() &&
                !callbacks_.any(Event::kAllocated) && !callbacks_.any(Event::kFreed);
  const bool plain = unobserved_ && streams_.unused() && !capturing() && !headroom_.releasing();
  // A slot comes from a slab that is open already, and so takes no page that may have been offered.
  const std::size_t largest = headroom_.checking() ? placement_.slot_limit() : kMaxBlockSize;
  plain_limit_ = plain ? largest : 0;
}

}  // namespace lowtide
