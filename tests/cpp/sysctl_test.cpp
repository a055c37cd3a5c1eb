#include "backend/host/sysctl.hpp"

#include <gtest/gtest.h>

namespace lowtide::host {
namespace {

/// As the kernel does, it refuses too small a buffer, and reports how much it wrote.
template <typename Value>
std::optional<std::uint64_t> read_as(Value value) {
  const auto query = [&](const char*, void* into, std::size_t* size, void*, std::size_t) {
    if (*size < sizeof value) return -1;
    std::memcpy(into, &value, *size = sizeof value);
    return 0;
  };
  return read_sysctl(query, "vm.page_free_count");
}

TEST(Sysctl, ACounterMayHaveEitherWidth) {
  EXPECT_EQ(read_as(std::uint32_t{0xF000'0001}), 0xF000'0001U);
  EXPECT_EQ(read_as(std::uint64_t{0x5'0000'0001}), 0x5'0000'0001U);
}

TEST(Sysctl, AnythingElseIsNoNumber) {
  EXPECT_EQ(read_as(std::uint16_t{1}), std::nullopt);
  EXPECT_EQ(read_as(std::array<char, 16>{}), std::nullopt);
}

}  // namespace
}  // namespace lowtide::host
