#include <random>

#include "cuda/fixture.hpp"

namespace lowtide::test {
namespace {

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

TEST_F(Cuda, ChunksAskForRdmaOnlyWhereItIsOffered) {
  for (const int offered : {0, 1}) {
    standin_set_rdma(offered);
    Pool pool = own_pool();
    mark(Buffer(pool, kMiB).data(), kMiB, 1);
    EXPECT_EQ(standin_calls("cuMemAlloc"), 0U);
  }
}

TEST_F(Cuda, FreeMemoryThatCannotBeAllocatedCostsNoMoreThanItself) {
  standin_set_unusable(21 * kMiB);
  for (const bool virtual_memory : {true, false}) {
    SCOPED_TRACE(virtual_memory);
    Pool pool = own_pool(virtual_memory);
    auto blocks = blocks_of(pool, 14, 16 * kMiB);
    EXPECT_EQ(refusal(pool, 10 * kMiB), "");
    EXPECT_TRUE(
        mentions(refusal(pool, 12 * kMiB),
                 {"out of memory", "refused by the driver, although it reports 32.00 MiB free",
                  "Not all free memory"}));
    for (std::size_t index = 0; index < blocks.size(); index += virtual_memory ? 2 : 1) {
      blocks[index].reset();
    }
    EXPECT_EQ(refusal(pool, virtual_memory ? 122 * kMiB : 234 * kMiB), "");
  }
}

TEST_F(Cuda, ChunksAreLargeAgainOnceTheCacheOfAJobThatStrandedIsEmptied) {
  standin_set_capacity(0, 16 * kGiB);
  Pool pool = own_pool();
  const auto chunks_for = [&](std::size_t size) {
    const std::uint64_t before = standin_calls("cuMemCreate");
    Buffer(pool, size).reset();
    return standin_calls("cuMemCreate") - before;
  };
  const Buffer weights(pool, 5 * kGiB);
  auto blocks = blocks_of(pool, 24, 12 * kMiB);
  for (std::size_t index = 0; index < blocks.size(); index += 2) blocks[index].reset();
  EXPECT_GT(chunks_for(200 * kMiB), 80U);
  blocks.clear();
  pool.empty_cache();
  EXPECT_LT(chunks_for(200 * kMiB), 20U);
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
    standin_set_unusable(5 * kMiB);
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
