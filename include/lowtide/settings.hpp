#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "lowtide/export.h"

namespace lowtide {

/// A setting as people write it, such as `{"huge_pages", "never"}`.
struct Setting {
  std::string name;
  std::string value;
};

/// An entry named "set_by" is no setting. It names the call that gives the others, for errors.
using Settings = std::vector<Setting>;

/// A setting in force in a pool.
struct SettingState {
  std::string name;
  std::string value;
  std::string source;  ///< "default", "argument", or the name of a variable or a flag.
};

/// One row of the table that arguments, flags and environment variables all come from.
struct SettingInfo {
  std::string_view name;
  std::string_view variable;
  std::string_view help;
};

LOWTIDE_API std::span<const SettingInfo> setting_table();

/// Throws InvalidArgument, with the fix, if a `LOWTIDE_` variable holds a wrong value.
LOWTIDE_API void check_environment();

/// A byte count for people: "512 B", "1.50 GiB".
LOWTIDE_API std::string format_bytes(std::uint64_t bytes);
/// A size as a setting takes it, such as "300MiB". Throws InvalidArgument.
LOWTIDE_API std::uint64_t parse_size(std::string_view text);

}  // namespace lowtide
