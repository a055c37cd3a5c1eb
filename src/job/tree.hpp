#pragma once

#include <map>
#include <span>
#include <vector>

#include "job/system.hpp"

namespace lowtide::job {

/// Follows which processes descend from some roots. It is not thread-safe.
///
/// A process is judged once, when it is first seen, so an orphan stays in the tree and the rest of
/// the machine costs only a listing.
class Tree {
 public:
  /// The processes that are in the tree now. A root that has ended is ignored.
  std::vector<Process> read(std::span<const ProcessId> roots);

 private:
  struct Known {
    std::uint64_t instance;
    ProcessId id;
    int parent;
    bool inside;
  };

  void update_listing();
  void spread(std::span<const ProcessId> roots);

  std::map<int, Known> known_;
};

}  // namespace lowtide::job
