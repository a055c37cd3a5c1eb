#include "base/config.hpp"

#ifdef __APPLE__
#include <crt_externs.h>
#else
#include <unistd.h>
#endif

#include <algorithm>
#include <array>
#include <cstdlib>
#include <set>

#include "base/text.hpp"
#include "base/values.hpp"
#include "lowtide/error.hpp"

namespace lowtide {
namespace {

constexpr std::string_view kLimit = "limit";
constexpr std::string_view kBudget = "budget";
constexpr std::string_view kLow = "low_watermark";
constexpr std::string_view kHigh = "high_watermark";
constexpr std::string_view kSetBy = "set_by";

/// A derived watermark keeps the proportion of the default ones.
constexpr double kLowToHigh = 0.85;
/// Longer than a training step or a pause between batches, shorter than a person's patience.
constexpr std::chrono::seconds kIdleRelease{5};
constexpr std::array<std::string_view, 3> kHugePageModes = {"auto", "always", "never"};

std::string print_limit(Limit limit) {
  if (limit.fraction > 0) return concat(100 * limit.fraction, '%');
  return limit.bytes == 0 ? "none" : format_bytes(limit.bytes);
}
std::string print_watermark(double mark) { return mark == 0 ? "off" : concat(mark); }
std::string print_seconds(std::chrono::duration<double> time) { return concat(time.count(), " s"); }

HugePages parse_huge_pages(std::string_view text) {
  const std::string mode = lower_case(text);
  if (mode == "auto" || mode == "none") return HugePages::kAuto;
  const std::optional<bool> on = mode == "always" ? true : parse_switch(mode);
  if (!on) throw InvalidArgument("use auto, always or never");
  return *on ? HugePages::kAlways : HugePages::kNever;
}

bool parse_flag(std::string_view text) {
  const std::optional<bool> on = text == "0" || text == "1" ? text == "1" : parse_switch(text);
  if (!on) throw InvalidArgument("use on or off, or 1 or 0");
  return *on;
}

struct Row {
  SettingInfo info;
  void (*parse)(Config&, std::string_view);
  std::string (*print)(const Config&);
};

constexpr std::array kRows = {
    Row{{kLimit, "LOWTIDE_LIMIT",
         "the most memory to reserve: a size such as 8GiB, a share such as 80%, or none"},
        [](Config& config, std::string_view text) { config.limit = parse_limit(text); },
        [](const Config& config) { return print_limit(config.limit); }},
    Row{{kBudget, "LOWTIDE_BUDGET",
         "the most memory for all processes of the job together: a size, a share, or none"},
        [](Config& config, std::string_view text) { config.budget = parse_limit(text); },
        [](const Config& config) { return print_limit(config.budget); }},
    Row{{kLow, "LOWTIDE_LOW_WATERMARK",
         "the fraction of capacity, limit or budget above which cache is released; 0 is off"},
        [](Config& config, std::string_view text) { config.low_watermark = parse_watermark(text); },
        [](const Config& config) { return print_watermark(config.low_watermark); }},
    Row{{kHigh, "LOWTIDE_HIGH_WATERMARK",
         "the fraction of capacity above which requests fail; 0 is off, auto the device's own"},
        [](Config& config, std::string_view text) {
          config.high_watermark.reset();
          if (lower_case(text) != "auto") config.high_watermark = parse_watermark(text);
        },
        [](const Config& config) -> std::string {
          return config.high_watermark ? print_watermark(*config.high_watermark) : "auto";
        }},
    Row{{"idle_release", "LOWTIDE_IDLE_RELEASE",
         "the seconds that cache stays idle before it is first released, or off"},
        [](Config& config, std::string_view text) {
          if (const std::optional<bool> on = parse_switch(text)) {
            config.idle_release = *on ? kIdleRelease : std::chrono::seconds{0};
          } else {
            config.idle_release = parse_seconds(text);
          }
        },
        [](const Config& config) -> std::string {
          return config.idle_release.count() == 0 ? "off" : print_seconds(config.idle_release);
        }},
    Row{{"wait_timeout", "LOWTIDE_WAIT_TIMEOUT",
         "the seconds that a request which does not fit may wait for a device's work"},
        [](Config& config, std::string_view text) { config.wait_timeout = parse_seconds(text); },
        [](const Config& config) { return print_seconds(config.wait_timeout); }},
    Row{{"huge_pages", "LOWTIDE_HUGE_PAGES",
         "huge pages on the host: auto (where memory is densely used), always or never"},
        [](Config& config, std::string_view text) { config.huge_pages = parse_huge_pages(text); },
        [](const Config& config) {
          return std::string(kHugePageModes.at(static_cast<std::size_t>(config.huge_pages)));
        }},
    Row{{"reset_dontfork", "LOWTIDE_RESET_DONTFORK",
         "undo MADV_DONTFORK on each freed host block, at a system call for each: on or off"},
        [](Config& config, std::string_view text) { config.reset_dontfork = parse_flag(text); },
        [](const Config& config) -> std::string { return config.reset_dontfork ? "on" : "off"; }},
    Row{{"log", "LOWTIDE_LOG", "print the pool's decisions to standard error: on or off"},
        [](Config& config, std::string_view text) { config.log = parse_flag(text); },
        [](const Config& config) -> std::string { return config.log ? "on" : "off"; }},
};

const Row& find_row(std::string_view name) {
  const auto* found = std::ranges::find(kRows, name, [](const Row& row) { return row.info.name; });
  if (found != kRows.end()) return *found;
  std::string known;
  std::string guess;
  for (const Row& row : kRows) {
    known += concat(known.empty() ? "" : ", ", row.info.name);
    if (is_near_miss(name, row.info.name) || name.find(row.info.name) != std::string_view::npos) {
      guess = concat(" (did you mean '", row.info.name, "'?)");
    }
  }
  throw InvalidArgument(
      concat("there is no setting '", name, "'", guess, "; the settings are ", known));
}

/// A flag or a call that reaches other processes through LOWTIDE_X leaves "ITS NAME=VALUE" in
/// _LOWTIDE_X_SET_BY. That no longer holds once someone has changed the variable.
std::string setter_of_variable(std::string_view variable, std::string_view value) {
  const char* found = std::getenv(concat('_', variable, "_SET_BY").c_str());
  const std::string_view note = found == nullptr ? "" : found;
  const std::size_t equals = note.find('=');
  const bool holds = equals != std::string_view::npos && note.substr(equals + 1) == value;
  return std::string(holds ? note.substr(0, equals) : variable);
}

/// Settings that are given together, in one call or in the environment.
class Change {
 public:
  explicit Change(Config config) : config_(std::move(config)) {}

