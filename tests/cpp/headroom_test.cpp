// Unwritten memory and offered cache, with real pages in a container that is only arithmetic.
// tests/kernel checks the same promises against a real one.
#include <gtest/gtest.h>

#include <atomic>
#include <thread>

#include "pool/maintenance.hpp"
#include "support/process.hpp"
#include "support/sim_pool.hpp"
#include "support/test_pool.hpp"

namespace lowtide::test {
namespace {

using namespace std::chrono_literals;

/// Charges what the process really gains from now on, and whatever a test says that others hold.
class Group : public testing::Test {
 protected:
  void SetUp() override {
    if (!native_facts().can_free_lazily) GTEST_SKIP() << "this kernel cannot free pages lazily";
    start(native_facts());
  }

  void start(host::SystemFacts facts, const Settings& settings = {}) {
    facts.has_swap = false;
    pool.reset();
    pool = std::make_unique<TestPool>(
        facts, settings, [this] { return read(); }, [this] { return now_; });
  }

  /// Enough time for a reading to be outdated, and too little for the collector.
  void pause() { now_ += 60ms; }
  void others_take(std::size_t bytes) {
    others_ = bytes;
    pause();
  }
  [[nodiscard]] std::size_t offers() const { return pool->system().attempts(Call::kFreeLazily); }
  /// What the pool still has in memory once the kernel has taken all that it may.
  std::size_t left_after_reclaim() {
    pool->system().reclaim();
    return growth_.bytes();
  }

  std::size_t limit = 256 * kMiB;
  std::size_t offered_by_others = 0;  // A part of what others hold.
  int counts_of_offers = 0;
  bool swaps = false;
  bool unreadable = false;
  int readings = 0;
  std::unique_ptr<TestPool> pool;

 private:
  Budget read() {
    ++readings;
    if (unreadable) return {.capacity = kTiB, .unreadable = true};
    const std::size_t used = growth_.bytes() + others_;
    return {.capacity = limit,
            .used = used,
            .ceiling = limit,
            .swaps = swaps,
            .headroom = excess(limit, used),
            .offered_at_most = offered_by_others,
            .count_offered_by_others = [this](auto) {
              ++counts_of_offers;
              return offered_by_others;
            }};
  }

