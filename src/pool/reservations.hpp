#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <thread>
#include <unordered_map>

#include "base/bytes.hpp"
#include "base/clock.hpp"

namespace lowtide {

/// A pool's reservations, and how much of each has been allocated. The pool's lock guards it.
///
/// A block draws on the reservation that its thread is bound to. A block of any other thread may
/// belong to any reservation, so it draws on them all, until those that were held when it was
/// allocated have ended. When one ends and no frees account for it, it is taken to have left its
/// blocks alive, and they stop drawing on the others.
class Reservations {
 public:
  /// They rise, so they are also the order of the queue.
  using Id = std::uint64_t;

  struct Waiter {
    Id id;
    std::size_t size;
    Time since;
  };

  Id enqueue(std::size_t size, Time now);
  /// Takes a part of a held reservation.
  Id nest(Id outer, std::size_t size);
  void grant(Id id) noexcept;
  void bind(Id id, std::thread::id thread);
  void remove(Id id) noexcept;
  void reset_in_child() noexcept;

  /// What a held reservation has not given to nested ones. Nothing if it is not held.
  [[nodiscard]] std::optional<std::size_t> left_in(Id id) const;
  [[nodiscard]] std::optional<Waiter> first_waiter() const;
  /// Nothing if it does not wait.
  [[nodiscard]] std::optional<Waiter> waiter(Id id) const;
  /// How many wait before it, counting no further than `most`.
  [[nodiscard]] int place_of(Id id, int most) const;
  /// Sends all that wait behind those of other processes.
  void lose_turns(Time now);

  [[nodiscard]] bool any_held() const { return !held_.empty(); }
  /// What is held and has not been allocated.
  [[nodiscard]] std::size_t outstanding() const { return any_held() ? count_outstanding() : 0; }

  void on_allocated(Range block) noexcept {
    if (any_held()) draw(block);
  }
  void on_freed(Range block) noexcept {
    if (any_held()) give_back(block);
  }

  /// What admission.cpp remembers of its last looks.
  struct Looks {
    Time at_queue;  ///< A long gap means that the process was stopped.
    Time next_attempt;
    std::uint64_t news = 0;
    Time sought;  ///< When other processes were last asked for anything.
    Time recounted;
    bool warned = false;
  } looks;

 private:
  struct Entry {
    std::size_t size;
    Time since;
    Id outer = 0;
    std::size_t nested = 0;
    std::thread::id thread;
    std::size_t drawn = 0;  ///< By bound threads.
    /// By other threads, while this was the latest that is still held.
    std::size_t drawn_by_any = 0;
  };

  struct Draw {
    Id id;
    bool bound;
    std::size_t size;
  };

  void draw(Range block) noexcept;
  void give_back(Range block) noexcept;
  void disown_leftovers(Id id, const Entry& ended) noexcept;
  [[nodiscard]] std::size_t count_outstanding() const;
  /// The latest held one up to `id` that is not nested, or null.
  Entry* held_up_to(Id id);

  Id last_id_ = 0;
  std::map<Id, Entry> waiting_;
  std::map<Id, Entry> held_;  // The nested ones too.
  std::unordered_map<Address, Draw> draws_;
  /// What unbound threads have freed and not allocated again, less what ended reservations explain.
  std::size_t freed_by_any_ = 0;
};

}  // namespace lowtide
