#include "base/values.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <initializer_list>
#include <locale>
#include <sstream>

#include "base/text.hpp"
#include "lowtide/error.hpp"

namespace lowtide {
namespace {

/// A smaller count with no unit was more likely meant as GiB, MiB or a fraction than as bytes.
constexpr double kLeastBareBytes = 1e6;
/// Beyond any machine, and small enough to add to without overflow.
constexpr double kMaxBytes = 0x1p60;
/// A day. Delays are doubled and added to clocks, which must not overflow.
constexpr double kMaxSeconds = 86'400;

bool is_any_of(std::string_view text, std::initializer_list<std::string_view> words) {
  return std::ranges::find(words, lower_case(text)) != words.end();
}

struct Quantity {
  double number;
  std::string unit;
};

/// A finite number that is not negative, and whatever follows it.
Quantity parse_quantity(std::string_view text, const char* usage) {
  if (text.find(',') != std::string_view::npos) {
    throw InvalidArgument(
        concat("write one number, with a point for decimals and no commas; ", usage));
  }
  // macOS has no from_chars for doubles before version 26. The stream gets only the digits, since
  // libc++ would read on into a unit's B or P.
  const std::string_view digits = text.substr(0, text.find_first_not_of("0123456789.+-eE"));
  std::istringstream stream{std::string(digits)};
  stream.imbue(std::locale::classic());
  double number = 0;
  if (text.starts_with('+') || !(stream >> number) || !stream.eof()) throw InvalidArgument(usage);
  if (std::signbit(number)) throw InvalidArgument(concat("it may not be negative; ", usage));
  return {number, lower_case(trim(text.substr(digits.size())))};
}

std::optional<double> bytes_in(std::string_view unit) {
  if (is_any_of(unit, {"", "b", "bytes"})) return 1;
  const std::size_t prefix = std::string_view("kmgtp").find(unit.front());
  if (prefix == std::string_view::npos) return std::nullopt;
  const auto power = static_cast<double>(prefix + 1);
  if (is_any_of(unit.substr(1), {"", "i", "ib"})) return std::pow(1024, power);
  if (unit.substr(1) == "b") return std::pow(1000, power);
  return std::nullopt;
}

std::string parse_device(std::string_view text) {
  std::string device = lower_case(trim(text));
  const std::string_view kind = kind_of(device);
  if (!is_any_of(kind, {"cpu", "cuda", "vulkan", "metal", "mps", "pinned", "sim"})) {
    throw InvalidArgument(
        concat("there is no kind of device '", kind,
               "'; name one of cpu, cuda, vulkan, metal, mps, pinned or sim before each '='"));
  }
  if (kind == device) return device;
  if (kind == "cpu") throw InvalidArgument("the host has no number; write cpu");
  if (kind == "mps") throw InvalidArgument("PyTorch's Metal device has no number; write mps");
  unsigned index = 0;
  const char* const end = device.data() + device.size();
  const auto parsed = std::from_chars(device.data() + kind.size() + 1, end, index);
  if (parsed.ec != std::errc{} || parsed.ptr != end) {
    throw InvalidArgument(concat("write ", kind, " for all such devices, or ", kind, ":0 for one"));
  }
  return concat(kind, ':', index);
}

/// How many letters must be added, dropped, changed or swapped to turn `a` into `b`.
std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector cost(a.size() + 1, std::vector<std::size_t>(b.size() + 1));
  for (std::size_t i = 0; i <= a.size(); ++i) {
    for (std::size_t j = 0; j <= b.size(); ++j) {
      if (i == 0 || j == 0) {
        cost[i][j] = i + j;
        continue;
      }
      const std::size_t change = a[i - 1] == b[j - 1] ? 0 : 1;
      cost[i][j] = std::min({cost[i - 1][j] + 1, cost[i][j - 1] + 1, cost[i - 1][j - 1] + change});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
        cost[i][j] = std::min(cost[i][j], cost[i - 2][j - 2] + 1);
      }
    }
  }
  return cost.back().back();
}

}  // namespace

std::optional<bool> parse_switch(std::string_view text) {
  if (is_any_of(text, {"on", "true", "yes"})) return true;
  if (is_any_of(text, {"off", "false", "no", "none", "never"})) return false;
  return std::nullopt;
}

