// Changing the size of a live block. The model test does so at random, on every kind of machine.
#include <gtest/gtest.h>

#include "lowtide/lowtide.h"
#include "support/memory.hpp"
#include "support/process.hpp"
#include "support/test_pool.hpp"

namespace lowtide::test {
namespace {

/// A block of 40 MiB that starts and ends inside a page, with a live one directly after it.
struct HemmedIn {
  static constexpr std::size_t kSize = 40 * kMiB;

  explicit HemmedIn(Pool& pool)
      : before(touched(pool, 3 * kMiB)),
        block(pool.allocate(kSize)),
        after(touched(pool, 10 * kMiB)) {
    stamp(range(), 7);
  }

  [[nodiscard]] Range range() const { return {to_address(block), kSize}; }
  [[nodiscard]] bool intact() const {
    return has_stamp(range(), 7) && has_stamp(range_of(before), 1) && has_stamp(range_of(after), 1);
  }

  Buffer before;
  void* block;
  Buffer after;
};

TEST(Resize, AGrowingBlockIsNeverCountedTwice) {
  TestPool pool(native_facts(), {{"limit", "104MiB"}});
  void* block = nullptr;
  for (std::size_t size = 64 * kKiB; size <= 100 * kMiB; size += 64 * kKiB) {
    block = pool.reallocate(block, size);
    stamp(Range{to_address(block), size}.last(64 * kKiB), 3);
  }
  EXPECT_TRUE(has_stamp({to_address(block), 100 * kMiB}, 3));
  EXPECT_EQ(pool.stats().allocated.peak, 100 * kMiB);
}

TEST(Resize, ABlockWithNoRoomAfterItMovesItsPages) {
#ifdef __SANITIZE_THREAD__
  GTEST_SKIP() << "the shadow of the two ends that are copied faults more than they do";
#endif
  if (!native_facts().can_move) GTEST_SKIP() << "this kernel cannot move pages";
  TestPool pool(native_facts(), {{"limit", "76MiB"}, {"huge_pages", "never"}});
  HemmedIn hemmed(pool);
  const void* old = hemmed.block;
  const long faults = faults_in([&] { hemmed.block = pool.reallocate(hemmed.block, 50 * kMiB); });
  EXPECT_NE(hemmed.block, old);
  EXPECT_TRUE(hemmed.intact());
  EXPECT_LT(faults, 4 * kPageSize / kDense);
  EXPECT_EQ(pool.block_size(hemmed.block), 50 * kMiB);
}

TEST(Resize, WithoutMovesItIsCopiedAPageAtATime) {
  auto facts = native_facts();
  facts.can_move = false;
  TestPool pool(facts, {{"limit", "76MiB"}});
  HemmedIn hemmed(pool);
  const void* old = std::exchange(hemmed.block, pool.reallocate(hemmed.block, 50 * kMiB));
  EXPECT_NE(hemmed.block, old);
  EXPECT_TRUE(hemmed.intact());
  EXPECT_EQ(pool.system().backed_bytes(), pool.stats().reserved.current);
  EXPECT_LE(pool.stats().reserved.peak, 70 * kMiB);
}

TEST(Resize, ARefusalLeavesTheBlockAsItWas) {
  TestPool pool(native_facts(), {{"limit", "76MiB"}});
  const HemmedIn hemmed(pool);
  for (const std::size_t size : {80 * kMiB, kMaxBlockSize, SIZE_MAX}) {
    EXPECT_THROW(static_cast<void>(pool.reallocate(hemmed.block, size)), OutOfMemory);
    EXPECT_EQ(pool.block_size(hemmed.block), HemmedIn::kSize);
    EXPECT_TRUE(hemmed.intact());
  }
}

TEST(Resize, AMoveThatFailsHalfwayIsUndone) {
  if (!native_facts().can_move) GTEST_SKIP() << "this kernel cannot move pages";
  TestPool pool;
  const Buffer unused = touched(pool, 3 * kMiB);
  void* block = pool.allocate(8 * kMiB);
  block = pool.reallocate(block, 24 * kMiB);  // Now it spans two mappings.
  const Buffer after = touched(pool, 2 * kMiB);
  const Range range{to_address(block), 24 * kMiB};
  stamp(range, 7);
  int moves = 0;
  pool.system().refuse([&](test::Call call, Range pages) {
    if (call == test::Call::kMove && range.contains(pages.begin)) return ++moves > 1;
    return call == test::Call::kCommit && moves > 1;
  });
  EXPECT_THROW(static_cast<void>(pool.reallocate(block, 30 * kMiB)), OutOfMemory);
  EXPECT_GT(moves, 1);
  EXPECT_TRUE(has_stamp(range, 7));
}

TEST(Resize, ShrinkingLeavesCache) {
  TestPool pool;
  void* block = pool.allocate(40 * kMiB);
  EXPECT_EQ(pool.reallocate(block, 3 * kMiB), block);
  EXPECT_EQ(pool.stats().cached.current, 36 * kMiB);
  EXPECT_EQ(pool.release(5 * kMiB), 6 * kMiB);
  EXPECT_EQ(pool.reallocate(block, 0), nullptr);
  EXPECT_EQ(pool.stats().blocks.current, 0U);
}

TEST(Resize, APressureCallbackMayMakeTheRoom) {
  TestPool pool(native_facts(), {{"limit", "76MiB"}});
  HemmedIn hemmed(pool);
  Buffer garbage(pool, 14 * kMiB);
  const Subscription subscription =
      pool.subscribe(Event::kPressure, [&](const Notice&) { garbage = {}; });
  hemmed.block = pool.reallocate(hemmed.block, 52 * kMiB);
  EXPECT_EQ(garbage.size(), 0U);
  EXPECT_TRUE(hemmed.intact());
}

TEST(Resize, TheCInterfaceKeepsThePointerOnAnError) {
  lowtide_pool* pool = nullptr;
  const lowtide_setting limit{"limit", "8MiB"};
  ASSERT_EQ(lowtide_create_host_pool(&limit, 1, &pool), LOWTIDE_OK);
  void* block = nullptr;
  ASSERT_EQ(lowtide_reallocate(pool, 100, &block), LOWTIDE_OK);
  const void* first = block;
  EXPECT_EQ(lowtide_reallocate(pool, 9 * kMiB, &block), LOWTIDE_OUT_OF_MEMORY);
  EXPECT_EQ(block, first);
  void* foreign = static_cast<void*>(&pool);
  EXPECT_EQ(lowtide_reallocate(pool, 100, &foreign), LOWTIDE_FOREIGN_POINTER);
  EXPECT_EQ(lowtide_reallocate(pool, 100, nullptr), LOWTIDE_INVALID_ARGUMENT);
  lowtide_destroy_pool(pool);
}

}  // namespace
}  // namespace lowtide::test
