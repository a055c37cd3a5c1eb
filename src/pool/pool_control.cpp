// The parts of PoolCore that no allocation passes through.
#include <thread>

#include "pool/pool_guard.hpp"
#include "pool/pool_set.hpp"

namespace lowtide {

std::size_t PoolCore::block_size(Address block) {
  const std::scoped_lock guard(lock_);
  return block == 0 ? 0 : live_block(block).requested;
}

Location PoolCore::locate(Address block) {
  const std::scoped_lock guard(lock_);
  static_cast<void>(live_block(block));
  return store_->locate(block);
}

std::size_t PoolCore::empty_cache(Duration most_wait) {
  std::vector<std::shared_ptr<Stream>> dropped;  // Outlives the lock.
  PoolGuard guard(*this);
  flush_streams(guard, Flush::kAllAndWait, most_wait);
  if (capturing() || orphaned_) return 0;
  poll_streams();
  dropped = streams_.prune();
  const std::size_t released = release_all();
  log("emptied the cache of ", format_bytes(released));
  return released;
}

std::size_t PoolCore::release_all() {
  const auto relent = [](Backend* backend) { backend->set_patient(false); };
  const std::unique_ptr<Backend, decltype(relent)> patient(backend_.get(), relent);
  patient->set_patient(true);
  return store_->release_all();
}

std::size_t PoolCore::collect() {
  std::vector<std::shared_ptr<Stream>> dropped;  // Outlives the lock.
  PoolGuard guard(*this);
  // A lane's cache can be released only after its stream has been marked.
  const bool may_release =
      config_.idle_release > Duration::zero() || gauge_.over_low_mark(store_->reserved()) > 0;
  flush_streams(guard, may_release ? Flush::kAll : Flush::kQueues);
  if (capturing() || orphaned_) return 0;
  poll_streams();
  dropped = streams_.prune();
  const Time time = now();
  gauge_.refresh(store_->reserved(), 0, time);
  commit_if_tight();
  return run_collector(time);
}

Duration PoolCore::tend() {
  if (clock_) return Duration::max();
  const Time time = now();
  if (headroom_.enabled()) look_at_headroom(time);
  Duration interval = Duration::max();
  {
    const std::scoped_lock guard(lock_);
    interval = look_interval_ = headroom_.next_look();
    const Stats& stats = ledger_.stats();
    if (orphaned_ || stats.cached.current + stats.pending.current == 0) return interval;
    if (time < next_collection_) return std::min(interval, next_collection_ - time);
    next_collection_ = time + kTendInterval;
  }
  collect();
  return std::min(interval, kTendInterval);
}

void PoolCore::look_at_headroom(Time time) {
  // A pool with no cache that nobody has used for this long is not worth frequent looks.
  constexpr Duration kQuiet = std::chrono::seconds(2);
  const PoolGuard guard(*this);
  if (store_->reserved() == 0 || capturing()) return;
  look_interval_ = Duration::zero();  // The thread is awake.
  gauge_.read(store_->reserved(), time);
  headroom_.release_excess();
  if (time >= next_collection_) headroom_.offer_all();

  const Stats& stats = ledger_.stats();
  const std::uint64_t operations = 2 * stats.blocks.total - stats.blocks.current;
  if (std::exchange(operations_seen_, operations) != operations) quiet_since_ = time;
  const bool quiet = stats.cached.current == 0 && time - quiet_since_ > kQuiet;
  if (quiet && headroom_.next_look() < kTendInterval) headroom_.suspend_looks();
}

void PoolCore::record_stream(Address block, Stream& stream) {
  if (block == 0) return;
  const std::scoped_lock guard(lock_);
  static_cast<void>(live_block(block));
  notify_tracers(&Tracer::on_stream_use, block, streams_.record(block, stream));
}

PrivatePool PoolCore::create_private_pool() {
  const std::scoped_lock guard(lock_);
  const PrivatePool pool = streams_.create_private_pool();
  update_warm_path();
  return pool;
}

void PoolCore::release_private_pool(PrivatePool pool) {
  const PoolGuard guard(*this);
  streams_.release_private_pool(pool);
}

void PoolCore::begin_capture() {
  PoolGuard guard(*this);
  ++captures_;
  update_warm_path();
  // Other threads' waits end within one slice.
  while (stream_calls_ > 0) {
    guard.unlocked([] { std::this_thread::sleep_for(std::chrono::microseconds(100)); });
  }
}

void PoolCore::end_capture() {
  const std::scoped_lock guard(lock_);
  if (!capturing()) throw InvalidArgument("end_capture without a begin_capture");
  --captures_;
  update_warm_path();
}

std::uint64_t PoolCore::subscribe(Event event, Callback callback) {
  if (!callback) throw InvalidArgument("the callback is empty");
  static std::atomic<std::uint64_t> last_id = 0;
  const auto listener = std::make_shared<Listener>(++last_id, event, std::move(callback));
  const std::scoped_lock guard(lock_);
  callbacks_.add(listener);
  update_warm_path();
  return listener->id();
}

void PoolCore::unsubscribe(std::uint64_t id) {
  Listeners outdated;  // Outlives the lock.
  const std::scoped_lock guard(lock_);
  outdated = callbacks_.all();
  callbacks_.remove(id);
  update_warm_path();
}

Usage PoolCore::usage() {
  const std::scoped_lock guard(lock_);
  const std::size_t reserved = store_->reserved();
  if (!orphaned_) gauge_.read(reserved, now());
  return {.capacity = gauge_.budget().capacity,
          .used = gauge_.used(reserved),
          .outside = gauge_.outside(),
          .limit = gauge_.limit() == Gauge::kNone ? 0 : gauge_.limit(),
          .under_pressure = gauge_.over_low_mark(reserved) > 0,
          .source = gauge_.budget().source};
}

Stats PoolCore::stats() {
  const std::scoped_lock guard(lock_);
  poll_streams();
  return current_stats();
}

ClassStats PoolCore::class_stats() {
  if (!has_streams()) throw InvalidArgument("only a pool with streams keeps figures by size class");
  const std::scoped_lock guard(lock_);
  return ledger_.classes();
}

void PoolCore::reset_peaks() {
  const std::scoped_lock guard(lock_);
  ledger_.reset_peaks();
}

void PoolCore::configure(const Settings& settings) {
  PoolGuard guard(*this);
  config_ = config_.with(settings);
  backend_->configure(config_);
  if (store_->reserved() > gauge_.limit()) flush_streams(guard, Flush::kAllAndWait);
  if (capturing() || orphaned_) return;
  // A limit that was lowered holds at once, as far as the cache allows.
  poll_streams();
  const std::size_t over = excess(store_->reserved(), gauge_.limit());
  if (over > 0) log("released ", format_bytes(store_->release_oldest(over, 0)), " over the limit");
}

std::vector<SettingState> PoolCore::settings() {
  const std::scoped_lock guard(lock_);
  return config_.describe();
}

// If the records for a fork cannot be allocated, it only costs memory: the child shares the cache.
void PoolCore::before_fork() noexcept {
  lock_.lock_beside_peers();
  try {
    if (traits_.host) store_->before_fork();
  } catch (const std::bad_alloc&) {
    return;
  }
}

void PoolCore::after_fork(bool in_child) noexcept {
  const std::scoped_lock guard(std::adopt_lock, lock_);
  if (in_child) {
    orphaned_ = !traits_.host;
    stream_calls_ = stream_waits_ = 0;
  }
  try {
    if (traits_.host) store_->after_fork(in_child);
  } catch (const std::bad_alloc&) {
    log("the child keeps some empty pages");
  }
  if (in_child && !clock_ && headroom_.next_look() < kTendInterval) headroom_.suspend_looks();
  if (in_child) {
    look_interval_ = Duration::max();
    headroom_.review(/*may_release=*/false);
    update_warm_path();
  }
  update_counters();
}

}  // namespace lowtide