  Growth growth_;
  std::size_t others_ = 0;
  Time now_;
};

TEST_F(Group, GrantedMemoryCountsOnceWhetherOrNotItIsWritten) {
  const Buffer first(*pool, 150 * kMiB);
  for (int state = 0; state < 3; ++state) {
    EXPECT_TRUE(state != 1 || has_stamp(range_of(first), 0));  // Only read.
    if (state == 2) stamp(range_of(first), 1);
    pause();
    const std::string message = refusal(*pool, 150 * kMiB);
    EXPECT_TRUE(mentions(message, {"high_watermark=off"})) << state;
    EXPECT_EQ(bool{mentions(message, {"150.00 MiB has been granted but not yet"})}, state < 2);
    EXPECT_EQ(refusal(*pool, 80 * kMiB), "") << state;
  }
  pool->configure({{"high_watermark", "off"}});
  EXPECT_EQ(refusal(*pool, 500 * kMiB), "");
}

TEST_F(Group, WrittenMemoryNeverCountsTwiceAgainstASmallRequest) {
  for (std::size_t others = 0; others < 4 * kMiB; others += kMiB) {
    start(native_facts());
    others_take(others);
    std::vector<Buffer> pile;  // The clock stands still, so no recount comes of itself.
    while (pile.size() < 880) pile.push_back(touched(*pool, 256 * kKiB));
    EXPECT_EQ(pool->stats().retries, 0U);
  }
}

TEST_F(Group, CacheThatAnotherProcessOffersIsNotInUse) {
  offered_by_others = 180 * kMiB;
  others_take(180 * kMiB);
  std::vector<Buffer> pile;
  pile.push_back(touched(*pool, 30 * kMiB));
  EXPECT_EQ(counts_of_offers, 0);
  while (pile.size() < 5) pile.push_back(touched(*pool, 30 * kMiB));
  EXPECT_EQ(counts_of_offers, 1);

  offered_by_others = 0;  // It has released its cache, and taken other memory.
  others_take(90 * kMiB);
  EXPECT_NE(refusal(*pool, 30 * kMiB), "");
}

TEST_F(Group, AChildDoesNotCountWhatItsParentHasYetToWrite) {
  const Buffer block(*pool, 100 * kMiB);
  EXPECT_TRUE(in_child([&] {
    others_take(100 * kMiB);  // The parent writes it.
    EXPECT_EQ(refusal(*pool, 100 * kMiB), "");
  }));
}

TEST_F(Group, IdlePagesThatAChildSharesAreEmptiedRatherThanOffered) {
  const PrivatePool held = pool->create_private_pool();
  stamp(range_of(Buffer(*pool, 100 * kMiB, {.private_pool = held})), 1);
  EXPECT_TRUE(in_child([] {}));
  const std::size_t before = offers();
  pool->release_private_pool(held);
  EXPECT_GE(pool->stats().cached.current, 100 * kMiB);
  EXPECT_EQ(offers(), before);
  EXPECT_LE(left_after_reclaim(), kNoise);
}

TEST_F(Group, MemoryThatIsSharedWithAChildCountsOnce) {
  const Buffer block = touched(*pool, 150 * kMiB);
  EXPECT_TRUE(in_child([] {}, [&] { EXPECT_EQ(refusal(*pool, 80 * kMiB), ""); }));
}

TEST_F(Group, ZeroedBlocksCountAsTheyAreWrittenAndInFullOnceTheyAreCache) {
  std::vector<Buffer> tables;
  for (const std::size_t size : {200 * kMiB, 200 * kMiB, kGiB}) {
    tables.emplace_back(*pool, size, Request{.zeroed = true});
  }
  for (int i = 0; i < 200; ++i) tables.emplace_back(*pool, kMiB + 64, Request{.zeroed = true});
  EXPECT_EQ(refusal(*pool, 200 * kMiB), "");
  stamp(range_of(tables.front()).first(100 * kMiB), 1);
  pause();
  EXPECT_NE(refusal(*pool, 200 * kMiB, {.zeroed = true}), "");
  tables.clear();
  EXPECT_NE(refusal(*pool, 300 * kMiB), "");
}

TEST_F(Group, FreeingASparseBlockClosesTheWarmPathAtOnce) {
  limit = 4 * kGiB;
  Buffer(*pool, 8 * kGiB, {.zeroed = true}).reset();
  EXPECT_NE(refusal(*pool, 5 * kGiB), "");
}

TEST_F(Group, WithPlentyOfRoomNothingIsOfferedOrRead) {
  limit = 2 * kGiB + 100 * kMiB;
  for (int step = 0; step < 3; ++step) warm_cache(*pool, 64 * kMiB);
  const auto before = std::pair(pool->stats().system_calls, readings);
  for (int step = 0; step < 10; ++step) {
    pause();
    touched(*pool, 64 * kMiB);
  }
  EXPECT_EQ(std::pair(pool->stats().system_calls, readings), before);
  EXPECT_EQ(offers(), 0U);
}

TEST_F(Group, CacheIsOfferedAsItGoesIdleAndLiveBlocksNever) {
  for (int round = 0; round < 3; ++round) {
    std::vector<Buffer> blocks;
    blocks.reserve(40);
    for (int i = 0; i < 40; ++i) blocks.push_back(touched(*pool, 3 * kMiB, 7));
    blocks.erase(blocks.begin() + 2, blocks.end() - 2);
    EXPECT_LE(left_after_reclaim(), 24 * kMiB + kNoise);
    for (const Buffer& block : blocks) EXPECT_TRUE(has_stamp(range_of(block), 7));
  }
  EXPECT_GE(pool->stats().cached.current, 120 * kMiB);
}

TEST_F(Group, TheCacheIsOfferedEachTimeThatRoomGetsShort) {
  limit = 4 * kGiB;
  for (int round = 0; round < 2; ++round) {
    others_take(0);
    pool->collect();
    warm_cache(*pool, 100 * kMiB);
    EXPECT_GE(left_after_reclaim(), 100 * kMiB);
    pool->configure({{"low_watermark", "off"}});
    others_take(limit - 300 * kMiB);
    pool->collect();
    EXPECT_LE(left_after_reclaim(), kNoise);
  }
}

TEST_F(Group, ASmallBlockThatComesAndGoesMakesNoCall) {
  warm_cache(*pool, 64 * kMiB);
  const auto loop = [&] {
    for (int i = 0; i < 100; ++i) {
      for (const std::size_t size : {kKiB, 64 * kKiB, kMiB}) touched(*pool, size);
    }
    return pool->stats().system_calls;
  };
  const std::uint64_t calls = loop();
  EXPECT_EQ(loop(), calls);
}

TEST_F(Group, CacheThatTheKernelTookMustFitAgain) {
  warm_cache(*pool, 180 * kMiB);
  pool->system().reclaim();
  others_take(180 * kMiB);
  EXPECT_NE(refusal(*pool, 150 * kMiB), "");
  EXPECT_EQ(refusal(*pool, 50 * kMiB), "");
}

TEST_F(Group, ABlockThatTheKernelTookBeforeItWasWrittenStillCounts) {
  warm_cache(*pool, 180 * kMiB);
  const Buffer block(*pool, 180 * kMiB);
  EXPECT_NE(refusal(*pool, 150 * kMiB), "");
  EXPECT_LE(left_after_reclaim(), kNoise);
  // Reading it maps the kernel's page of zeros. The kernel need not have taken every page.
  std::size_t kept = 0;
  for (Range rest = range_of(block); !rest.empty(); rest = rest.after(4 * kKiB)) {
    kept += has_stamp(rest.first(4 * kKiB), 0) ? 0 : 4 * kKiB;
  }
  EXPECT_LE(kept, kNoise);
  pause();
  EXPECT_NE(refusal(*pool, 150 * kMiB), "");
}

TEST_F(Group, PagesThatStayInMemoryAreNotExaminedAgain) {
  const auto step = [&] {
    pause();
    touched(*pool, 180 * kMiB);
    return pool->system().examined();
  };
  for (int warm_up = 0; warm_up < 4; ++warm_up) step();
  const std::size_t examined = step();
  EXPECT_EQ(step(), examined);
}

TEST_F(Group, WithoutLazyFreeingTheCacheIsEmptied) {
  auto facts = native_facts();
  facts.can_free_lazily = false;
  start(facts);
  const Growth growth;
  warm_cache(*pool, 180 * kMiB);
  EXPECT_LE(growth.bytes(), kNoise);
  others_take(180 * kMiB);
  EXPECT_NE(refusal(*pool, 150 * kMiB), "");
}

TEST_F(Group, AReadingThatFailsLeavesTheLastOneInForce) {
  const Buffer first = touched(*pool, 150 * kMiB);
  unreadable = true;
  pause();
  EXPECT_NE(refusal(*pool, 150 * kMiB), "");
  EXPECT_EQ(refusal(*pool, 80 * kMiB), "");
}

TEST_F(Group, HugePagesAreSplitNearTheEndOfSwap) {
  if (native_facts().huge_page != kPageSize) GTEST_SKIP() << "huge pages are off";
  start(native_facts(), {{"huge_pages", "always"}});
  swaps = true;
  limit = 4 * kGiB;
  const Growth huge("AnonHugePages");
  const Buffer early = touched(*pool, 64 * kMiB, 7);
  EXPECT_GE(huge.bytes(), 32 * kMiB);
  others_take(limit - 300 * kMiB);
  const Buffer late = touched(*pool, 64 * kMiB);
  EXPECT_LE(huge.bytes(), kNoise);
  EXPECT_TRUE(has_stamp(range_of(early), 7));
}

/// A pool with the real clock and background thread, whose room a test sets.
class Watched : public testing::Test {
 protected:
  static bool eventually(const std::function<bool()>& condition) {
    for (int polls = 0; polls < 4000 && !condition(); ++polls) std::this_thread::sleep_for(5ms);
    return condition();
  }

