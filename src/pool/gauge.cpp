#include "pool/gauge.hpp"

#include <algorithm>

namespace lowtide {
namespace {

using namespace std::chrono_literals;

/// A reading takes about a tenth of this.
constexpr Duration kShortestLifetime = 1ms;

// A recount that no request needs waits a hundred times its own cost, which is a reading and a few
// microseconds a page. It is not made at all with more room than others could fill in a second.
constexpr Duration kRecountPause = 10ms;
constexpr Duration kRecountPausePerMiB = 200us;
constexpr Duration kRecountHorizon = 1s;

/// The host's pool grows by whole pages of 2 MiB, and a block may need a part of one at each end.
constexpr std::size_t kMostRounding = 4 * kMiB;

constexpr int kMaxClaims = 100;

// Counting what others offer is slow, so the count is kept while it seems to hold.
constexpr Duration kOffersLifetime = 250ms;
constexpr std::size_t kOffersTolerance = 2 * kMiB;

}  // namespace

// Each step is slower than the last, and can only show more room. The budget is read again after
// each, so that a page that changes in between counts twice rather than not at all.
void Gauge::read(std::size_t reserved, Time now, std::size_t growth) {
  if (paging_ != nullptr) paging_->refresh_facts();
  take_reading(reserved, now);
  if (paging_ == nullptr || read_at_ != now) return;

  if (unwritten_ > 0 && (might_pass_high_mark(reserved, growth) || recount_is_due(reserved, now))) {
    recount(now);
    take_reading(reserved, now);
  }
  if (might_pass_high_mark(reserved, growth)) count_others_offers(reserved, now);
}

void Gauge::read_afresh(std::size_t reserved, Time now, std::size_t growth) {
  others_offers_.reset();
  read(reserved, now, growth);
}

void Gauge::recount(Time now) {
  const auto mebibytes = static_cast<int>(paging_->unwritten().known / kMiB);
  next_recount_ = now + kRecountPause + kRecountPausePerMiB * mebibytes;
  paging_->recount();
}

void Gauge::recount_if_due(Time now) {
  if (paging_ != nullptr && now >= next_recount_) recount(now);
}

void Gauge::reset_in_child() {
  if (share_.container() != nullptr) read_at_.reset();
  job_.reset_in_child();
}

bool Gauge::claim(std::size_t bytes, std::size_t kept, const Store& store, Time now) {
  const auto room_in = [&](const job::Group& group) {
    const auto bound = std::ranges::find(job_.bounds(), &group, &JobGauge::Bound::job);
    if (bound != job_.bounds().end()) return excess(job_.room(*bound, store.committed()), kept);
    if (group.root() || high_mark() == kNone) return kNone;
    return excess(room_on_device(store.committed()), kept);
  };
  // A claim fails either for lack of room, or because others' grants have outdated the reading.
  for (int attempt = 0; attempt < kMaxClaims; ++attempt) {
    job_.refresh(now, bytes + kept);
    if (job_.room(store.committed()) < bytes + kept) return false;
    if (share_.claim(bytes, room_in)) return true;
    if (share_.container() == nullptr) continue;
    read(store.reserved(), now, bytes + kept);
    if (room_on_device(store.committed()) < bytes + kept) return false;
  }
  return false;
}

void Gauge::take_reading(std::size_t reserved, Time now) {
  // A pool that only looks, and holds nothing, needs no row.
  Peers peers;
  job::Group* container = share_.seated() ? share_.container() : nullptr;
  if (container != nullptr) {
    const LockGuard guard(job::lock);
    peers = share_.read(*container);
  }
  Budget budget = backend_.budget();
  if (budget.unreadable && read_at_) return;
  share_.set_container(budget.container);
  job_.set_capacity(budget.capacity);
  budget_ = std::move(budget);
  if (container != nullptr) {
    const LockGuard guard(job::lock);
    share_.accept(*container, peers);
  }
  peers_ = std::move(peers);
  peers_unwritten_ = unwritten_of(peers_, paging_);
  reserved_at_reading_ = reserved;
  read_during_call_ = driver_calls_ > 0;
  if (!budget_.unreadable) read_at_ = now;
  if (paging_ == nullptr) return;
  unwritten_ = unwritten_of(*paging_);
  drift_at_reading_ = paging_->drift();

  if (!others_offers_) return;
  const auto [least, most] = std::minmax(budget_.offered_at_most, others_offers_->at_most_then);
  if (now < others_offers_->expiry && most - least <= kOffersTolerance) {
    budget_.used = excess(budget_.used, std::min(others_offers_->bytes, least));
  } else {
    others_offers_.reset();
  }
}

// A peer may reuse its cache at any moment, so it is asked for that instead.
void Gauge::count_others_offers(std::size_t reserved, Time now) {
  if (others_offers_ || !budget_.count_offered_by_others) return;
  if (budget_.offered_at_most <= kOffersTolerance) return;
  const std::size_t at_most = budget_.offered_at_most;
  const std::size_t bytes = std::min(budget_.count_offered_by_others(peers_.pids), at_most);
  others_offers_ = {.bytes = bytes, .at_most_then = at_most, .expiry = now + kOffersLifetime};
  if (bytes > 0) take_reading(reserved, now);
}

bool Gauge::might_pass_high_mark(std::size_t reserved, std::size_t growth) const {
  const std::size_t rounding = paging_ != nullptr && growth > 0 ? kMostRounding : 0;
  return claimed(reserved) + growth + rounding > high_mark();
}

bool Gauge::recount_is_due(std::size_t reserved, Time now) const {
  return now >= next_recount_ && fill_rate_.time_for(room_on_device(reserved)) < kRecountHorizon;
}

bool Gauge::outdated(std::size_t reserved, std::size_t growth, Time now) const {
  if (!read_at_ || read_during_call_ || might_pass_high_mark(reserved, growth)) return true;
  Duration lifetime = lifetime_;
  if (paging_ != nullptr) {
    // A thread's own malloc must not be able to fill the room between two of its requests.
    const std::size_t room = saturating_sum(room_on_device(reserved) - growth, budget_.margin);
    lifetime = std::min(lifetime, std::max(kShortestLifetime, FillRate::time_for_one_thread(room)));
  }
  return now - *read_at_ >= lifetime;
}

void Gauge::refresh(std::size_t reserved, std::size_t growth, Time now) {
  if (used(reserved) + growth > device_low_mark() || outdated(reserved, growth, now)) {
    read(reserved, now, growth);
  }
}

std::ptrdiff_t Gauge::growth_since_reading(std::size_t reserved) const {
  const std::size_t drift = paging_ == nullptr ? 0 : paging_->drift();
  return difference(reserved + drift, reserved_at_reading_ + drift_at_reading_);
}

std::size_t Gauge::headroom(std::size_t reserved) const {
  if (budget_.headroom == kNone) return kNone;
  return offset_by(budget_.headroom, -growth_since_reading(reserved));
}

std::size_t Gauge::limit() const {
  const std::size_t bytes = config_.limit.of(budget_.capacity);
  return bytes == 0 ? kNone : bytes;
}

std::size_t Gauge::high_mark() const {
  if (!config_.high_watermark) return budget_.ceiling;
  const std::size_t mark = scale(budget_.capacity, *config_.high_watermark);
  return mark == 0 ? kNone : mark;
}

std::size_t Gauge::device_low_mark() const {
  const std::size_t mark = scale(budget_.capacity, config_.low_watermark);
  return mark == 0 ? kNone : std::min(mark, budget_.strained_above);
}

std::size_t Gauge::limit_low_mark() const {
  const double fraction = config_.low_watermark;
  return limit() == kNone || fraction == 0 || fraction >= 1 ? limit() : scale(limit(), fraction);
}

std::size_t Gauge::room(std::size_t reserved) const {
  return std::min({room_under_limit(reserved), room_on_device(reserved), job_.room(reserved)});
}

std::size_t Gauge::free(std::size_t reserved) const {
  return std::min(room(reserved), excess(budget_.capacity, used(reserved)));
}

std::size_t Gauge::room_under_low_mark(std::size_t reserved) const {
  return std::min({excess(limit_low_mark(), own(reserved)),
                   offset_by(0, -job_.over_low_mark(reserved)),
                   excess(device_low_mark(), used(reserved)), room(reserved)});
}

std::size_t Gauge::over_device_low_mark(std::size_t reserved) const {
  return excess(used(reserved), device_low_mark());
}

std::size_t Gauge::over_low_mark(std::size_t reserved) const {
  return std::max({excess(own(reserved), limit_low_mark()), over_device_low_mark(reserved),
                   offset_by(0, job_.over_low_mark(reserved))});
}

}  // namespace lowtide
