#include "backend/host/linux_budget.hpp"
#include "backend/host/linux_files.hpp"

#include <gtest/gtest.h>
#include <sys/resource.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>

#include "backend/host/host_backend.hpp"
#include "base/text.hpp"
#include "support/process.hpp"

namespace lowtide::host {
namespace {

/// A group's figures, in MiB. A limit of 0 is none.
struct Group {
  std::size_t limit = 0;
  std::size_t charged = 0;
  std::size_t cache = 0;
  std::size_t shmem = 0;
};

constexpr std::size_t kRam = 16'000;

/// A folder that holds what /proc and /sys/fs/cgroup would. It starts as a version 2 system.
class BudgetTest : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_NE(mkdtemp(root_.data()), nullptr);
    machine(0);
    write("proc/self/cgroup", "0::/pod/job\n");
    write("proc/self/mountinfo",
          "22 1 8:1 / / rw shared:1 - ext4 /dev/sda1 rw\n"
          "30 22 0:26 / /sys/fs/cgroup rw shared:4 master:1 - cgroup2 cgroup2 rw,nsdelegate\n");
  }
  void TearDown() override { std::filesystem::remove_all(root_); }

  void write(const std::string& file, const std::string& text) {
    const std::filesystem::path path = root_ + '/' + file;
    std::filesystem::create_directories(path.parent_path());
    std::ofstream(path) << text;
  }
  void write_mib(const std::string& file, std::size_t mib) {
    write("sys/fs/cgroup/" + file, concat(mib * kMiB, '\n'));
  }

  void machine(std::size_t free_swap) {
    write("proc/meminfo", concat("MemTotal:   ", kRam * 1024,
                                 " kB\nMemFree:   100 kB\nMemAvailable:   ", (kRam - 3000) * 1024,
                                 " kB\nSwapFree:   ", free_swap * 1024, " kB\n"));
  }

  void version2(const std::string& name, Group group) {
    write("sys/fs/cgroup/" + name + "/memory.max",
          group.limit == 0 ? "max\n" : concat(group.limit * kMiB, '\n'));
    write_mib(name + "/memory.current", group.charged);
    write("sys/fs/cgroup/" + name + "/memory.stat",
          concat("file ", (group.cache + group.shmem) * kMiB, "\nshmem ", group.shmem * kMiB,
                 "\ninactive_file ", group.cache * kMiB / 4, "\nactive_file ",
                 group.cache * kMiB / 4 * 3, '\n'));
  }

  void version1(const std::string& name, Group group, const std::string& more_stat = "") {
    constexpr std::size_t kNoLimit = 9'223'372'036'854'771'712;
    const std::string folder = "sys/fs/cgroup/memory/" + name;
    write(folder + "/memory.limit_in_bytes",
          concat(group.limit == 0 ? kNoLimit : group.limit * kMiB, '\n'));
    write_mib("memory/" + name + "/memory.usage_in_bytes", group.charged);
    write(folder + "/memory.stat",
          concat("inactive_file 0\nactive_file 0\n", more_stat, "total_cache ",
                 (group.cache + group.shmem) * kMiB, "\ntotal_inactive_file ",
                 group.cache * kMiB / 4, "\ntotal_active_file ", group.cache * kMiB / 4 * 3, '\n'));
  }

  void hybrid(const std::string& mounted = "/") {
    write("proc/self/cgroup", "5:cpu,cpuacct:/other\n4:hugetlb,memory:/pod/job\n0::/other\n");
    write("proc/self/mountinfo",
          "37 36 0:33 / /sys/fs/cgroup/cpu rw - cgroup cgroup rw,cpu,cpuacct\n"
          "46 36 0:42 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw\n"
          "40 36 0:36 " +
              mounted + " /sys/fs/cgroup/memory rw - cgroup cgroup rw,hugetlb,memory\n");
  }

