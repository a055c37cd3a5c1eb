// The process-wide pools, which every binding and adapter shares.
#pragma once

#include <array>
#include <atomic>
#include <map>
#include <vector>

#include "backend/cuda/cuda_backend.hpp"
#include "backend/cuda/stream_map.hpp"
#include "base/immortal.hpp"
#include "lowtide/cuda.h"
#include "lowtide/scope.hpp"
#include "pool/pool_core.hpp"

namespace lowtide {

/// A shared pool of a card, or of pinned memory. Once published it is never destroyed.
struct CudaPool {
  explicit CudaPool(std::unique_ptr<Backend> owned);

  Pool pool;
  PoolCore& core = PoolCore::of(pool);
  /// For pool_defaults.cpp, under `shared_lock`.
  PeakScope since_start{pool};
  std::multimap<std::uint64_t, Subscription> subscriptions;
};

struct Card : CudaPool {
  Card(const cuda::Context& own, bool virtual_memory);

  const cuda::Context context;
  cuda::CudaBackend& backend;
  cuda::StreamMap streams;
};

/// Makes each shared pool on first use, and finds the one that owns an address. Finding a pool
/// takes no lock. The functions that may make one throw InvalidArgument or cuda::Error.
class SharedPools {
 public:
  /// As many as PyTorch can number.
  static constexpr int kMaxDevices = 128;

  struct Owner {
    Pool* pool = nullptr;
    int device = LOWTIDE_CUDA_PINNED;
  };

  Pool& host();
  Pool& pinned();
  Card& card(int device) {
    Card* found = existing_card(device);
    return found != nullptr && !forked_ ? *found : make_card(device);
  }
  /// "cpu", "pinned" or "cuda:N".
  Pool& named(std::string_view name);

  void use_virtual_memory(bool use) { virtual_memory_ = use; }
  /// Precedes any use of CUDA. Throws InvalidArgument if a parent process had begun to use it.
  void begin_using_cuda();
  void require_no_fork() const;
  void after_fork(bool in_child) { forked_ = forked_ || (in_child && uses_cuda_); }

  // These make no pool.

  [[nodiscard]] Card* existing_card(int device) const {
    if (device < 0 || device >= kMaxDevices) return nullptr;
    return cards_[static_cast<std::size_t>(device)].load(std::memory_order_acquire);
  }
  [[nodiscard]] CudaPool* existing_pinned() const { return pinned_; }
  [[nodiscard]] Pool* existing_host() const { return host_; }
  /// Whether anyone but `malloc` has asked for it.
  [[nodiscard]] bool host_was_named() const { return host_was_named_; }
  /// The cards' pools in order, and then the pinned one.
  [[nodiscard]] std::vector<CudaPool*> cuda_pools() const;

  /// Among the CUDA pools.
  [[nodiscard]] Owner owner_of(Address address) const;
  /// Throws ForeignPointer.
  [[nodiscard]] Owner required_owner_of(Address address) const;

  // The warm paths of CUDA. They change nothing if they return 0 or false.

  [[nodiscard]] Address allocate_warm(int device, std::size_t size,
                                      cuda::StreamHandle handle) const {
    const Card* found = existing_card(device);
    if (found == nullptr || size - 1 >= kMaxBlockSize) return 0;
    const Stream* stream = found->streams.cached(handle);
    return stream == nullptr ? 0 : found->core.allocate_in_lane(size, *stream);
  }

  [[nodiscard]] bool deallocate_warm(Address block) const {
    PoolCore* only = only_card_.load(std::memory_order_acquire);
    return only != nullptr && only->deallocate_in_lane(block);
  }

  /// A stream that is being captured may have used any CUDA pool's blocks, so all share this gate.
  CaptureGate captures;

 private:
  Card& make_card(int device);

  std::array<std::atomic<Card*>, kMaxDevices> cards_{};
  std::atomic<int> card_limit_ = 0;             // Above every device that has a card.
  std::atomic<PoolCore*> only_card_ = nullptr;  // Null once there are two.
  std::atomic<CudaPool*> pinned_ = nullptr;
  std::atomic<Pool*> host_ = nullptr;
  std::atomic<bool> host_was_named_ = false;
  std::atomic<bool> virtual_memory_ = true;
  std::atomic<bool> uses_cuda_ = false;
  bool forked_ = false;
};

/// Ready before any code runs.
extern constinit Immortal<SharedPools> shared;

/// Held to publish a CUDA pool or to change the defaults, so that every pool gets every default. A
/// SharedVisitor runs under it.
extern constinit RecursiveLock shared_lock;

}  // namespace lowtide
