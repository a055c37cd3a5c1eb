#pragma once

#include <future>
#include <map>
#include <string>

#include "job/census.hpp"

namespace lowtide::live {

/// Reads what the system gives only under a process's own lock: its command and its page tables.
///
/// A process that is stuck in the kernel may never give that up. So another thread reads, and if it
/// takes too long, the last results stand. It is not thread-safe.
class Walker {
 public:
  /// `share` is as Viewer::Options::walk_share.
  explicit Walker(double share) : share_(share) {}

  /// Reads the commands, and the page tables if their turn has come.
  void update(const job::Glance& glance);

  /// Empty if it is not known.
  [[nodiscard]] std::string command(job::ProcessId id) const;
  /// From the last walk, moved to fit the process's counters.
  [[nodiscard]] MemoryParts parts(const job::Glanced& now) const;

 private:
  struct Reading {
    std::map<job::ProcessId, std::string> commands;
    std::optional<job::Sample> sample;
    Duration cost{};
  };

  static Reading read(const job::Glance& glance, bool walks);

  const double share_;
  std::future<Reading> under_way_;
  std::map<job::ProcessId, std::string> commands_;
  job::Sample sample_;
  bool sample_is_new_ = false;
  Time next_walk_ = Time::min();
};

}  // namespace lowtide::live