  void set_argument(const Row& row, std::string_view text, std::string_view caller) {
    if (!set(row, text, false)) return;
    config_.sources[row.info.name] = "argument";
    config_.callers[row.info.name] = caller;
  }
  void set_variable(const Row& row, std::string_view text) {
    if (!set(row, text, true)) return;
    config_.sources[row.info.name] = setter_of_variable(row.info.variable, text);
  }

  /// Every device that a value has named.
  [[nodiscard]] const std::set<std::string>& devices() const { return devices_; }

  Config finish() && {
    const double low = config_.low_watermark;
    const double high = config_.high_watermark.value_or(0);
    const bool crossed = high > 0 && low > high;
    if (given_.contains(kLow) && given_.contains(kHigh)) {
      if (crossed) {
        throw InvalidArgument(concat(given_[kLow], " (", low, ") is above ", given_[kHigh], " (",
                                     high, ") for ", config_.device,
                                     "; lower it, or set only one of them"));
      }
    } else if (given_.contains(kHigh)) {
      const std::string source = config_.source_of(kLow);
      if (crossed || source == "default" || source == kHigh) derive_low(high);
    } else if (crossed) {
      config_.high_watermark = std::min(low / kLowToHigh, kMaxFraction);
      config_.sources[kHigh] = kLow;
    }
    return std::move(config_);
  }

