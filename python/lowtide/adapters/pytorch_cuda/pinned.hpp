// Serves pinned tensors from lowtide's shared pool "pinned".
#pragma once

#include <ATen/core/CachingHostAllocator.h>

#include "statistics.hpp"

namespace lowtide_torch {

/// While a pinned request may belong to a graph, a pool or a history, PyTorch's own allocator
/// serves it, so all of those work as they always have.
class PinnedAllocator final : public at::HostAllocator {
 public:
  explicit PinnedAllocator(at::HostAllocator& native) : native_(native) {}

  c10::DataPtr allocate(std::size_t size) override {
    if (size == 0 || routes_ > 0 || recording_) return native_.allocate(size);
    void* block = nullptr;
    const lowtide_status status = lowtide_cuda_allocate_pinned(size, &block);
    // Batch-size finders look for the words of PyTorch's own error.
    TORCH_CHECK_WITH(OutOfMemoryError, status != LOWTIDE_OUT_OF_MEMORY, lowtide_last_error(),
                     " (CUDA error: out of memory)");
    check(status);
    return {block, block, [](void* freed) { warn_unless_freed(lowtide_free(pool(), freed)); },
            c10::DeviceType::CPU};
  }

  void copy_data(void* to, const void* from, std::size_t size) const override {
    default_copy_data(to, from, size);
  }

  /// The context is the block, unless the tensor was made around the block's address.
  bool record_event(void* data, void* context, c10::Stream stream) override {
    for (void* block : {context, data}) {
      int device = 0;
      if (lowtide_cuda_pool_of(block, &device) == nullptr) continue;
      const lowtide_status status =
          lowtide_cuda_record_stream(block, stream.device_index(), c10::cuda::CUDAStream(stream));
      if (status != LOWTIDE_INVALID_POINTER) check(status);
      return status == LOWTIDE_OK;
    }
    return native_.record_event(data, context, stream);
  }

  void empty_cache() override {
    native_.empty_cache();
    if (pool() != nullptr) check(lowtide_empty_cache(pool(), nullptr));
  }

  at::HostStats get_stats() override {
    at::HostStats sum = native_.get_stats();
    const std::scoped_lock guard(mutex_);
    const lowtide_stats now = stats_of(pool());
    add(sum.active_requests, now.blocks, at_reset_.blocks);
    add(sum.active_bytes, now.allocated, at_reset_.allocated);
    add(sum.allocations, now.blocks, at_reset_.blocks);
    add(sum.allocated_bytes, now.reserved, at_reset_.reserved);
    const auto created = static_cast<std::int64_t>(now.misses - at_reset_.misses);
    sum.num_host_alloc += created;
    sum.num_host_free +=
        static_cast<std::int64_t>(now.system_calls - at_reset_.system_calls) - created;
    return sum;
  }

  void reset_accumulated_stats() override {
    native_.reset_accumulated_stats();
    const std::scoped_lock guard(mutex_);
    at_reset_ = stats_of(pool());
  }

  void reset_peak_stats() override {
    native_.reset_peak_stats();
    if (pool() != nullptr) check(lowtide_reset_peaks(pool()));
  }

  void begin_allocate_to_pool(MempoolId_t id, std::function<bool(c10::Stream)> filter) override {
    native_.begin_allocate_to_pool(id, std::move(filter));
    ++routes_;
  }
  void end_allocate_to_pool(MempoolId_t id) override {
    native_.end_allocate_to_pool(id);
    --routes_;
  }
  void release_pool(MempoolId_t id) override { native_.release_pool(id); }

#ifdef HAS_begin_allocate_current_thread_to_pool
  void begin_allocate_current_thread_to_pool(MempoolId_t id) override {
    native_.begin_allocate_current_thread_to_pool(id);
    ++routes_;
  }
  void end_allocate_current_thread_to_pool(MempoolId_t id) override {
    native_.end_allocate_current_thread_to_pool(id);
    --routes_;
  }
  void create_pool(MempoolId_t id) override { native_.create_pool(id); }
  int get_pool_use_count(MempoolId_t id) override { return native_.get_pool_use_count(id); }
#endif
#ifdef HAS_retain_pool
  bool retain_pool(MempoolId_t id) override { return native_.retain_pool(id); }
#endif
#ifdef HAS_is_host_mem_pool
  bool is_host_mem_pool(MempoolId_t id) override { return native_.is_host_mem_pool(id); }
#endif
#ifdef HAS_is_history_enabled
  void record_history(bool enabled, CreateContextFn recorder, std::size_t max_entries,
                      RecordContext when, bool clear) override {
    native_.record_history(enabled, recorder, max_entries, when, clear);
    recording_ = enabled;
  }
  [[nodiscard]] bool is_history_enabled() const override { return native_.is_history_enabled(); }
  std::vector<at::HostSegmentInfo> get_segments() override { return native_.get_segments(); }
  std::vector<TraceEntry> get_traces() override { return native_.get_traces(); }
#endif
#ifdef HAS_record_external_register
  void record_external_register(void* data, std::size_t size) override {
    native_.record_external_register(data, size);
  }
  void record_external_unregister(void* data) override { native_.record_external_unregister(data); }
#endif

 private:
  static lowtide_pool* pool() { return lowtide_cuda_existing_pool(LOWTIDE_CUDA_PINNED); }

  at::HostAllocator& native_;
  std::atomic<int> routes_ = 0;
  std::atomic<bool> recording_ = false;
  std::mutex mutex_;
  lowtide_stats at_reset_{};
};

}  // namespace lowtide_torch
