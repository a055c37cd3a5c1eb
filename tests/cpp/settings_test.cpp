#include <gtest/gtest.h>

#include <cstdlib>
#include <locale>
#include <map>
#include <optional>
#include <string>

#include "base/config.hpp"
#include "lowtide/error.hpp"

namespace lowtide {
namespace {

using std::chrono::milliseconds;

/// Runs with no setting in the environment, and restores it afterwards.
class SettingsTest : public testing::Test {
 protected:
  void SetUp() override {
    for (const SettingInfo& info : setting_table()) set(std::string(info.variable), "");
  }

  void TearDown() override {
    for (const auto& [name, value] : saved_) {
      value ? setenv(name.c_str(), value->c_str(), 1) : unsetenv(name.c_str());
    }
  }

  void set(const std::string& name, const char* value) {
    const char* old = std::getenv(name.c_str());
    saved_.emplace(name, old == nullptr ? std::nullopt : std::optional<std::string>(old));
    setenv(name.c_str(), value, 1);
  }

 private:
  std::map<std::string, std::optional<std::string>> saved_;
};

Config host(const Settings& settings = {}) {
  return Config::for_device("cpu", true).with(settings);
}
Config device(const char* name, const Settings& settings = {}) {
  return Config::for_device(name, false).with(settings);
}

template <typename Action>
testing::AssertionResult fails_with(Action action, std::string_view fix) {
  try {
    action();
  } catch (const InvalidArgument& error) {
    if (std::string_view(error.what()).find(fix) != std::string_view::npos)
      return testing::AssertionSuccess();
    return testing::AssertionFailure() << "'" << fix << "' is not in: " << error.what();
  }
  return testing::AssertionFailure() << "it was accepted";
}

testing::AssertionResult refused(const Settings& settings, std::string_view fix) {
  return fails_with([&] { host(settings); }, fix) << " (" << settings.back().value << ")";
}

TEST_F(SettingsTest, OnlyTheHostReleasesIdleCacheByDefault) {
  EXPECT_EQ(host().idle_release, milliseconds(5000));
  EXPECT_EQ(device("cuda:0").idle_release, milliseconds(0));
  for (const SettingState& state : host().describe()) EXPECT_EQ(state.source, "default");
}

TEST_F(SettingsTest, ReadsSizesAsPeopleTypeThem) {
  const std::map<std::string, std::size_t> sizes = {{"8GiB", 8 * kGiB},
                                                    {" 8 gb ", 8'000'000'000},
                                                    {"512M", 512 * kMiB},
                                                    {"1.5G", 1536 * kMiB},
                                                    {"8Gi", 8 * kGiB},
                                                    {"1.1GB", 1'100'000'000},
                                                    {"8589934592", 8 * kGiB},
                                                    {"8e9", 8'000'000'000},
                                                    {"8000000000.0", 8'000'000'000},
                                                    {"6871947673.6", 6'871'947'674},
                                                    {"1e+16", 10'000'000'000'000'000},
                                                    {"4096B", 4096},
                                                    {"2TiB", 2 * kTiB},
                                                    {"80%", 800},
                                                    {"12.5 %", 125},
                                                    {"none", 0},
                                                    {"None", 0},
                                                    {"False", 0},
                                                    {"0", 0}};
  const Config limited = host({{"limit", "50%"}});
  for (const auto& [text, bytes] : sizes) {
    EXPECT_EQ(limited.with({{"limit", text}}).limit.of(1000), bytes) << text;
  }
}

TEST_F(SettingsTest, RefusesWrongSizesWithTheFix) {
  const std::map<std::string, std::string> fixes = {{"8,5GB", "a point for decimals"},
                                                    {"-1G", "negative"},
                                                    {"nan", "8GiB"},
                                                    {"inf", "none"},
                                                    {"1e999", "8GiB"},
                                                    {"1e30", "too large"},
                                                    {"99999999999G", "too large"},
                                                    {"8", "8GiB, 8MiB"},
                                                    {"0.8", "80%"},
                                                    {"8 gigs", "no unit 'gigs'"},
                                                    {"0.1B", "less than a byte"},
                                                    {"300%", "200%"},
                                                    {"True", "8GiB"},
                                                    {"GiB", "8GiB"},
                                                    {"", "8GiB"}};
  for (const auto& [text, fix] : fixes) EXPECT_TRUE(refused({{"limit", text}}, fix));
}

TEST_F(SettingsTest, IgnoresTheLocale) {
  struct DecimalComma : std::numpunct<char> {
    [[nodiscard]] char do_decimal_point() const override { return ','; }
  };
  const std::locale old = std::locale::global(std::locale(std::locale(), new DecimalComma));
  EXPECT_EQ(host({{"limit", "1.5G"}}).describe().front().value, "1.50 GiB");
  std::locale::global(old);
}

TEST_F(SettingsTest, ReadsTimesAndSwitches) {
  EXPECT_EQ(host({{"idle_release", "0.25"}}).idle_release, milliseconds(250));
  EXPECT_EQ(host({{"idle_release", "1e-05"}}).idle_release, milliseconds(1));
  EXPECT_EQ(host({{"idle_release", "None"}}).idle_release, milliseconds(0));
  EXPECT_EQ(device("sim:0", {{"idle_release", "True"}}).idle_release, milliseconds(5000));
  EXPECT_EQ(host({{"wait_timeout", "2 min"}}).wait_timeout, milliseconds(120'000));
  EXPECT_EQ(host({{"wait_timeout", "20ms"}}).wait_timeout, milliseconds(20));
  EXPECT_EQ(host({{"huge_pages", "False"}}).huge_pages, HugePages::kNever);
  EXPECT_EQ(host({{"huge_pages", "ALWAYS"}}).huge_pages, HugePages::kAlways);
  EXPECT_TRUE(host({{"log", "1"}}).log);
  EXPECT_FALSE(host({{"log", "True"}}).with({{"log", "0"}}).log);
  EXPECT_TRUE(refused({{"idle_release", "5 years"}}, "use seconds"));
  EXPECT_TRUE(refused({{"wait_timeout", "None"}}, "use seconds"));
  EXPECT_TRUE(refused({{"wait_timeout", "1e300"}}, "a day"));
  EXPECT_TRUE(refused({{"huge_pages", "often"}}, "auto, always or never"));
  EXPECT_TRUE(refused({{"log", "loud"}}, "on or off"));
  EXPECT_TRUE(refused({{"low_watermark", "85"}}, "85%"));
  EXPECT_TRUE(refused({{"low_watermark", "1G"}}, "0.85"));
}

TEST_F(SettingsTest, WhatItPrintsItReads) {
  for (const Config& config : {host(), host({{"limit", "80%"}, {"high_watermark", "1.2"}})}) {
    for (const SettingState& state : config.describe()) {
      for (const SettingState& again : config.with({{state.name, state.value}}).describe()) {
        if (again.name != state.name) continue;
        EXPECT_EQ(again.value, state.value);
        EXPECT_EQ(again.source, "argument");
      }
    }
  }
}

TEST_F(SettingsTest, TheLowWatermarkFollowsTheHighUntilItIsSet) {
  const Config derived = host({{"high_watermark", "70%"}});
  EXPECT_DOUBLE_EQ(derived.low_watermark, 0.595);
  EXPECT_EQ(derived.source_of("low_watermark"), "high_watermark");
  EXPECT_DOUBLE_EQ(derived.with({{"high_watermark", "2"}}).low_watermark, 1.7);
  EXPECT_DOUBLE_EQ(derived.with({{"high_watermark", "off"}}).low_watermark, 0.85);
  EXPECT_EQ(derived.with({{"high_watermark", "auto"}}).high_watermark, std::nullopt);

  const Config chosen = host({{"low_watermark", "0.5"}});
  EXPECT_EQ(chosen.high_watermark, std::nullopt);
  EXPECT_DOUBLE_EQ(chosen.with({{"high_watermark", "0.9"}}).low_watermark, 0.5);
  EXPECT_DOUBLE_EQ(chosen.with({{"high_watermark", "0.4"}}).low_watermark, 0.34);
}

TEST_F(SettingsTest, TheHighWatermarkMovesOnlyToStayAboveTheLow) {
  const Config config = host({{"high_watermark", "0.7"}});
  EXPECT_EQ(config.with({{"low_watermark", "0.7"}}).high_watermark, 0.7);
  EXPECT_EQ(config.with({{"low_watermark", "0.85"}}).high_watermark, 1.0);
  EXPECT_EQ(config.with({{"low_watermark", "1.9"}}).high_watermark, 2.0);
  EXPECT_EQ(config.with({{"low_watermark", "0.9"}}).source_of("high_watermark"), "low_watermark");
  EXPECT_EQ(host({{"high_watermark", "0"}}).with({{"low_watermark", "0.9"}}).high_watermark, 0.0);
}

TEST_F(SettingsTest, WatermarksGivenTogetherMayNotCross) {
  EXPECT_TRUE(refused({{"low_watermark", "0.9"}, {"high_watermark", "0.7"}}, "set only one"));
  set("LOWTIDE_LOW_WATERMARK", "0.9");
  EXPECT_DOUBLE_EQ(host({{"high_watermark", "0.7"}}).low_watermark, 0.595);
  set("LOWTIDE_HIGH_WATERMARK", "0.7");
  EXPECT_TRUE(fails_with(check_environment, "LOWTIDE_HIGH_WATERMARK (0.7)"));
  set("LOWTIDE_HIGH_WATERMARK", "cuda:1=0.7");
  EXPECT_TRUE(fails_with(check_environment, "for cuda:1"));
}

TEST_F(SettingsTest, ValuesNameDevices) {
  const Settings limits = {{"limit", "cuda:1=1G, CPU = 8GiB,cuda=20GiB,cuda:2=2G"}};
  EXPECT_EQ(host(limits).limit.bytes, 8 * kGiB);
  EXPECT_EQ(device("cuda:0", limits).limit.bytes, 20 * kGiB);
  EXPECT_EQ(device("cuda:1", limits).limit.bytes, kGiB);
  EXPECT_EQ(device("cuda:2", limits).limit.bytes, 2 * kGiB);
  EXPECT_EQ(device("cuda:10", limits).limit.bytes, 20 * kGiB);
  EXPECT_EQ(device("vulkan:0", limits).source_of("limit"), "default");

  const std::map<std::string, std::string> fixes = {{"gpu=1G", "cuda, vulkan"},
                                                    {"cuda=8", "add a unit"},
                                                    {"cuda=8,5GB,cpu=1G", "a point"},
                                                    {"cpu=1G,cpu=2G", "only once"},
                                                    {"cuda:x=1G", "cuda:0"},
                                                    {"cuda:=1G", "cuda:0"},
                                                    {"cpu:0=1G", "write cpu"},
                                                    {"cpu=1G cuda=2G", "comma between"},
                                                    {"8G,cuda=2G", "before each"},
                                                    {"cpu=", "8GiB"},
                                                    {"=", "before each"}};
  for (const auto& [text, fix] : fixes) EXPECT_TRUE(refused({{"limit", text}}, fix));
}

TEST_F(SettingsTest, ABareLimitInTheEnvironmentIsTheHosts) {
  set("LOWTIDE_LIMIT", "8GiB");
  set("LOWTIDE_LOG", "1");
  EXPECT_EQ(host().limit.bytes, 8 * kGiB);
  EXPECT_EQ(host().source_of("limit"), "LOWTIDE_LIMIT");
  EXPECT_EQ(host({{"limit", "1G"}}).limit.bytes, kGiB);
  EXPECT_EQ(device("cuda:0").limit.bytes, 0U);
  EXPECT_EQ(device("cuda:0", {{"limit", "1G"}}).limit.bytes, kGiB);
  EXPECT_TRUE(device("cuda:0").log);
  set("LOWTIDE_LIMIT", "8,5GB");
  EXPECT_TRUE(fails_with([] { device("cuda:0"); }, "LOWTIDE_LIMIT cannot be '8,5GB'"));
}

TEST_F(SettingsTest, SuggestsTheNameThatWasMeant) {
  EXPECT_TRUE(refused({{"limt", "1G"}}, "did you mean 'limit'"));
  EXPECT_TRUE(refused({{"low-watermark", "1"}}, "did you mean 'low_watermark'"));
  EXPECT_TRUE(refused({{"high_watermark_ratio", "1"}}, "did you mean 'high_watermark'"));
  EXPECT_TRUE(
      refused({{"colour", "red"}}, "'colour'; the settings are limit, budget, low_watermark"));
}

TEST_F(SettingsTest, RefusesOnlyVariablesThatNearlyNameASetting) {
  for (const char* other :
       {"LOWTIDE_DISABLE", "LOWTIDE_SYSTEM_ROOT", "LOWTIDE_LIB", "LOWTIDE_LOG_DIR"}) {
    set(other, "1");
  }
  EXPECT_NO_THROW(check_environment());
  for (const char* slip : {"LOWTIDE_LIMT", "LOWTIDE_LIMTI", "LOWTIDE_limit"}) {
    set(slip, "1G");
    EXPECT_TRUE(fails_with(check_environment, "did you mean LOWTIDE_LIMIT")) << slip;
    EXPECT_TRUE(fails_with([] { host(); }, slip));
    unsetenv(slip);
  }
}

}  // namespace
}  // namespace lowtide
