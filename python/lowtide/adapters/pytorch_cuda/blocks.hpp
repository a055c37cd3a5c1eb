// Allocates and frees blocks, and reports both to the history, the tracer and the profiler.
#pragma once

#include <c10/core/impl/GPUTrace.h>
#include <c10/util/env.h>

#include "history.hpp"
#include "statistics.hpp"

namespace lowtide_torch {

class Blocks {
 public:
  using Target = PrivatePools::Target;

  explicit Blocks(CUDAAllocator& allocator) : native(allocator), history(native, private_pools) {
    instance = this;
  }

  /// Null if the request is for PyTorch's own allocator.
  void* allocate(DeviceIndex device, std::size_t size, cudaStream_t stream) {
    if (slow_path_flags != 0 || !ready_[device] || is_profiled()) [[unlikely]] {
      return allocate_slow(device, size, stream);
    }
    void* block = nullptr;
    const lowtide_status status = lowtide_cuda_allocate(device, size, stream, &block);
    return status == LOWTIDE_OK ? block : handle_failure(status, device, size, stream, {});
  }

  static void deallocate(void* block) {
    if (slow_path_flags != 0 || is_profiled()) [[unlikely]] {
      instance->report_free(block);
    }
    const lowtide_status status = lowtide_cuda_free(block);
    if (status == LOWTIDE_OK) return;
    status == LOWTIDE_FOREIGN_POINTER ? instance->native.raw_delete(block)
                                      : warn_unless_freed(status);
  }

  static c10::DataPtr own(void* block, DeviceIndex device) {
    return {block, block, &deallocate, c10::Device(c10::DeviceType::CUDA, device)};
  }

  void* allocate_at(void* at, DeviceIndex device, std::size_t size, cudaStream_t stream,
                    const Target& target) {
    const lowtide_cuda_request request{stream, target.number, at};
    void* block = nullptr;
    if (lowtide_cuda_allocate_with(device, size, &request, &block) != LOWTIDE_OK) {
      // The last block there may be pending on a stream, with no event yet if a capture freed it.
      check(lowtide_collect(lowtide_cuda_existing_pool(device), nullptr));
      const c10::DeviceGuard guard(c10::Device(c10::DeviceType::CUDA, device));
      if (c10::cuda::currentStreamCaptureStatusMayInitCtx() == c10::cuda::CaptureStatus::None) {
        c10::cuda::device_synchronize();
      }
      check(lowtide_cuda_allocate_with(device, size, &request, &block));
    }
    return report_allocation(block, device, size, stream, target);
  }

  void set_caching(bool on) {
    uncached_.set(!on || c10::utils::check_env("PYTORCH_NO_CUDA_MEMORY_CACHING") == true);
  }

  void attach(OutOfMemoryObserver observer) {
    const std::scoped_lock guard(mutex_);
    observers_.push_back(std::move(observer));
  }

  CUDAAllocator& native;
  PrivatePools private_pools;
  History history;
  std::array<Statistics, kMaxDevices> statistics;

 private:
  static bool is_profiled() {
    return c10::memoryProfilingEnabled() || c10::impl::GPUTrace::get_trace() != nullptr;
  }

  [[gnu::noinline]] void* allocate_slow(DeviceIndex device, std::size_t size, cudaStream_t stream) {
    const Target target = private_pools.route(device, stream);
    if (target.native || uncached_) return nullptr;
    if (!ready_[device]) make_ready(device);
    const lowtide_cuda_request request{stream, target.number, nullptr};
    void* block = nullptr;
    const lowtide_status status = lowtide_cuda_allocate_with(device, size, &request, &block);
    if (status != LOWTIDE_OK) return handle_failure(status, device, size, stream, target);
    return report_allocation(block, device, size, stream, target);
  }

  void make_ready(DeviceIndex device) {
    lowtide_pool* pool = nullptr;
    check(lowtide_cuda_pool(device, &pool));
    if (ready_[device].exchange(true)) return;
    // PyTorch's callbacks free the shared tensors that other processes have finished with.
    const auto on_pressure = [](const lowtide_notice*, void*) {
      auto& callbacks = *c10::FreeCudaMemoryCallbacksRegistry();
      for (const std::string& name : callbacks.Keys()) callbacks.Create(name)->Execute();
    };
    const auto on_release = [](const lowtide_notice*, void* figures) {
      static_cast<Statistics*>(figures)->count_release();
    };
    std::uint64_t id = 0;
    check(lowtide_subscribe(pool, LOWTIDE_EVENT_PRESSURE, on_pressure, nullptr, nullptr, &id));
    check(lowtide_subscribe(pool, LOWTIDE_EVENT_RELEASED, on_release, &statistics.at(device),
                            nullptr, &id));
  }

