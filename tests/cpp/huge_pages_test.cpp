// Which of the host's memory gets huge pages, when, and at whose cost.
#include <gtest/gtest.h>
#include <sys/prctl.h>

#include <future>

#include "pool/maintenance.hpp"
#include "support/memory.hpp"
#include "support/process.hpp"
#include "support/test_pool.hpp"

namespace lowtide::test {
namespace {

using namespace std::chrono_literals;

class HugePages : public testing::Test {
 protected:
  void SetUp() override {
    if (native_facts().huge_page != kPageSize) GTEST_SKIP() << "huge pages are off";
  }

  /// Plays the background thread for this long.
  void pass(Duration time) {
    PoolCore& core = PoolCore::of(pool_);
    for (const Time end = now_ + time; now_ < end;) {
      {
        const LockGuard guard(core.lock);
        core.schedule.quiet_since = now_;
      }
      now_ += std::min(promote(core), end - now_);
    }
  }
  [[nodiscard]] std::size_t collapses() const { return pool_.system().attempts(Call::kCollapse); }

  Time now_ = Time() + 1h;
  TestPool pool_{native_facts(), {}, roomy_budget, [this] { return now_; }};
  const Growth huge_{"AnonHugePages"};
  const Growth memory_;
};

TEST_F(HugePages, FollowTheSetting) {
  for (const std::string mode : {"auto", "always", "never"}) {
    pool_.configure({{"huge_pages", mode}});
    {
      const std::array blocks{touched(pool_, 32 * kMiB), touched(pool_, 32 * kMiB)};
      EXPECT_EQ(huge_.bytes() > 16 * kMiB, mode != "never") << mode;
      pass(10s);
      EXPECT_EQ(huge_.bytes() > 16 * kMiB, mode != "never") << mode;
    }
    pool_.empty_cache();
  }
}

TEST_F(HugePages, OnlyAlwaysSpendsThemOnASparseBlock) {
  for (const std::string mode : {"auto", "never", "always"}) {
    pool_.configure({{"huge_pages", mode}});
    for (int step = 0; step < 4; ++step) {
      const Buffer block(pool_, 128 * kMiB);
      stamp(range_of(block), 1, kPageSize);
      pass(100s);
    }
    EXPECT_EQ(memory_.bytes() > kNoise, mode == "always") << mode;
    pool_.empty_cache();
  }
}

TEST_F(HugePages, DenseUseMisleadsThePoolOnlyBriefly) {
  const Buffer dense = touched(pool_, 16 * kMiB);
  std::vector<Buffer> sparse;
  for (int i = 0; i < 64; ++i) stamp(range_of(sparse.emplace_back(pool_, 16 * kMiB)), 1, kPageSize);
  EXPECT_LE(memory_.bytes(), (16 + 64) * kMiB + kNoise);
}

TEST_F(HugePages, ADenseBigBlockEarnsThemForTheNextOneOnly) {
  const Buffer dense = touched(pool_, 80 * kMiB);
  const Growth growth;
  std::vector<Buffer> sparse;
  for (int i = 0; i < 8; ++i) stamp(range_of(sparse.emplace_back(pool_, 100 * kMiB)), 1, kPageSize);
  EXPECT_GT(growth.bytes(), kNoise);
  EXPECT_LE(growth.bytes(), 100 * kMiB + kNoise);
}

TEST_F(HugePages, APageIsFaultedInOnce) {
  warm_cache(pool_, 32 * kMiB);
  const Buffer again(pool_, 32 * kMiB);
  EXPECT_LE(faults_in([&] { stamp(range_of(again), 2); }), 8);
  pass(10s);
  EXPECT_LE(faults_in([&] { stamp(range_of(again), 3); }), 8);
}

TEST_F(HugePages, TheSizeThatIsQuickerToFaultInIsChosen) {
  std::vector<Buffer> blocks;
  const auto huge_part_of_growth = [&](Duration huge_cost, Duration base_cost) {
    pool_.system().set_fault_costs(huge_cost, base_cost);
    for (int i = 0; i < 3; ++i) blocks.push_back(touched(pool_, 16 * kMiB));  // Time to notice.
    const Growth huge("AnonHugePages");
    for (int i = 0; i < 4; ++i) blocks.push_back(touched(pool_, 16 * kMiB));
    return huge.bytes() / kMiB;
  };
  EXPECT_LE(huge_part_of_growth(2300us, 600us), 8U);
  EXPECT_GE(huge_part_of_growth(2300us, 3000us), 32U);
  EXPECT_LE(huge_part_of_growth(2300us, 600us), 8U);
  EXPECT_GE(huge_part_of_growth(50us, 600us), 32U);
}

TEST_F(HugePages, ABigTableGetsThemWhileItIsWritten) {
  const Buffer table(pool_, 320 * kMiB);
  for (Range rest = range_of(table); !rest.empty(); rest = rest.after(4 * kMiB)) {
    stamp(rest.first(4 * kMiB), 1);
    pass(4ms);
  }
  EXPECT_GE(huge_.bytes(), 290 * kMiB);
  EXPECT_EQ(collapses(), 0U);
}

TEST_F(HugePages, ADenseStartWastesOneRunOfASparseTable) {
  const Buffer table(pool_, 512 * kMiB);
  stamp(range_of(table).first(kPageSize), 1);
  for (Range rest = range_of(table); !rest.empty(); rest = rest.after(16 * kMiB)) {
    pass(4ms);
    stamp(rest.first(16 * kMiB), 1, kPageSize);
  }
  pass(100s);
  EXPECT_LE(memory_.bytes(), 64 * kMiB + kNoise);
}

TEST_F(HugePages, ADenseStartEarnsThemForNoOtherBigBlock) {
  std::vector<Buffer> blocks;
  for (int i = 0; i < 4; ++i) {
    const Range block = range_of(blocks.emplace_back(pool_, 128 * kMiB));
    stamp(block.first(kPageSize), 1);
    stamp(block, 1, kPageSize);
  }
  EXPECT_LE(memory_.bytes(), 4 * kPageSize + kNoise);
}

TEST_F(HugePages, NothingIsCollapsedOnAGuess) {
  const Buffer weights = touched(pool_, 32 * kMiB);
  pool_.system().hide_owners();
  pass(100s);
  EXPECT_EQ(collapses(), 0U);
}

TEST_F(HugePages, NothingIsDoneOrAskedForNearALimit) {
  TestPool tight(
      native_facts(), {}, [] { return Budget{.capacity = kTiB, .headroom = 256 * kMiB}; },
      [this] { return now_; });
  const Buffer table = touched(tight, 80 * kMiB);
  EXPECT_EQ(promote(PoolCore::of(tight)), Duration::max());
  EXPECT_FALSE(PoolCore::of(tight).promotion()->promotion_is_urgent());
}

TEST_F(HugePages, ALongLivedBlockIsCollapsedWithItsContents) {
  const Buffer weights = touched(pool_, 32 * kMiB, 7);
  pass(1s);
  EXPECT_EQ(collapses(), 0U);
  pass(1000s);
  EXPECT_EQ(collapses(), 16U);
  EXPECT_TRUE(has_stamp(range_of(weights), 7));
  EXPECT_LE(memory_.bytes(), 32 * kMiB + kNoise);
  EXPECT_EQ(promote(PoolCore::of(pool_)), Duration::max());
}

TEST_F(HugePages, AZeroedBlockIsCollapsedOnceItHasBeenFilled) {
  const Buffer table(pool_, 32 * kMiB, {.zeroed = true});
  EXPECT_TRUE(is_zero(range_of(table)));
  pass(300s);
  EXPECT_EQ(collapses(), 0U);
  stamp(range_of(table), 1);
  pass(100s);
  EXPECT_EQ(collapses(), 16U);
}

TEST_F(HugePages, WhatAChildSharesIsNotCollapsedUntilItHasGone) {
  const Buffer weights = touched(pool_, 32 * kMiB);
  EXPECT_TRUE(in_child([] {}, [&] { pass(10s); }));
  EXPECT_EQ(collapses(), 0U);
  pass(100s);
  EXPECT_EQ(collapses(), 16U);
}

TEST_F(HugePages, APageIsNotReleasedWhileTheKernelCopiesIt) {
  Buffer block = touched(pool_, 32 * kMiB);
  std::future<std::size_t> released;
  pool_.system().refuse([&](Call call, Range) {
    if (call != Call::kCollapse || released.valid()) return false;
    released = std::async(std::launch::async, [&] {
      block.reset();
      return pool_.empty_cache();
    });
    EXPECT_EQ(released.wait_for(50ms), std::future_status::timeout);
    return false;
  });
  pass(10s);
  EXPECT_EQ(released.get(), 32 * kMiB);
  EXPECT_EQ(collapses(), 1U);
}

TEST(HugePagesInAProcess, MayBeOff) {
  EXPECT_TRUE(in_child([] {
    ASSERT_EQ(prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0), 0);
    EXPECT_EQ(native_facts().huge_page, 0U);
    TestPool pool(native_facts(), {{"huge_pages", "always"}});
    const Growth huge("AnonHugePages");
    warm_cache(pool, 32 * kMiB);
    EXPECT_EQ(huge.bytes(), 0U);
    EXPECT_EQ(pool.empty_cache(), 32 * kMiB);
  }));
}

}  // namespace
}  // namespace lowtide::test