  static std::string summary(const Budget& budget) {
    const std::size_t dies_at = budget.ceiling + budget.margin;
    return concat(budget.used / kMiB, " of ", budget.capacity / kMiB,
                  budget.ceiling == SIZE_MAX ? "" : concat(", dies at ", dies_at / kMiB));
  }
  [[nodiscard]] std::string read() const { return summary(LinuxBudget(root_).read()); }
  [[nodiscard]] Budget reading() const { return LinuxBudget(root_).read(); }
  [[nodiscard]] const std::string& root() const { return root_; }

 private:
  std::string root_ = testing::TempDir() + "lowtide-budget-XXXXXX";
};

TEST_F(BudgetTest, WithoutALimitTheMachineDecidesAndNothingIsRefused) {
  version2("pod/job", {.charged = 100});
  version2("pod", {.limit = 2 * kRam, .charged = 100});
  EXPECT_EQ(read(), "3000 of 16000");
  EXPECT_EQ(LinuxBudget(root()).read().source, "the machine's RAM");
}

TEST_F(BudgetTest, ASiblingsUseCountsAndWarmCacheDoesNot) {
  version2("pod/job", {.limit = 600, .charged = 400, .cache = 300});
  version2("pod", {.limit = 1000, .charged = 950, .cache = 300, .shmem = 50});
  EXPECT_EQ(read(), "650 of 1000, dies at 1000");
  EXPECT_EQ(LinuxBudget(root()).read().source, "the memory limit of cgroup /pod");
}

TEST_F(BudgetTest, AddsUpWhatTheGroupsOtherProcessesOffer) {
  version2("pod", {.limit = 1000, .charged = 900});
  write("sys/fs/cgroup/pod/memory.stat",
        concat("file 0\nactive_file 0\ninactive_file ", 500 * kMiB));
  const int self = getpid();
  write("sys/fs/cgroup/pod/job/cgroup.procs", concat(self, '\n', self + 1, '\n', self + 1, '\n'));
  write("sys/fs/cgroup/pod/other/cgroup.procs", concat(self + 2, "\n0\n"));
  write("sys/fs/cgroup/elsewhere/cgroup.procs", concat(self + 3, '\n'));
  for (int process = self; process < self + 4; ++process) {
    write(concat("proc/", process, "/smaps_rollup"), "Rss:  9999 kB\nLazyFree:   2048 kB\n");
  }
  EXPECT_EQ(reading().offered_at_most, 500 * kMiB);
  EXPECT_EQ(reading().count_offered_by_others({}), 4 * kMiB);
}

TEST_F(BudgetTest, FollowsLimitsThatChange) {
  const LinuxBudget budget(root());
  version2("pod", {.limit = 1000, .charged = 100});
  EXPECT_EQ(summary(budget.read()), "100 of 1000, dies at 1000");
  version2("pod/job", {.limit = 200, .charged = 100});
  EXPECT_EQ(summary(budget.read()), "100 of 200, dies at 200");
  version2("pod", {});
  version2("pod/job", {});
  EXPECT_EQ(summary(budget.read()), "3000 of 16000");
}

TEST_F(BudgetTest, TheCeilingHasOnlySwapThatCanBeUsed) {
  version2("pod/job", {.limit = 1000, .charged = 100});
  write_mib("pod/job/memory.swap.max", 500);
  EXPECT_EQ(read(), "100 of 1000, dies at 1000");
  machine(300);
  EXPECT_EQ(read(), "100 of 1000, dies at 1300");
  write_mib("pod/memory.swap.max", 250);
  write_mib("pod/memory.swap.current", 50);
  EXPECT_EQ(read(), "100 of 1000, dies at 1200");
  write("proc/sys/vm/swappiness", "0\n");
  EXPECT_EQ(read(), "100 of 1000, dies at 1000");
}

