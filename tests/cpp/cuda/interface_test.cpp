#include "cuda/fixture.hpp"

namespace lowtide::test {
namespace {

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

TEST_F(Cuda, AllowingPeersStartsNoneAndLeavesTheEnablingToTheProgram) {
  standin_set_devices(4);
  void* before = allocate(kMiB, nullptr, 2);
  EXPECT_EQ(lowtide_cuda_allow_peer_access(2), LOWTIDE_OK);
  EXPECT_EQ(standin_contexts_created(3), 0U);
  EXPECT_EQ(cuCtxEnablePeerAccess(shared->card(2).context.handle(), 0), 0);
  for (void* block : {before, allocate(64 * kMiB, nullptr, 2)}) {
    mark(block, kMiB, 3);
    release(block);
  }
  shared_pool("cuda:2").empty_cache();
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
                       {"cuda:0 is out of memory.", "200.00 MiB in other processes"}));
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

}  // namespace
}  // namespace lowtide::test
