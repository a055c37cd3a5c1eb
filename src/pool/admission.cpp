// Decides when a reservation is granted, and has the members of Reservation.
//
// A waiter passes its bounds from the inside out: the limit, each budget, the container. It queues
// at a shared bound only once it has passed those within, so it never holds up processes for lack
// of room that they do not share. All queues are ordered by one clock, so none waits on another.
#include "pool/admission.hpp"

#include <thread>

#include "job/holders.hpp"
#include "lowtide/reservation.hpp"
#include "pool/peers.hpp"

namespace lowtide {
namespace {

using namespace std::chrono_literals;

/// How often the first waiter looks. Each of the others looks less often than the one before it.
constexpr Duration kPollInterval = 4ms;
constexpr int kSlowestPoll = 25;
/// A poll reads the bounds only if there is news, or after this long: nobody tells of a death or of
/// a `free` in `malloc`.
constexpr Duration kQuietAttempt = 100ms;
/// An attempt that fails is followed by this many times its own length, so waiting stays cheap.
constexpr int kAttemptPause = 10;
constexpr Duration kLongestRecountPause = 10s;
/// How long others get to hand over cache or to be recounted, however short the timeout.
constexpr Duration kSettlingTime = 250ms;
constexpr Duration kWarnAfter = 10s;

void require_possible(PoolCore& pool, std::size_t size) REQUIRES(pool.lock) {
  const Gauge& gauge = pool.gauge;
  const std::size_t device =
      gauge.high_mark() != Gauge::kNone ? gauge.high_mark() : gauge.budget().capacity;
  std::pair<std::size_t, std::string> least{device == 0 ? kMaxBlockSize : device,
                                            gauge.budget().source};
  if (gauge.limit() < least.first) least = {gauge.limit(), "the limit"};
  for (const JobGauge::Bound& bound : gauge.job().bounds()) {
    if (bound.budget < least.first) least = {bound.budget, "the job's budget"};
  }
  if (size <= least.first) return;
  throw OutOfMemory(concat("lowtide: a reservation of ", format_bytes(size), " could never fit on ",
                           pool.traits.name, ": ", least.second, " allows ",
                           format_bytes(least.first), ". Reserve less, or raise that bound."));
}

/// Sets in motion whatever may make the room by a later look.
void seek_room(PoolCore& pool, const SharedBound& bound, std::size_t need, Time since)
    REQUIRES(pool.lock) {
  Reservations::Looks& looks = pool.reservations.looks;
  const Time now = pool.now();
  if (bound.room + bound.spare >= need) {
    looks.sought = now;
    pool.share.ask(*bound.group, need - bound.room);
    return;
  }
  // The longer a waiter has waited, the less likely it is that figures are only out of date.
  if (looks.recounted >= since &&
      now - looks.recounted <
          std::clamp(looks.recounted - since, kQuietAttempt, kLongestRecountPause))
    return;
  looks.sought = looks.recounted = now;
  pool.share.ask(*bound.group, 0);

  const LockGuard guard(job::lock);
  job::Group& group = *bound.group;
  if (pool.share.memory() == job::kHostKey && group.sample_is_cheap(now)) {
    group.recount_wanted = true;
    job::ring(group.enter().own_row().doorbell);
  }
  if (now - since > kWarnAfter && !std::exchange(looks.warned, true)) {
    say("warning: a reservation has waited for over ", kWarnAfter / 1s, " s, and lacks ",
        format_bytes(need - bound.room), " of the ", format_bytes(bound.whole),
        " that processes share: ", job::describe_holders(group, pool.share.memory()), '.');
  }
}

/// Claims the room for the first waiter if it can.
bool try_to_admit(PoolCore& pool, const Reservations::Waiter& waiter) REQUIRES(pool.lock) {
  const std::size_t cached = pool.placement.shares().cached;
  const std::size_t outstanding = pool.reservations.outstanding();
  const std::size_t need = excess(outstanding + waiter.size, cached);
  const std::size_t kept = excess(outstanding, cached);

  std::vector<job::Group*> queues;
  const auto passes = [&](const SharedBound& bound) {
    pool.lock.assert_held();
    queues.push_back(bound.group);
    if (!pool.share.queue_in(*bound.group, waiter.since)) return false;
    if (need > bound.room) seek_room(pool, bound, need, waiter.since);
    return need <= bound.room;
  };
  const bool fits = need <= pool.gauge.room_under_limit(pool.store->committed()) &&
                    std::ranges::all_of(read_shared_bounds(pool, need), passes) &&
                    need <= pool.gauge.room(pool.store->committed());
  pool.share.leave_queues(queues);
  return fits && (need == kept || pool.gauge.claim(need - kept, kept, *pool.store, pool.now()));
}

/// Changes with anything that could let the first waiter in.
std::uint64_t news_for(PoolCore& pool, const Reservations::Waiter& waiter) REQUIRES(pool.lock) {
  std::uint64_t hash = pool.share.news();
  for (const std::uint64_t each : {waiter.id, std::uint64_t{pool.reservations.outstanding()},
                                   pool.ledger.stats().allocated.current}) {
    hash = job::mix(hash, each);
  }
  return hash;
}

}  // namespace

void admit_waiting(PoolCore& pool, const PoolGuard& guard) {
  Reservations& reservations = pool.reservations;
  Reservations::Looks& looks = reservations.looks;
  if (!reservations.first_waiter()) return;
  const Time start = pool.now();
  if (start - std::exchange(looks.at_queue, start) > 2 * job::kStoppedAfter)
    reservations.lose_turns(start);
  const bool has_streams = pool.has_streams() && guard.may_call_device();

  while (const std::optional<Reservations::Waiter> waiter = reservations.first_waiter()) {
    const Time now = pool.now();
    const std::uint64_t news = news_for(pool, *waiter);
    if (now < looks.next_attempt + (news == looks.news ? kQuietAttempt : Duration::zero())) return;
    if (has_streams) pool.streams.poll();
    if (!try_to_admit(pool, *waiter)) {
      if (has_streams) pool.streams.ask_to_commit();  // Freed memory may be waiting for one.
      looks.news = news;
      looks.next_attempt = now + std::min(kAttemptPause * (pool.now() - now), kQuietAttempt);
      return;
    }
    reservations.grant(waiter->id);
    pool.update_warm_paths();
    pool.publish_counters();
  }
  pool.share.leave_queues({});
}

Reservation::Reservation(Pool& pool, std::size_t size, const Reservation* outer) : pool_(pool) {
  PoolCore& core = PoolCore::of(pool);
  const PoolGuard guard(core);
  if (outer != nullptr && &outer->pool_ == &pool) {
    if (const std::optional<std::size_t> left = core.reservations.left_in(outer->id_)) {
      // Waiting for more while holding some could deadlock with another request that does the same.
      if (size > *left) {
        throw OutOfMemory(concat("lowtide: a reservation of ", format_bytes(size),
                                 " is inside one that has only ", format_bytes(*left),
                                 " left. Make the outer one large enough for both."));
      }
      id_ = core.reservations.nest(outer->id_, size);
      return;
    }
  }
  if (core.orphaned())
    throw InvalidArgument(concat(core.traits.name, " cannot be used in the child of a fork"));
  core.gauge.refresh(core.store->reserved(), 0, core.now());
  core.gauge.job().follow(core.now());
  require_possible(core, size);
  if (!core.reservations.first_waiter()) core.reservations.looks.next_attempt = {};
  id_ = core.reservations.enqueue(size, core.now());
  if (core.schedule.scheduler != nullptr) core.schedule.scheduler->start();
}

std::chrono::nanoseconds Reservation::poll() {
  PoolCore& core = PoolCore::of(pool_);
  const PoolGuard guard(core);
  const Reservations& reservations = core.reservations;
  const std::optional<Reservations::Waiter> waiter = reservations.waiter(id_);
  if (!waiter) return {};
  admit_waiting(core, guard);
  if (!reservations.waiter(id_)) return {};
  require_possible(core, waiter->size);
  return kPollInterval * (1 + reservations.place_of(id_, kSlowestPoll));
}

bool Reservation::wait(std::chrono::nanoseconds timeout) {
  const Time start = std::chrono::steady_clock::now();
  for (Duration pause = poll(); pause > Duration::zero(); pause = poll()) {
    const Duration left = timeout - (std::chrono::steady_clock::now() - start);
    if (left <= Duration::zero() && !settling()) return false;
    std::this_thread::sleep_for(std::min(pause, std::max(left, kPollInterval)));
  }
  return true;
}

bool Reservation::settling() const {
  PoolCore& core = PoolCore::of(pool_);
  const LockGuard guard(core.lock);
  const std::optional<Reservations::Waiter> first = core.reservations.first_waiter();
  return first && first->id == id_ && core.reservations.looks.sought >= first->since &&
         core.now() - first->since < kSettlingTime;
}

bool Reservation::held() const {
  PoolCore& core = PoolCore::of(pool_);
  const LockGuard guard(core.lock);
  return core.reservations.left_in(id_).has_value();
}

void Reservation::bind_to_thread() {
  PoolCore& core = PoolCore::of(pool_);
  const LockGuard guard(core.lock);
  core.reservations.bind(id_, std::this_thread::get_id());
}

void Reservation::release() noexcept {
  PoolCore& core = PoolCore::of(pool_);
  const PoolGuard guard(core);
  Reservations& reservations = core.reservations;
  const bool waited = reservations.waiter(id_).has_value();
  reservations.remove(id_);
  if (waited && !reservations.first_waiter()) core.share.leave_queues({});
  reservations.looks.next_attempt = {};
  core.update_warm_paths();
}

}  // namespace lowtide
