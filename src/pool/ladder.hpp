#pragma once

#include <vector>

#include "pool/pool_guard.hpp"

namespace lowtide {

/// Serves one request that found no free memory, trying ever costlier ways to make room.
class PoolCore::Ladder {
 public:
  Ladder(PoolCore& pool, PoolGuard& guard, std::size_t size, std::size_t alignment,
         const Request& request)
      : pool_(pool),
        guard_(guard),
        size_(size),
        alignment_(alignment),
        request_(request),
        wait_left_(pool.config_.wait_timeout) {}

  /// Returns the placed block, or throws OutOfMemory.
  Address climb();

 private:
  struct Called {
    std::uint64_t id;
    bool ever_fruitful = false;
    bool spent = false;
    int doubts = 0;
  };

  Address search();
  Address grow(const Spot& spot);
  [[nodiscard]] std::size_t most_growth() const;

  // The rungs. Each returns whether it did something that makes another search worthwhile.
  /// Of this pool or a sibling. `guard` holds that pool's lock, and no other is held.
  bool wait_for_streams(PoolCore& pool, PoolGuard& guard);
  bool call_back(bool last_resort);
  bool release_everything();

  /// `released` is what this rung has released already.
  void draw_on_siblings(std::size_t released);
  template <typename Work>
  void call_stream(PoolGuard& guard, const Work& work);
  std::shared_ptr<Listener> next_listener(bool last_resort);
  [[noreturn]] void fail();

  PoolCore& pool_;
  PoolGuard& guard_;
  std::size_t size_;
  std::size_t alignment_;
  const Request& request_;
  Duration wait_left_;
  int naps_ = 0;
  int calls_ = 0;
  bool stalled_ = false;  // The last wait timed out.
  bool released_everything_ = false;
  std::vector<Called> called_;
};

}  // namespace lowtide
