// One budget for several processes.
#include <fcntl.h>
#include <sys/mman.h>

#include <list>

#include "job/fixture.hpp"

namespace lowtide::test {
namespace {

TEST_F(Job, ARefusalNamesWhoHoldsTheBudgetAndADeadProcessGivesItBack) {
  SKIP_UNLESS_PEERS_WORK();
  allow(200 * kMiB);
  Peer peer = holder(150 * kMiB);
  EXPECT_TRUE(mentions(refusal(pool, 100 * kMiB),
                       {"job's budget", "process " + std::to_string(peer.pid())}));
  peer.kill();
  EXPECT_NO_THROW(written(180 * kMiB));
}

TEST_F(Job, WhatIsGrantedCountsOnceBeforeItIsWrittenAndOnceAfter) {
  SKIP_UNLESS_PEERS_WORK();
  allow(200 * kMiB);
  const Peer peer([&](const Peer::Pause& pause) {
    const Buffer held(pool, 120 * kMiB);
    pause();
    std::memset(held.data(), 1, held.size());
    pause();
  });
  EXPECT_THROW(written(100 * kMiB), OutOfMemory);
  peer.step();
  EXPECT_NO_THROW(written(60 * kMiB));
}

TEST_F(Job, ProcessesThatTakeTurnsHandOverTheirCache) {
  SKIP_UNLESS_PEERS_WORK();
  allow(300 * kMiB);  // For one block, and for AddressSanitizer's shadow of it in every peer.
  std::list<Peer> peers;
  for (int count = 0; count < 4; ++count) {
    peers.emplace_back([&](const Peer::Pause& pause) {
      for (;; pause()) written(160 * kMiB);
    });
  }
  for (const Peer& peer : peers) peer.step();
  EXPECT_LE(account().parts.budgeted(), budget);
}

TEST_F(Job, AStoppedProcessKeepsItsCacheAndHangsNobody) {
  SKIP_UNLESS_PEERS_WORK();
  allow(200 * kMiB);
  const Peer peer = holder(150 * kMiB);
  peer.step();
  peer.stop();
  EXPECT_THROW(written(100 * kMiB), OutOfMemory);
  peer.resume();
  EXPECT_TRUE(eventually([&] { return refusal(pool, 100 * kMiB).empty(); }));
}

TEST_F(Job, WhatAStoppedProcessHasJustWrittenCountsOnce) {
  SKIP_UNLESS_PEERS_WORK();
  allow(200 * kMiB);
  const Peer peer = holder(100 * kMiB);
  peer.stop();
  EXPECT_NO_THROW(written(80 * kMiB));
}

TEST_F(Job, GrowthDoesNotHideThatSharedMemoryHasBeenLeftToAChild) {
  SKIP_UNLESS_PEERS_WORK();
  allow(300 * kMiB);
  pool.configure({{"huge_pages", "always"}});
  constexpr std::size_t kSize = 100 * kMiB;
  void* outside = mmap(nullptr, kSize, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
  const Peer child([](const Peer::Pause&) {});
  account();
  munmap(outside, kSize);
  std::list<Buffer> held;
  EXPECT_THROW(for (;;) held.push_back(written(8 * kMiB)), OutOfMemory);
  EXPECT_LE(account().parts.budgeted(), budget + budget / 100);
}

TEST_F(Job, AProcessWithNoDescriptorLeftStillAllocates) {
#ifdef __SANITIZE_ADDRESS__
  GTEST_SKIP() << "UBSan, which that build has too, opens a pipe for each type that it meets";
#endif
  allow(200 * kMiB);
  EXPECT_TRUE(in_child([&] {
    const rlimit none{0, 0};
    setrlimit(RLIMIT_NOFILE, &none);
    EXPECT_NO_THROW(written(20 * kMiB));
  }));
}

TEST_F(Job, CacheThatCouldNotMakeARequestFitStaysWhereItIs) {
  SKIP_UNLESS_PEERS_WORK();
  allow(200 * kMiB);
  const Peer peer([&](const Peer::Pause& pause) {
    const Buffer held = written(120 * kMiB);
    written(20 * kMiB);
    pause();
    EXPECT_EQ(pool.stats().cached.current, 20 * kMiB);
  });
  EXPECT_THROW(written(150 * kMiB), OutOfMemory);
  peer.step();
}

TEST_F(Job, ProcessesThatGrowAtOnceFillTheBudgetAndNoMore) {
  SKIP_UNLESS_PEERS_WORK();
  allow(400 * kMiB);
  std::list<Peer> peers;
  for (std::size_t count = 1; count <= 6; ++count) {
    peers.emplace_back([&, count](const Peer::Pause& pause) {
      std::list<Buffer> held;
      pause();
      EXPECT_THROW(for (;;) held.push_back(written(count * kMiB)), OutOfMemory);
      pause();
    });
  }
  for (const Peer& peer : peers) peer.start_step();
  for (const Peer& peer : peers) peer.await();
  const std::size_t used = account().parts.budgeted();
  EXPECT_LE(used, budget + budget / 100);
  EXPECT_GE(used, budget - budget / 20);
}

TEST_F(Job, PagesThatForksShareCountOnce) {
  SKIP_UNLESS_PEERS_WORK();
  allow(200 * kMiB);
  const Buffer weights = written(120 * kMiB);
  const Peer first = holder(20 * kMiB);
  const Peer second = holder(20 * kMiB);
  EXPECT_NO_THROW(written(20 * kMiB));
  EXPECT_THROW(written(60 * kMiB), OutOfMemory);
}

TEST_F(Job, AnInheritedBlockThatIsFreedIsNoRoomWhileTheParentHasIt) {
  SKIP_UNLESS_PEERS_WORK();
  allow(200 * kMiB);
  Buffer weights = written(150 * kMiB);
  const Peer child([&](const Peer::Pause&) {
    weights.reset();
    EXPECT_THROW(written(150 * kMiB), OutOfMemory);
    EXPECT_NO_THROW(written(30 * kMiB));
  });
}

TEST_F(Job, ALimitLeavesOutWhatCameWithAFork) {
  pool.configure({{"limit", "200MiB"}});
  Buffer weights = written(180 * kMiB);
  EXPECT_TRUE(in_child([&] {
    const Buffer own(pool, 150 * kMiB);
    weights.reset();
    pool.empty_cache();
    EXPECT_THROW(Buffer(pool, 60 * kMiB), OutOfMemory);
  }));
  EXPECT_THROW(Buffer(pool, 30 * kMiB), OutOfMemory);
}

TEST_F(Job, SharedMemoryThatNobodyMapsIsInTheAccountOnce) {
  const std::size_t before = account().parts.shared;
  const int file = memfd_create("batch", 0);
  ASSERT_EQ(posix_fallocate(file, 0, 64 * kMiB), 0);
  void* half = mmap(nullptr, 32 * kMiB, PROT_READ, MAP_SHARED | MAP_POPULATE, file, 0);
  const Peer child([](const Peer::Pause&) {});
  EXPECT_NEAR(account().parts.shared - before, 64 * kMiB, kMiB);
  munmap(half, 32 * kMiB);
  close(file);
}

TEST_F(Job, MemoryThatCannotBeRefusedDrivesOutAllCacheWithOneWarning) {
  SKIP_UNLESS_PEERS_WORK();
  allow(100 * kMiB);
  written(60 * kMiB);
  testing::internal::CaptureStderr();
  const std::vector<char> outside(150 * kMiB, 1);
  EXPECT_TRUE(eventually([&] { return pool.stats().reserved.current == 0; }));
  std::this_thread::sleep_for(std::chrono::milliseconds(400));
  const std::string said = testing::internal::GetCapturedStderr();
  EXPECT_TRUE(mentions(said, {"past its budget"}));
  EXPECT_EQ(std::ranges::count(said, '\n'), 1);
  EXPECT_THROW(written(4 * kMiB), OutOfMemory);
}

TEST_F(Job, ASparseTableLargerThanTheBudgetIsGranted) {
  allow(100 * kMiB);
  pool.deallocate(pool.allocate(budget + kGiB, {.zeroed = true}));
  EXPECT_THROW(Buffer(pool, budget + kGiB), OutOfMemory);
}

TEST_F(Job, TheAccountKeepsTheFiguresOfAKilledProcess) {
  SKIP_UNLESS_PEERS_WORK();
  allow(400 * kMiB);
  Peer peer = holder(100 * kMiB);
  const int pid = peer.pid();
  EXPECT_NEAR(account().parts.tensors, 100 * kMiB, 2 * kMiB);
  peer.kill();
  const Account after = account();
  const auto row = std::ranges::find(after.processes, pid, &ProcessAccount::pid);
  ASSERT_NE(row, after.processes.end());
  EXPECT_FALSE(row->running);
  EXPECT_GE(row->peak, 100 * kMiB);
  EXPECT_EQ(row->pools.at(0).peak_allocated, 100 * kMiB);
  EXPECT_GE(after.peak.tensors, 100 * kMiB);
  EXPECT_EQ(after.parts.tensors, 0U);
}

// For ThreadSanitizer: requests, the watcher and readers of the account, all at once.
TEST_F(Job, ThreadsOfSeveralPoolsShareABudget) {
  allow(300 * kMiB);
  std::vector<std::jthread> threads;
  for (std::size_t seed = 1; seed <= 3; ++seed) {
    threads.emplace_back([seed] {
      Pool own;
      for (std::size_t round = 0; round < 30; ++round) {
        Reservation reservation(own, 16 * kMiB);
        ASSERT_TRUE(reservation.wait());
        const Buffer block(own, (1 + seed * round % 12) * kMiB);
        if (round % 10 == 0) own.empty_cache();
      }
    });
  }
  for (int round = 0; round < 3; ++round) EXPECT_EQ(account().budget, budget);
}

}  // namespace
}  // namespace lowtide::test
