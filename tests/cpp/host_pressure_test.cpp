// Pressure on real host memory: in a container made of files, and with the background thread.
#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>
#include <thread>

#include "backend/host/host_backend.hpp"
#include "backend/host/linux_budget.hpp"
#include "support/process.hpp"
#include "support/sim_pool.hpp"

namespace lowtide::test {
namespace {

using namespace std::chrono_literals;

/// A job whose parent group is limited to 400 MiB, with all that is spare full of page cache.
class Container : public testing::Test {
 protected:
  static constexpr std::size_t kLimit = 400 * kMiB;

  void SetUp() override {
    ASSERT_NE(mkdtemp(root_.data()), nullptr);
    write("proc/meminfo", "MemTotal: 16000000 kB\nMemAvailable: 12000000 kB\nSwapFree: 0 kB\n");
    write("proc/self/cgroup", "0::/pod/job\n");
    write("proc/self/mountinfo", "30 22 0:26 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw\n");
    write("sys/fs/cgroup/pod/job/memory.max", "max\n");
    write("sys/fs/cgroup/pod/memory.max", concat(kLimit, '\n'));
    write("sys/fs/cgroup/pod/memory.current", concat(kLimit, '\n'));
    const auto read = [budget = host::LinuxBudget(root_)] { return budget.read(); };
    pool = std::make_unique<Pool>(
        std::make_unique<PoolCore>(std::make_unique<host::HostBackend>(host::native_system(), read),
                                   Settings{}, [this] { return now_; }));
  }
  void TearDown() override { std::filesystem::remove_all(root_); }

  /// A little later, the kernel has charged the pool's memory and a sibling's.
  void charge(std::size_t sibling) { charge_in_all(sibling + pool->stats().reserved.current); }
  void charge_in_all(std::size_t used) {
    now_ += 100ms;
    const std::size_t cache = excess(kLimit, used);
    write("sys/fs/cgroup/pod/memory.stat", concat("inactive_file 0\nactive_file ", cache, '\n'));
  }

  std::unique_ptr<Pool> pool;

 private:
  void write(const std::string& file, const std::string& text) {
    const std::filesystem::path path = root_ + '/' + file;
    std::filesystem::create_directories(path.parent_path());
    std::ofstream(path) << text;
  }

  std::string root_ = testing::TempDir() + "lowtide-container-XXXXXX";
  Time now_;
};

TEST_F(Container, BlocksPileUpToAnErrorThatIsNeitherEarlyNorLate) {
  constexpr std::size_t kSibling = 180 * kMiB;  // That leaves the pool half, and the margin.
  std::vector<Buffer> pile;
  for (int count = 0; count < 10; ++count) {
    charge(kSibling);
    pile.push_back(touched(*pool, 20 * kMiB));
  }
  charge(kSibling);
  EXPECT_TRUE(mentions(refusal(*pool, 20 * kMiB),
                       {"cpu is out of memory.", "400.00 MiB (the memory limit of cgroup /pod)",
                        "less a margin of 16.", "200.00 MiB allocated to live tensors",
                        "in other processes", "give the container more", "high_watermark=off"}));
  charge(0);
  EXPECT_EQ(refusal(*pool, 20 * kMiB), "");
}

TEST(HostPressure, AWarningFromTheSystemReleasesIdleCacheAndRefusesNothing) {
  Budget budget{.capacity = 16 * kGiB, .used = kGiB};
  Time now;
  Pool pool(std::make_unique<PoolCore>(
      std::make_unique<host::HostBackend>(host::native_system(), [&] { return budget; }),
      Settings{{"idle_release", "off"}}, [&] { return now; }));
  const auto collect_later = [&] {
    now += 2s;
    return pool.collect();
  };
  Buffer(pool, 64 * kMiB).reset();
  EXPECT_EQ(collect_later() + collect_later(), 0U);

  budget.strained_above = 0;
  EXPECT_EQ(collect_later(), 64 * kMiB);
  EXPECT_TRUE(pool.usage().under_pressure);
  EXPECT_EQ(refusal(pool, 128 * kMiB), "");
}

TEST_F(Container, CacheThatIsNotInMemoryDoesNotPassForRoom) {
  const auto leave_untouched_cache = [&] {
    charge_in_all(100 * kMiB);
    Buffer(*pool, 200 * kMiB).reset();
    charge_in_all(100 * kMiB);
  };
  leave_untouched_cache();
  EXPECT_TRUE(mentions(refusal(*pool, 350 * kMiB), {"400.00 MiB"}));
  leave_untouched_cache();
  EXPECT_EQ(refusal(*pool, 280 * kMiB), "");
}

TEST_F(Container, IdleCacheGivesWayToABusyNeighbour) {
  charge(0);
  Buffer(*pool, 300 * kMiB).reset();
  charge(30 * kMiB);
  EXPECT_EQ(pool->collect(), 0U);
  for (std::size_t sibling = 80 * kMiB; sibling < 340 * kMiB; sibling += 40 * kMiB) {
    charge(sibling);
    pool->collect();
    EXPECT_EQ(pool->stats().reserved.current, 340 * kMiB - sibling);
  }
}

TEST(HostLimit, ScatteredFreeMemoryIsEnoughForOneLargeBlock) {
  Pool pool(Settings{{"limit", "160MiB"}});
  auto blocks = blocks_of(pool, 60, 2 * kMiB);
  for (std::size_t index = 0; index < blocks.size(); ++index) {
    index % 12 == 0 ? stamp(range_of(blocks[index]), 7) : blocks[index].reset();
  }
  EXPECT_EQ(refusal(pool, 110 * kMiB), "");
  EXPECT_LE(pool.stats().reserved.peak, 160 * kMiB);
  EXPECT_TRUE(has_stamp(range_of(blocks[24]), 7));
}

/// Polls for far longer than the background thread needs on a busy machine.
bool empties_by_itself(const Pool& pool) {
  for (int polls = 0; polls < 2000 && pool.stats().reserved.current > 0; ++polls) {
    std::this_thread::sleep_for(10ms);
  }
  return pool.stats().reserved.current == 0;
}

void one_huge_request_then_silence(Pool& pool) {
  const Growth growth;
  touched(pool, 64 * kMiB);
  EXPECT_TRUE(empties_by_itself(pool));
  EXPECT_LT(growth.bytes(), 32 * kMiB);
}

TEST(BackgroundThread, ReleasesIdleMemoryAlsoInTheChildOfAFork) {
  Pool pool(Settings{{"idle_release", "0.05"}});
  one_huge_request_then_silence(pool);
#ifndef __SANITIZE_THREAD__  // It forbids new threads in the child of a threaded process.
  EXPECT_TRUE(in_child([&] { one_huge_request_then_silence(pool); }));
#endif
}

TEST(BackgroundThread, APoolOutlivesTheCallbackThatItIsRunning) {
  std::atomic<int> stage = 0;
  auto pool = std::make_unique<Pool>(Settings{{"idle_release", "0.05"}});
  PoolCore::of(*pool).subscribe(Event::kReleased, [&, &alive = *pool](const Notice&) {
    stage = 1;
    std::this_thread::sleep_for(20ms);
    stage = alive.stats().reserved.current == 0 ? 2 : 3;
  });
  Buffer(*pool, 2 * kMiB).reset();
  ASSERT_TRUE(empties_by_itself(*pool));
  pool.reset();
  EXPECT_EQ(stage, 2);
}

}  // namespace
}  // namespace lowtide::test
