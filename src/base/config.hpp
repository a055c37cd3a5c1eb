#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/bytes.hpp"
#include "lowtide/settings.hpp"

namespace lowtide {

enum class HugePages : std::uint8_t { kAuto, kAlways, kNever };

/// A size in bytes, or as a fraction of the device's capacity. Zero for both means none.
struct Limit {
  std::size_t bytes = 0;
  double fraction = 0;

  [[nodiscard]] std::size_t of(std::size_t capacity) const {
    return fraction > 0 ? scale(capacity, fraction) : bytes;
  }
};

/// A pool's settings, parsed. The table in config.cpp names and documents them.
struct Config {
  /// The defaults for a device, with the environment's settings over them.
  static Config for_device(std::string device, bool host);

  std::string device;
  bool host = false;

  Limit limit;
  /// For the whole job. The host's is kept on the job's board, where any process may change it.
  Limit budget;
  /// Fractions of the capacity; 0 is off.
  double low_watermark = 0.85;
  /// Unset, the back end's own ceiling applies.
  std::optional<double> high_watermark;
  /// How long cache stays idle before it is first released; zero is never.
  std::chrono::milliseconds idle_release{0};
  /// How long one request may wait for streams.
  std::chrono::milliseconds wait_timeout{10'000};
  HugePages huge_pages = HugePages::kAuto;
  bool reset_dontfork = false;
  bool log = false;

  /// Where each setting that is not at its default came from.
  std::map<std::string_view, std::string> sources;
  /// For a setting from an argument, the call that it named with "set_by".
  std::map<std::string_view, std::string> callers;

  /// A changed copy, so that a refused setting changes nothing. Throws InvalidArgument.
  [[nodiscard]] Config with(const Settings& settings) const;

  /// "default", "argument", a variable or a flag, or the setting that this one was derived from.
  [[nodiscard]] std::string source_of(std::string_view name) const;
  /// What the user wrote to set it, for a message: "--limit", "lowtide.install()".
  [[nodiscard]] std::string setter_of(std::string_view name) const;
  [[nodiscard]] std::vector<SettingState> describe() const;
};

}  // namespace lowtide
