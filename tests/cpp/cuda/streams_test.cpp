#include "cuda/fixture.hpp"

namespace lowtide::test {
namespace {

TEST_F(Cuda, AWarmPairMakesNoCallOfAnyKind) {
  for (lowtide_cuda_stream stream : {lowtide_cuda_stream{}, late_stream()}) {
    release(allocate(3 * kMiB, stream));
    const std::uint64_t calls = standin_calls_here();
    for (int pair = 0; pair < 100; ++pair) release(allocate(3 * kMiB, stream));
    EXPECT_EQ(standin_calls_here(), calls);
  }
}

TEST_F(Cuda, ARecordedBlockIsNotReusedUntilTheOtherStreamIsDone) {
  standin_set_blocking(0);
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
  standin_set_blocking(0);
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
  const LockGuard guard(shared->card(0).core.lock);
  std::thread([&] {
    EXPECT_EQ(lowtide_cuda_record_stream(block, 1, nullptr), LOWTIDE_OK);
    release(block);
  }).join();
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
    for (CudaPool* each : shared->cuda_pools()) EXPECT_EQ(each->pool.empty_cache(), 0U);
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

}  // namespace
}  // namespace lowtide::test
