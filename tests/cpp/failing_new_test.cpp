// The process is out of memory for the pool's own records.
#include "support/failing_new.hpp"

#include <gtest/gtest.h>

#include "support/sim_pool.hpp"
#include "support/test_pool.hpp"

namespace lowtide::test {
namespace {

TEST(NoMemoryForRecords, AHostPoolStaysWhole) {
  SKIP_UNLESS_NEW_CAN_FAIL();
  std::optional<Pool> pool;
  const auto renew = [&] { pool.emplace(Settings{{"limit", "64MiB"}}); };
  renew();
  const int runs = with_each_new_failing(
      [&] {
        const Buffer slot(*pool, 100);
        const Buffer zeroed(*pool, 3 * kMiB, {.zeroed = true});
        Buffer hole(*pool, 20 * kMiB);
        const Buffer behind(*pool, 2 * kMiB, {.private_pool = pool->create_private_pool()});
        const Buffer pin(*pool, 2 * kMiB);
        hole.reset();
        const Buffer moved(*pool, 40 * kMiB);
        stamp(range_of(moved), 7, kMiB);
        pool->empty_cache();
      },
      [&] {
        pool->empty_cache();
        const Stats stats = pool->stats();
        EXPECT_EQ(stats.blocks.current, 0U);
        EXPECT_EQ(stats.reserved.current, stats.held.current);
        EXPECT_EQ(refusal(*pool, 60 * kMiB), "");
        renew();
      });
  EXPECT_GT(runs, 20);
}

LOWTIDE_ON_EACH_STORE(FreeingWithNoMemory);

TEST_P(FreeingWithNoMemory, LeavesNothingPending) {
  SKIP_UNLESS_NEW_CAN_FAIL();
  for (const Streams kind : {Streams::kUnordered, Streams::kOrdered}) {
    AuditedDevice device(spec({.streams = kind}));
    SimPool pool(device);
    const std::array streams = {device.stream(), device.stream()};
    std::vector<Buffer> blocks(200);
    for (Buffer& block : blocks) {
      block = Buffer(pool, kMiB, {.stream = streams[0].get()});
      pool.record_stream(block.data(), *streams[1]);
      for (const auto& stream : streams) stream->use(range_of(block));
    }
    {
      const FailingNew failing(0);
      blocks.clear();
    }
    EXPECT_EQ(pool.pending(), 200 * kMiB);
    for (const auto& stream : streams) stream->commit();
    pool.empty_cache();
    EXPECT_EQ(pool.reserved(), 0U);
  }
}

TEST(NoMemoryForRecords, AnEndedSubscriptionIsNotCalled) {
  SKIP_UNLESS_NEW_CAN_FAIL();
  Pool pool;
  int calls = 0;
  const Subscription other = pool.subscribe(Event::kFreed, [](const Notice&) {});
  Subscription ended = pool.subscribe(Event::kAllocated, [&](const Notice&) { ++calls; });
  {
    const FailingNew failing(0);
    ended.reset();
  }
  Buffer(pool, 1).reset();
  EXPECT_EQ(calls, 0);
}

}  // namespace
}  // namespace lowtide::test