 private:
  /// Returns whether the text has a value for this device.
  bool set(const Row& row, std::string_view text, bool variable) {
    const std::string_view label = variable ? row.info.variable : row.info.name;
    // One size cannot suit both the host and every GPU that inherits the variable.
    const bool is_size = row.info.name == kLimit || row.info.name == kBudget;
    const bool takes_bare = config_.host || !variable || !is_size;
    try {
      std::optional<std::string> chosen;
      for (const auto& [device, value] : split_by_device(text)) {
        Config trial;
        row.parse(trial, value);
        if (!device.empty()) devices_.insert(device);
        const bool broadly = device.empty() ? takes_bare : device == kind_of(config_.device);
        if ((broadly && !chosen) || (!device.empty() && device == config_.device)) chosen = value;
      }
      if (!chosen) return false;
      row.parse(config_, *chosen);
    } catch (const InvalidArgument& fix) {
      throw InvalidArgument(concat(label, " cannot be '", text, "': ", fix.what()));
    }
    given_[row.info.name] = label;
    return true;
  }

  void derive_low(double high) {
    if (high > 0) {
      config_.low_watermark = kLowToHigh * high;
      config_.sources[kLow] = kHigh;
    } else {
      config_.low_watermark = Config{}.low_watermark;
      config_.sources.erase(kLow);
    }
  }

  Config config_;
  std::map<std::string_view, std::string_view> given_;  // By name: how the user spelt it.
  std::set<std::string> devices_;
};

Change from_environment(std::string device, bool host) {
  Config defaults{.device = std::move(device), .host = host};
  if (host) defaults.idle_release = kIdleRelease;
  Change change(std::move(defaults));
  for (const Row& row : kRows) {
    const char* value = std::getenv(std::string(row.info.variable).c_str());
    if (value != nullptr && !trim(value).empty()) change.set_variable(row, value);
  }
  return change;
}

char* const* environment() {
#ifdef __APPLE__
  return *_NSGetEnviron();  // Only programs may name `environ` there.
#else
  return environ;
#endif
}

void refuse_misspelt_variables() {
  constexpr std::string_view kPrefix = "LOWTIDE_";
  for (char* const* entry = environment(); entry != nullptr && *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const std::string_view variable = text.substr(0, text.find('='));
    if (!variable.starts_with(kPrefix)) continue;
    for (const Row& row : kRows) {
      if (variable != row.info.variable &&
          is_near_miss(variable.substr(kPrefix.size()), row.info.name)) {
        throw InvalidArgument(concat("there is no variable ", variable, " (did you mean ",
                                     row.info.variable, "?); rename or unset it"));
      }
    }
  }
}

}  // namespace

Config Config::for_device(std::string device, bool host) {
  check_environment();
  return from_environment(std::move(device), host).finish();
}

Config Config::with(const Settings& settings) const {
  Change change(*this);
  const auto set_by = std::ranges::find(settings, kSetBy, &Setting::name);
  const std::string caller = set_by == settings.end() ? "an argument" : set_by->value;
  for (const auto& [name, value] : settings) {
    if (name != kSetBy) change.set_argument(find_row(name), value, caller);
  }
  return std::move(change).finish();
}

std::string Config::source_of(std::string_view name) const {
  const auto source = sources.find(name);
  return source == sources.end() ? "default" : source->second;
}

std::string Config::setter_of(std::string_view name) const {
  const std::string source = source_of(name);
  if (source == kLow) return concat(setter_of(kLow), " through ", kLow);
  return source == "argument" ? callers.at(name) : source;
}

std::vector<SettingState> Config::describe() const {
  std::vector<SettingState> states;
  states.reserve(kRows.size());
  for (const Row& row : kRows) {
    states.push_back({std::string(row.info.name), row.print(*this), source_of(row.info.name)});
  }
  return states;
}

std::span<const SettingInfo> setting_table() {
  static constexpr auto kTable = [] {
    std::array<SettingInfo, kRows.size()> table;
    std::ranges::transform(kRows, table.begin(), &Row::info);
    return table;
  }();
  return kTable;
}

void check_environment() {
  refuse_misspelt_variables();
  // Watermarks may cross for just one device, so each that is named is tried.
  Change host = from_environment("cpu", true);
  for (const std::string& device : host.devices()) from_environment(device, false).finish();
  std::move(host).finish();
}

}  // namespace lowtide
