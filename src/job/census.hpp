// How much of the host a tree of processes uses, with each page counted once.
//
// A *glance* reads the counters that the system keeps for each process. It is quick, but a page
// that processes share counts in each of them. A *sample* walks their page tables to find that
// overlap, which is slow. So the use at any moment is a fresh glance, less whatever part of the
// last sample's overlap must still hold.
#pragma once

#include <functional>
#include <map>
#include <vector>

#include "job/system.hpp"

namespace lowtide::job {

/// A process, with what its host pools have put on the board.
struct Glanced {
  Process process;
  std::vector<Range> pools;  ///< Their addresses. A fork with no row has those of its parent.
  std::size_t committed = 0;
  std::size_t peak_committed = 0;
  std::size_t unwritten = 0;
  std::size_t on_base_pages = 0;  ///< As in DemandPaging.
  std::size_t unshared = 0;       ///< All the pages that it has left to the other side of a fork.
};

using Glance = std::vector<Glanced>;

struct Sample {
  struct Entry {
    Glanced before;
    MemoryParts parts;
    std::size_t overlap = 0;
    std::size_t mapped_size = 0;
  };

  std::map<ProcessId, Entry> processes;
  MemoryParts parts;
  std::size_t mapped_size = 0;
  /// Shared memory that is open but not mapped, and so in no glance.
  std::size_t unmapped = 0;
};

/// `between` is called after each process.
Sample take_sample(const Glance& glance, const std::function<void()>& between);

/// In the terms of a budget.
struct Estimate {
  std::size_t at_most = 0;  ///< What growth is judged by.
  std::size_t likely = 0;   ///< What peaks and the release of cache are judged by.
};

Estimate estimate(const Glance& glance, const Sample& sample);
/// One process's part of Estimate::likely.
std::size_t likely_share(const Glanced& now, const Sample& sample);
/// The sample's parts, moved to fit the glance.
MemoryParts likely_parts(const Glance& glance, const Sample& sample);

}  // namespace lowtide::job
