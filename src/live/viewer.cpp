// Sorts this user's processes into jobs, and joins what each says with what the system says of it.
#include <algorithm>

#include "backend/backend.hpp"
#include "job/census.hpp"
#include "job/tree.hpp"
#include "live/roster.hpp"
#include "live/walker.hpp"
#include "lowtide/error.hpp"
#include "lowtide/live.hpp"

namespace lowtide {
namespace {

using job::Process;
using job::ProcessId;

/// A job, and the processes of which it is the innermost.
struct Family {
  int root = 0;
  const live::Roster::Board* board = nullptr;  ///< Null for a standalone process and its children.
  std::vector<Process> processes;
};

/// The board of the innermost job that has this process as a member or as its root, if any.
const live::Roster::Board* job_board(const live::Roster& roster, ProcessId id) {
  const auto listed = roster.processes.find(id);
  for (std::size_t index = 0; index < roster.boards.size(); ++index) {
    const live::Roster::Board& board = roster.boards[index];
    const bool member = listed != roster.processes.end() && listed->second.board == index;
    if (board.root && (member || board.root->id == id)) return &board;
  }
  return nullptr;
}

std::vector<Family> families_of(const live::Roster& roster, std::vector<Process> processes) {
  std::ranges::sort(processes, {}, [](const Process& each) {  // Parents first.
    return std::pair(each.id.start, each.id.pid);
  });
  std::vector<Family> families;
  std::map<std::int64_t, std::size_t> family_of;
  for (const Process& process : processes) {
    const live::Roster::Board* board = job_board(roster, process.id);
    std::size_t index = families.size();
    if (board != nullptr) {
      index = static_cast<std::size_t>(std::ranges::find(families, board, &Family::board) -
                                       families.begin());
    } else if (family_of.contains(process.parent)) {
      index = family_of[process.parent];
    } else if (!roster.processes.contains(process.id)) {
      continue;  // An orphan of a job that has ended.
    }
    if (index == families.size()) families.push_back({static_cast<int>(process.id.pid), board, {}});
    families[index].processes.push_back(process);
    family_of[process.id.pid] = index;
  }
  return families;
}

void fill_in(ProcessView& view, const job::Status& status) {
  view.stage = status.stage.str();
  for (const job::DeviceStatus& device : status.devices) {
    if (device.name.bytes[0] == '\0') break;
    view.devices.push_back({device.counters, device.name.str(), device.managed != 0});
  }
}

job::Glanced glanced(const Process& process, const job::Status& status) {
  job::Glanced seen{.process = process};
  std::ranges::remove_copy_if(status.host_pools, std::back_inserter(seen.pools), &Range::empty);
  for (const job::DeviceStatus& device : status.devices) {
    if (device.name.str() == "cpu") seen.committed = device.counters.reserved;
  }
  return seen;
}

job::Glance glance_at(const std::vector<Family>& families,
                      std::map<ProcessId, live::Answer>& answers) {
  job::Glance glance;
  for (const Family& family : families) {
    for (const Process& process : family.processes) {
      job::Glanced seen = glanced(process, answers[process.id].status.value_or(job::Status{}));
      const auto parent = std::ranges::find(
          glance, process.parent, [](const job::Glanced& of) { return of.process.id.pid; });
      if (process.forked && seen.pools.empty() && parent != glance.end())
        seen.pools = parent->pools;
      glance.push_back(std::move(seen));
    }
  }
  return glance;
}

}  // namespace

class Viewer::State {
 public:
  explicit State(const Options& options) : options_(options) {}

  std::vector<JobView> look() {
    const live::Roster roster = live::Roster::read();
    const std::vector<Family> families = find_families(roster);
    std::vector<ProcessId> ids;
    for (const Family& family : families) {
      for (const Process& process : family.processes) ids.push_back(process.id);
    }
    std::map<ProcessId, live::Answer> answers = roster.ask(ids);
    const job::Glance glance = glance_at(families, answers);
    walker_.update(glance);
    auto seen = glance.begin();

    std::vector<JobView> jobs;
    for (const Family& family : families) {
      JobView& job = jobs.emplace_back(JobView{.root = family.root});
      for (const Process& process : family.processes) {
        const auto pid = static_cast<int>(process.id.pid);
        const live::Answer& answer = answers[process.id];
        ProcessView view{.pid = pid,
                         .command = walker_.command(process.id),
                         .stopped = answer.stopped || process.stopped,
                         .rss = process.resident + process.files,
                         .parts = walker_.parts(*seen++)};
        if (const auto listed = roster.processes.find(process.id);
            listed != roster.processes.end()) {
          view.rank = listed->second.rank;
          if (view.command.empty()) view.command = listed->second.command;
        }
        if (answer.status) fill_in(view, *answer.status);
        job.used += view.parts.budgeted();
        job.processes.push_back(std::move(view));
      }
      if (family.board == nullptr || family.board->budget == 0) continue;
      job.budget = family.board->budget;
      job.used = std::max(job.used, family.board->used);  // That counts the jobs within it too.
    }
    return jobs;
  }

 private:
  std::vector<Family> find_families(const live::Roster& roster) {
    std::vector<ProcessId> roots;
    roots.reserve(roster.processes.size() + roster.boards.size());
    for (const auto& [id, listed] : roster.processes) roots.push_back(id);
    for (const live::Roster::Board& board : roster.boards) {
      if (board.root) roots.push_back(board.root->id);
    }
    std::vector<Family> families = families_of(roster, tree_.read(roots));
    std::erase_if(families, [&](const Family& family) {
      return options_.job_of && std::ranges::none_of(family.processes, [&](const Process& each) {
               return each.id.pid == options_.job_of;
             });
    });
    return families;
  }

  const Options options_;
  job::Tree tree_;
  live::Walker walker_{options_.walk_share};
};

Viewer::Viewer() : Viewer(Options{}) {}

Viewer::Viewer(const Options& options) : state_(std::make_unique<State>(options)) {
  if (!(options.walk_share >= 1e-6)) throw InvalidArgument("walk_share must be at least 1e-6");
}

Viewer::~Viewer() = default;

std::vector<JobView> Viewer::look() { return state_->look(); }

}  // namespace lowtide
