#include <algorithm>
#include <filesystem>

#include "lowtide/leaks.hpp"

namespace lowtide {
namespace {

/// Whether the file lies somewhere below one of these folders. A trace may come from Windows.
bool is_below(std::string file, std::initializer_list<std::string_view> folders) {
  std::ranges::replace(file, '\\', '/');
  file.insert(0, "/");
  return std::ranges::any_of(
      folders, [&](std::string_view folder) { return file.find(folder) != std::string::npos; });
}

bool is_outside_framework(const Frame& frame) {
  return !frame.file.empty() && !frame.file.starts_with("<frozen") &&
         !frame.file.starts_with("<built-in") &&
         !is_below(frame.file, {"/torch/", "/numpy/", "/cupy/"});
}

// A console script, such as uvicorn's, only starts the program.
bool is_programs_own(const Frame& frame) {
  return is_outside_framework(frame) &&
         (frame.file.ends_with(".py") ||
          std::filesystem::path(frame.file).parent_path().filename() != "bin") &&
         !is_below(frame.file, {"/site-packages/", "/dist-packages/", "/lib/python3"});
}

}  // namespace

std::size_t calling_frame(const std::vector<Frame>& stack) {
  const auto found = std::ranges::find_if(stack, is_outside_framework);
  return found == stack.end() ? 0 : static_cast<std::size_t>(found - stack.begin());
}

std::size_t own_frame(const std::vector<Frame>& stack) {
  const auto found = std::ranges::find_if(stack, is_programs_own);
  return found == stack.end() ? calling_frame(stack)
                              : static_cast<std::size_t>(found - stack.begin());
}

}  // namespace lowtide
