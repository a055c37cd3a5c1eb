// The lock order, and what needs no lock.
#include "base/lock.hpp"

#include <gtest/gtest.h>

#include <thread>

#include "runtime/shared_pools.hpp"
#include "store/owned_ranges.hpp"
#include "support/process.hpp"
#include "support/sim_pool.hpp"

namespace lowtide::test {
namespace {

#ifndef NDEBUG
TEST(LockOrder, ABreachEndsADebugBuild) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto nest = [](Rank outer, Rank inner) {
    Lock first(outer);
    Lock second(inner);
    const LockGuard held(first);
    const LockGuard nested(second);
  };
  nest(Rank::kRegistry, Rank::kPool);
  EXPECT_DEATH(nest(Rank::kPool, Rank::kRegistry), "out of the order");
  EXPECT_DEATH(nest(Rank::kPool, Rank::kPool), "out of the order");
}
#endif

TEST(LockOrder, AVisitorMayFork) {
  Buffer(shared_pool(), kMiB).reset();
  const LockGuard guard(shared_lock);
  EXPECT_TRUE(in_child([] { suggest_shared("cuda", {{"log", "off"}}); }));
}

TEST(Ownership, AForeignPointerIsAnsweredWhileThePoolIsLocked) {
  Pool pool;
  const Buffer block(pool, kMiB);
  PoolCore& core = PoolCore::of(pool);
  const LockGuard guard(core.lock);
  std::jthread([&] {
    const int foreign = 0;
    EXPECT_TRUE(core.owns(to_address(block.data())));
    EXPECT_EQ(core.deallocate(to_address(&foreign)).code, LOWTIDE_FOREIGN_POINTER);
  }).join();
}

TEST(Ownership, AReaderNeverSeesAnotherRangeComeOrGo) {
  constexpr Range kStaying{1000 * kMiB, kMiB};
  OwnedRanges ranges;
  ranges.make_room(1);
  ranges.add(kStaying);
  const std::jthread reader([&](const std::stop_token& stop) {
    while (!stop.stop_requested() && !testing::Test::HasFailure()) {
      EXPECT_TRUE(ranges.contains(kStaying.begin) && ranges.contains(kStaying.end() - 1));
      EXPECT_FALSE(ranges.contains(kStaying.end()));
    }
  });
  for (int round = 0; round < 20; ++round) {
    // The last one adjoins the range that stays.
    for (Address at = 800 * kMiB; at < kStaying.begin; at += kMiB) {
      ranges.make_room(1);
      ranges.add({at, kMiB});
      ASSERT_TRUE(ranges.contains(at));
    }
    for (Address at = 800 * kMiB; at < kStaying.begin; at += kMiB) {
      ranges.remove({at, kMiB});
      ASSERT_FALSE(ranges.contains(at));
    }
  }
}

}  // namespace
}  // namespace lowtide::test
