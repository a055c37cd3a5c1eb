// Reads a number from a BSD kernel. It names no system header, so that every system tests it.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>

namespace lowtide::host {

/// `query` is `sysctlbyname`. A counter has 4 bytes in one release and 8 in another, so the kernel
/// is offered room for either, and says which it wrote.
template <typename Query>
std::optional<std::uint64_t> read_sysctl(const Query& query, const char* name) {
  std::array<std::byte, sizeof(std::uint64_t)> bytes{};
  std::size_t size = bytes.size();
  if (query(name, bytes.data(), &size, nullptr, 0) != 0) return std::nullopt;
  const auto as = [&](auto number) {
    std::memcpy(&number, bytes.data(), sizeof number);
    return number;
  };
  if (size == sizeof(std::uint32_t)) return as(std::uint32_t{});
  if (size == sizeof(std::uint64_t)) return as(std::uint64_t{});
  return std::nullopt;
}

}  // namespace lowtide::host
