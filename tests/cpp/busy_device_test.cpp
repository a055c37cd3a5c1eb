// A card that is never idle: its stream always has work that has not completed.
#include <gtest/gtest.h>

#include "support/sim_pool.hpp"

namespace lowtide::test {
namespace {

using namespace std::chrono_literals;

struct BusyDevice : testing::Test {
  /// A step uses one small block, and the device finishes only the step before.
  std::size_t run_for(Duration time) {
    std::size_t released = 0;
    for (; time > Duration::zero(); time -= 250ms) {
      const Tick earlier = stream->submitted();
      use_once(pool, *stream, 4 * kMiB);
      stream->commit();
      stream->complete(earlier);
      device.meter().advance(250ms);
      released += pool.collect();
      EXPECT_LT(stream->completed(), stream->submitted());
    }
    return released;
  }

  AuditedDevice device{{.capacity = 256 * kMiB, .streams = Streams::kOrdered, .blocking = true}};
  SimPool pool{device};
  std::shared_ptr<sim::SimStream> stream =
      device.stream({.completion = sim::Completion::kNever, .commits_anywhere = true});

  void TearDown() override {
    stream->commit();
    stream->complete();
  }
};

TEST_F(BusyDevice, ColdCacheAboveTheLowWatermarkIsReleased) {
  use_once(pool, *stream, 250 * kMiB);
  EXPECT_GT(run_for(3s), 0U);
  EXPECT_FALSE(pool.usage().under_pressure);
}

TEST_F(BusyDevice, IdleReleaseKeepsOnlyWhatTheStepsUse) {
  pool.configure({{"idle_release", "1"}});
  use_once(pool, *stream, 100 * kMiB);
  run_for(3s);
  EXPECT_EQ(pool.reserved(), 4 * kMiB);
}

TEST_F(BusyDevice, CacheGivesWayToGrowingOutsideUse) {
  use_once(pool, *stream, 100 * kMiB);
  run_for(500ms);
  for (std::size_t outside = 130; outside < 150; outside += 5) {
    device.memory().set_outside_use(outside * kMiB);
    run_for(250ms);
  }
  EXPECT_LT(pool.reserved(), 100 * kMiB);
}

TEST_F(BusyDevice, ColdMemoryStaysWhileOldWorkOfAnyStreamMayUseIt) {
  pool.configure({{"idle_release", "1"}});
  const auto unknown = device.stream({.completion = sim::Completion::kNever});
  unknown->use(use_once(pool, *stream, 100 * kMiB));
  unknown->commit();
  EXPECT_EQ(run_for(5s), 0U);
  unknown->complete();
  EXPECT_GT(run_for(1s), 0U);
}

}  // namespace
}  // namespace lowtide::test
