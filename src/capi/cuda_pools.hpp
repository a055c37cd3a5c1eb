// The process-wide pools of CUDA memory.
#pragma once

#include <array>
#include <atomic>
#include <mutex>
#include <vector>

#include "backend/cuda/cuda_backend.hpp"
#include "backend/cuda/stream_book.hpp"
#include "lowtide/cuda.h"
#include "pool/pool_core.hpp"

namespace lowtide::cuda {

/// A device's pool and streams, which are never destroyed.
class Card {
 public:
  Card(const Context& own, bool virtual_memory)
      : Card(own, std::make_unique<CudaBackend>(own, virtual_memory)) {}

  const Context context;
  CudaBackend& backend;
  StreamBook streams;
  Pool pool;

 private:
  Card(const Context& own, std::unique_ptr<CudaBackend> owned);
};

/// Makes each pool on first use. The functions that may do so throw InvalidArgument or Error.
class Pools {
 public:
  /// As many as PyTorch can number.
  static constexpr int kMaxDevices = 128;

  struct Owner {
    Pool* pool = nullptr;
    int device = LOWTIDE_CUDA_PINNED;
  };

  static Pools& instance();

  Card& card(int device) {
    Card* found = existing(device);
    return found != nullptr && !forked_ ? *found : make_card(device);
  }
  Pool& pinned();
  /// Null unless the name is that of a CUDA pool.
  Pool* named(std::string_view name);
  void use_virtual_memory(bool use) { virtual_memory_ = use; }
  void require_no_fork() const;
  void after_fork_in_child();

  // These make no pool.

  [[nodiscard]] Card* existing(int device) const {
    if (device < 0 || device >= kMaxDevices) return nullptr;
    return cards_[static_cast<std::size_t>(device)].load(std::memory_order_acquire);
  }
  [[nodiscard]] Pool* existing_pinned() const { return pinned_; }
  [[nodiscard]] std::vector<Pool*> all() const;
  [[nodiscard]] Owner owner_of(Address address) const;
  /// Throws ForeignPointer.
  [[nodiscard]] Owner required_owner_of(Address address) const;

  void deallocate(Address block) const;

  // The warm paths. They change nothing if they return 0 or false.

  [[nodiscard]] Address allocate_warm(int device, std::size_t size, StreamHandle handle) const {
    Card* found = existing(device);
    if (found == nullptr || forked_ || size - 1 >= kMaxBlockSize) return 0;
    const Stream* stream = found->streams.at_hand(handle);
    return stream == nullptr ? 0 : PoolCore::of(found->pool).allocate_in_lane(size, *stream);
  }

  [[nodiscard]] bool deallocate_warm(Address block) const {
    PoolCore* only = only_card_.load(std::memory_order_acquire);
    return only != nullptr && only->deallocate_in_lane(block);
  }

  // A stream that is being captured may have used any pool's blocks, so a capture holds them all.
  void begin_capture();
  void end_capture();
  /// For work that waits for a device: does it now, or when the last capture ends.
  void outside_captures(std::function<void()> work);

 private:
  union Immortal;
  static Immortal immortal;

  Card& make_card(int device);
  void adopt(Pool& pool) const;

  std::array<std::atomic<Card*>, kMaxDevices> cards_{};
  std::atomic<int> card_limit_ = 0;  // Above every device that has a card.
  std::atomic<Pool*> pinned_ = nullptr;
  const OwnedRanges* pinned_owned_ranges_ = nullptr;
  std::atomic<PoolCore*> only_card_ = nullptr;  // Null once there are two.
  std::atomic<bool> virtual_memory_ = true;
  std::atomic<bool> started_ = false;
  bool forked_ = false;

  std::mutex mutex_;
  int captures_ = 0;
  std::vector<std::function<void()>> put_off_;
};

/// Ready before any code runs, and never destroyed, since blocks outlive `main`.
union Pools::Immortal {
  constexpr Immortal() : pools() {}
  ~Immortal() {}  // NOLINT(modernize-use-equals-default): that would destroy the member.

  Pools pools;
};

inline Pools& Pools::instance() { return immortal.pools; }

}  // namespace lowtide::cuda