TEST_F(BudgetTest, Version1OnAHybridSystem) {
  hybrid();
  version1("", {.charged = 3000});
  version1("pod/job", {.charged = 400, .cache = 300});
  version1("pod", {.limit = 1000, .charged = 950, .cache = 300, .shmem = 50});
  EXPECT_EQ(read(), "650 of 1000, dies at 1000");
  write("sys/fs/cgroup/memory/pod/memory.use_hierarchy", "0\n");
  EXPECT_EQ(read(), "3000 of 16000");
}

TEST_F(BudgetTest, Version1LimitsMemoryAndSwapTogether) {
  hybrid();
  machine(5000);
  version1("pod/job", {.limit = 600, .charged = 200, .cache = 100});
  EXPECT_EQ(read(), "100 of 600, dies at 5600");
  version1("pod", {.limit = 1000, .charged = 200, .cache = 100});
  write_mib("memory/pod/memory.memsw.limit_in_bytes", 1200);
  write_mib("memory/pod/memory.memsw.usage_in_bytes", 250);
  EXPECT_EQ(read(), "100 of 600, dies at 1150");
  write("sys/fs/cgroup/memory/pod/job/memory.swappiness", "0\n");
  EXPECT_EQ(read(), "100 of 600, dies at 600");
}

TEST_F(BudgetTest, Version1BindMountedAsInDocker) {
  hybrid("/pod/job");
  version1("", {.limit = 500, .charged = 100});
  EXPECT_EQ(read(), "100 of 500, dies at 500");
  version1("", {.charged = 100}, concat("hierarchical_memory_limit ", 700 * kMiB, '\n'));
  EXPECT_EQ(read(), "100 of 700, dies at 700");
  hybrid("/pod/jo");
  EXPECT_EQ(read(), "3000 of 16000");
}

TEST_F(BudgetTest, Version1KernelCachesAreNotUse) {
  hybrid();
  version1("pod/job", {.limit = 1024, .charged = 900}, concat("total_rss ", 200 * kMiB, '\n'));
  write_mib("memory/pod/job/memory.kmem.usage_in_bytes", 700);
  EXPECT_EQ(read(), "200 of 1024, dies at 1024");
  // The group cannot have more of them than the machine has.
  write("proc/meminfo", "MemTotal: 16000000 kB\nSwapFree: 0 kB\nSReclaimable: 102400 kB\n");
  EXPECT_EQ(read(), "800 of 1024, dies at 1024");
}

TEST_F(BudgetTest, WithoutStatisticsAllThatIsChargedIsPressureButNoCauseToRefuse) {
  hybrid();
  version1("pod/job", {.limit = 1024, .charged = 990});
  std::filesystem::remove(root() + "/sys/fs/cgroup/memory/pod/job/memory.stat");
  EXPECT_EQ(read(), "990 of 1024");
  EXPECT_EQ(reading().headroom, 34 * kMiB);
}

TEST_F(BudgetTest, OfferedPagesOnTheFileListsAndLockedFilesAreUse) {
  version2("pod/job", {.limit = 256, .charged = 200});
  const auto stat = [&](std::size_t file, std::size_t listed) {
    write("sys/fs/cgroup/pod/job/memory.stat",
          concat("file ", file * kMiB, "\nactive_file 0\ninactive_file ", listed * kMiB, '\n'));
  };
  stat(20, 199);
  EXPECT_EQ(read(), "180 of 256, dies at 256");
  stat(120, 20);
  EXPECT_EQ(read(), "180 of 256, dies at 256");

  version2("pod/job", {});
  write("proc/meminfo",
        "MemTotal: 1024000 kB\nMemAvailable: 921600 kB\nCached: 204800 kB\nShmem: 102400 kB\n"
        "Active(file): 102400 kB\nInactive(file): 512000 kB\n");
  EXPECT_EQ(read(), "600 of 1000");
}