  std::atomic<std::size_t> room = 2 * kGiB;
  std::atomic<std::size_t> ceiling = SIZE_MAX;
  Pool pool{std::make_unique<PoolCore>(
      std::make_unique<host::HostBackend>(
          host::native_system(),
          [this] { return Budget{.capacity = kTiB, .ceiling = ceiling, .headroom = room}; }),
      Settings{{"idle_release", "off"}})};
};

TEST_F(Watched, TheBackgroundThreadOffersTheCacheOfAnIdleJob) {
  if (!native_facts().can_free_lazily) GTEST_SKIP() << "this kernel cannot free pages lazily";
  const Growth offered("LazyFree");
  warm_cache(pool, 64 * kMiB);
  EXPECT_EQ(offered.bytes(), 0U);
  room = 100 * kMiB;
  EXPECT_TRUE(eventually([&] { return offered.bytes() >= 60 * kMiB; }));
}

TEST_F(Watched, CacheThatCouldNeverBeWrittenIsReleasedRatherThanExaminedAtEachLook) {
  ceiling = kGiB;
  Buffer(pool, 8 * kGiB, {.zeroed = true}).reset();
  maintain(PoolCore::of(pool));
  EXPECT_LE(pool.stats().reserved.current, kGiB);
}

TEST_F(Watched, LooksComeSoonerAsRoomShrinks) {
  const Buffer block(pool, kMiB);
  const auto interval_with = [&](std::size_t bytes) {
    room = bytes;
    return maintain(PoolCore::of(pool));
  };
  EXPECT_GT(interval_with(64 * kGiB), 500ms);
  EXPECT_LT(interval_with(2 * kGiB), 125ms) << "one thread could fill that";
}

}  // namespace
}  // namespace lowtide::test
