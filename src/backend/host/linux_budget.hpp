#pragma once

#include <optional>
#include <string>

#include "backend/backend.hpp"
#include "backend/host/linux_cgroups.hpp"

namespace lowtide::host {

/// How full the host is: the control group with least room, or else the machine.
///
/// A figure that is missing or garbled is taken in the job's favour, and never leads to a refusal.
class LinuxBudget {
 public:
  /// Reads the /proc and /sys/fs/cgroup under `root`.
  explicit LinuxBudget(std::string root);

  /// Reads limits and use afresh. The first reading that succeeds finds the process's groups.
  [[nodiscard]] Budget read() const;

 private:
  [[nodiscard]] Budget read(const Cgroups& groups) const;
  /// How much more the process could swap out, given what the machine has free.
  [[nodiscard]] std::size_t swap_room(const Cgroups& groups, std::size_t free_swap) const;

  std::string root_;
  mutable std::optional<Cgroups> groups_;
};

}  // namespace lowtide::host
