#include <gtest/gtest.h>

#include <cstring>
#include <filesystem>

#include "job/peer.hpp"
#include "live/lease.hpp"
#include "lowtide/leaks.hpp"
#include "lowtide/live.hpp"
#include "lowtide/lowtide.hpp"
#include "pool/pool_core.hpp"

namespace lowtide::test {
namespace {

using namespace std::chrono_literals;

ProcessView view_of(int pid) {
  for (const JobView& job : Viewer({.job_of = pid}).look()) {
    for (const ProcessView& process : job.processes) {
      if (process.pid == pid) return process;
    }
  }
  return {};
}

bool has_warm_path(Pool& pool) {
  const Buffer neighbour(pool, 64);  // The collector could take an empty slab at any moment.
  const Address block = PoolCore::of(pool).allocate_warm(64);
  pool.deallocate(to_pointer(block));
  return block != 0;
}

TEST(Viewer, ShowsAProcessAndKeepsItsFiguresWhenItIsStopped) {
  SKIP_UNLESS_PEERS_WORK();
  const Peer peer([](const Peer::Pause& pause) {
    Pool pool(Settings{{"limit", "64MiB"}});
    const Buffer held(pool, 8 * kMiB);
    std::memset(held.data(), 1, held.size());
    const OpenStage train("train", nullptr);
    const OpenStage forward("forward", &train);
    OpenStage("closed", &forward).close();
    show_process();
    pause();
  });
  for (const bool stopped : {false, true}) {
    if (stopped) peer.stop();
    const ProcessView seen = view_of(peer.pid());
    EXPECT_EQ(seen.stopped, stopped);
    EXPECT_EQ(seen.stage, "train/forward");
    EXPECT_EQ(seen.parts.tensors, 8 * kMiB);
    ASSERT_EQ(seen.devices.size(), 1U);
    EXPECT_EQ(seen.devices[0].allocated, 8 * kMiB);
    EXPECT_EQ(seen.devices[0].limit, 64 * kMiB);
  }
}

// Closing any descriptor of a board would drop the lock that says that the member lives.
TEST(Viewer, InAMemberLeavesItOnItsBoard) {
  SKIP_UNLESS_PEERS_WORK();
  const Peer peer([](const Peer::Pause& pause) {
    const Pool pool;
    show_process();
    EXPECT_EQ(view_of(getpid()).devices.size(), 1U);
    pause();
  });
  EXPECT_EQ(view_of(peer.pid()).devices.size(), 1U);
}

TEST(Viewer, PutsAProcessInItsInnermostJobEvenBeforeItHasAPool) {
  SKIP_UNLESS_PEERS_WORK();
  const Peer outer([](const Peer::Pause& pause) {
    const Pool pool(Settings{{"budget", "8GiB"}});
    const Peer inner([](const Peer::Pause& inner_pause) {
      begin_job();
      announce_job();
      inner_pause();
    });
    const std::vector<JobView> own = Viewer({.job_of = getpid()}).look();
    ASSERT_EQ(own.size(), 1U);
    EXPECT_EQ(own[0].budget, 8 * kGiB);
    EXPECT_EQ(own[0].processes.size(), 1U);
    EXPECT_EQ(Viewer({.job_of = inner.pid()}).look().at(0).root, inner.pid());
    pause();
  });
}

TEST(Viewer, SkipsABoardThatIsCutShortOrOpenToOthers) {
  SKIP_UNLESS_PEERS_WORK();
  const Peer peer([](const Peer::Pause& pause) {
    Pool pool(Settings{{"budget", "8GiB"}});
    const Buffer held(pool, kMiB);
    show_process();
    pause();
  });
  peer.stop();
  const live::Roster roster = live::Roster::read();
  const std::string path =
      roster.boards
          .at(roster.processes.at(job::read_process(peer.pid()).value_or(job::Process{}).id).board)
          .path;
  std::filesystem::resize_file(path, 100);
  EXPECT_TRUE(view_of(peer.pid()).devices.empty());
  std::filesystem::permissions(path, std::filesystem::perms::all);
  EXPECT_EQ(view_of(peer.pid()).pid, 0);
  std::filesystem::remove(path);
}

TEST(LeakSearch, LeavesNeitherTheProcessNorItsForksOffTheWarmPathEvenIfKilled) {
  SKIP_UNLESS_PEERS_WORK();
  const Peer job([](const Peer::Pause& pause) {
    Pool pool;
    show_process();
    EXPECT_TRUE(has_warm_path(pool));
    for (int search = 0; search < 2; ++search) {
      pause();
      EXPECT_TRUE(eventually([&] { return !has_warm_path(pool); }));
      const Peer child([&](const Peer::Pause&) { EXPECT_TRUE(has_warm_path(pool)); });
      pause();
      EXPECT_TRUE(eventually([&] { return has_warm_path(pool); }));
    }
  });
  {
    const LeakSearch search(job.pid(), 60s);
    job.step();
  }
  job.step();

  Peer searcher([&](const Peer::Pause& pause) {
    LeakSearch search(job.pid(), 6s);
    pause();
    while (search.step()) continue;
  });
  searcher.start_step();
  job.step();
  EXPECT_THROW(LeakSearch(job.pid(), 1s), InvalidArgument);
  searcher.kill();
  job.step();
}

}  // namespace
}  // namespace lowtide::test
