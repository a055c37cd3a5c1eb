#pragma once

#include <cstdint>
#include <vector>

#include "base/bytes.hpp"
#include "base/clock.hpp"
#include "base/preload.hpp"
#include "pool/streams.hpp"

namespace lowtide {

namespace job {
class Group;
}

class PoolCore;
class PoolGuard;

/// A request that did not fit, and what has been tried for it.
struct Shortage {
  struct Called {
    std::uint64_t id;
    bool ever_recovered = false;
    bool spent = false;
  };

  const Order& order;
  Duration wait_left;  ///< Of `wait_timeout`.
  /// The rungs that have done all they can, one bit each. A rung that sees memory freed clears it.
  std::uint32_t spent_rungs = 0;

  // For the stream rung.
  int naps = 0;
  bool stalled = false;  ///< The last wait timed out.

  // For the peer rung.
  int peer_rounds = 0;
  int fresh_searches = 0;
  const job::Group* sampled = nullptr;
  const job::Group* peers_asked = nullptr;
  std::uint64_t peers_granted = 0;  ///< That group's total of grants when it was asked.
  bool peers_stalled = false;       ///< One has not answered in time.

  // For the callback rungs.
  std::vector<Called> called;
  int calls = 0;
  int times_overtaken = 0;

  // For the cache rungs.
  int waits_for_driver = 0;
  int releases = 0;
};

enum class Progress : std::uint8_t {
  kNone,  ///< Nothing has changed, so the next rung has its turn.
  kSome,  ///< Another search is worthwhile, and the rung may have more to give.
  kAll,   ///< The same, but it has nothing more until another rung frees memory.
};

/// One way to make room.
struct Rung {
  /// In the order in which they are tried: the less a rung costs the job, the sooner it comes.
  enum class Cost : std::uint8_t {
    kStreams,
    kDriverCalls,
    kMoreSpilling,
    kPeers,
    kCallbacks,
    kOwnCache,
    kSiblings,
    kLastResort,
    kSpilling,
  };

  Cost cost;
  /// The guard holds the pool's lock, and the rung may drop it.
  Progress (*make_room)(PoolCore& pool, PoolGuard& guard, Shortage& shortage);
};

/// Serves the requests that growing cannot, by trying ever costlier ways to make room.
///
/// After any rung has made progress, the request searches again and the climb restarts from the
/// bottom. It is refused only when every rung in turn has nothing to give. The pool's lock guards
/// the ladder.
class Ladder {
 public:
  /// While it lasts, this thread's requests are not worth making room for, nor is their refusal a
  /// failure.
  class Optional {
   public:
    Optional() { active_ = true; }
    ~Optional() { active_ = false; }

    Optional(const Optional&) = delete;
    Optional& operator=(const Optional&) = delete;

    /// `malloc` may not be the first to touch this library's thread-local storage.
    static bool active() { return !preload::serving() && active_; }

   private:
    static inline thread_local bool active_ = false;
  };

  /// With the rungs of rungs.hpp.
  Ladder();

  /// Call it before the pool's first request.
  void add(Rung rung);

  /// Returns the placed block, or 0.
  Address climb(PoolCore& pool, PoolGuard& guard, const Order& order);

  // While a rung has dropped the lock, it can have the lowest allocated bytes recorded. That shows
  // memory which was freed and at once taken by another thread.

  void watch_frees(std::uint64_t& lowest) { watchers_.push_back(&lowest); }
  void stop_watching(std::uint64_t& lowest) { std::erase(watchers_, &lowest); }
  [[nodiscard]] bool watches_frees() const { return !watchers_.empty(); }
  void on_freed(std::uint64_t allocated) {
    for (std::uint64_t* lowest : watchers_) *lowest = std::min(*lowest, allocated);
  }
  /// The watchers were on the stacks of the parent's threads.
  void reset_in_child() { watchers_.clear(); }

 private:
  bool make_room(PoolCore& pool, PoolGuard& guard, Shortage& shortage);

  std::vector<Rung> rungs_;
  std::vector<std::uint64_t*> watchers_;
};

}  // namespace lowtide
