// The host's pages, on machines that lack one thing or another.
#include <gtest/gtest.h>
#include <malloc.h>
#include <sys/mman.h>

#include "support/memory.hpp"
#include "support/process.hpp"
#include "support/test_pool.hpp"

namespace lowtide::test {
namespace {

/// Leaves `holes` idle pages, each between two live ones.
std::vector<Buffer> checkerboard(Pool& pool, std::size_t holes, std::size_t stride = kDense) {
  std::vector<Buffer> kept;
  std::vector<Buffer> dropped;
  for (std::size_t i = 0; i < holes; ++i) {
    stamp(range_of(dropped.emplace_back(pool, kPageSize)), 1, stride);
    stamp(range_of(kept.emplace_back(pool, kPageSize)), 7, stride);
  }
  return kept;
}

/// Lets a figure of /proc/self/status grow by at most `room`. Only for a child.
void cap(decltype(RLIMIT_AS) resource, const char* figure, std::size_t room) {
  mallopt(M_ARENA_MAX, 1);  // Or malloc takes 64 MiB for the background thread, at any moment.
  const rlim_t bytes = proc_bytes("/proc/self/status", figure) + room;
  const rlimit limit{bytes, bytes};
  ASSERT_EQ(setrlimit(resource, &limit), 0);
}

TEST(Moves, ScatteredIdlePagesServeOneBlockWithoutFaults) {
  if (!native_facts().can_move) GTEST_SKIP() << "this kernel cannot move pages";
  TestPool pool(native_facts(), {{"huge_pages", "never"}});
  const auto kept = checkerboard(pool, 16);
  const Buffer block(pool, 32 * kMiB);
  const Stats stats = pool.stats();
  EXPECT_GE(stats.moved, 20 * kMiB);
  const long faults = faults_in([&] { stamp(range_of(block), 2); });
  EXPECT_LE(faults, (block.size() - stats.moved) / kDense + 8);
  for (const Buffer& page : kept) EXPECT_TRUE(has_stamp(range_of(page), 7));
}

TEST(Moves, WithoutThemIdlePagesAreReleasedInstead) {
  for (const bool probe_says_so : {true, false}) {
    auto facts = native_facts();
    if (probe_says_so) facts.can_move = false;
    TestPool pool(facts);
    pool.system().refuse(Call::kMove);
    const Growth growth;
    const auto kept = checkerboard(pool, 24);
    const Buffer block = touched(pool, 48 * kMiB);
    EXPECT_EQ(pool.stats().moved, 0U);
    EXPECT_LE(pool.stats().reserved.peak, 108 * kMiB);
    EXPECT_LE(growth.bytes(), 108 * kMiB + kNoise);
    for (const Buffer& page : kept) EXPECT_TRUE(has_stamp(range_of(page), 7));
  }
}

TEST(Mappings, StayUnderTheCapAndMergeAgain) {
  auto facts = native_facts();
  facts.max_mappings = 400;
  TestPool pool(facts, {{"huge_pages", "never"}});
  const auto expect_capped = [&] {
    EXPECT_LE(pool.system().kernel_mappings(), facts.max_mappings / 4 + 4);
  };
  {
    const auto kept = checkerboard(pool, 500, kPageSize);
    EXPECT_TRUE(in_child(expect_capped, expect_capped));
    const Buffer gathered(pool, 250 * kPageSize);
    expect_capped();
    pool.empty_cache();
    expect_capped();
    EXPECT_EQ(pool.stats().cached.current, 0U);
    for (const Buffer& page : kept) EXPECT_TRUE(has_stamp(range_of(page), 7, kPageSize));
  }
  pool.empty_cache();
  EXPECT_EQ(pool.system().kernel_mappings(), 1U);
}

TEST(Mappings, APoolThatReachedTheCapMovesAgainOnceItShrinks) {
  auto facts = native_facts();
  if (!facts.can_move) GTEST_SKIP() << "this kernel cannot move pages";
  facts.max_mappings = 400;
  TestPool pool(facts);
  checkerboard(pool, 100, kPageSize);
  pool.empty_cache();
  const auto kept = checkerboard(pool, 16, kPageSize);
  const Buffer block(pool, 32 * kMiB);
  EXPECT_GT(pool.stats().moved, 0U);
}

TEST(BasePages, MayBe16Or64KiB) {
  for (const std::size_t base_page : {16 * kKiB, 64 * kKiB}) {
    auto facts = native_facts();
    facts.base_page = std::max(facts.base_page, base_page);
    facts.huge_page = base_page * base_page / sizeof(void*);  // What one page table covers.
    TestPool pool(facts, {{"huge_pages", "always"}});
    const Growth huge("AnonHugePages");
    warm_cache(pool, 32 * kMiB);
    EXPECT_LE(huge.bytes(), kNoise);
    const Buffer before = touched(pool, kMiB + 4 * kKiB + 64, 7);
    const Buffer zeroed(pool, 5 * kMiB + 100, {.zeroed = true});
    EXPECT_TRUE(is_zero(range_of(zeroed)));
    EXPECT_TRUE(has_stamp(range_of(before), 7));
  }
}

TEST(Untouched, BlocksCostNoMemoryEvenWhenZeroed) {
  for (const std::string mode : {"auto", "always", "never"}) {
    Pool pool(Settings{{"huge_pages", mode}});
    const Growth growth;
    for (int step = 0; step < 3; ++step) {
      const Buffer plain(pool, 512 * kMiB);
      const Buffer zeroed(pool, 512 * kMiB, {.zeroed = true});
      EXPECT_LE(growth.bytes(), kNoise) << mode;
    }
  }
}

TEST(Untouched, AZeroedBlockDropsTheDirtyPagesThatItReuses) {
  Pool pool;
  const Growth growth;
  warm_cache(pool, 64 * kMiB);
  const Buffer zeroed(pool, 64 * kMiB, {.zeroed = true});
  EXPECT_LE(growth.bytes(), kNoise);
  EXPECT_TRUE(is_zero(range_of(zeroed)));
}

TEST(CappedAddresses, ThePoolUsesNearlyAllOfThemAndRecovers) {
  EXPECT_TRUE(in_child([] {
    cap(RLIMIT_AS, "VmSize", 512 * kMiB);
    Pool pool;
    const Buffer tiny = touched(pool, 100, 7);
    std::vector<Buffer> blocks;
    blocks.reserve(64);
    EXPECT_THROW(while (blocks.size() < 64) blocks.emplace_back(pool, 16 * kMiB), std::bad_alloc);
    EXPECT_GE(blocks.size(), 28U);
    blocks.clear();
    stamp(range_of(Buffer(pool, 400 * kMiB)), 1, 16 * kMiB);
    EXPECT_TRUE(has_stamp(range_of(tiny), 7));
  }));
}

TEST(CappedAddresses, AGrowingBufferLeavesThemToTheRestOfTheProcess) {
  EXPECT_TRUE(in_child([] {
    cap(RLIMIT_AS, "VmSize", 2 * kGiB);
    const std::size_t start = proc_bytes("/proc/self/status", "VmSize");
    Pool pool;
    for (std::size_t size = 64 * kMiB; size <= 160 * kMiB; size += kPageSize) {
      const Buffer block(pool, size);
      ASSERT_LE(proc_bytes("/proc/self/status", "VmSize") - start, 5 * size);
    }
  }));
}

TEST(CappedAddresses, ACapThatComesLateLeavesTheCacheNoAddresses) {
  for (const std::size_t first : {kKiB, 8 * kMiB}) {
    EXPECT_TRUE(in_child([&] {
      Pool pool;
      const Buffer kept = touched(pool, first, 7);
      cap(RLIMIT_AS, "VmSize", 600 * kMiB);
      for (std::size_t size = 100 * kMiB; size <= 500 * kMiB; size += 20 * kMiB) {
        stamp(range_of(Buffer(pool, size)), 1, 16 * kMiB);
      }
      EXPECT_NE(mmap(nullptr, 500 * kMiB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0),
                MAP_FAILED);
      EXPECT_TRUE(has_stamp(range_of(kept), 7));
    }));
  }
}

TEST(CappedAddresses, ReservationsFromBeforeTheCapShrinkAndStillServe) {
  EXPECT_TRUE(in_child([] {
    const std::size_t start = proc_bytes("/proc/self/status", "VmSize");
    Pool pool(std::make_unique<PoolCore>(std::make_unique<host::HostBackend>(), Settings{},
                                         [] { return Time{}; }));
    std::vector<Buffer> blocks;
    const auto add = [&](int count) {
      for (int i = 0; i < count; ++i) blocks.push_back(touched(pool, kKiB, 7));
      for (const std::size_t size : {64 * kKiB, 40 * kMiB})
        blocks.push_back(touched(pool, size, 7));
    };
    add(8000);
    cap(RLIMIT_AS, "VmSize", 512 * kMiB);
    static_cast<void>(pool.usage());
    pool.empty_cache();
    EXPECT_LT(proc_bytes("/proc/self/status", "VmSize") - start, kGiB);
    add(8000);
    for (const Buffer& block : blocks) ASSERT_TRUE(has_stamp(range_of(block), 7));
  }));
}

TEST(CappedAddresses, TinyBlocksBeyondTheSlabsStillHit) {
  auto facts = native_facts();
  facts.addresses_capped = true;
  TestPool pool(facts);
  for (int i = 0; i < 16 * 1024; ++i) ASSERT_NE(pool.allocate(kKiB), nullptr);
  EXPECT_EQ(pool.stats().reserved.current, 16 * kMiB);
  EXPECT_LE(pool.stats().misses, 16 * kMiB / kPageSize);
}

TEST(Records, RunningOutOfThemHalfwayLeavesTheCountersTrue) {
  TestPool pool;
  const auto kept = checkerboard(pool, 4, kPageSize);
  pool.system().refuse([left = 2](Call, Range) mutable {
    if (left-- == 0) throw std::bad_alloc();
    return false;
  });
  EXPECT_THROW(pool.empty_cache(), std::bad_alloc);
  EXPECT_EQ(pool.stats().reserved.current, pool.system().backed_bytes());
  EXPECT_EQ(pool.empty_cache(), 2 * kPageSize);
}

TEST(StrictOvercommit, TheCacheMakesWayAndARefusalLosesNothing) {
  TestPool pool;
  pool.system().refuse([&](Call call, Range range) {
    return call == Call::kCommit && pool.system().backed_bytes() + range.size > 64 * kMiB;
  });
  const auto kept = checkerboard(pool, 16, kMiB);
  EXPECT_THROW(Buffer(pool, 34 * kMiB), OutOfMemory);
  EXPECT_EQ(pool.stats().failures, 1U);
  checkerboard(pool, 8, kMiB);
  const Buffer fits = touched(pool, 32 * kMiB);
  for (const Buffer& page : kept) EXPECT_TRUE(has_stamp(range_of(page), 7, kMiB));
}

// `ulimit -d` makes the real kernel count writable mappings, as strict overcommit does.
TEST(StrictOvercommit, TheKernelsOwnRefusalIsOutOfMemory) {
  EXPECT_TRUE(in_child([] {
    cap(RLIMIT_DATA, "VmData", 256 * kMiB);
    TestPool pool;
    const auto kept = checkerboard(pool, 56, kPageSize);
    const Buffer fits(pool, 112 * kMiB);
    EXPECT_THROW(Buffer(pool, 64 * kMiB), OutOfMemory);
    EXPECT_EQ(pool.system().attempts(Call::kMove), 0U) << "a refused move would open a hole";
    stamp(range_of(fits), 1, 16 * kMiB);
    for (const Buffer& page : kept) EXPECT_TRUE(has_stamp(range_of(page), 7, kPageSize));
  }));
}

// StrictSystem fails the test if a writable mapping goes over another.
TEST(StrictOvercommit, NoFreeOrZeroingMapsOverPages) {
  auto facts = native_facts();
  facts.writable_capped = true;
  TestPool pool(facts);
  warm_cache(pool, 16 * kMiB);
  const Growth growth;
  const Buffer zeroed(pool, 16 * kMiB, {.zeroed = true});
  stamp(range_of(zeroed), 0, kPageSize);
  EXPECT_LE(growth.bytes(), kNoise);
  EXPECT_TRUE(is_zero(range_of(zeroed)));
}

TEST(StrictOvercommit, ARefusedMoveLeavesNoHole) {
  if (!native_facts().can_move) GTEST_SKIP() << "this kernel cannot move pages";
  EXPECT_TRUE(in_child([] {
    const auto system = host::native_system();
    const Range reservation{system->reserve(128 * kMiB), 128 * kMiB};
    const Range from = reservation.first(64 * kMiB);
    ASSERT_TRUE(system->commit(from));
    stamp(from, 7, 16 * kMiB);
    cap(RLIMIT_DATA, "VmData", 16 * kMiB);
    const bool moved = system->move(from, from.end());
    EXPECT_EQ(msync(to_pointer(reservation.begin), reservation.size, MS_ASYNC), 0);
    EXPECT_TRUE(has_stamp(moved ? reservation.after(from.size) : from, 7, 16 * kMiB));
  }));
}

}  // namespace
}  // namespace lowtide::test
