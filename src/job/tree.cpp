#include "job/tree.hpp"

#include <utility>

namespace lowtide::job {
namespace {

/// Between `vfork` and `exec` a child shows all of its parent's memory, which it only borrows. A
/// real fork starts with few of the pages of files, and faults on every page that it writes.
bool borrows_memory(const Process& child, const Process& parent) {
  return child.forked && child.faulted < 256 * kKiB && child.files > 0 &&
         child.files >= parent.files - parent.files / 16;
}

}  // namespace

std::vector<Process> Tree::read(std::span<const ProcessId> roots) {
  update_listing();
  spread(roots);
  std::map<int, Process> found;
  for (const auto& [pid, known] : known_) {
    const std::optional<Process> process = known.inside ? read_process(pid) : std::nullopt;
    if (process && process->id == known.id) found.emplace(pid, *process);
  }
  std::vector<Process> processes;
  for (const auto& [pid, process] : found) {
    const auto parent = found.find(process.parent);
    if (parent != found.end() && borrows_memory(process, parent->second)) continue;
    if (process.resident > 0) processes.push_back(process);
  }
  return processes;
}

void Tree::update_listing() {
  std::map<int, Known> now;
  for (const auto& [pid, instance] : list_processes()) {
    const auto old = known_.find(pid);
    if (old != known_.end() && old->second.instance == instance) {
      now.insert(now.end(), *old);
    } else if (const std::optional<Process> process = read_lineage(pid)) {
      const bool inside =
          old != known_.end() && old->second.id == process->id && old->second.inside;
      now.emplace_hint(now.end(), pid, Known{instance, process->id, process->parent, inside});
    }
  }
  known_ = std::move(now);
}

void Tree::spread(std::span<const ProcessId> roots) {
  for (const ProcessId& root : roots) {
    const auto known = known_.find(static_cast<int>(root.pid));
    if (known != known_.end() && known->second.id == root) known->second.inside = true;
  }
  // Children mostly have the higher pids, so one pass finds nearly all.
  for (bool grew = true; std::exchange(grew, false);) {
    for (auto& [pid, known] : known_) {
      const auto parent = known.inside ? known_.end() : known_.find(known.parent);
      if (parent == known_.end() || !parent->second.inside) continue;
      // A parent that is younger than its child has only reused the pid.
      if (parent->second.id.start <= known.id.start) known.inside = grew = true;
    }
  }
}

}  // namespace lowtide::job
