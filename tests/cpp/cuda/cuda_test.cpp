// The CUDA back end and its C interface, on the stand-in for the driver.
#include "lowtide/cuda.h"

#include <gtest/gtest.h>

#include <random>
#include <thread>

#include "capi/cuda_pools.hpp"
#include "standin.h"
#include "support/process.hpp"
#include "support/sim_pool.hpp"

// NOLINTBEGIN(readability-identifier-naming): what a program would call.
extern "C" {
int cuStreamCreate(lowtide_cuda_stream*, unsigned);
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
namespace {

constexpr int kInvalidValue = 1;
constexpr int kOutOfMemory = 2;
constexpr int kIllegalAddress = 700;
constexpr std::size_t kCapacity = 256 * kMiB;

/// A machine of small cards, with a context current. Any misuse of the driver fails the test.
class Cuda : public testing::Test {
 protected:
  Cuda() {
    standin_reset();
    for (const int device : {0, 1}) standin_set_capacity(device, kCapacity);
  }

  void TearDown() override {
    EXPECT_STREQ(standin_take_misuse(), "");
    standin_reset();
    for (Pool* pool : cuda::Pools::instance().all()) {
      pool->empty_cache();
      EXPECT_EQ(pool->stats().reserved.current, 0U);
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

  const cuda::Context context{0};
  const cuda::ContextGuard in_context{context};
};

TEST_F(Cuda, AWarmPairMakesNoCallOfAnyKind) {
  for (lowtide_cuda_stream stream : {lowtide_cuda_stream{}, late_stream()}) {
    release(allocate(3 * kMiB, stream));
    const std::uint64_t calls = standin_calls_here();
    for (int pair = 0; pair < 100; ++pair) release(allocate(3 * kMiB, stream));
    EXPECT_EQ(standin_calls_here(), calls);
  }
}

TEST_F(Cuda, IdlePagesMoveUnderABlockThatFitsNowhere) {
  std::vector<void*> blocks(28);
  for (void*& block : blocks) mark(block = allocate(8 * kMiB), 8 * kMiB, 7);
  for (std::size_t index = 0; index < blocks.size(); index += 2) release(blocks[index]);
  const std::uint64_t moved = stats().moved;
  void* large = allocate(100 * kMiB);
  mark(large, 100 * kMiB, 9);
  EXPECT_GT(stats().moved, moved);
  for (std::size_t index = 1; index < blocks.size(); index += 2) {
    EXPECT_EQ(byte_at(blocks[index], 8 * kMiB - 1), 7);
    release(blocks[index]);
  }
  release(large);
}

TEST_F(Cuda, ARecordedBlockIsNotReusedUntilTheOtherStreamIsDone) {
  standin_set_patience(0);
  lowtide_cuda_stream side = late_stream();
  void* block = allocate(4 * kMiB);
  mark(block, 4 * kMiB, 1, side);
  EXPECT_EQ(lowtide_cuda_record_stream(block, 0, side), LOWTIDE_OK);
  release(block);
  void* other = allocate(4 * kMiB);
  EXPECT_NE(other, block);
  EXPECT_GE(stats().pending.current, 4 * kMiB);
  standin_finish();
  stats();
  EXPECT_EQ(allocate(4 * kMiB), block);
  release(block);
  release(other);
}

TEST_F(Cuda, AFullCardWaitsForAnotherStreamsBlock) {
  lowtide_cuda_stream side = late_stream();
  void* block = allocate(200 * kMiB, side);
  mark(block, 200 * kMiB, 1, side);
  release(block);
  release(allocate(200 * kMiB));
}

TEST_F(Cuda, NothingIsUnmappedUnderAStreamThatWasNeverRecorded) {
  void* block = allocate(4 * kMiB);
  mark(block, 4 * kMiB, 1, late_stream());
  release(block);
  EXPECT_GE(shared_pool("cuda:0").empty_cache(), 4 * kMiB);
}

TEST_F(Cuda, TransientAndPerThreadStreamsOutliveTheirHandles) {
  lowtide_cuda_stream side = late_stream();
  EXPECT_EQ(lowtide_cuda_mark_transient(0, side), LOWTIDE_OK);
  void* block = allocate(200 * kMiB, side);
  mark(block, 200 * kMiB, 1, side);
  EXPECT_EQ(cuStreamDestroy_v2(side), 0);
  release(block);

  auto* const per_thread = static_cast<lowtide_cuda_stream>(to_pointer(2));
  std::thread([&] { release(block = allocate(4 * kMiB, per_thread)); }).join();
  void* here = allocate(4 * kMiB, per_thread);
  EXPECT_NE(here, block);
  release(here);
  release(allocate(240 * kMiB));
}

TEST_F(Cuda, ANewStreamWithAnOldHandleDoesNotGetTheOldOnesBlocks) {
  lowtide_cuda_stream first = late_stream();
  void* block = allocate(4 * kMiB, first);
  mark(block, 4 * kMiB, 1, first);
  release(block);
  EXPECT_EQ(lowtide_cuda_mark_transient(0, first), LOWTIDE_OK);
  EXPECT_EQ(cuStreamDestroy_v2(first), 0);
  ASSERT_EQ(late_stream(), first);
  void* other = allocate(4 * kMiB, first);
  EXPECT_NE(other, block);
  release(other);
}

TEST_F(Cuda, StreamsThatHaveGoneDoNotKeepTheirAddresses) {
  standin_set_capacity(0, 16 * kGiB);
  auto* const per_thread = static_cast<lowtide_cuda_stream>(to_pointer(2));
  for (int thread = 0; thread < 300; ++thread) {
    std::thread([&] { release(allocate(kMiB, per_thread)); }).join();
    if (thread % 10 == 0) shared_pool("cuda:0").collect();
  }
  EXPECT_LT(standin_calls("cuMemAddressReserve"), 100U);
}

// The stream that never ends stands for a collective, which waits for this thread's next launch.
TEST_F(Cuda, OnlyAFullCardWaitsForOtherStreams) {
  standin_set_patience(0);
  Pool pool = own_pool();
  const Buffer busy(pool, kMiB);
  mark(busy.data(), kMiB, 1, late_stream());
  auto blocks = blocks_of(pool, 8, 16 * kMiB);
  for (std::size_t index = 0; index < blocks.size(); index += 2) blocks[index].reset();
  const Buffer fits_by_growing(pool, 60 * kMiB);
  pool.collect();
  EXPECT_EQ(standin_calls("cuCtxSynchronize"), 0U);
  EXPECT_EQ(pool.stats().moved, 0U);
  EXPECT_EQ(refusal(pool, 100 * kMiB), "");
}

TEST_F(Cuda, AFreeDoesNotQueueBehindAnotherCardsPool) {
  release(allocate(kMiB));
  void* block = allocate(kMiB, nullptr, 1);
  PoolCore::of(shared_pool("cuda:0")).with_ledger([&](auto&) {
    std::thread([&] {
      EXPECT_EQ(lowtide_cuda_record_stream(block, 1, nullptr), LOWTIDE_OK);
      release(block);
    }).join();
  });
}

TEST_F(Cuda, ACaptureGrowsAndItsMemoryStaysUnderTheGraph) {
  lowtide_cuda_request request{.stream = late_stream()};
  ASSERT_EQ(lowtide_cuda_create_private_pool(0, &request.private_pool), LOWTIDE_OK);
  std::uint32_t earlier = 0;
  ASSERT_EQ(lowtide_cuda_create_private_pool(0, &earlier), LOWTIDE_OK);
  release(allocate(8 * kMiB));

  EXPECT_EQ(lowtide_cuda_begin_capture(), LOWTIDE_OK);
  EXPECT_EQ(cuStreamBeginCapture_v2(request.stream, /*global*/ 0), 0);
  void* block = nullptr;
  EXPECT_EQ(lowtide_cuda_allocate_with(0, 16 * kMiB, &request, &block), LOWTIDE_OK);
  mark(block, 16 * kMiB, 5, request.stream);
  release(block);
  EXPECT_EQ(lowtide_cuda_release_private_pool(0, earlier), LOWTIDE_OK);
  std::thread([] {
    release(allocate(kMiB, nullptr, 1));
    for (Pool* pool : cuda::Pools::instance().all()) EXPECT_EQ(pool->empty_cache(), 0U);
  }).join();
  void* graph = nullptr;
  EXPECT_EQ(cuStreamEndCapture(request.stream, &graph), 0);
  EXPECT_EQ(lowtide_cuda_end_capture(), LOWTIDE_OK);
  EXPECT_EQ(lowtide_cuda_end_capture(), LOWTIDE_INVALID_ARGUMENT);
  EXPECT_EQ(lowtide_cuda_release_private_pool(0, earlier), LOWTIDE_INVALID_ARGUMENT);

  shared_pool("cuda:0").empty_cache();
  EXPECT_GE(stats().held.current, 16 * kMiB);
  EXPECT_EQ(cuGraphInstantiateWithFlags(&graph, graph, 0), 0);
  EXPECT_EQ(cuGraphLaunch(graph, request.stream), 0);
  EXPECT_EQ(lowtide_cuda_release_private_pool(0, request.private_pool), LOWTIDE_OK);
  EXPECT_EQ(byte_at(block), 5);
}

TEST_F(Cuda, ACaptureThatNobodyAnnouncedIsNotBrokenByAnEvent) {
  lowtide_cuda_stream side = late_stream();
  release(allocate(kMiB, side));
  EXPECT_EQ(cuStreamBeginCapture_v2(side, /*global*/ 0), 0);
  EXPECT_EQ(lowtide_empty_cache(lowtide_cuda_existing_pool(0), nullptr), LOWTIDE_SYSTEM_ERROR);
  EXPECT_TRUE(mentions(lowtide_last_error(), {"lowtide_cuda_begin_capture"}));
  void* graph = nullptr;
  EXPECT_EQ(cuStreamEndCapture(side, &graph), 0);
}

TEST_F(Cuda, APeerReachesPresentAndFutureBlocks) {
  void* before = allocate(kMiB, nullptr, 1);
  standin_set_peers(0);
  EXPECT_EQ(lowtide_cuda_enable_peer_access(0, 1), LOWTIDE_INVALID_ARGUMENT);
  standin_set_peers(1);
  for (int twice = 0; twice < 2; ++twice) EXPECT_EQ(lowtide_cuda_enable_peer_access(0, 1), 0);
  for (void* block : {before, allocate(64 * kMiB, nullptr, 1)}) {
    mark(block, kMiB, 3);
    int device = 0;
    EXPECT_EQ(lowtide_cuda_pool_of(block, &device), lowtide_cuda_existing_pool(1));
    EXPECT_EQ(device, 1);
    release(block);
  }
}

TEST_F(Cuda, PinnedMemoryIsNotRoundedToAPowerOfTwo) {
  void* block = nullptr;
  ASSERT_EQ(lowtide_cuda_allocate_pinned(129 * kMiB, &block), LOWTIDE_OK);
  EXPECT_EQ(standin_pinned(), 129 * kMiB);
  lowtide_cuda_stream side = late_stream();
  mark(block, 129 * kMiB, 4, side);
  EXPECT_EQ(lowtide_cuda_record_stream(block, 0, side), LOWTIDE_OK);
  release(block);
  EXPECT_EQ(shared_pool("pinned").empty_cache(), 129 * kMiB);
}

TEST_F(Cuda, TheBudgetCountsOtherPrograms) {
  standin_set_outside(0, 200 * kMiB);
  std::size_t largest = 0;
  EXPECT_EQ(lowtide_cuda_largest_block(0, &largest), LOWTIDE_OK);
  EXPECT_EQ(largest, 56 * kMiB);
  release(allocate(largest));
  EXPECT_TRUE(mentions(refusal(shared_pool("cuda:0"), 60 * kMiB),
                       {"cuda:0 is out of memory.", "200.00 MiB is in use outside"}));
}

TEST_F(Cuda, BadArgumentsAreNamed) {
  void* block = nullptr;
  for (const int device : {-1, 2, 1000}) {
    EXPECT_EQ(lowtide_cuda_allocate(device, 1, nullptr, &block), LOWTIDE_INVALID_ARGUMENT);
    EXPECT_TRUE(mentions(lowtide_last_error(), {"this process sees 2"}));
  }
  EXPECT_THROW(shared_pool("cuda:x"), InvalidArgument);
  EXPECT_THROW(configure_shared("cpu", {}), InvalidArgument);
  EXPECT_THROW(configure_shared("cuda:x", {}), InvalidArgument);
  EXPECT_THROW(configure_shared("cuda", {{"limit", "plenty"}}), InvalidArgument);
  EXPECT_EQ(lowtide_cuda_free(this), LOWTIDE_FOREIGN_POINTER);
  EXPECT_EQ(lowtide_cuda_close_import(this), LOWTIDE_INVALID_POINTER);
  release(block = allocate(kMiB));
  EXPECT_EQ(lowtide_cuda_free(block), LOWTIDE_INVALID_POINTER);
}

TEST_F(Cuda, DefaultsReachOldAndNewPools) {
  shared_pool("cuda:0");
  int calls = 0;
  SharedSubscription counting("cuda", Event::kAllocated, [&](const Notice&) { ++calls; });
  configure_shared("cuda", {{"limit", "64MiB"}});
  suggest_shared("cuda", {{"limit", "8MiB"}});
  for (const int device : {0, 1}) {
    release(allocate(4 * kMiB, nullptr, device));
    Pool& pool = shared_pool(concat("cuda:", device));
    pool.reset_peaks();
    EXPECT_EQ(pool.usage().limit, 64 * kMiB);
    EXPECT_GE(figures_since_start(pool).peak, 4 * kMiB);
  }
  counting.reset();
  release(allocate(kMiB));
  EXPECT_EQ(calls, 2);
  configure_shared("cuda", {{"limit", "none"}});
}

TEST_F(Cuda, AForkedChildMayFreeButNeverCallsTheDriver) {
  void* block = allocate(kMiB);
  EXPECT_EQ(lowtide_cuda_record_stream(block, 0, late_stream()), LOWTIDE_OK);
  EXPECT_TRUE(in_child([&] {
    release(block);
    EXPECT_EQ(lowtide_cuda_allocate(0, 1, nullptr, &block), LOWTIDE_INVALID_ARGUMENT);
    EXPECT_TRUE(mentions(lowtide_last_error(), {"spawn"}));
    EXPECT_EQ(shared_pools().back()->empty_cache(), 0U);
    EXPECT_STREQ(standin_take_misuse(), "");
  }));
  release(block);
}

TEST_F(Cuda, ATicketMapsTheSameMemoryWhileItsBlockLives) {
  void* neighbour = allocate(3 * kMiB);
  void* block = allocate(70 * kMiB);
  mark(block, 70 * kMiB, 8);
  lowtide_cuda_ticket ticket{};
  ASSERT_EQ(lowtide_cuda_export(block, &ticket), LOWTIDE_OK) << lowtide_last_error();
  void* view = nullptr;
  std::size_t size = 0;
  ASSERT_EQ(lowtide_cuda_import(0, &ticket, &view, &size), LOWTIDE_OK) << lowtide_last_error();
  EXPECT_EQ(size, 70 * kMiB);
  EXPECT_EQ(byte_at(view, size - 1), 8);
  mark(view, size, 9, late_stream());
  EXPECT_EQ(lowtide_cuda_close_import(view), LOWTIDE_OK);
  EXPECT_EQ(byte_at(block), 9);

  const auto refusal_of = [&](const lowtide_cuda_ticket& tried) {
    EXPECT_EQ(lowtide_cuda_import(0, &tried, &view, nullptr), LOWTIDE_SYSTEM_ERROR);
    return lowtide_last_error();
  };
  standin_fail("cuMemSetAccess", kInvalidValue, 0, 1);
  EXPECT_TRUE(mentions(refusal_of(ticket), {"cuMemSetAccess"}));
  lowtide_cuda_ticket damaged = ticket;
  ++damaged.bytes[10];
  EXPECT_TRUE(mentions(refusal_of(damaged), {"damaged"}));
  release(block);
  EXPECT_TRUE(mentions(refusal_of(ticket), {"freed already"}));
  release(neighbour);
}

TEST_F(Cuda, WithoutVirtualMemoryThePoolUsesHeaps) {
  standin_set_attribute(static_cast<int>(cuda::Attribute::kVirtualMemory), 0);
  Pool pool = own_pool();
  const Buffer block(pool, kMiB);
  EXPECT_EQ(standin_calls("cuMemCreate"), 0U);
  EXPECT_EQ(standin_calls("cuMemAlloc"), 1U);
}

TEST_F(Cuda, VirtualMemoryThatFailsIsGivenUpAndLeaksNothing) {
  for (const char* call : {"cuMemGetAllocationGranularity", "cuMemAddressReserve", "cuMemCreate",
                           "cuMemMap", "cuMemSetAccess"}) {
    const std::string before = standin_leaks();
    standin_fail(call, kInvalidValue, 0, -1);
    const std::string said = stderr_of([&] {
      Pool pool = own_pool();
      mark(Buffer(pool, kMiB).data(), kMiB, 1);
    });
    standin_fail(call, 0, 0, 0);
    EXPECT_TRUE(mentions(said, {"uses heaps"})) << call;
    EXPECT_EQ(standin_leaks(), before) << call;
  }
}

TEST_F(Cuda, ALargerGranuleIsRespected) {
  standin_set_granule(16 * kMiB);
  Pool pool = own_pool();
  const Buffer block(pool, 17 * kMiB);
  EXPECT_EQ(pool.stats().reserved.current % (16 * kMiB), 0U);
}

TEST_F(Cuda, ALostDeviceIsNotCalledFull) {
  Pool pool = own_pool();
  for (const char* call : {"cuMemCreate", "cuMemGetInfo"})
    standin_fail(call, kIllegalAddress, 0, -1);
  EXPECT_THROW(static_cast<void>(pool.allocate(kMiB)), cuda::Error);
}

// Threads with late streams share a card that is too small, on a driver that fails now and then.
TEST_F(Cuda, ContentsSurviveThreadsPressureAndFailures) {
  static constexpr std::array kCalls = {"cuMemCreate", "cuMemMap", "cuMemSetAccess", "cuMemAlloc"};
  for (const bool virtual_memory : {true, false}) {
    Pool pool = own_pool(virtual_memory);
    standin_set_patience(2);
    const auto work = [&](unsigned seed) {
      const cuda::ContextGuard own(context);
      lowtide_cuda_stream handle = late_stream();
      const auto stream = std::make_shared<cuda::EventStream>(context, handle);
      std::mt19937 random(seed);
      std::array<Buffer, 6> blocks;
      for (int step = 0; step < 150; ++step) {
        const std::size_t slot = random() % blocks.size();
        Buffer& block = blocks.at(slot);
        const auto value = static_cast<std::uint8_t>(seed * 16 + slot);
        if (block.data() != nullptr && random() % 4 == 0) {
          standin_finish_stream(handle);
          EXPECT_EQ(byte_at(block.data(), block.size() - 1), value);
        }
        block.reset();
        if (random() % 8 == 0) standin_fail(kCalls.at(random() % 4), kOutOfMemory, step % 3, 1);
        try {
          block = Buffer(pool, 1 + random() % (40 * kMiB), {.stream = stream.get()});
          mark(block.data(), block.size(), value, handle);
        } catch (const OutOfMemory&) {
          continue;
        }
      }
    };
    std::thread other(work, 1);
    work(2);
    other.join();
    EXPECT_EQ(pool.stats().reserved.current, standin_used(0));
    for (const char* call : kCalls) standin_fail(call, 0, 0, 0);
  }
}

}  // namespace
}  // namespace lowtide::test
