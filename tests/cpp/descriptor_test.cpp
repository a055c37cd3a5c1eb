// Files of lowtide's, in a program that closes and reuses descriptors.
#include "base/descriptor.hpp"

#include <fcntl.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <csignal>

#include "base/text.hpp"
#include "support/process.hpp"

namespace lowtide::test {
namespace {

bool is_taken(int number) { return fcntl(number, F_GETFD) != -1; }

TEST(Descriptor, LeavesTheLowNumbersToTheProgram) {
  const int lowest = open("/dev/null", O_RDONLY);
  close(lowest);
  const Descriptor opened = Descriptor::open("/dev/null", O_RDONLY);
  const Descriptor adopted(open("/dev/zero", O_RDONLY));
  EXPECT_GE(std::min(opened.number(), adopted.number()), Descriptor::kLowest);
  EXPECT_TRUE(opened.is_open() && adopted.is_open());
  EXPECT_FALSE(is_taken(lowest));
}

TEST(Descriptor, ClosesItsOwnFileAndNoOther) {
  Descriptor kept = Descriptor::open("/dev/null", O_RDONLY);
  Descriptor lost = Descriptor::open("/dev/null", O_RDONLY);
  const int kept_number = kept.number();
  const int lost_number = lost.number();
  dup2(Descriptor::open("/dev/zero", O_RDONLY).number(), lost_number);
  EXPECT_FALSE(lost.is_open());
  kept = {};
  lost = {};
  EXPECT_FALSE(is_taken(kept_number));
  EXPECT_EQ(close(lost_number), 0);
}

TEST(Descriptor, UnderALowLimitStillAvoidsTheStandardStreams) {
  EXPECT_TRUE(in_child([] {
    const rlimit few{Descriptor::kLowest, Descriptor::kLowest};
    setrlimit(RLIMIT_NOFILE, &few);
    close(STDIN_FILENO);
    const Descriptor file = Descriptor::open("/dev/null", O_RDONLY);
    EXPECT_TRUE(file.is_open());
    EXPECT_FALSE(is_taken(STDIN_FILENO));
  }));
}

// Since Linux 6.2, fstat fails on that folder.
TEST(Descriptor, ClosesAFolderOfAProcessThatHasEnded) {
  const pid_t child = fork();
  ASSERT_NE(child, -1);
  if (child == 0) _exit(pause());
  Descriptor folder = Descriptor::open(concat("/proc/", child, "/fd").c_str(), O_RDONLY);
  kill(child, SIGKILL);
  waitpid(child, nullptr, 0);
  const int number = folder.number();
  ASSERT_TRUE(is_taken(number));
  folder = {};
  EXPECT_FALSE(is_taken(number));
}

}  // namespace
}  // namespace lowtide::test
