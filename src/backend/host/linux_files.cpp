#include "backend/host/linux_files.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <charconv>

#include "base/bytes.hpp"
#include "base/descriptor.hpp"
#include "base/preload.hpp"
#include "base/text.hpp"

namespace lowtide::host {
namespace {

std::optional<std::size_t> parse_number(std::string_view text) {
  text = trim(text);
  std::size_t number = 0;
  const char* const end = std::to_address(text.end());
  const auto parsed = std::from_chars(std::to_address(text.begin()), end, number);
  if (parsed.ec != std::errc{} || parsed.ptr != end) return std::nullopt;
  return number;
}

}  // namespace

std::string read_file(const std::string& path) {
  const Descriptor file = Descriptor::open(path.c_str(), O_RDONLY);
  if (!file && CannotReadNow::is_cause(errno)) throw CannotReadNow(path);
  if (!file) return {};
  const preload::Bypass bypass;
  std::string text;
  std::array<char, 4 * kKiB> chunk;
  ssize_t count = 0;
  do {
    count = ::pread(file.number(), chunk.data(), chunk.size(), static_cast<off_t>(text.size()));
    if (count > 0) text.append(chunk.data(), static_cast<std::size_t>(count));
  } while (count > 0 || (count < 0 && errno == EINTR));
  if (!file.is_open()) throw CannotReadNow(path);
  if (count < 0) text.clear();
  return text;
}

std::optional<std::size_t> read_number(const std::string& path) {
  return parse_number(read_file(path));
}

std::optional<std::size_t> find_bytes(std::string_view text, std::string_view key) {
  while (!text.empty()) {
    std::string_view line = take_until(text, '\n');
    if (take_until(line, ' ') != key) continue;
    if (!line.ends_with("kB")) return parse_number(line);
    const std::optional<std::size_t> count = parse_number(line.substr(0, line.size() - 2));
    if (count && *count <= SIZE_MAX / kKiB) return *count * kKiB;
  }
  return std::nullopt;
}

std::string_view take_until(std::string_view& text, char separator) {
  const std::string_view taken = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(taken.size() + 1, text.size()));
  return taken;
}

}  // namespace lowtide::host
