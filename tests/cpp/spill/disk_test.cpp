#include <fcntl.h>
#include <sys/mman.h>

#include <algorithm>
#include <deque>
#include <filesystem>
#include <random>
#include <span>
#include <thread>

#include "job/peer.hpp"
#include "spill/disk_level.hpp"
#include "spill/forecast.hpp"
#include "support/eventually.hpp"
#include "support/saved.hpp"

namespace lowtide::test {
namespace {

constexpr std::size_t kSize = 2 * kMiB + 200;

std::span<std::uint64_t> words_of(const Tensor& tensor) {
  return {static_cast<std::uint64_t*>(tensor->data), tensor->size / sizeof(std::uint64_t)};
}

Tensor numbered(std::uint64_t first, std::size_t size = kSize) {
  Tensor tensor(size);
  for (std::uint64_t& word : words_of(tensor)) word = first++;
  return tensor;
}

bool is_numbered(const Tensor& tensor, std::uint64_t first) {
  return std::ranges::all_of(words_of(tensor), [&](std::uint64_t word) { return word == first++; });
}

struct Spill : testing::Test {
  Spill() { pool.configure({{"limit", "16MiB"}}); }
  ~Spill() override {
    saved.clear();
    // A write that is under way keeps its memory until it ends.
    EXPECT_TRUE(eventually([&] { return pool.stats().allocated.current == 0; }));
    pool.configure({{"limit", "none"}});
  }

  void forward(std::size_t count) {
    for (std::size_t index = 0; index < count; ++index) saved.emplace_back(numbered(saved.size()));
  }
  void backward() {
    for (; !saved.empty(); saved.pop_back()) {
      EXPECT_TRUE(is_numbered(saved.back().use(), saved.size() - 1));
    }
  }

  /// The path through which this process can reach its spill file, or "".
  [[nodiscard]] std::string file() const {
    for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
      std::error_code closed;
      const std::string target = std::filesystem::read_symlink(entry, closed);
      if (target.starts_with(folder) && target.ends_with("(deleted)")) return entry.path();
    }
    return "";
  }