  void* report_allocation(void* block, DeviceIndex device, std::size_t size, cudaStream_t stream,
                          const Target& target) {
    if (history) history.on_allocated(device, block, size, stream, target.id);
    if (const auto* tracer = c10::impl::GPUTrace::get_trace(); tracer != nullptr) {
      (*tracer)->trace_gpu_memory_allocation(c10::kCUDA, reinterpret_cast<std::uintptr_t>(block));
    }
    report_to_profiler(block, device, size, /*freed=*/false);
    return block;
  }

  [[gnu::noinline]] void report_free(void* block) {
    if (!history && !is_profiled()) return;
    int device = 0;
    std::size_t size = 0;
    lowtide_pool* pool = lowtide_cuda_pool_of(block, &device);
    if (pool == nullptr || lowtide_block_size(pool, block, &size) != LOWTIDE_OK) return;
    if (history) history.on_freed(static_cast<DeviceIndex>(device), block, size);
    if (const auto* tracer = c10::impl::GPUTrace::get_trace(); tracer != nullptr) {
      (*tracer)->trace_gpu_memory_deallocation(c10::kCUDA, reinterpret_cast<std::uintptr_t>(block));
    }
    report_to_profiler(block, static_cast<DeviceIndex>(device), size, /*freed=*/true);
  }

  /// A block that is being freed still counts in the pool's figures.
  static void report_to_profiler(void* block, DeviceIndex device, std::size_t size, bool freed) {
    if (!c10::memoryProfilingEnabled()) return;
    constexpr std::size_t kAlignment = 512;
    const std::size_t rounded = (size + kAlignment - 1) / kAlignment * kAlignment;
    const lowtide_stats stats = stats_of(lowtide_cuda_existing_pool(device));
    c10::reportMemoryUsageToProfiler(block, static_cast<std::int64_t>(rounded) * (freed ? -1 : 1),
                                     stats.allocated.current - (freed ? rounded : 0),
                                     stats.reserved.current, {c10::DeviceType::CUDA, device});
  }

  /// Tries the private pools that allow use on out-of-memory, and otherwise throws.
  [[gnu::noinline]] void* handle_failure(lowtide_status status, DeviceIndex device,
                                         std::size_t size, cudaStream_t stream,
                                         const Target& target) {
    if (status != LOWTIDE_OUT_OF_MEMORY) check(status);
    // Libraries recognise the error by these first words.
    const std::string message = std::string("CUDA out of memory. ") + lowtide_last_error();
    for (const Target& fallback :
         target.number == 0 ? private_pools.fallback_pools(device) : std::vector<Target>{}) {
      const lowtide_cuda_request request{stream, fallback.number, nullptr};
      void* block = nullptr;
      if (lowtide_cuda_allocate_with(device, size, &request, &block) != LOWTIDE_OK) continue;
      return report_allocation(block, device, size, stream, fallback);
    }

    lowtide_cuda_usage usage{};
    check(lowtide_cuda_get_usage(device, &usage));
    const std::size_t room = usage.capacity - std::min(usage.capacity, usage.used);
    const lowtide_stats stats = stats_of(lowtide_cuda_existing_pool(device));
    if (history) history.on_failure(device, size, stream, room);
    c10::reportOutOfMemoryToProfiler(static_cast<std::int64_t>(size), stats.allocated.current,
                                     stats.reserved.current, {c10::DeviceType::CUDA, device});
    std::unique_lock guard(mutex_);
    const std::vector<OutOfMemoryObserver> observers = observers_;
    guard.unlock();
    for (const OutOfMemoryObserver& observer : observers) {
      observer(device, size, usage.limit != 0 ? usage.limit : usage.capacity, room);
    }
    C10_THROW_ERROR(OutOfMemoryError, message);
  }

  static inline Blocks* instance = nullptr;  // PyTorch's deleters are plain functions.

  std::array<std::atomic<bool>, kMaxDevices> ready_{};
  SlowPathFlag uncached_;
  std::mutex mutex_;
  std::vector<OutOfMemoryObserver> observers_;
};

}  // namespace lowtide_torch
