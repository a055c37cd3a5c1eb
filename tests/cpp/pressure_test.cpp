// Limits, watermarks, the collector and the stores, on the simulated device.
#include <gtest/gtest.h>

#include <cstdlib>

#include "support/sim_pool.hpp"

namespace lowtide::test {
namespace {

using namespace std::chrono_literals;
using sim::Call;

LOWTIDE_ON_EACH_STORE(Limits);

TEST_P(Limits, AFewKeptBlocksDoNotStopFreedMemoryFromBeingUsedAgain) {
  AuditedDevice device(spec());
  SimPool pool(device, {{"limit", "160MiB"}});
  Buffer(pool, 110 * kMiB).reset();
  const auto kept = blocks_of(pool, 4, 2 * kMiB);
  EXPECT_EQ(refusal(pool, 110 * kMiB), "");
  EXPECT_LE(device.memory().peak_held(), 160 * kMiB);
}

TEST_P(Limits, TheErrorExplainsItselfAndThePoolCarriesOn) {
  AuditedDevice device(spec());
  device.memory().set_outside_use(7 * kMiB);
  SimPool pool(device, {{"limit", "64MiB"}});
  const Buffer live(pool, 48 * kMiB);
  EXPECT_EQ(
      refusal(pool, 32 * kMiB),
      "lowtide: sim:0 is out of memory. A request for 32.00 MiB does not fit under the limit "
      "of 64.00 MiB, set by an argument. In use: 48.00 MiB allocated to live tensors. Use smaller "
      "batches or keep fewer tensors alive, or raise the limit.");
  EXPECT_TRUE(mentions(refusal(pool, 65 * kMiB), {"request alone is too large"}));
  EXPECT_EQ(pool.stats().failures, 2U);
  EXPECT_EQ(refusal(pool, 16 * kMiB), "");
}

TEST_P(Limits, TheHighWatermarkAloneWorksAndCountsOutsideUse) {
  AuditedDevice device(spec({.capacity = 1000 * kMiB}));
  device.memory().set_outside_use(500 * kMiB);
  SimPool pool(device, {{"high_watermark", "0.7"}});
  EXPECT_FALSE(pool.usage().under_pressure);
  const Buffer live(pool, 190 * kMiB);
  EXPECT_TRUE(pool.usage().under_pressure);
  EXPECT_EQ(pool.usage().outside, 500 * kMiB);
  EXPECT_TRUE(mentions(refusal(pool, 20 * kMiB),
                       {"high watermark, 0.7", "In use: 500.00 MiB in other processes",
                        "190.00 MiB allocated to live", "raise high_watermark"}));
  pool.configure({{"low_watermark", "0.72"}, {"set_by", "tune()"}});
  EXPECT_TRUE(mentions(refusal(pool, 200 * kMiB), {"set by tune() through low_watermark"}));
}

TEST_P(Limits, ChangeWhileRunningAndAWrongValueChangesNothing) {
  AuditedDevice device(spec());
  SimPool pool(device, {{"limit", "8 gb"}});
  Buffer live(pool, 64 * kMiB);
  blocks_of(pool, 3, 64 * kMiB);
  pool.configure({{"limit", "128MiB"}});
  EXPECT_EQ(pool.reserved(), 128 * kMiB);

  EXPECT_THROW(pool.configure({{"limit", "8,5GB"}}), InvalidArgument);
  EXPECT_THROW(pool.configure({{"limit", "none"}, {"limt", "1G"}}), InvalidArgument);
  EXPECT_EQ(pool.usage().limit, 128 * kMiB);

  pool.configure({{"limit", "32MiB"}});
  EXPECT_EQ(pool.reserved(), 64 * kMiB);
  EXPECT_NE(refusal(pool, kMiB), "");
  pool.configure({{"limit", "25%"}});
  EXPECT_EQ(refusal(pool, 192 * kMiB), "");
  EXPECT_NE(refusal(pool, 194 * kMiB), "");
}

TEST_P(Limits, ACacheHitIsNeverRefused) {
  AuditedDevice device(spec({.ceiling = 1}));
  SimPool pool(device);
  Buffer(pool, 64 * kMiB).reset();
  device.memory().set_outside_use(kGiB);
  EXPECT_EQ(refusal(pool, 64 * kMiB), "");
  EXPECT_NE(refusal(pool, 66 * kMiB), "");
}

TEST_P(Limits, TwoMemoryKindsShareOneBudget) {
  AuditedDevice device(spec({.capacity = 256 * kMiB}));
  SimPool local(device);
  SimPool shared(device, {{"limit", "220MiB"}});
  Buffer(local, 200 * kMiB).reset();
  EXPECT_EQ(shared.usage().outside, 200 * kMiB);
  EXPECT_NE(refusal(shared, 240 * kMiB), "");
  EXPECT_EQ(local.reserved(), 200 * kMiB) << "of no help against the other's own limit";
  const Buffer live(shared, 200 * kMiB);
  EXPECT_EQ(local.reserved(), 0U);
  EXPECT_NE(refusal(local, 200 * kMiB), "");
}

TEST_P(Limits, TheLogShowsDecisionsOnlyWhenAskedFor) {
  AuditedDevice device(spec());
  const auto job = [&] {
    SimPool pool(device, {{"limit", "64MiB"}});
    Buffer(pool, 32 * kMiB).reset();
    pool.empty_cache();
    refusal(pool, 80 * kMiB);
  };
  EXPECT_EQ(stderr_of(job), "");
  setenv("LOWTIDE_LOG", "1", 1);
  const std::string log = stderr_of(job);
  unsetenv("LOWTIDE_LOG");
  EXPECT_TRUE(mentions(log, {"lowtide: sim:0: for 32.00 MiB grew by 32.00 MiB",
                             "emptied the cache of 32.00 MiB", "refused 80.00 MiB"}));
}

LOWTIDE_ON_EACH_STORE(Collecting);

TEST_P(Collecting, ASteadyJobNearItsLimitMakesNoDriverCalls) {
  AuditedDevice device(spec());
  SimPool pool(device, {{"limit", "400MiB"}});
  const auto steps = [&](int count, Duration pause) {
    for (int step = 0; step < count; ++step) {
      blocks_of(pool, 19, 20 * kMiB);
      pool.idle_for(pause);
    }
    return pool.stats().system_calls;
  };
  const std::uint64_t warm = steps(1, 500ms);
  EXPECT_EQ(steps(40, 500ms), warm);
  const std::uint64_t taught = steps(5, 3s);
  EXPECT_EQ(steps(40, 3s), taught) << "slower steps teach the collector to wait";
}

TEST_P(Collecting, TheLongestIdleGoesFirstAndOnlyDownToTheMark) {
  AuditedDevice device(spec());
  SimPool pool(device);
  auto blocks = blocks_of(pool, 6, 64 * kMiB);
  std::vector<Range> by_age;
  for (const std::size_t index : {2U, 4U, 0U}) {
    by_age.push_back(range_of(blocks[index]));
    blocks[index].reset();
    EXPECT_EQ(pool.idle_for(10s), 0U) << "below the mark";
  }
  pool.configure({{"limit", "640MiB"}, {"low_watermark", "0.5"}});
  EXPECT_EQ(pool.idle_for(10s), 64 * kMiB);
  EXPECT_EQ(device.memory().backed_bytes(by_age[0]), 0U);
  EXPECT_TRUE(device.memory().is_backed(by_age[1]) && device.memory().is_backed(by_age[2]));
}

TEST_P(Collecting, EvenFreshCacheGivesWayToGrowingOutsideUse) {
  AuditedDevice device(spec({.capacity = 1000 * kMiB}));
  SimPool pool(device);
  blocks_of(pool, 12, 50 * kMiB);
  device.memory().set_outside_use(200 * kMiB);
  EXPECT_EQ(pool.collect(), 0U);
  device.memory().set_outside_use(400 * kMiB);
  EXPECT_EQ(pool.collect(), 150 * kMiB);
}

TEST_P(Collecting, IdleReleaseIsOptInAndLearnsItsDelay) {
  AuditedDevice device(spec());
  SimPool pool(device);
  const auto burst_then = [&](Duration silence) {
    Buffer(pool, 64 * kMiB).reset();
    return pool.idle_for(silence);
  };
  EXPECT_EQ(burst_then(30s), 0U);
  pool.configure({{"idle_release", "5"}});
  EXPECT_EQ(burst_then(4s), 0U);
  EXPECT_EQ(burst_then(6s), 64 * kMiB);
  EXPECT_EQ(burst_then(9s), 0U) << "it was taken back, so the delay has doubled";
  EXPECT_EQ(burst_then(120s), 64 * kMiB);
  EXPECT_EQ(burst_then(6s), 64 * kMiB) << "it stayed away, so the delay has halved";
}

TEST_P(Collecting, IdleReleaseKeepsWhatASmallerJobStillUses) {
  AuditedDevice device(spec());
  SimPool pool(device, {{"idle_release", "5"}});
  blocks_of(pool, 8, 32 * kMiB);
  const std::uint64_t misses = pool.stats().misses;
  for (int step = 0; step < 20; ++step) {
    Buffer(pool, 32 * kMiB).reset();
    pool.idle_for(1s);
  }
  EXPECT_EQ(pool.reserved(), 32 * kMiB);
  EXPECT_EQ(pool.stats().misses, misses);
}

TEST(Chunks, AColdTailThatCannotGoBackDoesNotHoldUpTheRest) {
  AuditedDevice device({.capacity = 64 * kGiB, .max_chunk = 32 * kMiB});
  SimPool pool(device, {{"idle_release", "1"}});
  Buffer(pool, 128 * kMiB).reset();
  Buffer block(pool, 120 * kMiB);
  EXPECT_EQ(pool.idle_for(5s), 0U) << "the tail shares its chunk with the block";
  block.reset();
  EXPECT_EQ(pool.idle_for(5s), 128 * kMiB);
}

/// Frees 200 MiB in scattered pieces, then asks for 40 MiB in one.
Stats after_scattering(const sim::Spec& spec, const Settings& settings = {}) {
  AuditedDevice device(spec);
  SimPool pool(device, settings);
  auto blocks = blocks_of(pool, 100, 4 * kMiB);
  for (std::size_t index = 0; index < blocks.size(); index += 2) blocks[index].reset();
  const Buffer large(pool, 40 * kMiB);
  return pool.stats();
}

TEST(Moves, AreWeighedAgainstTheBackEndsCosts) {
  sim::Spec dear;
  dear.costs[Call::kMove] = dear.costs[Call::kBack];
  EXPECT_GT(after_scattering({}).moved, 0U);
  EXPECT_EQ(after_scattering(dear).moved, 0U);
  EXPECT_EQ(after_scattering(dear, {{"limit", "400MiB"}}).moved, 40 * kMiB);
}

TEST(Moves, TheRequestThatSetsSizesApartIsServedWithoutPressure) {
  AuditedDevice device({});
  SimPool pool(device, {{"limit", "400MiB"}});
  blocks_of(pool, 90, 4 * kMiB);
  EXPECT_EQ(pool.stats().retries, 0U);
}

TEST(Heaps, StandInForVirtualMemoryThatFailsToMap) {
  AuditedDevice device({.heaped = true});
  device.faults().fail_always(Call::kBack);
  EXPECT_EQ(stderr_of([&] {
              SimPool pool(device);
              for (const Buffer& block : blocks_of(pool, 3, 40 * kMiB)) {
                EXPECT_TRUE(device.memory().is_backed(range_of(block)));
              }
            }),
            "lowtide: sim:0 advertises virtual memory but fails to map it, so the pool uses "
            "heaps\n");
}

TEST(Heaps, BackOffWhenRefusedAndSayWhyOnce) {
  AuditedDevice device({.paged = false, .heaped = true, .real_max_heap = 5 * kMiB});
  SimPool pool(device);
  const std::string said = stderr_of([&] {
    for (int round = 0; round < 2; ++round) {
      blocks_of(pool, 40, kMiB);
      pool.empty_cache();
    }
  });
  EXPECT_TRUE(mentions(said, {"refused a heap of 8.00 MiB"}));
  EXPECT_EQ(std::ranges::count(said, '\n'), 1);
  EXPECT_LE(device.meter().count(Call::kCreate), 22U);
  EXPECT_TRUE(mentions(refusal(pool, 6 * kMiB), {"refused by the driver", "largest allocation"}));
}

TEST(Heaps, KeepTiersApartAndSplitAndMerge) {
  AuditedDevice device({.paged = false, .heaped = true, .heaps_have_addresses = false});
  SimPool pool(device);
  const auto heap_of = [&](const Buffer& block) { return pool.locate(block.data()).heap; };
  const Buffer huge(pool, 16 * kMiB);
  const Buffer small(pool, kKiB);
  auto large = blocks_of(pool, 4, 2 * kMiB);
  const std::uint64_t shared = heap_of(large[0]);
  EXPECT_NE(heap_of(small), shared);
  EXPECT_NE(heap_of(huge), shared);
  EXPECT_EQ(heap_of(large[3]), shared);
  EXPECT_EQ(pool.locate(large[3].data()).offset, 6 * kMiB);
  large.clear();
  EXPECT_EQ(heap_of(Buffer(pool, 8 * kMiB)), shared);
  EXPECT_EQ(device.meter().count(Call::kCreate), 3U);
}

TEST(Heaps, AreExactUnderPressure) {
  AuditedDevice device({.paged = false, .heaped = true});
  SimPool pool(device);
  const Buffer roomy(pool, 10 * kMiB);
  EXPECT_EQ(pool.reserved(), 30 * kMiB);
  device.memory().set_outside_use(900 * kMiB);
  const Buffer tight(pool, 3 * kMiB);
  EXPECT_EQ(pool.reserved(), 33 * kMiB);
}

TEST(Heaps, ArePurgeableOnlyWhileIdle) {
  AuditedDevice device({.paged = false, .heaped = true, .purgeable = true});
  SimPool pool(device);
  const Range range = range_of(Buffer(pool, 64 * kMiB));
  pool.idle_for(1s);
  EXPECT_FALSE(device.memory().is_backed(range));
  const Buffer again(pool, 64 * kMiB);
  pool.idle_for(1s);
  EXPECT_EQ(range_of(again), range);
  EXPECT_TRUE(device.memory().is_backed(range));
  EXPECT_EQ(device.meter().count(Call::kSetPurgeable), 2U);
}

}  // namespace
}  // namespace lowtide::test
