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
    next_recount_ = now + kRecountPause + kRecountPausePerMiB * static_cast<int>(unwritten_ / kMiB);
    paging_->recount();
    take_reading(reserved, now);
  }
  if (might_pass_high_mark(reserved, growth)) count_others_offers(reserved, now);
}

void Gauge::read_afresh(std::size_t reserved, Time now, std::size_t growth) {
  others_offers_.reset();
  read(reserved, now, growth);
}

void Gauge::take_reading(std::size_t reserved, Time now) {
  Budget budget = backend_.budget();
  if (budget.unreadable && read_at_) return;
  budget_ = std::move(budget);
  reserved_at_reading_ = reserved;
  read_during_call_ = driver_calls_ > 0;
  if (!budget_.unreadable) read_at_ = now;
  if (paging_ == nullptr) return;
  unwritten_ = paging_->unwritten();
  drift_at_reading_ = paging_->drift();

  if (!others_offers_) return;
  const auto [least, most] = std::minmax(budget_.offered_at_most, others_offers_->at_most_then);
  if (now < others_offers_->expiry && most - least <= kOffersTolerance) {
    budget_.used = excess(budget_.used, std::min(others_offers_->bytes, least));
  } else {
    others_offers_.reset();
  }
}

void Gauge::count_others_offers(std::size_t reserved, Time now) {
  if (others_offers_ || !budget_.count_offered_by_others) return;
  if (budget_.offered_at_most <= kOffersTolerance) return;
  const std::size_t at_most = budget_.offered_at_most;
  const std::size_t bytes = std::min(budget_.count_offered_by_others(), at_most);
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
  return std::min(room_under_limit(reserved), room_on_device(reserved));
}

std::size_t Gauge::free(std::size_t reserved) const {
  return std::min(room(reserved), excess(budget_.capacity, used(reserved)));
}

std::size_t Gauge::room_under_low_mark(std::size_t reserved) const {
  return std::min({excess(limit_low_mark(), reserved), excess(device_low_mark(), used(reserved)),
                   room(reserved)});
}

std::size_t Gauge::over_device_low_mark(std::size_t reserved) const {
  return excess(used(reserved), device_low_mark());
}

std::size_t Gauge::over_low_mark(std::size_t reserved) const {
  return std::max(excess(reserved, limit_low_mark()), over_device_low_mark(reserved));
}

}  // namespace lowtide
