// Requests that wait their turn for room.
#include "job/fixture.hpp"

namespace lowtide::test {
namespace {

using namespace std::chrono_literals;

/// Long enough for several looks.
constexpr Duration kAWhile = 30ms;
constexpr Duration kSurely = 20s;

struct Reserving : testing::Test {
  Pool pool{{{"limit", "100MiB"}}};
};

TEST_F(Reserving, ASmallRequestDoesNotOvertakeALargeOne) {
  Reservation first(pool, 60 * kMiB);
  Reservation large(pool, 90 * kMiB);
  Reservation small(pool, 20 * kMiB);
  EXPECT_TRUE(first.wait(0s));
  EXPECT_FALSE(small.wait(kAWhile));
  first.release();
  EXPECT_FALSE(small.wait(kAWhile));
  EXPECT_TRUE(large.held());
  large.release();
  EXPECT_TRUE(small.wait(0s));
}

TEST_F(Reserving, AWaiterThatLeavesLetsTheNextOneIn) {
  const Buffer live(pool, 50 * kMiB);
  Reservation large(pool, 90 * kMiB);
  Reservation small(pool, 20 * kMiB);
  EXPECT_FALSE(small.wait(kAWhile));
  large.release();
  EXPECT_TRUE(small.wait(0s));
}

TEST_F(Reserving, CacheIsRoomAndWhatARequestAllocatesCountsOnce) {
  Buffer(pool, 100 * kMiB).reset();
  Reservation first(pool, 50 * kMiB);
  ASSERT_TRUE(first.wait(0s));
  Buffer block;
  std::jthread([&] { block = Buffer(pool, 50 * kMiB); }).join();
  Reservation second(pool, 50 * kMiB);
  EXPECT_TRUE(second.wait(0s));
  block.reset();
  EXPECT_FALSE(Reservation(pool, kMiB).wait(kAWhile));
}

TEST_F(Reserving, WhatAnEndedRequestKeepsDrawsOnNoOther) {
  Reservation first(pool, 40 * kMiB);
  Reservation second(pool, 40 * kMiB);
  ASSERT_TRUE(second.wait(0s));
  first.bind_to_thread();
  const Buffer kept(pool, 40 * kMiB);
  first.release();
  EXPECT_FALSE(Reservation(pool, 40 * kMiB).wait(kAWhile));
  EXPECT_TRUE(Reservation(pool, 20 * kMiB).wait(0s));
}

TEST_F(Reserving, AnUnboundBlockDrawsOnTheOthersOnlyIfTheEndedRequestHasFreedItsOwn) {
  for (const bool keeps : {false, true}) {
    Reservation first(pool, 40 * kMiB);
    Reservation second(pool, 40 * kMiB);
    ASSERT_TRUE(second.wait(0s));
    const Buffer live(pool, 40 * kMiB);
    if (!keeps) Buffer(pool, 40 * kMiB).reset();
    first.release();
    EXPECT_EQ(Reservation(pool, 60 * kMiB).wait(kAWhile), !keeps);
  }
}

TEST_F(Job, AZeroedBlockThatWasReservedForCountsBeforeItIsWritten) {
#ifdef __SANITIZE_THREAD__
  GTEST_SKIP() << "the shadow of the block would fill the budget";
#endif
  allow(200 * kMiB);
  Reservation first(pool, 150 * kMiB);
  ASSERT_TRUE(first.wait(kSurely));
  const Buffer zeros(pool, 140 * kMiB, {.zeroed = true});
  EXPECT_FALSE(Reservation(pool, 100 * kMiB).wait(kAWhile));
  std::memset(zeros.data(), 1, zeros.size());
  EXPECT_TRUE(Reservation(pool, 30 * kMiB).wait(kSurely));
}

TEST_F(Job, ReleasingCacheGivesAwayNoReservedRoom) {
  SKIP_UNLESS_PEERS_WORK();
  allow(200 * kMiB);
  pool.configure({{"huge_pages", "never"}});
  const Peer peer([&](const Peer::Pause& pause) {
    Reservation held(pool, 150 * kMiB);
    EXPECT_TRUE(held.wait(kSurely));
    for (;; pool.empty_cache()) {
      written(150 * kMiB);
      pause();
    }
  });
  for (int round = 0; round < 5; ++round) {
    EXPECT_THROW(Buffer(pool, 100 * kMiB), OutOfMemory);
    peer.start_step();
    std::this_thread::sleep_for(round * 2ms);
    EXPECT_THROW(Buffer(pool, 100 * kMiB), OutOfMemory);
    peer.await();
  }
}

TEST_F(Reserving, ABlockOfAnyThreadDrawsOnNoLaterReservation) {
  Reservation first(pool, 20 * kMiB);
  ASSERT_TRUE(first.wait(0s));
  const Buffer more_than_reserved(pool, 50 * kMiB);
  Reservation second(pool, 50 * kMiB);
  ASSERT_TRUE(second.wait(0s));
  EXPECT_FALSE(Reservation(pool, 10 * kMiB).wait(kAWhile));
}

TEST_F(Reserving, ANestedOneDrawsOnTheOuterOrFailsAtOnce) {
  Reservation outer(pool, 80 * kMiB);
  ASSERT_TRUE(outer.wait(0s));
  Reservation waiter(pool, 60 * kMiB);
  Reservation inner(pool, 50 * kMiB, &outer);
  EXPECT_TRUE(inner.held());
  EXPECT_THROW(Reservation(pool, 40 * kMiB, &outer), OutOfMemory);
  outer.release();
  EXPECT_FALSE(waiter.wait(kAWhile));
  inner.release();
  EXPECT_TRUE(waiter.wait(0s));
}

TEST_F(Reserving, ASizeThatCouldNeverFitIsRefused) {
  EXPECT_THROW(Reservation(pool, 101 * kMiB), OutOfMemory);
  const Buffer live(pool, 30 * kMiB);
  Reservation waiter(pool, 90 * kMiB);
  pool.configure({{"limit", "80MiB"}});
  EXPECT_THROW(static_cast<void>(waiter.wait()), OutOfMemory);
  Pool unbounded;
  EXPECT_THROW(Reservation(unbounded, SIZE_MAX), OutOfMemory);
  EXPECT_TRUE(Reservation(unbounded, kMiB).wait(0s));
}

TEST_F(Reserving, AForkInheritsNone) {
  Reservation all(pool, 100 * kMiB);
  ASSERT_TRUE(all.wait(0s));
  EXPECT_TRUE(in_child([&] { EXPECT_TRUE(Reservation(pool, 100 * kMiB).wait(0s)); }));
}

TEST_F(Job, AReservationKeepsItsRoomFromOtherProcessesUntilItsProcessDies) {
  SKIP_UNLESS_PEERS_WORK();
  allow(200 * kMiB);
  Peer peer([&](const Peer::Pause& pause) {
    Reservation held(pool, 150 * kMiB);
    EXPECT_TRUE(held.wait(kSurely));
    pause();
    const Buffer block = written(140 * kMiB);
    pause();
  });
  EXPECT_THROW(written(100 * kMiB), OutOfMemory);
  peer.step();
  EXPECT_TRUE(Reservation(pool, 30 * kMiB).wait(kSurely));
  Reservation waiter(pool, 100 * kMiB);
  EXPECT_FALSE(waiter.wait(kAWhile));
  peer.kill();
  EXPECT_TRUE(waiter.wait(kSurely));
}

TEST_F(Job, AReservationTakesOtherProcessesCache) {
  SKIP_UNLESS_PEERS_WORK();
  allow(200 * kMiB);
  const Peer peer = holder(150 * kMiB);
  Reservation waiter(pool, 100 * kMiB);
  EXPECT_FALSE(waiter.wait(kAWhile));
  peer.step();
  EXPECT_TRUE(waiter.wait(kSurely));
}

TEST_F(Job, ProcessesQueueInOrderAndAStoppedWaiterLosesItsTurn) {
  SKIP_UNLESS_PEERS_WORK();
  allow(200 * kMiB);
  const Peer holding = holder(120 * kMiB);
  const Peer earlier([&](const Peer::Pause& pause) {
    Reservation large(pool, 150 * kMiB);
    EXPECT_FALSE(large.wait(kAWhile));
    pause();
  });
  Reservation small(pool, 20 * kMiB);
  EXPECT_FALSE(small.wait(10 * kAWhile));
  earlier.stop();
  EXPECT_TRUE(small.wait(kSurely));
}

TEST_F(Job, AWaiterAtItsOwnLimitHoldsUpNoOtherProcess) {
  SKIP_UNLESS_PEERS_WORK();
  allow(200 * kMiB);
  const Peer limited([&](const Peer::Pause& pause) {
    pool.configure({{"limit", "50MiB"}});
    const Buffer live = written(30 * kMiB);
    Reservation waiter(pool, 40 * kMiB);
    EXPECT_FALSE(waiter.wait(kAWhile));
    pause();
  });
  EXPECT_TRUE(Reservation(pool, 100 * kMiB).wait(kSurely));
}

}  // namespace
}  // namespace lowtide::test
