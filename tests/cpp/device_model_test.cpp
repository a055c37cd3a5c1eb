#include <random>

#include "support/device_program.hpp"

namespace lowtide::test {
namespace {

using Shape = std::tuple<std::uint8_t, std::uint8_t, std::uint8_t, std::uint8_t>;

class DeviceModel : public testing::TestWithParam<Shape> {};

// Each run is the same unless given --gtest_random_seed=N, or --gtest_shuffle with --gtest_repeat.
TEST_P(DeviceModel, KeepsItsPromises) {
  const bool chosen = GTEST_FLAG_GET(shuffle) || GTEST_FLAG_GET(random_seed) != 0;
  const unsigned seed = chosen ? testing::UnitTest::GetInstance()->random_seed() : 1;
  SCOPED_TRACE(testing::Message() << "--gtest_random_seed=" << seed);
  std::vector<std::uint8_t> bytes(10'000);
  std::ranges::generate(bytes, std::mt19937(seed));
  std::tie(bytes[0], bytes[1], bytes[2], bytes[3]) = GetParam();
  run_device_program(bytes);
}

std::string name_of(const testing::TestParamInfo<Shape>& test) {
  const auto [memory, streams, faulty, blocking] = test.param;
  constexpr std::array kMemories = {"Paged", "Chunked", "Heaped"};
  constexpr std::array kStreams = {"", "Unordered", "Ordered"};
  return concat(kMemories.at(memory), kStreams.at(streams), faulty == 1 ? "Faulty" : "",
                blocking == 1 ? "Blocking" : "");
}

INSTANTIATE_TEST_SUITE_P(, DeviceModel,
                         testing::Combine(testing::Values(0, 1, 2), testing::Values(0, 1, 2),
                                          testing::Values(0, 1), testing::Values(0, 1)),
                         name_of);

}  // namespace
}  // namespace lowtide::test
