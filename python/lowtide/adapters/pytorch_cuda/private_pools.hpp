// The memory pools of graphs and of torch.cuda.MemPool, and which requests go to them.
#pragma once

#include <algorithm>
#include <map>
#include <mutex>
#include <thread>

#include "common.hpp"

namespace lowtide_torch {

class PrivatePools {
 public:
  /// Where a request goes.
  struct Target {
    MempoolId_t id{0, 0};
    std::uint32_t number = 0;  ///< lowtide's id of the private pool.
    bool native = false;       ///< It has rules of its own, so PyTorch's allocator serves it.
  };

  void retain(DeviceIndex device, MempoolId_t id) {
    const std::scoped_lock guard(mutex_);
    auto found = pools_.find({device, id});
    if (found == pools_.end()) {
      Target target{id};
      check(lowtide_cuda_create_private_pool(device, &target.number));
      found = pools_.emplace(Key{device, id}, Entry{target}).first;
    }
    ++found->second.uses;
  }

  void release(DeviceIndex device, MempoolId_t id) {
    std::unique_lock guard(mutex_);
    const auto found = pools_.find({device, id});
    if (found == pools_.end() || --found->second.uses > 0) return;
    const std::uint32_t number = found->second.target.number;
    pools_.erase(found);
    guard.unlock();
    end_route(device, id);  // A capture that failed may have left one.
    warn_unless_freed(lowtide_cuda_release_private_pool(device, number));
  }

  void leave_to_pytorch(DeviceIndex device, MempoolId_t id) {
    const std::scoped_lock guard(mutex_);
    entry(device, id).target.native = true;
  }

  void set_use_on_oom(DeviceIndex device, MempoolId_t id, bool use_on_oom) {
    const std::scoped_lock guard(mutex_);
    entry(device, id).use_on_oom = use_on_oom;
  }

  Target find(DeviceIndex device, MempoolId_t id) {
    const std::scoped_lock guard(mutex_);
    return entry(device, id).target;
  }

  /// The pools that other requests may use rather than fail.
  std::vector<Target> fallback_pools(DeviceIndex device) {
    const std::scoped_lock guard(mutex_);
    std::vector<Target> found;
    for (const auto& [key, pool] : pools_) {
      if (key.first == device && pool.use_on_oom) found.push_back(pool.target);
    }
    return found;
  }

  /// PyTorch's id of a private pool, or the default pool's once it has been released.
  MempoolId_t id_of(std::uint32_t number) {
    const std::scoped_lock guard(mutex_);
    for (const auto& [key, pool] : pools_) {
      if (pool.target.number == number) return key.second;
    }
    return {0, 0};
  }

  // A route sends the requests of some streams to a private pool. PyTorch gives no other notice
  // before a capture, so lowtide treats each route as a capture until it is known not to be one.

  void begin_route(DeviceIndex device, MempoolId_t id, std::function<bool(cudaStream_t)> filter) {
    retain(device, id);
    const std::scoped_lock guard(mutex_);
    check(lowtide_cuda_begin_capture());
    routes_.insert(routes_.begin(), {{device, id}, std::move(filter)});
    routing_.set(true);
  }

  void end_route(DeviceIndex device, MempoolId_t id) {
    const std::scoped_lock guard(mutex_);
    const auto route = std::ranges::find(routes_, Key{device, id}, &Route::key);
    if (route == routes_.end()) return;
    const bool capture = route->may_be_capture;
    routes_.erase(route);
    routing_.set(!routes_.empty());
    if (capture) check(lowtide_cuda_end_capture());
  }

  Target route(DeviceIndex device, cudaStream_t stream) {
    if (!routing_) return {};
    rule_out_captures();
    const std::scoped_lock guard(mutex_);
    for (const Route& route : routes_) {
      if (route.key.first == device && route.filter(stream)) return pools_.at(route.key).target;
    }
    return {};
  }

  /// Recent releases say when a capture has begun. If the thread that began a route asks for
  /// something else first, the route is no capture, and the pools may wait and unmap again.
  void rule_out_captures() {
#ifdef HAS_markCaptureBegin
    const std::scoped_lock guard(mutex_);
    for (Route& route : routes_) {
      if (captures_ > 0 || route.thread != std::this_thread::get_id()) continue;
      if (std::exchange(route.may_be_capture, false)) check(lowtide_cuda_end_capture());
    }
#endif
  }

  void mark_capture(bool begun) {
    const std::scoped_lock guard(mutex_);
    check(begun ? lowtide_cuda_begin_capture() : lowtide_cuda_end_capture());
    captures_ += begun ? 1 : -1;
  }

 private:
  using Key = std::pair<DeviceIndex, MempoolId_t>;

  struct Entry {
    Target target;
    int uses = 0;
    bool use_on_oom = false;
  };

  struct Route {
    Key key;
    std::function<bool(cudaStream_t)> filter;
    std::thread::id thread = std::this_thread::get_id();
    bool may_be_capture = true;
  };

  Entry& entry(DeviceIndex device, MempoolId_t id) {
    const auto found = pools_.find({device, id});
    TORCH_CHECK(found != pools_.end(), "lowtide: cuda:", int{device}, " has no memory pool (",
                id.first, ", ", id.second, ")");
    return found->second;
  }

  std::mutex mutex_;
  std::map<Key, Entry> pools_;
  std::vector<Route> routes_;  // The innermost first.
  SlowPathFlag routing_;
  int captures_ = 0;
};

/// The live blocks of a private pool. torch.compile puts them back before it records another graph.
struct Checkpoint final : AllocatorState {
  struct Block {
    std::size_t size;
    cudaStream_t stream;

    bool operator==(const Block&) const = default;
  };

  Checkpoint(DeviceIndex device, PrivatePools::Target of) : pool(std::move(of)) {
    each_segment(device, [&](const lowtide_cuda_segment& segment) {
      if (segment.private_pool != pool.number) return;
      for (const lowtide_cuda_piece& piece : pieces_of(segment)) {
        if (piece.state != LOWTIDE_CUDA_ALLOCATED) continue;
        blocks.emplace(piece.address, Block{piece.requested, segment.stream});
      }
    });
  }

  [[nodiscard]] bool has(void* address, const Block& block) const {
    const auto found = blocks.find(address);
    return found != blocks.end() && found->second == block;
  }

  PrivatePools::Target pool;
  std::map<void*, Block> blocks;
};

}  // namespace lowtide_torch
