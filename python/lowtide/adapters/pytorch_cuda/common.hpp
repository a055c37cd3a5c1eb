// What every part of the adapter needs. Each HAS_name is defined if PyTorch's headers have `name`.
#pragma once

#include <c10/cuda/CUDACachingAllocator.h>
#include <lowtide/cuda.h>

#include <cstdio>
#include <span>
#include <vector>

namespace lowtide_torch {

using namespace c10::cuda::CUDACachingAllocator;
using c10::DeviceIndex;
using c10::MempoolId_t;

inline constexpr int kMaxDevices = 128;

[[gnu::noinline]] inline void check(lowtide_status status) {
  TORCH_CHECK(status == LOWTIDE_OK, "lowtide: ", lowtide_last_error());
}

/// For deleters, which run inside destructors and so cannot throw.
inline void warn_unless_freed(lowtide_status status) {
  if (status == LOWTIDE_OK) return;
  std::fprintf(stderr, "lowtide: ignored a free from PyTorch: %s\n", lowtide_last_error());
}

/// All zeros for no pool.
inline lowtide_stats stats_of(lowtide_pool* pool) {
  lowtide_stats stats{};
  if (pool != nullptr) check(lowtide_get_stats(pool, &stats, sizeof stats));
  return stats;
}

inline std::span<const lowtide_cuda_piece> pieces_of(const lowtide_cuda_segment& segment) {
  return {segment.pieces, segment.piece_count};
}

template <typename Visit>
void each_segment(int device, Visit visit) {
  const auto call = [](const lowtide_cuda_segment* segment, void* context) {
    (*static_cast<Visit*>(context))(*segment);
  };
  check(lowtide_cuda_visit_layout(device, call, &visit));
}

/// How many SlowPathFlags are set. At zero, the allocator takes its fast path.
inline std::atomic<int> slow_path_flags = 0;

/// Set while a feature, such as the history or a graph capture, must see every allocation.
class SlowPathFlag {
 public:
  void set(bool on) {
    if (on_.exchange(on) != on) slow_path_flags += on ? 1 : -1;
  }
  explicit operator bool() const { return on_; }

 private:
  std::atomic<bool> on_ = false;
};

}  // namespace lowtide_torch