Limit parse_limit(std::string_view text) {
  constexpr const char* kUsage =
      "use a size such as 8GiB, 1.5GB or 512M, a share such as 80%, or none";
  if (parse_switch(text) == false) return {};
  const auto [number, unit] = parse_quantity(text, kUsage);
  if (unit == "%") {
    if (number > 100 * kMaxFraction) throw InvalidArgument("a share may be at most 200%");
    return {.fraction = number / 100};
  }
  const std::optional<double> factor = bytes_in(unit);
  if (!factor) throw InvalidArgument(concat("there is no unit '", unit, "'; ", kUsage));
  if (number == 0) return {};
  if (unit.empty() && number < 1) {
    throw InvalidArgument(concat("add a unit: ", 100 * number, "% for a share, or ", text, "GiB"));
  }
  if (unit.empty() && number < kLeastBareBytes) {
    throw InvalidArgument(concat("add a unit: ", text, "GiB, ", text, "MiB, or ", text,
                                 "B if you do mean so few bytes"));
  }
  const double bytes = std::round(number * *factor);
  if (bytes < 1) throw InvalidArgument(concat("that is less than a byte; ", kUsage));
  if (bytes > kMaxBytes) throw InvalidArgument("that is too large; for no limit, use none");
  return {.bytes = static_cast<std::size_t>(bytes)};
}

std::uint64_t parse_size(std::string_view text) try {
  if (text.find('%') != std::string_view::npos || (parse_switch(text) && trim(text) != "0")) {
    throw InvalidArgument("use a size such as 300MiB, 1.5GB or 512M");
  }
  return parse_limit(text).bytes;
} catch (const InvalidArgument& fix) {
  const std::string_view advice = fix.what();
  throw InvalidArgument(
      concat("a size cannot be '", text, "': ", advice.substr(0, advice.find(", a share"))));
}

double parse_watermark(std::string_view text) {
  constexpr const char* kUsage = "use a fraction up to 2 such as 0.85, a share such as 85%, or off";
  if (parse_switch(text) == false) return 0;
  const auto [number, unit] = parse_quantity(text, kUsage);
  const double fraction = unit == "%" ? number / 100 : number;
  if (!is_any_of(unit, {"", "%"}) || fraction > kMaxFraction) throw InvalidArgument(kUsage);
  return fraction;
}

std::chrono::milliseconds parse_seconds(std::string_view text) {
  constexpr const char* kUsage = "use seconds, such as 5 or 0.5, or a time such as 200ms or 2min";
  auto [milliseconds, unit] = parse_quantity(text, kUsage);
  if (is_any_of(unit, {"", "s"})) {
    milliseconds *= 1000;
  } else if (unit == "min") {
    milliseconds *= 60'000;
  } else if (unit != "ms") {
    throw InvalidArgument(kUsage);
  }
  if (milliseconds > 1000 * kMaxSeconds) throw InvalidArgument("use at most 86400 seconds, a day");
  // Zero means off, so nothing else may round to it.
  return std::chrono::milliseconds(milliseconds == 0 ? 0
                                                     : std::max(1LL, std::llround(milliseconds)));
}

std::vector<DeviceValue> split_by_device(std::string_view text) {
  constexpr std::size_t kNone = std::string_view::npos;
  if (text.find('=') == kNone) return {{"", std::string(trim(text))}};
  std::vector<DeviceValue> entries;
  while (!text.empty()) {
    const std::size_t equals = text.find('=');
    std::string device = parse_device(text.substr(0, equals));
    if (std::ranges::count(entries, device, &DeviceValue::device) != 0) {
      throw InvalidArgument(concat("name ", device, " only once"));
    }
    text.remove_prefix(equals + 1);
    // Only the comma before the next name ends a value: one in "8,5GB" is the value's own mistake.
    const std::size_t next = text.find('=');
    const std::size_t end = next == kNone ? kNone : text.rfind(',', next);
    if (next != kNone && end == kNone) throw InvalidArgument("put a comma between devices");
    entries.push_back({std::move(device), std::string(trim(text.substr(0, end)))});
    text = end == kNone ? std::string_view{} : text.substr(end + 1);
  }
  return entries;
}

bool is_near_miss(std::string_view text, std::string_view name) {
  // Two slips turn a short name into an unrelated word.
  const std::size_t slips = name.size() <= 5 ? 1 : 2;
  return text.size() <= name.size() + slips && edit_distance(lower_case(text), name) <= slips;
}

}  // namespace lowtide
