// The board's file: who is on it, and what happens when it cannot be trusted.
#include "job/board.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <filesystem>
#include <random>

#include "job/peer.hpp"
#include "job/tree.hpp"

namespace lowtide::test {
namespace {

using job::Board;

struct BoardFile : testing::Test {
  BoardFile() {
    if (mkdtemp(folder.data()) != nullptr)
      path = folder + "/lowtide-" + std::to_string(geteuid()) + "-test";
  }
  ~BoardFile() override { std::filesystem::remove_all(folder); }

  [[nodiscard]] Peer member() const {
    return Peer([&](const Peer::Pause& pause) {
      Board board(path, 0);
      for (;; pause()) board.enter();
    });
  }

  void overwrite(std::size_t offset, const std::string& bytes) const {
    const int file = open(path.c_str(), O_WRONLY | O_CREAT, 0600);
    EXPECT_EQ(pwrite(file, bytes.data(), bytes.size(), static_cast<off_t>(offset)), bytes.size());
    close(file);
  }

  /// As another process would, since closing the file here would drop this one's lock.
  static void from_outside(const std::function<void()>& change) { EXPECT_TRUE(in_child(change)); }

  static std::string noise(std::size_t size) {
    std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
    std::string bytes(size, 0);
    for (char& each : bytes) each = static_cast<char>(random());
    return bytes;
  }

  static void expect_alone(Board& board) {
    board.enter();
    EXPECT_TRUE(board.alone());
    EXPECT_EQ(board.members().size(), 1U);
    EXPECT_EQ(++board.header().granted_of(1), 1U);
  }

  std::string folder = testing::TempDir() + "boardXXXXXX";
  std::string path;
};

TEST_F(BoardFile, AStoppedMemberStaysAndADeadOneGoes) {
  Board board(path, 0);
  Peer peer = member();
  board.enter();
  ASSERT_EQ(board.members().size(), 2U);
  EXPECT_EQ(board.members().front().pid, peer.pid());
  peer.stop();
  EXPECT_EQ(board.members().size(), 2U);
  peer.kill();
  EXPECT_EQ(board.members().size(), 1U);
}

TEST_F(BoardFile, AForkDoesNotKeepItsParentAliveAndGetsARowOfItsOwn) {
  Board board(path, 0);
  board.enter();
  const Peer child([&](const Peer::Pause& pause) {
    board.reset_in_child();
    pause();
    board.enter();
    EXPECT_EQ(board.own_index(), 1U);
  });
  EXPECT_EQ(board.members().size(), 1U);
  child.step();
  EXPECT_EQ(board.members().size(), 2U);
}

TEST_F(BoardFile, OnlyItsOwnerCanOpenIt) {
  Board board(path, 0);
  const mode_t mask = umask(0);
  board.enter();
  umask(mask);
  using std::filesystem::perms;
  EXPECT_EQ(std::filesystem::status(path).permissions(), perms::owner_read | perms::owner_write);
}

TEST_F(BoardFile, OneThatOthersCouldChangeIsNotUsed) {
  const Peer peer = member();
  chmod(path.c_str(), 0666);
  Board board(path, 0);
  expect_alone(board);
}

TEST_F(BoardFile, ALinkInItsPlaceIsNotFollowed) {
  std::filesystem::create_symlink(folder + "/precious", path);
  Board board(path, 0);
  expect_alone(board);
  EXPECT_FALSE(std::filesystem::exists(folder + "/precious"));
}

TEST_F(BoardFile, AnotherVersionIsLeftAloneWhileInUseAndThenReplaced) {
  Peer peer = member();
  overwrite(7, "\x7f");
  {
    Board board(path, 0);
    expect_alone(board);
  }
  EXPECT_TRUE(std::filesystem::exists(path));
  peer.kill();
  Board board(path, 0);
  board.enter();
  EXPECT_FALSE(board.alone());
}

TEST_F(BoardFile, AMemberOutlivesAFileThatIsGarbledOrCutShort) {
  for (const bool cut : {false, true}) {
    Board board(path, 0);
    board.enter();
    ASSERT_FALSE(board.alone());
    from_outside([&] { cut ? std::filesystem::resize_file(path, 0) : overwrite(0, noise(kMiB)); });
    expect_alone(board);
  }
}

TEST_F(BoardFile, GarbageBehindAGoodHeaderMakesUpNoMember) {
  Board board(path, 0);
  board.enter();
  from_outside(
      [&] { overwrite(sizeof(job::Word), noise(sizeof(job::Table) - sizeof(job::Word))); });
  board.enter();
  EXPECT_EQ(board.members().size(), 1U);
  EXPECT_FALSE(board.header().peak.load());
}

TEST_F(BoardFile, MembersMeetAgainIfItIsRemoved) {
  const Peer peer = member();
  Board board(path, 0);
  board.enter();
  std::filesystem::remove(path);
  peer.step();
  board.enter();
  EXPECT_EQ(board.members().size(), 2U);
}

TEST_F(BoardFile, AProcessThatClosesItsDescriptorsJoinsAgain) {
  const Peer peer = member();
  EXPECT_TRUE(in_child([&] {
    Board board(path, 0);
    board.enter();
    for (int file = 3; file < 100; ++file) close(file);
    std::vector<int> reused(50);
    for (int& file : reused) file = open("/dev/null", O_RDONLY);
    board.enter();
    EXPECT_EQ(board.members().size(), 2U);
    for (const int file : reused) EXPECT_EQ(close(file), 0);
  }));
}

TEST_F(BoardFile, WithEveryRowTakenAProcessWorksAlone) {
  const Peer crowd([&](const Peer::Pause& pause) {
    Board board(path, 0);
    board.enter();
    EXPECT_EQ(lockf(open(path.c_str(), O_RDWR), F_TLOCK, job::kMaxRows), 0);
    pause();
  });
  Board board(path, 0);
  expect_alone(board);
}

TEST_F(BoardFile, RowsOfEndedProcessesAreKeptOnlyAsAsked) {
  Board board(path, 3);
  board.enter();
  for (const std::size_t row : {1U, 2U, 3U, 3U}) {
    EXPECT_TRUE(in_child([&] {
      board.reset_in_child();
      board.enter();
      EXPECT_EQ(board.own_index(), row);
    }));
  }
  EXPECT_EQ(board.header().recycled_rows, 1U);
}

TEST_F(BoardFile, TheLastToLeaveRemovesItAndTheNextRemovesAStaleOne) {
  Peer peer = member();
  Board(path, 0).enter();
  job::remove_stale_boards(folder, [](const std::string&) { return false; });
  EXPECT_TRUE(std::filesystem::exists(path));
  peer.kill();
  job::remove_stale_boards(folder, [](const std::string&) { return false; });
  EXPECT_FALSE(std::filesystem::exists(path));
  Board(path, 0).enter();
  EXPECT_FALSE(std::filesystem::exists(path));
}

TEST(JobTree, HasDescendantsButNoProcessThatHasReusedARootsPid) {
  const Peer child([](const Peer::Pause&) {});
  job::ProcessId root = job::own_process_id();
  EXPECT_EQ(job::Tree().read({&root, 1}).size(), 2U);
  --root.start;
  EXPECT_TRUE(job::Tree().read({&root, 1}).empty());
}

}  // namespace
}  // namespace lowtide::test
