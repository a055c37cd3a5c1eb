#include "live/floors.hpp"

#include <gtest/gtest.h>

#include <cmath>
#include <functional>
#include <random>

#include "base/bytes.hpp"

namespace lowtide::live {
namespace {

/// Of a search of 30 s, in which `level` gives the MiB at each second. It is read at 20 Hz.
Growth growth_of(const std::function<double(double)>& level) {
  Floors floors;
  for (std::size_t tick = 0; tick < 600; ++tick) {
    const double mebibytes = level(static_cast<double>(tick) / 20);
    floors.set(tick / 5, {static_cast<std::int64_t>(mebibytes * kMiB), 1});
  }
  return floors.growth(Slots::kCount, 0.25, kMiB);
}

TEST(Floors, GiveTheRateOfALeakBeneathLargeTemporaries) {
  const Growth found = growth_of([](double at) { return at / 2 + 500 * std::fmod(at, 1); });
  EXPECT_EQ(found.trend, Trend::kGrowing);
  EXPECT_NEAR(found.rate, 0.5 * kMiB, 0.05 * kMiB);
  EXPECT_NEAR(static_cast<double>(found.bytes), 15.0 * kMiB, 1.5 * kMiB);
}

TEST(Floors, FindALeakOfAnyPeriodThatTheSearchSpansFiveTimes) {
  for (int tenths = 1; tenths <= 60; ++tenths) {
    for (const double phase : {0.0, 0.3, 0.8}) {
      const auto level = [&](double at) { return 8 * std::floor(at * 10 / tenths + phase); };
      EXPECT_EQ(growth_of(level).trend, Trend::kGrowing) << tenths << ' ' << phase;
    }
  }
}

TEST(Floors, TakeNoCacheForALeakIfItFillsWellBeforeTheEnd) {
  for (int full_at = 1; full_at <= 26; ++full_at) {
    const auto level = [&](double at) { return 4 * std::min<double>(at, full_at); };
    EXPECT_LE(growth_of(level).trend, Trend::kLevelled) << full_at;
  }
  EXPECT_EQ(growth_of([](double at) { return 99 * (1 - std::exp(-at / 8)); }).trend,
            Trend::kLevelled);
}

TEST(Floors, NeedASizeThatMatters) {
  EXPECT_EQ(growth_of([](double at) { return at / 100; }).trend, Trend::kFlat);
}

TEST(Floors, CannotTellGrowthThatBeginsLate) {
  EXPECT_EQ(growth_of([](double at) { return std::max(0.0, at - 20); }).trend, Trend::kUnclear);
}

TEST(Floors, ForgetWhatEachEpochGivesBack) {
  for (const double epoch : {1.0, 4.0, 9.0, 14.0, 19.0, 28.0}) {
    EXPECT_NE(growth_of([&](double at) { return 10 * std::fmod(at, epoch); }).trend,
              Trend::kGrowing)
        << epoch;
  }
}

TEST(Floors, TakeNoRandomSizesForALeak) {
  for (unsigned seed = 0; seed < 1000; ++seed) {
    std::mt19937 random(seed);
    const unsigned ticks_a_step = 1 + seed % 40;
    unsigned tick = 0;
    double size = 0;
    const auto level = [&](double /*at*/) {
      if (tick++ % ticks_a_step == 0) size = 20 + static_cast<double>(random() % 400);
      return size;
    };
    EXPECT_NE(growth_of(level).trend, Trend::kGrowing) << seed;
  }
}

}  // namespace
}  // namespace lowtide::live
