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

}  // namespace

void Gauge::read(std::size_t reserved, Time now, std::size_t growth) {
  if (paging_ != nullptr) paging_->refresh_facts();
  take_reading(reserved, now);
  if (!worth_recounting(reserved, growth, now)) return;
  next_recount_ = now + kRecountPause + kRecountPausePerMiB * static_cast<int>(unwritten_ / kMiB);
  // The budget is read after the recount, so that a page written in between counts twice rather
  // than not at all.
  paging_->recount();
  take_reading(reserved, now);
}

void Gauge::take_reading(std::size_t reserved, Time now) {
  Budget budget = backend_.budget();
  if (budget.unreadable && read_at_) return;
  budget_ = std::move(budget);
  reserved_at_reading_ = reserved;
  if (!budget_.unreadable) read_at_ = now;
  if (paging_ == nullptr) return;
  unwritten_ = paging_->unwritten();
  drift_at_reading_ = paging_->drift();
}

bool Gauge::worth_recounting(std::size_t reserved, std::size_t growth, Time now) const {
  if (unwritten_ == 0 || read_at_ != now) return false;
  if (claimed(reserved) + growth > high_mark()) return true;
  return now >= next_recount_ && fill_rate_.time_for(room_on_device(reserved)) < kRecountHorizon;
}

bool Gauge::outdated(std::size_t reserved, std::size_t growth, Time now) const {
  if (!read_at_ || claimed(reserved) + growth > high_mark()) return true;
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