TEST_F(BudgetTest, MemoryHighAndAFullMachineStrainButRefuseNothing) {
  version2("pod/job", {.charged = 1200});
  write_mib("pod/job/memory.high", 1024);
  EXPECT_EQ(read(), "3000 of 16000");
  EXPECT_LT(reading().strained_above, reading().used - 176 * kMiB);
  EXPECT_EQ(reading().headroom, 0U);

  write("sys/fs/cgroup/pod/job/memory.high", "max\n");
  version2("pod/job", {.limit = 8000, .charged = 1200});
  EXPECT_GT(reading().strained_above, 8000 * kMiB);
  write("proc/meminfo", "MemTotal: 16000000 kB\nMemAvailable: 102400 kB\nSwapFree: 0 kB\n");
  EXPECT_EQ(read(), "1200 of 8000, dies at 8000");
  EXPECT_LT(reading().strained_above, reading().used);
  EXPECT_EQ(reading().headroom, 100 * kMiB);
}

TEST_F(BudgetTest, TheMarginFollowsItsCausesAndStaysWithinItsPromise) {
  write("proc/meminfo", "MemTotal: 1000000000 kB\nSwapFree: 0 kB\n");
  const auto margin = [&](std::size_t limit, std::size_t used, std::size_t code, std::size_t slab) {
    version2("pod/job", {.limit = limit, .charged = used + code + slab});
    write("sys/fs/cgroup/pod/job/memory.stat",
          concat("active_file 0\ninactive_file ", code * kMiB, "\nfile_mapped ", code * kMiB,
                 "\nslab_reclaimable ", slab * kMiB, '\n'));
    return reading().margin / kMiB;
  };
  constexpr std::size_t kLarge = 512 * 1024;
  EXPECT_EQ(margin(kLarge, kLarge, 0, 0), 16U);
  EXPECT_EQ(margin(kLarge, kLarge, 100, 0), 100U);
  EXPECT_EQ(margin(kLarge, kLarge, 5000, 0), 256U);
  EXPECT_EQ(margin(kLarge, kLarge, 0, 400), 116U);
  EXPECT_EQ(margin(kLarge, kLarge / 2, 0, 0), 16U + 512U);
  for (std::size_t limit = 32; limit <= kLarge; limit *= 2) {
    const std::size_t most = std::min(std::max<std::size_t>(limit / 50, 32), limit / 4);
    EXPECT_LT(margin(limit, 0, limit / 2, limit / 2), most) << limit;
  }
}

TEST_F(BudgetTest, FindsTheGroupOnceDescriptorsReturn) {
  version2("pod", {.limit = 500, .charged = 100});
  // UBSan opens a pipe the first time that it checks a type, so it must meet these beforehand.
  EXPECT_TRUE(std::string_view(CannotReadNow("a file").what()).starts_with("cannot read a file"));
  EXPECT_GT(native_system()->facts().base_page, 0U);
  EXPECT_TRUE(test::in_child([&] {
    rlimit limit{};
    getrlimit(RLIMIT_NOFILE, &limit);
    const rlimit none{0, limit.rlim_max};
    setrlimit(RLIMIT_NOFILE, &none);
    const LinuxBudget budget(root());
    const Budget without = budget.read();
    const auto system = native_system();
    const SystemFacts cautious = system->facts();
    setrlimit(RLIMIT_NOFILE, &limit);
    EXPECT_TRUE(without.unreadable);
    EXPECT_FALSE(cautious.can_move);
    EXPECT_EQ(summary(budget.read()), "100 of 500, dies at 500");
    EXPECT_EQ(system->facts().huge_page, native_system()->facts().huge_page);
    EXPECT_EQ(system->facts().can_move, native_system()->facts().can_move);
  }));
}

