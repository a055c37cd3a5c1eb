// The full paths of an allocation, a free and a change of size.
#include <bit>
#include <cstring>

#include "pool/explain.hpp"
#include "pool/growth.hpp"
#include "pool/maintenance.hpp"

namespace lowtide {
namespace {

std::size_t checked_alignment(const PoolCore& pool, const Request& request) {
  if (request.zeroed && !pool.traits.host) {
    throw InvalidArgument("only host memory can be allocated zeroed");
  }
  const std::size_t alignment = request.alignment;
  if (alignment == 0) return pool.traits.alignment;
  const std::size_t most = pool.max_alignment;
  if (!std::has_single_bit(alignment) || alignment > most) {
    throw InvalidArgument(
        concat("an alignment of ", alignment, " is not a power of two up to ", most));
  }
  return std::max(alignment, pool.traits.alignment);
}

Address place_at_address(PoolCore& pool, const PoolGuard& guard, const Order& order)
    REQUIRES(pool.lock) {
  const Request& request = order.request;
  if (guard.may_call_device()) pool.streams.poll();
  const Spot spot = pool.streams.spot_for(order);
  const bool possible = request.private_pool != PrivatePool::kNone && order.size <= kMaxBlockSize;
  const Address block = possible ? pool.placement.place_at(spot, to_address(request.at)) : 0;
  if (block == 0) {
    throw InvalidArgument(concat(format_bytes(order.size), " at ", request.at,
                                 " are not free in the request's private pool and stream"));
  }
  return block;
}

/// From the cache, else by growing, else by making room. Returns 0 if nothing helps.
Address find_block(PoolCore& pool, PoolGuard& guard, const Order& order) REQUIRES(pool.lock) {
  if (order.request.at != nullptr) return place_at_address(pool, guard, order);
  if (order.size > kMaxBlockSize) {
    static_cast<void>(pool.streams.spot_for(order));  // A bad argument is the better answer.
    return 0;
  }
  if (const Address block = place_in_cache(pool, guard, order); block != 0) return block;
  if (const Address block = place_or_grow(pool, guard, order); block != 0) return block;
  return pool.ladder.climb(pool, guard, order);
}

Status refuse(PoolCore& pool, PoolGuard& guard, std::size_t size) REQUIRES(pool.lock) {
  if (Ladder::Optional::active()) return {LOWTIDE_OUT_OF_MEMORY, "there is no room to spare"};
  pool.ledger.count_failure();
  pool.gauge.read(pool.store->reserved(), pool.now(), std::min(size, kMaxBlockSize));
  pool.publish_counters();
  pool.notify_tracers(&Tracer::on_failure, size);
  Status status{LOWTIDE_OUT_OF_MEMORY,
                explain_failure(size, pool.current_stats(), pool.gauge, pool.share, pool.config,
                                !guard.may_call_device())};
  status.message += std::exchange(pool.spill_obstacle, {});
  pool.log("refused ", format_bytes(size));
  guard.announce({.event = Event::kFailure, .size = size, .message = status.message});
  guard.unlocked([] {});  // Delivers the notice while its message lives.
  return status;
}

/// Whether a block can take this size with no copy. Listeners must hear of a free and of a new
/// block.
bool is_resizable(PoolCore& pool, const PoolGuard& guard, ExtentId id, std::size_t size)
    REQUIRES(pool.lock) {
  if (id == kNoExtent || size > kMaxBlockSize || !guard.may_call_device()) return false;
  if (pool.callbacks.any(Event::kAllocated) || pool.callbacks.any(Event::kFreed)) return false;
  return pool.placement.lane_of(id).open() &&
         (size < Placement::kLargeSize || pool.placement.tier_of(id) >= Tier::kLarge);
}

/// To a trace, the old block is freed and then the new one is allocated.
void record_resize(PoolCore& pool, Address from, BlockSize old, Address to, std::size_t size)
    REQUIRES(pool.lock) {
  const Range before{from, old.rounded};
  const Range after{to, pool.placement.rounded(size)};
  pool.ledger.resize_block(old, {size, after.size});
  pool.ladder.on_freed(pool.ledger.stats().allocated.current);
  pool.reservations.on_freed(before);
  pool.reservations.on_allocated(after);
  pool.notify_tracers(&Tracer::on_freed, from, old.requested);
  pool.notify_tracers(&Tracer::on_allocated, to, size, kNoStream, PrivatePool::kNone);
  pool.pages->on_resized(before, after);
  pool.store->on_placed(to);
  pool.headroom.on_placed(after);
  if (from == to && after.size < before.size) {
    const Range freed = before.after(after.size);
    const Range idle = pool.placement.idle_after(pool.placement.extents().find_block(to));
    pool.pages->mark(freed, 0);
    pool.pages->on_freed(freed, idle.overlap(freed.outer(pool.placement.geometry().page_size)));
  }
  pool.pages->mark(after, size);
}

/// Returns nothing if the block is to be copied instead.
std::optional<Status> resize(PoolCore& pool, PoolGuard& guard, Address& block, BlockSize old,
                             std::size_t size) REQUIRES(pool.lock) {
  const ExtentId id = pool.placement.extents().find_block(block);
  if (!is_resizable(pool, guard, id, size)) return std::nullopt;
  Address resized = block;
  if (pool.placement.rounded(size) <= old.rounded) {
    pool.placement.resize(id, size);
  } else {
    const Request request;
    const Order order{size - old.requested, pool.traits.alignment, request, block};
    resized = place_or_grow(pool, guard, order);
    if (resized == 0 && !worth_moving(old)) return std::nullopt;
    if (resized == 0) resized = pool.ladder.climb(pool, guard, order);
    if (resized == 0) return refuse(pool, guard, order.size);
  }
  record_resize(pool, std::exchange(block, resized), old, resized, size);
  return Status{};
}

}  // namespace

Status PoolCore::allocate(std::size_t size, const Request& request, Address& block) {
  block = 0;
  const Order order{size, checked_alignment(*this, request), request};
  if (size == 0) return {};
  if (orphaned_) {
    throw InvalidArgument(concat(traits.name, " cannot be used in the child of a fork: ",
                                 "start the process with spawn or exec instead"));
  }

  PoolGuard guard(*this);
  block = find_block(*this, guard, order);
  if (block == 0) return refuse(*this, guard, size);

  // The block is the caller's now, so nothing below may throw.
  const Range range{block, placement.rounded(size)};
  const StreamId stream = has_streams() ? placement.stream_of(block) : kNoStream;
  streams.on_placed(stream);
  has_streams() ? ledger.add_classed_block({size, range.size})
                : ledger.add_block({size, range.size});
  store->on_placed(block);
  headroom.on_placed(range);
  // A zeroed block that has been reserved for is meant to be filled. Another may stay sparse.
  const bool sparse = request.zeroed && range.size > reservations.outstanding();
  if (!sparse || range.size < kSparseSize) reservations.on_allocated(range);
  notify_tracers(&Tracer::on_allocated, block, size, stream, request.private_pool);
  if (request.zeroed) pages->zero(range, sparse);
  if (pages != nullptr) pages->mark(range, size);
  if (request.stream != nullptr) commit_if_tight(*this, guard);
  guard.announce({.event = Event::kAllocated, .block = to_pointer(block), .size = size});
  return {};
}

Status PoolCore::reallocate(Address& block, std::size_t size) {
  if (!traits.host) throw InvalidArgument("only host memory can be reallocated");
  if (block == 0) return allocate(size, {}, block);
  if (!owns(block)) return bad_pointer(block);

  BlockSize old;
  if (size > 0) {
    PoolGuard guard(*this);
    old = placement.find(block);
    if (old.rounded == 0) return bad_pointer(block);
    if (std::optional<Status> status = resize(*this, guard, block, old, size)) return *status;
  }

  Address copy = 0;
  if (Status status = allocate(size, {}, copy); !status.ok()) return status;
  if (size > 0) std::memcpy(to_pointer(copy), to_pointer(block), std::min(size, old.requested));
  Status status = deallocate(block);
  if (status.ok()) block = copy;
  return status;
}

Status PoolCore::deallocate(Address block) {
  if (block == 0) return {};
  if (!owns(block)) return bad_pointer(block);

  PoolGuard guard(*this);
  BlockSize size = placement.find(block);
  if (size.rounded != 0 && callbacks.any(Event::kFreed)) {
    guard.announce({.event = Event::kFreed, .block = to_pointer(block), .size = size.requested});
    guard.unlocked([] {});
    size = placement.find(block);
  }
  if (size.rounded == 0) return bad_pointer(block);

  const Range range{block, size.rounded};
  const bool may_call_device = guard.may_call_device();
  has_streams() ? ledger.remove_classed_block(size) : ledger.remove_block(size);
  reservations.on_freed(range);
  ladder.on_freed(ledger.stats().allocated.current);
  notify_tracers(&Tracer::on_freed, block, size.requested);
  if (pages != nullptr) pages->mark(range, 0);
  const std::size_t queued = streams.queued_bytes();
  const Range idle = streams.free(block, /*keep_fences=*/streams.waiters > 0 && may_call_device);
  if (pages != nullptr) pages->on_freed(range, may_call_device ? idle : Range{});
  commit_if_tight(*this, guard);
  // Marking the streams now keeps the block from waiting for work that comes later.
  if (traits.streams == Streams::kOrdered && streams.queued_bytes() > queued) {
    try {
      flush_streams(*this, guard, Flush::kQueues);
    } catch (const std::exception& error) {
      log("a freed block stays pending, as its stream could not be marked: ", error.what());
    }
  }
  return {};
}

}  // namespace lowtide
