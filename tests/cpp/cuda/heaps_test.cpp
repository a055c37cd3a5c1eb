// What pools on heaps hold as sizes drift, where a release waits for the card.
#include <bit>
#include <numeric>
#include <random>
#include <set>

#include "backend/host/host_backend.hpp"
#include "cuda/fixture.hpp"

namespace lowtide::test {
namespace {

using Sizes = std::vector<std::size_t>;

Sizes rising(std::size_t from, std::size_t to, std::size_t step) {
  Sizes sizes;
  for (std::size_t size = from; size <= to; size += step) sizes.push_back(size);
  return sizes;
}

/// PyTorch keeps a pinned block of each power of two that it has needed.
std::size_t held_by_pytorch(const Sizes& sizes) {
  std::set<std::size_t> blocks;
  for (const std::size_t size : sizes) blocks.insert(std::bit_ceil(size));
  return std::reduce(blocks.begin(), blocks.end());
}

class CudaHeaps : public Cuda {
 protected:
  CudaHeaps() {
    standin_set_capacity(0, 64 * kGiB);
    standin_set_pinned_resident(0);
  }

  /// Returns the peak of reserved memory, with one block live at a time.
  static std::size_t sweep(Pool& pool, const Sizes& sizes, Stream* stream = nullptr) {
    pool.empty_cache();
    pool.reset_peaks();
    for (const std::size_t size : sizes) Buffer(pool, size, {.stream = stream}).reset();
    return pool.stats().reserved.peak;
  }

  static Pool& pinned() { return shared_pool("pinned"); }
};

TEST_F(CudaHeaps, RisingPinnedSizesHoldLessThanPyTorchAndLockFewHeaps) {
  for (const Sizes& sizes :
       {rising(kMiB, 10 * kMiB, 64 * kKiB), rising(32 * kMiB, 256 * kMiB, kMiB)}) {
    const std::uint64_t before = standin_calls("cuMemHostAlloc");
    EXPECT_LT(sweep(pinned(), sizes), held_by_pytorch(sizes));
    EXPECT_LE(standin_calls("cuMemHostAlloc") - before, 15U);
  }
  EXPECT_EQ(pinned().stats().reserved.peak, 256 * kMiB);
}

TEST_F(CudaHeaps, ShuffledPinnedSizesHoldLessThanPyTorch) {
  Sizes sizes = rising(32 * kMiB, 256 * kMiB, kMiB);
  for (unsigned seed = 0; seed < 10; ++seed) {
    std::ranges::shuffle(sizes, std::mt19937(seed));
    EXPECT_LT(sweep(pinned(), sizes), held_by_pytorch(sizes));
  }
}

TEST_F(CudaHeaps, ACardsHeapsDoNotPileUpOnTheirStream) {
  Pool pool = own_pool(/*virtual_memory=*/false);
  const auto stream = std::make_shared<cuda::EventStream>(context, late_stream());
  EXPECT_LE(sweep(pool, rising(32 * kMiB, 256 * kMiB, kMiB), stream.get()), 320 * kMiB);
}

TEST_F(CudaHeaps, ACardThatIsAlwaysBusyIsWaitedFor) {
  const Sizes sizes = rising(32 * kMiB, 256 * kMiB, kMiB);
  void* used = allocate(kMiB);
  lowtide_cuda_stream stream = late_stream();
  for (const std::size_t size : sizes) {
    mark(used, 1, 1, stream);
    Buffer(pinned(), size).reset();
  }
  EXPECT_LT(pinned().stats().reserved.peak, held_by_pytorch(sizes));
  release(used);
}

// The held stream stands for a collective, which waits for this thread's next launch.
TEST_F(CudaHeaps, ACardThatNeverFinishesBoundsThePileAllTheSame) {
  standin_set_blocking(0);
  const Sizes sizes = rising(32 * kMiB, 128 * kMiB, kMiB);
  void* used = allocate(kMiB);
  lowtide_cuda_stream stream = late_stream();
  standin_hold_stream(stream, 1);
  mark(used, 1, 1, stream);
  EXPECT_LE(sweep(pinned(), sizes), held_by_pytorch(sizes));
  EXPECT_EQ(standin_calls("cuMemFreeHost"), 0U);
  release(used);
}

TEST_F(CudaHeaps, NorIsAPinnedHeapFreedWhileAnotherCardNeverFinishes) {
  standin_set_blocking(0);
  const Sizes sizes = rising(32 * kMiB, 128 * kMiB, 8 * kMiB);
  pinned();
  const cuda::ContextGuard on_other(shared->card(1).context);
  void* used = allocate(kMiB, nullptr, 1);
  lowtide_cuda_stream stream = late_stream();
  standin_hold_stream(stream, 1);
  mark(used, 1, 1, stream);
  EXPECT_LE(sweep(pinned(), sizes), held_by_pytorch(sizes));
  EXPECT_EQ(standin_calls("cuMemFreeHost"), 0U);
  release(used);
}

TEST_F(CudaHeaps, ADriverThatCannotBeAskedWithoutWaitingIsNotAskedOnAMiss) {
  cuda::Driver old = context.api();
  old.cuCtxRecordEvent = nullptr;
  const cuda::Context card(old, 0);
  const Sizes sizes = rising(32 * kMiB, 256 * kMiB, kMiB);
  std::array<std::unique_ptr<Backend>, 2> backends = {
      std::make_unique<cuda::PinnedBackend>(card, std::make_unique<host::HostBackend>()),
      std::make_unique<cuda::CudaBackend>(card, /*virtual_memory=*/false)};
  for (auto& backend : backends) {
    Pool pool(std::make_unique<PoolCore>(std::move(backend), Settings{},
                                         [] { return std::chrono::steady_clock::now(); }));
    pool.configure({{"low_watermark", "0"}});
    const auto waits = [] {
      return standin_calls("cuCtxSynchronize") + standin_calls("cuMemFree*");
    };
    const std::uint64_t before = waits();
    EXPECT_LE(sweep(pool, sizes), held_by_pytorch(sizes));
    EXPECT_EQ(waits(), before);
  }
}

TEST_F(CudaHeaps, AJobThatRepeatsItselfStopsCallingTheDriver) {
  const auto step = [&] {
    const std::uint64_t before = standin_calls("cuMem*Host*");
    blocks_of(pinned(), 60, 5 * kMiB);
    blocks_of(pinned(), 8, 40 * kMiB);
    blocks_of(pinned(), 3, 110 * kMiB);
    blocks_of(pinned(), 1, 300 * kMiB);
    return standin_calls("cuMem*Host*") - before;
  };
  for (int warm_up = 0; warm_up < 3; ++warm_up) step();
  EXPECT_EQ(step(), 0U);
}

TEST_F(CudaHeaps, CacheGivesWayWhenTheHostLocksNoMore) {
  standin_set_pinned_capacity(100 * kMiB);
  blocks_of(pinned(), 12, 6 * kMiB);
  EXPECT_EQ(refusal(pinned(), 100 * kMiB), "");
  EXPECT_TRUE(mentions(refusal(pinned(), 101 * kMiB), {"out of memory"}));
}

}  // namespace
}  // namespace lowtide::test