TEST_F(BudgetTest, Namespaces) {
  version2("", {.limit = 500, .charged = 100});
  write("proc/self/cgroup", "0::/\n");
  EXPECT_EQ(read(), "100 of 500, dies at 500");
  write("proc/self/cgroup", "0::/../elsewhere\n");
  EXPECT_EQ(read(), "3000 of 16000");
  write("proc/self/cgroup", "0::/\n");
  write("proc/self/mountinfo", "30 22 0:26 /../.. /sys/fs/cgroup rw - cgroup2 none rw\n");
  EXPECT_EQ(read(), "100 of 500, dies at 500");
}

TEST_F(BudgetTest, UsesTheMountThatShowsMostAncestors) {
  write("proc/self/cgroup", "0::/my pod/job:1\n");
  write("proc/self/mountinfo",
        "30 22 0:26 /my\\040pod/job:1 /sys/fs/cgroup/a rw - cgroup2 none rw\n"
        "31 22 0:26 / /sys/fs/cgroup/b\\040c rw - cgroup2 none rw\n"
        "32 31 0:26 /my\\040pod /sys/fs/cgroup/b\\040c rw - cgroup2 none rw\n");
  version2("b c", {.limit = 500, .charged = 100});
  EXPECT_EQ(LinuxBudget(root()).read().source, "the memory limit of cgroup /my pod");
}

TEST_F(BudgetTest, WithoutMountinfoLooksInTheUsualPlace) {
  std::filesystem::remove(root() + "/proc/self/mountinfo");
  version2("pod", {.limit = 500, .charged = 100});
  EXPECT_EQ(read(), "100 of 500, dies at 500");
}

TEST_F(BudgetTest, GarbledFilesNeverLeadToARefusal) {
  for (const char* file : {"sys/fs/cgroup/pod/memory.max", "sys/fs/cgroup/pod/memory.current",
                           "sys/fs/cgroup/pod/memory.stat", "proc/meminfo"}) {
    for (const char* text :
         {"", "\n", "-5", "12x", "99999999999999999999999", "kB", "active_file"}) {
      machine(0);
      version2("pod", {.limit = 100, .charged = 90, .cache = 80});
      write(file, text);
      const Budget budget = LinuxBudget(root()).read();
      EXPECT_EQ(budget.ceiling, SIZE_MAX) << file << ": " << text;
      EXPECT_LT(budget.used, budget.capacity / 2) << file << ": " << text;
    }
  }
}

TEST_F(BudgetTest, GarbledPathsLeaveTheMachine) {
  for (const char* file : {"proc/self/mountinfo", "proc/self/cgroup"}) {
    for (const char* text :
         {"::", "0::", "0:://", "- - -", "1 2 3 x\\ \\9 - cgroup2", "1 2 3  /x - cgroup2"}) {
      write(file, text);
      EXPECT_EQ(read(), "3000 of 16000") << file << ": " << text;
    }
  }
  const Budget nothing = LinuxBudget(root() + "/missing").read();
  EXPECT_GT(nothing.capacity, 0U);
  EXPECT_EQ(nothing.used, 0U);
}

TEST_F(BudgetTest, HostBackEndsShareABudgetAndHonourTheVariable) {
  version2("pod", {.limit = 500, .charged = 100});
  setenv("LOWTIDE_SYSTEM_ROOT", root().c_str(), 1);
  HostBackend moved;
  unsetenv("LOWTIDE_SYSTEM_ROOT");
  HostBackend real;
  EXPECT_EQ(summary(moved.budget()), "100 of 500, dies at 500");
  EXPECT_GT(real.budget().used, 0U);
  EXPECT_NE(real.traits().budget_key, nullptr);
  EXPECT_EQ(real.traits().budget_key, moved.traits().budget_key);
}

TEST_F(BudgetTest, KeepsNoDescriptorOpen) {
  const auto open_files = [] {
    return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
  };
  version2("pod", {.limit = 500, .charged = 100});
  const auto before = open_files();
  const LinuxBudget budget(root());
  EXPECT_EQ(budget.read().capacity, 500 * kMiB);
  EXPECT_EQ(open_files(), before);
}

}  // namespace
}  // namespace lowtide::host
