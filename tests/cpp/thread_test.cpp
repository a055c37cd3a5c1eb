#include "lowtide/thread.hpp"

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <thread>

#include "base/bytes.hpp"

namespace lowtide::test {
namespace {

/// Returns an address far below the caller's frame, which it has written.
[[gnu::noinline]] Address use_much_stack() {
  constexpr std::size_t kDepth = 512 * kKiB;
  std::array<volatile char, kDepth> frame;
  for (volatile char& byte : frame) byte = 1;
  return to_address(__builtin_frame_address(0)) - kDepth / 2;
}

bool trimming_frees_stack() {
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  const Address deep = round_down(use_much_stack(), page);
  trim_stack();
  unsigned char resident = 0;
  EXPECT_EQ(mincore(to_pointer(deep), page, &resident), 0);
  return (resident & 1U) == 0;
}

TEST(TrimStack, FreesWhatAThreadIsNotUsing) {
  std::thread([] { EXPECT_TRUE(trimming_frees_stack()); }).join();
}

TEST(TrimStack, LeavesTheMainThreadAlone) { EXPECT_FALSE(trimming_frees_stack()); }

}  // namespace
}  // namespace lowtide::test
