#pragma once

#include <atomic>
#include <memory>
#include <utility>
#include <vector>

#include "base/clock.hpp"
#include "lowtide/events.hpp"

namespace lowtide {

/// One subscribed callback.
class Listener {
 public:
  Listener(std::uint64_t id, Event event, Callback callback)
      : id_(id), event_(event), callback_(std::move(callback)) {}

  [[nodiscard]] std::uint64_t id() const { return id_; }
  [[nodiscard]] Event event() const { return event_; }

  /// Call with no lock held.
  void call(const Notice& notice) noexcept;
  void cancel() { cancelled_ = true; }
  [[nodiscard]] bool cancelled() const { return cancelled_; }
  /// Whether this thread is inside a callback that `event` would re-enter.
  static bool inside(Event event);

  // Backoff for pressure callbacks that recover nothing. These need the pool's lock.

  [[nodiscard]] bool backing_off(Time now) const { return now < backoff_end_; }
  /// Whether enough has been allocated since the last call that there may be new garbage.
  [[nodiscard]] bool may_find_more(std::uint64_t allocated_total) const;
  /// A call from `start` to `end` recovered nothing.
  void back_off(Time start, Time end, std::uint64_t allocated_total);
  void reset_backoff();

 private:
  std::uint64_t id_;
  Event event_;
  Callback callback_;
  std::atomic<bool> cancelled_ = false;
  std::atomic<bool> warned_ = false;
  int vain_calls_ = 0;
  Time backoff_end_ = Time::min();
  std::uint64_t allocated_then_ = 0;
};

/// A list that never changes, so it can be walked after the lock is dropped. The last copy destroys
/// callbacks, which is foreign code: let it go only outside the lock.
using Listeners = std::shared_ptr<const std::vector<std::shared_ptr<Listener>>>;

/// Calls the listeners of the notice's event. `listeners` may be null.
void deliver(const Listeners& listeners, const Notice& notice) noexcept;

/// A pool's subscriptions, under its lock.
class Callbacks {
 public:
  [[nodiscard]] bool any(Event event) const { return (events_ & bit(event)) != 0; }
  [[nodiscard]] const Listeners& all() const { return listeners_; }

  void add(std::shared_ptr<Listener> listener);
  void remove(std::uint64_t id) noexcept;

  /// Of the store's running total of released bytes, the part that has not been announced yet.
  std::size_t newly(std::size_t released) { return released - std::exchange(announced_, released); }

  static unsigned bit(Event event) { return 1U << static_cast<unsigned>(event); }

 private:
  void replace(std::vector<std::shared_ptr<Listener>> listeners);

  Listeners listeners_;
  unsigned events_ = 0;
  std::size_t announced_ = 0;
};

}  // namespace lowtide
