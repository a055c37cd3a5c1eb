#pragma once

#include <optional>

#include "backend/host/system.hpp"

namespace lowtide::host {

/// Finds out what the kernel can do, and what the process's limits allow.
class LinuxFacts {
 public:
  /// What cannot be read just now keeps its last value, or else the cautious one.
  SystemFacts read() noexcept;

 private:
  void read_files();

  std::optional<SystemFacts> constants_;
  std::optional<bool> moves_work_;
  bool strict_overcommit_ = true;
  std::size_t mapping_room_ = kUnbounded;
};

}  // namespace lowtide::host
