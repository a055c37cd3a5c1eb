// The members of Pool. Its constructors and destructor are in runtime/pool_lifetime.cpp.
#include "lowtide/pool.hpp"

#include "pool/layout.hpp"
#include "pool/maintenance.hpp"

namespace lowtide {
namespace {

// Out of line, so that the warm paths keep their registers.

[[gnu::noinline]] void* allocate_or_throw(PoolCore& core, std::size_t size,
                                          const Request& request) {
  Address block = 0;
  core.allocate(size, request, block).throw_if_failed();
  return to_pointer(block);
}

[[gnu::noinline]] void deallocate_or_throw(PoolCore& core, Address block) {
  core.deallocate(block).throw_if_failed();
}

}  // namespace

void* Pool::allocate(std::size_t size) {
  const Address block = core_->allocate_warm(size);
  return block != 0 ? to_pointer(block) : allocate_or_throw(*core_, size, {});
}

void* Pool::allocate(std::size_t size, const Request& request) {
  const bool usual = request.stream != nullptr && request.alignment == 0 && !request.zeroed &&
                     request.private_pool == PrivatePool::kNone && request.at == nullptr;
  if (core_->traits.streams == Streams::kOrdered && usual && size - 1 < kMaxBlockSize) {
    const Address block = core_->allocate_in_lane(size, *request.stream);
    if (block != 0) return to_pointer(block);
  }
  return allocate_or_throw(*core_, size, request);
}

void Pool::deallocate(void* block) {
  const Address address = to_address(block);
  const bool freed = core_->traits.streams == Streams::kOrdered ? core_->deallocate_in_lane(address)
                                                                : core_->deallocate_warm(address);
  if (!freed) deallocate_or_throw(*core_, address);
}

void* Pool::reallocate(void* block, std::size_t size) {
  Address address = to_address(block);
  core_->reallocate(address, size).throw_if_failed();
  return to_pointer(address);
}

std::size_t Pool::block_size(const void* block) const {
  PoolCore& pool = *core_;
  const LockGuard guard(pool.lock);
  return block == nullptr ? 0 : pool.live_block(to_address(block)).requested;
}

Location Pool::locate(const void* block) const {
  PoolCore& pool = *core_;
  const LockGuard guard(pool.lock);
  pool.live_block(to_address(block));
  return pool.store->locate(to_address(block));
}

std::size_t Pool::empty_cache() { return lowtide::empty_cache(*core_); }

std::size_t Pool::release(std::size_t size) {
  PoolCore& pool = *core_;
  const PoolGuard guard(pool);
  return guard.may_call_device() ? pool.store->release(size) : 0;
}

std::size_t Pool::collect() { return lowtide::collect(*core_); }

void Pool::record_stream(void* block, Stream& stream) {
  if (block == nullptr) return;
  PoolCore& pool = *core_;
  const Address address = to_address(block);
  const LockGuard guard(pool.lock);
  pool.live_block(address);
  pool.notify_tracers(&Tracer::on_stream_use, address, pool.streams.record(address, stream));
}

PrivatePool Pool::create_private_pool() {
  PoolCore& pool = *core_;
  const LockGuard guard(pool.lock);
  const PrivatePool created = pool.streams.create_private_pool();
  pool.update_warm_paths();
  return created;
}

// It calls nobody back, so its caller may hold a capture pass.
void Pool::release_private_pool(PrivatePool pool) {
  PoolCore& core = *core_;
  const LockGuard guard(core.lock);
  core.streams.release_private_pool(pool);
  core.review_headroom(/*may_release=*/false);
  core.publish_counters();
}

void Pool::begin_capture() {
  PoolCore& pool = *core_;
  pool.captures.begin_capture();
  const LockGuard guard(pool.lock);
  pool.update_warm_paths();
}

void Pool::end_capture() {
  PoolCore& pool = *core_;
  pool.captures.end_capture();
  const LockGuard guard(pool.lock);
  pool.update_warm_paths();
}

std::vector<Segment> Pool::layout() const {
  PoolCore& pool = *core_;
  const PoolGuard guard(pool);
  if (guard.may_call_device()) pool.streams.poll();
  return segments_of(pool.placement, pool.streams);
}

Subscription Pool::subscribe(Event event, Callback callback) {
  return {*this, core_->subscribe(event, std::move(callback))};
}

void Subscription::reset() noexcept {
  if (pool_ != nullptr) PoolCore::of(*std::exchange(pool_, nullptr)).unsubscribe(id_);
}

Usage Pool::usage() const {
  PoolCore& pool = *core_;
  const LockGuard guard(pool.lock);
  Gauge& gauge = pool.gauge;
  const std::size_t reserved = pool.store->reserved();
  if (!pool.orphaned()) gauge.read(reserved, pool.now());
  if (!pool.orphaned() && pool.share.seated()) gauge.job().follow(pool.now());
  Usage usage{.capacity = gauge.budget().capacity,
              .used = gauge.used(reserved),
              .outside = gauge.outside(),
              .limit = gauge.limit() == Gauge::kNone ? 0 : gauge.limit(),
              .under_pressure = gauge.over_low_mark(reserved) > 0,
              .source = gauge.budget().source};
  for (const JobGauge::Bound& bound : gauge.job().bounds()) {
    const std::size_t used = JobGauge::used(bound, reserved);
    if (excess(bound.budget, used) >= excess(usage.capacity, usage.used)) continue;
    usage.capacity = bound.budget;
    usage.used = used;
    usage.outside = excess(used, reserved);
    usage.source = "the job's budget";
  }
  return usage;
}

Stats Pool::stats() const {
  PoolCore& pool = *core_;
  const LockGuard guard(pool.lock);
  if (pool.has_streams() && !pool.orphaned()) {
    const CaptureGate::Pass pass(pool.captures);
    if (pass.held()) pool.streams.poll();
  }
  return pool.current_stats();
}

void Pool::reset_peaks() {
  PoolCore& pool = *core_;
  const LockGuard guard(pool.lock);
  pool.ledger.reset_peaks();
}

void Pool::configure(const Settings& settings) {
  core_->change_settings(settings);
  enforce_limit(*core_);
}

std::vector<SettingState> Pool::settings() const {
  PoolCore& pool = *core_;
  const LockGuard guard(pool.lock);
  return pool.config.describe();
}

const std::string& Pool::device() const { return core_->traits.name; }

}  // namespace lowtide
