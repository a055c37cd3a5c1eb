#include "job/groups.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <cstdlib>
#include <sstream>
#include <utility>

#include "backend/host/system.hpp"
#include "base/fork.hpp"
#include "base/immortal.hpp"
#include "base/log.hpp"
#include "base/thread.hpp"
#include "job/watcher.hpp"

namespace lowtide::job {
namespace {

constexpr Duration kHeartbeat = kStoppedAfter / 4;
constexpr const char* kStandalone = "standalone";

struct Groups {
  std::vector<Group*> all;
  std::vector<Group*> jobs;
  bool environment_read = false;
  bool leaves_at_exit = false;
  bool exiting = false;
  std::vector<Group*> without_thread;
};

constinit Immortal<Groups> groups GUARDED_BY(lock);

const ForkHandler kLockGroups(
    Rank::kJob, []() NO_LOCK_ANALYSIS { lock.lock(); },
    [](bool in_child) NO_LOCK_ANALYSIS {
      for (Group* group : groups->all) {
        if (in_child) group->reset_in_child();
      }
      if (in_child) groups->without_thread.clear();
      lock.unlock();
    });

std::string name_of(const Root& root) {
  return concat(root.pid_namespace, '_', root.id.pid, '_', root.id.start);
}

bool read_name(std::istream& text, Root& root) {
  char gap = 0;
  text.imbue(std::locale::classic());
  return !(text >> root.pid_namespace >> gap >> root.id.pid >> gap >> root.id.start).fail();
}

void leave_all() try {
  const LockGuard guard(lock);
  groups->exiting = true;
  for (Group* group : groups->all) {
    const std::optional<Root>& root = group->root();
    const bool needed =
        root && root->reads_at_exit && root->id != own_process_id() && root->alive();
    if (!needed) group->board().leave();
  }
} catch (const std::exception&) {
  return;  // The next job removes them.
}

/// Nothing unless it is a job's.
std::optional<BoardName> job_at(const std::string& path) {
  const std::string prefix = board_path("job-");
  std::istringstream name(path.starts_with(prefix) ? path.substr(prefix.size()) : "");
  Root root;
  char gap = 0;
  std::size_t depth = 0;
  if (!read_name(name, root) || !(name >> gap >> depth)) return std::nullopt;
  return BoardName{path, root, depth};
}

/// A job may have no member for a while, and still need the rows of those that have ended.
bool is_in_use(const std::string& path) REQUIRES(lock) {
  if (std::ranges::count(groups->all, path, &Group::path) > 0) return true;
  const std::optional<BoardName> name = job_at(path);
  return name && name->root && name->root->alive();
}

Group& find_or_add(const std::string& name, std::optional<Root> root) REQUIRES(lock) {
  const std::string path = board_path(name);
  const auto found = std::ranges::find(groups->all, path, &Group::path);
  if (found != groups->all.end()) return **found;
  leave_at_exit();
  if (!root || root->id.pid == ::getpid()) {
    remove_stale_boards(board_folder(), [](const std::string& each) {
      lock.assert_held();
      return is_in_use(each);
    });
  }
  groups->all.reserve(groups->all.size() + 1);
  const bool quiet = name == kStandalone;
  return *groups->all.emplace_back(std::make_unique<Group>(path, root, quiet).release());
}

// Jobs have the same root if one launcher has replaced itself with another.
Group& add_job(const Root& root) REQUIRES(lock) {
  Group& job = find_or_add(concat("job-", name_of(root), '-', groups->jobs.size()), root);
  groups->jobs.insert(groups->jobs.begin(), &job);
  return job;
}

void suggest_budget_from_environment(Group& job) REQUIRES(lock) {
  const Limit budget = Config::for_device("cpu", /*host=*/true).budget;
  job.suggest_budget(budget.of(budget.fraction > 0 ? host::native_budget()().capacity : 0));
}

/// With no launcher, the job is the command that was given the variable: the ranks of
/// `LOWTIDE_BUDGET=8GiB torchrun` share one budget.
Root highest_with(const std::string& variable) {
  ProcessId root = own_process_id();
  for (std::optional<Process> process = read_lineage(static_cast<int>(root.pid));
       process && started_with(static_cast<int>(process->id.pid), variable);
       process = read_lineage(process->parent)) {
    root = process->id;
  }
  return {pid_namespace(), root};
}

/// It has a word for each job, outermost first: the root, and the budget that the job began with.
void read_job_variable() REQUIRES(lock) {
  const char* names = std::getenv(kJobVariable);
  std::istringstream text(names != nullptr ? names : "");
  Root root;
  std::size_t bytes = 0;
  for (char gap = 0; read_name(text, root) && text >> gap >> bytes >> gap >> root.reads_at_exit;) {
    add_job(root).suggest_budget(bytes);
  }
}

void read_environment() REQUIRES(lock) {
  if (groups->jobs.empty()) read_job_variable();
  const char* budget = std::getenv("LOWTIDE_BUDGET");
  if (budget == nullptr || trim(budget).empty()) return;
  if (groups->jobs.empty()) add_job(highest_with(concat("LOWTIDE_BUDGET=", budget)));
  suggest_budget_from_environment(*groups->jobs.front());
}

/// One turn of the group's thread. Returns false once the process is exiting.
bool attend(Group& group, Watcher& watcher) {
  Doorbell* bell = nullptr;
  std::uint32_t rings = 0;
  bool watches = false;
  bool recounts = false;
  {
    const LockGuard guard(lock);
    if (groups->exiting) return false;
    bell = &group.enter().own_row().doorbell;
    rings = *bell;
    watches = watcher.take_post();
    recounts = std::exchange(group.recount_wanted, false);
  }
  group.answer_doorbell();
  if (recounts) group.recount_stopped();
  if (recounts && group.root()) group.sample();
  wait_for_ring(*bell, rings, watches ? std::min(kHeartbeat, watcher.watch()) : kHeartbeat);
  return true;
}

void start_listener(Group& group) {
  start_thread("other processes cannot ask for this one's cache", [&group] {
    Watcher watcher(group);
    for (bool again = true; again;) {
      try {
        again = attend(group, watcher);
      } catch (const std::exception&) {  // Out of descriptors or memory, which may pass.
        std::this_thread::sleep_for(kHeartbeat);
      }
    }
  });
}

}  // namespace

void leave_at_exit() {
  if (!std::exchange(groups->leaves_at_exit, true)) std::atexit(&leave_all);
}

std::vector<Group*> jobs() {
  try {
    if (!groups->environment_read) read_environment();
    groups->environment_read = true;
  } catch (const std::runtime_error&) {
    return groups->jobs;
  }
  return groups->jobs;
}

std::string variable() {
  std::string names;
  for (const Group* job : jobs()) {
    if (const auto& root = job->root())
      names.insert(0,
                   concat(name_of(*root), '=', job->last_budget(), ',', root->reads_at_exit, ' '));
  }
  return std::string(trim(names));
}

Group& begin(bool reads_at_exit) {
  // A launcher's LOWTIDE_BUDGET is for the job that it begins, not for one around it.
  if (!std::exchange(groups->environment_read, true)) read_job_variable();
  Group& job = add_job({pid_namespace(), own_process_id(), reads_at_exit});
  suggest_budget_from_environment(job);
  return job;
}

// A cgroup's inode is the same in every namespace.
Group* container(const std::string& folder) {
  struct stat status{};
  if (::stat(folder.c_str(), &status) != 0) return nullptr;
  return &find_or_add(concat("cgroup-", status.st_dev, '_', status.st_ino), std::nullopt);
}

Group& standalone() { return find_or_add(kStandalone, std::nullopt); }

std::vector<BoardName> shown_boards() {
  std::vector<BoardName> names;
  for (const std::string& path : board_paths(board_folder())) {
    std::optional<BoardName> name = job_at(path);
    if (name && is_private_file(path)) names.push_back(std::move(*name));
  }
  std::ranges::sort(names, std::greater{}, &BoardName::depth);
  names.push_back({.path = board_path(kStandalone)});
  return names;
}

// Closing a file drops all of the process's locks on it. So a member must look through its own
// descriptor, and the lock keeps it from becoming a member during a visit.
void visit_board(const std::string& path, const std::function<void(Board&)>& visit) {
  const LockGuard guard(lock);
  const auto own = std::ranges::find(groups->all, path, &Group::path);
  if (own != groups->all.end()) {
    visit((*own)->enter());
  } else if (Board board(path, 0); board.visit()) {
    visit(board);
  }
}

void listen(Group& group, void (*on_ring)()) {
  if (std::exchange(group.listener, on_ring) != nullptr || !may_start_threads()) return;
  group.enter().own_row().heartbeat = to_word(std::chrono::steady_clock::now());
  if (!preload::program_has_threads) {
    start_listener(group);
    return;
  }
  groups->without_thread.push_back(&group);
  on_ring();
}

void start_waiting_listeners() {
  std::vector<Group*> waiting;
  {
    const LockGuard guard(lock);
    waiting.swap(groups->without_thread);
  }
  for (Group* group : waiting) start_listener(*group);
}

}  // namespace lowtide::job
