#include "pool/callbacks.hpp"

#include <algorithm>

#include "base/bytes.hpp"
#include "base/log.hpp"

namespace lowtide {
namespace {

using namespace std::chrono_literals;

// After its second vain call in a row, a callback is left alone for ten times as long as the call
// took, and twice as long after each further one.
constexpr int kBackoffPerCallTime = 10;
constexpr Duration kShortestBackoff = 10ms;
constexpr Duration kLongestBackoff = 10s;
constexpr int kMaxDoublings = 10;

/// Less than this, allocated between two failing requests, is only what a retry loop itself needs.
constexpr std::uint64_t kLeastNewGarbage = kMiB;

thread_local unsigned events_in_progress = 0;

unsigned reentry_mask(Event event) {
  const unsigned pressure = Callbacks::bit(Event::kPressure) | Callbacks::bit(Event::kLastResort);
  return (Callbacks::bit(event) & pressure) != 0 ? pressure : Callbacks::bit(event);
}

}  // namespace

bool Listener::inside(Event event) { return (events_in_progress & reentry_mask(event)) != 0; }

void Listener::call(const Notice& notice) noexcept {
  if (cancelled_) return;
  const auto warn = [&](const char* cause) {
    if (!warned_.exchange(true)) say("a callback threw, and the pool carried on: ", cause);
  };
  const unsigned outer = events_in_progress;
  events_in_progress |= Callbacks::bit(event_);
  try {
    callback_(notice);
  } catch (const std::exception& error) {
    warn(error.what());
  } catch (...) {
    warn("an unknown exception");
  }
  events_in_progress = outer;
}

bool Listener::may_find_more(std::uint64_t allocated_total) const {
  return allocated_total - allocated_then_ >= kLeastNewGarbage;
}

void Listener::reset_backoff() {
  vain_calls_ = 0;
  backoff_end_ = Time::min();
}

void Listener::back_off(Time start, Time end, std::uint64_t allocated_total) {
  allocated_then_ = allocated_total;
  if (vain_calls_ > 0) {
    const Duration first = std::max(kShortestBackoff, kBackoffPerCallTime * (end - start));
    backoff_end_ = end + std::min(kLongestBackoff, first * (1 << (vain_calls_ - 1)));
  }
  vain_calls_ = std::min(vain_calls_ + 1, kMaxDoublings + 1);
}

void deliver(const Listeners& listeners, const Notice& notice) noexcept {
  if (!listeners || Listener::inside(notice.event)) return;
  for (const auto& listener : *listeners) {
    if (listener->event() == notice.event) listener->call(notice);
  }
}

void Callbacks::add(std::shared_ptr<Listener> listener) {
  auto listeners = listeners_ ? *listeners_ : std::vector<std::shared_ptr<Listener>>{};
  listeners.push_back(std::move(listener));
  replace(std::move(listeners));
}

void Callbacks::remove(std::uint64_t id) noexcept {
  if (!listeners_) return;
  const auto found = std::ranges::find(*listeners_, id, &Listener::id);
  if (found == listeners_->end()) return;
  (*found)->cancel();
  try {
    replace(*listeners_);
  } catch (const std::bad_alloc&) {
    return;  // It is never called again, and goes with the next change.
  }
}

void Callbacks::replace(std::vector<std::shared_ptr<Listener>> listeners) {
  std::erase_if(listeners, [](const auto& listener) { return listener->cancelled(); });
  listeners_ = std::make_shared<const decltype(listeners)>(std::move(listeners));
  events_ = 0;
  for (const auto& listener : *listeners_) events_ |= bit(listener->event());
}

}  // namespace lowtide
