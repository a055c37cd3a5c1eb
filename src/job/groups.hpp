// The groups that this process is in. It never leaves one, and a fork stays in its parent's.
#pragma once

#include <vector>

#include "job/group.hpp"

namespace lowtide::job {

/// Innermost first. The first call that has a descriptor to spare finds them from the environment.
std::vector<Group*> jobs() REQUIRES(lock);
/// The value of kJobVariable that leads to them.
std::string variable() REQUIRES(lock);

/// Makes this process the root of the innermost job.
Group& begin(bool reads_at_exit = false) REQUIRES(lock);

/// The group of the container whose cgroup is at `folder`, or null if there is no such folder.
Group* container(const std::string& folder) REQUIRES(lock);

/// The group of this user's processes that are in no job.
Group& standalone() REQUIRES(lock);

/// Where a board is, and for a job, its root and how many jobs lie around it.
struct BoardName {
  std::string path;
  std::optional<Root> root;
  std::size_t depth = 0;
};

/// The boards on which this user's processes are shown. Inner jobs come before outer ones, and the
/// standalone processes last.
std::vector<BoardName> shown_boards() EXCLUDES(lock);
/// Calls `visit` under the lock, unless there is no usable board at `path`.
void visit_board(const std::string& path, const std::function<void(Board&)>& visit) EXCLUDES(lock);

/// Starts the group's thread, unless this process has it. It calls `on_ring` with no lock held.
void listen(Group& group, void (*on_ring)()) REQUIRES(lock);
/// Where preload::program_has_threads, `listen` only calls `on_ring`, whose thread must call this.
void start_waiting_listeners() EXCLUDES(lock);

/// Registers the exit handler that leaves every group, which the first group does by itself.
void leave_at_exit() REQUIRES(lock);

}  // namespace lowtide::job
