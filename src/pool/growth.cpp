#include "pool/growth.hpp"

#include "pool/maintenance.hpp"

namespace lowtide {
namespace {

/// Reads the budget if need be, and sheds cache if growing would pass a watermark.
void prepare_to_grow(PoolCore& pool, const PoolGuard& guard, std::size_t size, Time now)
    REQUIRES(pool.lock) {
  pool.gauge.refresh(pool.store->reserved(), size, now);
  // A request that moving cache can serve does not wait for a glance at the whole job.
  const bool must_grow = size > pool.placement.shares().cached;
  pool.gauge.job().recheck(now, size, must_grow ? Duration::zero() : kCollectInterval);
  if (!guard.may_call_device()) return;
  pool.headroom.release_excess();
  if (pool.gauge.room_under_low_mark(pool.store->reserved()) >= size) return;
  pool.streams.ask_to_commit();
  if (pool.collector.due(now)) run_collector(pool, now);
}

Room room_for(PoolCore& pool, const PoolGuard& guard, const Order& order) REQUIRES(pool.lock) {
  const Gauge& gauge = pool.gauge;
  const std::size_t committed = pool.store->committed();
  // A zeroed block is usually filled next, so it must fit like any other. One that is larger than
  // the whole container or budget can only be meant to stay sparse.
  const JobGauge::Bound* job = gauge.job().tightest();
  const bool sparse = order.request.zeroed && order.size >= kSparseSize &&
                      ((!pool.config.high_watermark && order.size > gauge.high_mark()) ||
                       (job != nullptr && order.size > job->budget));
  const std::size_t busy = pool.ledger.stats().allocated.current + pool.streams.queued_bytes();
  return {.easy = gauge.room_under_low_mark(committed),
          .most = sparse ? gauge.room_under_limit(committed) : gauge.room(committed),
          .free = gauge.free(committed),
          .demand = busy + order.size,
          .may_unmap = guard.may_call_device(),
          .sparse = sparse};
}

/// Has the store find memory for one request, through `attempt`.
template <typename Attempt>
bool call_store(PoolCore& pool, const PoolGuard& guard, const Order& order, Time now,
                const Attempt& attempt) REQUIRES(pool.lock) {
  Store& store = *pool.store;
  const std::size_t grown = store.grown();
  const std::size_t moved = store.moved();
  if (!attempt(store, room_for(pool, guard, order))) return false;

  pool.collector.review(now);
  if (Scheduler* const scheduler = pool.schedule.scheduler) {
    const Promotion* const promotion = pool.promotion();
    promotion != nullptr && promotion->promotion_is_urgent() ? scheduler->wake()
                                                             : scheduler->start();
  }
  if (pool.config.log) {
    pool.log("for ", format_bytes(order.size), " grew by ", format_bytes(store.grown() - grown),
             " and moved ", format_bytes(store.moved() - moved), "; ",
             format_bytes(store.reserved()), " reserved");
  }
  return true;
}

bool supply(PoolCore& pool, const PoolGuard& guard, const Order& order, Placement::Need need,
            Time now) REQUIRES(pool.lock) {
  return call_store(pool, guard, order, now,
                    [&](Store& store, const Room& room) { return store.supply(need, room); });
}

Address grow_block(PoolCore& pool, const PoolGuard& guard, const Order& order) REQUIRES(pool.lock) {
  Placement& placement = pool.placement;
  const ExtentId id = placement.extents().find_block(order.growing);
  const BlockSize old = placement.size_of(id);
  const std::size_t size = old.requested + order.size;
  if (pool.headroom.checking()) pool.headroom.before_placing(pool.now());
  if (placement.resize(id, size)) return order.growing;
  if (!placement.growth_need(id, size) && !worth_moving(old)) return 0;

  const Time now = pool.now();
  prepare_to_grow(pool, guard, order.size, now);
  Address block = 0;
  if (const std::optional<Placement::Need> need = placement.growth_need(id, size)) {
    if (supply(pool, guard, order, *need, now) && placement.resize(id, size)) block = order.growing;
  } else {
    call_store(pool, guard, order, now, [&](Store& store, const Room& room) {
      return (block = store.relocate(id, size, room)) != 0;
    });
  }
  if (block != 0) pool.ledger.count_miss();
  return block;
}

}  // namespace

// A move copies the block's two ends, which can be a page each.
bool worth_moving(BlockSize size) { return size.rounded >= 8 * kMiB; }

Address place_in_cache(PoolCore& pool, const PoolGuard& guard, const Order& order) {
  if (pool.headroom.checking() && guard.may_call_device()) pool.headroom.before_placing(pool.now());
  return pool.placement.place(pool.streams.spot_for(order));
}

Address place_or_grow(PoolCore& pool, const PoolGuard& guard, const Order& order) {
  if (order.growing != 0) return guard.may_call_device() ? grow_block(pool, guard, order) : 0;
  if (guard.may_call_device()) pool.streams.poll();
  if (const Address block = place_in_cache(pool, guard, order); block != 0) return block;

  // A spot holds only while the lock does, so each search finds it anew.
  Placement& placement = pool.placement;
  Spot spot = pool.streams.spot_for(order);
  const bool slot = placement.fits_slot(spot);
  Address block = slot ? 0 : placement.place_in_extent(spot, Placement::kAllProbes);
  if (block != 0) return block;

  const Time now = pool.now();
  if (order.request.zeroed)
    pool.gauge.job().follow(now);  // Whether it is sparse depends on the budget.
  prepare_to_grow(pool, guard, order.size, now);
  if (slot && supply(pool, guard, order, placement.slot_need(), now)) {
    block = placement.place(spot);
  } else {
    // The collector may have dropped the lock, and a slot has not searched the extents yet.
    const auto search = [&] {
      pool.lock.assert_held();
      return placement.place_in_extent(spot = pool.streams.spot_for(order), Placement::kAllProbes);
    };
    if (block = search(); block != 0) return block;
    // It repeats only if the request has changed its arena while the store had dropped the lock.
    while (block == 0 && supply(pool, guard, order, placement.extent_need(spot), now)) {
      block = search();
    }
  }
  if (block != 0) pool.ledger.count_miss();
  return block;
}

}  // namespace lowtide
