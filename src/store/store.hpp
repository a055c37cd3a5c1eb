#pragma once

#include <cstdint>

#include "lowtide/pool.hpp"
#include "place/placement.hpp"

namespace lowtide {

/// What the pool allows a store on a miss, in bytes.
struct Room {
  std::size_t easy;    ///< Growth that stays under the low watermark.
  std::size_t most;    ///< Growth that is allowed at all.
  std::size_t free;    ///< What is left of the device's capacity, or of the limit.
  std::size_t demand;  ///< What is in use once the request is served.
  bool may_unmap;
};

/// Gives memory to placement's arenas, and takes idle memory back. Only misses come here.
class Store {
 public:
  explicit Store(Placement& placement) : placement_(placement), extents_(placement.extents()) {}
  virtual ~Store() = default;

  Store(const Store&) = delete;
  Store& operator=(const Store&) = delete;

  [[nodiscard]] std::size_t reserved() const { return grown_ - released_; }
  // Running totals.
  [[nodiscard]] std::size_t grown() const { return grown_; }
  [[nodiscard]] std::size_t released() const { return released_; }
  [[nodiscard]] std::size_t moved() const { return moved_; }

  [[nodiscard]] virtual bool owns(Address address) const = 0;
  /// The idle pages that cannot go back, as they share a chunk with a block. Takes time for each
  /// idle extent.
  [[nodiscard]] virtual std::size_t unreleasable() { return 0; }
  /// Throws InvalidArgument unless the store has heaps.
  [[nodiscard]] virtual Location locate(Address block) const;

  /// Makes a free extent that meets `need`. On failure, what was gathered so far stays as cache.
  virtual bool supply(Placement::Need need, const Room& room) = 0;
  /// A block was placed, on any path but the plain host one.
  virtual void on_placed(Address /*block*/) {}

  /// Starts the clock on cache that has been used since the last call.
  void age(Stamp now);
  /// Releases about `wanted` bytes, longest idle first, of what had been idle for `min_age` at the
  /// last call of `age`. Returns the bytes released.
  std::size_t release_oldest(std::size_t wanted, Stamp min_age);
  std::size_t release_all() { return release_oldest(SIZE_MAX, 0); }

  virtual void before_fork() {}
  virtual void after_fork(bool /*in_child*/) {}

 protected:
  /// Releases from the back of `idle`, as little over `wanted` as the store can.
  virtual std::size_t release(const Idle& idle, std::size_t wanted) = 0;
  /// The part of some idle memory that can go back by itself.
  [[nodiscard]] virtual Range releasable(Range idle) const { return idle; }
  /// Ends a series of releases.
  virtual void tidy() {}
  /// `idle` has gone unused from one call of `age` to the next.
  virtual void on_cold(const Idle& /*idle*/) {}

  Placement& placement_;
  ExtentTable& extents_;
  std::size_t grown_ = 0;
  std::size_t released_ = 0;
  std::size_t moved_ = 0;

 private:
  Stamp now_ = 0;
};

}  // namespace lowtide
