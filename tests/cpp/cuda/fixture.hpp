// For tests of the CUDA back end and its C interface, on the stand-in for the driver.
#pragma once

#include <gtest/gtest.h>

#include <thread>

#include "lowtide/cuda.h"
#include "runtime/shared_pools.hpp"
#include "standin.h"
#include "support/failing_new.hpp"
#include "support/process.hpp"
#include "support/sim_pool.hpp"

// NOLINTBEGIN(readability-identifier-naming): what a program would call.
extern "C" {
int cuStreamCreate(lowtide_cuda_stream*, unsigned);
int cuCtxEnablePeerAccess(void*, unsigned);
int cuStreamDestroy_v2(lowtide_cuda_stream);
int cuStreamBeginCapture_v2(lowtide_cuda_stream, int);
int cuStreamEndCapture(lowtide_cuda_stream, void**);
int cuGraphInstantiateWithFlags(void**, void*, std::uint64_t);
int cuGraphLaunch(void*, lowtide_cuda_stream);
int cuMemsetD8Async(void*, std::uint8_t, std::size_t, lowtide_cuda_stream);
int cuMemcpyDtoH_v2(void*, const void*, std::size_t);
}
// NOLINTEND(readability-identifier-naming)

namespace lowtide::test {

inline constexpr int kInvalidValue = 1;
inline constexpr int kOutOfMemory = 2;
inline constexpr int kIllegalAddress = 700;
inline constexpr std::size_t kCapacity = 256 * kMiB;

/// A machine of small cards, with a context current. Any misuse of the driver fails the test, as
/// does a call that may block under a pool's lock.
class Cuda : public testing::Test {
 protected:
  Cuda() {
    standin_reset();
    standin_watch(&watch);
    for (const int device : {0, 1}) standin_set_capacity(device, kCapacity);
  }

  ~Cuda() override { standin_watch(nullptr); }

  static void watch(const char* function) {
    FailingNew::exempt(function != nullptr);
    if (function == nullptr || !held_ranks::contains(Rank::kPool)) return;
    for (const char* quick : {"cuCtxGetCurrent", "cuCtxPush", "cuCtxPop", "cuThreadExchange",
                              "cuEventQuery", "cuMemGetInfo", "cuMemAddress", "cuGetErrorName"}) {
      if (std::string_view(function).starts_with(quick)) return;
    }
    ADD_FAILURE() << function << " was called under a pool's lock";
  }

  void TearDown() override {
    EXPECT_STREQ(standin_take_misuse(), "");
    standin_reset();
    for (CudaPool* each : shared->cuda_pools()) {
      each->pool.empty_cache();
      EXPECT_EQ(each->pool.stats().reserved.current, 0U);
    }
    EXPECT_EQ(standin_used(0) + standin_used(1) + standin_pinned(), 0U);
  }

  [[nodiscard]] Pool own_pool(bool virtual_memory = true) const {
    return Pool(
        std::make_unique<PoolCore>(std::make_unique<cuda::CudaBackend>(context, virtual_memory),
                                   Settings{}, [] { return std::chrono::steady_clock::now(); }));
  }

  static lowtide_cuda_stream late_stream() {
    lowtide_cuda_stream stream = nullptr;
    EXPECT_EQ(cuStreamCreate(&stream, /*non-blocking*/ 1), 0);
    standin_set_stream_late(stream, 1);
    return stream;
  }

  static void* allocate(std::size_t size, lowtide_cuda_stream stream = nullptr, int device = 0) {
    void* block = nullptr;
    EXPECT_EQ(lowtide_cuda_allocate(device, size, stream, &block), LOWTIDE_OK)
        << lowtide_last_error();
    return block;
  }

  /// Maps a block of this very process.
  static void* import_of(void* block) {
    lowtide_cuda_ticket ticket{};
    EXPECT_EQ(lowtide_cuda_export(block, &ticket), LOWTIDE_OK) << lowtide_last_error();
    void* view = nullptr;
    EXPECT_EQ(lowtide_cuda_import(0, &ticket, &view, nullptr), LOWTIDE_OK) << lowtide_last_error();
    return view;
  }

  static void release(void* block) { EXPECT_EQ(lowtide_cuda_free(block), LOWTIDE_OK); }

  /// Writes both ends, on a stream.
  static void mark(void* block, std::size_t size, std::uint8_t value,
                   lowtide_cuda_stream stream = nullptr) {
    EXPECT_EQ(cuMemsetD8Async(block, value, 1, stream), 0);
    EXPECT_EQ(cuMemsetD8Async(static_cast<char*>(block) + size - 1, value, 1, stream), 0);
  }

  static int byte_at(const void* block, std::size_t offset = 0) {
    std::uint8_t value = 0;
    EXPECT_EQ(cuMemcpyDtoH_v2(&value, static_cast<const char*>(block) + offset, 1), 0);
    return value;
  }

  static Stats stats() { return shared_pool("cuda:0").stats(); }

  const cuda::Context context{cuda::Driver::load(), 0};
  const cuda::ContextGuard in_context{context};
};

}  // namespace lowtide::test