  const std::string folder = enable_spilling("");
  Pool& pool = shared_pool();
  const std::uint64_t spilled_before = pool.stats().spilled;
  std::deque<Saved> saved;
};

TEST_F(Spill, WritesNothingWhileAllFits) {
  forward(5);
  backward();
  EXPECT_EQ(pool.stats().spilled, spilled_before);
}

TEST_F(Spill, FitsStepAfterStepInOneFileThatDoesNotGrow) {
  for (int step = 0; step < 5; ++step) {
    forward(20);
    backward();
    EXPECT_LE(std::filesystem::file_size(file()), 20 * (kSize + 8 * kKiB));
  }
  EXPECT_LE(pool.stats().reserved.peak, 16 * kMiB);
  EXPECT_EQ(std::filesystem::hard_link_count(file()), 0U);
}

TEST_F(Spill, LeavesWhatTheProgramRefersToAndWritesAgainWhatItHasUsed) {
  std::optional<Tensor> kept = numbered(0);
  saved.emplace_back(*kept);
  forward(10);
  EXPECT_TRUE(is_numbered(*kept, 0));
  kept.reset();
  forward(10);
  ++words_of(saved.front().use())[9000];
  forward(10);
  EXPECT_EQ(words_of(saved.front().use())[9000]--, 9001U);
}

TEST_F(Spill, IsNotTriedForARequestThatCanNeverFit) {
  forward(5);
  EXPECT_THROW(Tensor(17 * kMiB), OutOfMemory);
  EXPECT_EQ(pool.stats().spilled, spilled_before);
}

TEST_F(Spill, ToAFullDiskIsARefusalThatNamesIt) {
  rlimit before{};
  getrlimit(RLIMIT_FSIZE, &before);
  const rlimit small{5 * kMiB, before.rlim_max};
  setrlimit(RLIMIT_FSIZE, &small);
  try {
    forward(20);
    ADD_FAILURE();
  } catch (const OutOfMemory& error) {
    EXPECT_NE(std::string(error.what()).find(folder + " is full"), std::string::npos);
  }
  backward();
  EXPECT_EQ(std::filesystem::file_size(file()), 0U);
  setrlimit(RLIMIT_FSIZE, &before);
  forward(20);
  backward();
}

TEST_F(Spill, ThatIsLostIsAnErrorAndTheNextStepRuns) {
  for (const bool leaves_a_hole : {false, true}) {
    forward(20);
    const std::string path = file();
    std::filesystem::resize_file(path, 0);
    if (leaves_a_hole) std::filesystem::resize_file(path, 100 * kMiB);
    EXPECT_THROW(static_cast<void>(saved.front().use()), std::runtime_error);
    saved.clear();
  }
  forward(20);
  backward();
}

TEST_F(Spill, InAChildLeavesTheParentsFileAlone) {
  SKIP_UNLESS_PEERS_WORK();
  forward(20);
  const Peer child([&](const Peer::Pause&) {
    EXPECT_EQ(file(), "");
    EXPECT_THROW(static_cast<void>(saved.front().use()), std::runtime_error);
    EXPECT_TRUE(is_numbered(saved.back().use(), 19));
    saved.clear();
    saved.emplace_back(numbered(0));
    saved.emplace_back(numbered(7));
    forward(20);
    EXPECT_TRUE(is_numbered(saved[1].use(), 7));
  });
  backward();
}

TEST_F(Spill, KeepsEveryByteWhateverThreadsSaveUseAndDrop) {
  const auto work = [](unsigned seed) {
    std::mt19937 random(seed);
    std::vector<std::pair<std::unique_ptr<Saved>, std::uint64_t>> own;
    for (int turn = 0; turn < 400; ++turn) {
      const unsigned choice = random() % 8;
      if (own.empty() || choice < 4) {
        const std::uint64_t first = random();
        const std::size_t size = LOWTIDE_LEAST_SPILLED + 8 * (random() % (48 * kKiB));
        own.emplace_back(std::make_unique<Saved>(numbered(first, size)), first);
        continue;
      }
      const auto at = own.end() - 1 - (choice == 4 ? static_cast<int>(random() % own.size()) : 0);
      if (choice == 7) {
        own.erase(at);
        continue;
      }
      const std::uint64_t first = at->second;
      const Tensor used = at->first->use();
      EXPECT_TRUE(is_numbered(used, first)) << seed;
      if (choice == 6) own.emplace_back(std::make_unique<Saved>(used), first);
    }
    for (const auto& [each, first] : own) EXPECT_TRUE(is_numbered(each->use(), first)) << seed;
  };
  {
    const std::array threads{std::jthread(work, 0), std::jthread(work, 1), std::jthread(work, 2)};
  }
  EXPECT_GT(pool.stats().spilled, spilled_before);
  EXPECT_TRUE(eventually([&] { return pool.stats().allocated.current == 0; }));
}

TEST(DiskLevel, TouchesNothingOutsideItsBlockAtAnyAlignment) {
  spill::DiskLevel level([] { return spill::usable_folder(""); });
  const std::atomic<bool> cancelled = false;
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  std::vector<std::uint8_t> source(64 * kKiB);
  std::ranges::generate(source, [&] { return static_cast<std::uint8_t>(random()); });
  for (int turn = 0; turn < 50; ++turn) {
    const std::size_t from = turn == 0 ? (0 - to_address(source.data())) % 4096 : random() % 8192;
    const std::size_t size = 32 * kKiB + (turn == 0 ? 0 : random() % 8192);
    const auto copy = level.write({to_address(&source[from]), size}, nullptr, cancelled);
    std::vector<std::uint8_t> target(64 * kKiB, 0xAB);
    const std::size_t block = 1 + random() % 8192;
    const std::size_t at = copy->read(to_address(&target[block])) - to_address(target.data());
    ASSERT_GE(at, block);
    ASSERT_LE(at + size, block + copy->block_size());
    const std::span<std::uint8_t> read = std::span(target).subspan(at, size);
    EXPECT_TRUE(std::ranges::equal(read, std::span(source).subspan(from, size)));
    std::ranges::fill(read, 0xAB);
    EXPECT_EQ(std::ranges::count(target, 0xAB), 64 * 1024);
  }
}

TEST(SpillFolder, IsRefusedIfItIsInMemoryOrMissing) {
  EXPECT_THROW(spill::usable_folder("/dev/shm"), InvalidArgument);
  EXPECT_THROW(spill::usable_folder("/no/such/folder"), InvalidArgument);
}

TEST(Forecast, ScalesTheLastStepThatSpilledAndIsSilentBefore) {
  spill::Forecast forecast;
  std::uint64_t position = 0;
  const auto begin = [&](std::size_t size) {
    forecast.begin_step(position, 100 * kMiB);
    for (std::size_t saved = 1; saved <= 3; ++saved) {
      forecast.on_saved(position++, 100 * kMiB + saved * size, 600 * kMiB);
    }
    return static_cast<double>(forecast.expected()) / kMiB;
  };
  EXPECT_EQ(begin(10 * kMiB), 0);
  forecast.on_spilled(500 * kMiB, 600 * kMiB);
  EXPECT_EQ(begin(4 * kMiB), 0);
  EXPECT_NEAR(begin(20 * kMiB), 1500, 50);
}

}  // namespace
}  // namespace lowtide::test
