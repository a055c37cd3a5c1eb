#include "live/roster.hpp"

#include <thread>

namespace lowtide::live {
namespace {

using job::Member;
using job::ProcessId;

constexpr Duration kLongestAnswer = std::chrono::milliseconds(500);
constexpr Duration kFirstPoll = std::chrono::milliseconds(2);

/// Leaves out the members that are in a pid namespace which this process cannot see into.
void each_member(const job::Board& board,
                 const std::function<void(const job::Identity&, const Member&)>& visit) {
  for (const Member& member : board.members()) {
    const std::optional<job::Identity> identity = job::identity_of(member);
    if (identity && member.pid != 0) visit(*identity, member);
  }
}

/// Puts the question, if it is still 0, and takes what the member has said so far.
bool has_answered(const Member& member, Answer& answer, std::uint64_t& question) {
  job::Inspection& inspection = member.row->inspection;
  const bool listens = member.responsive(std::chrono::steady_clock::now());
  answer.stopped = !listens && member.row->heartbeat != 0;
  if (listens && question == 0) {
    question = ++inspection.asked;
    job::ring(member.row->doorbell);
  }
  const bool answered = inspection.answered >= question && inspection.observed >= question;
  const std::optional<job::Status> status = inspection.status.load();
  if (status) answer.status = status;
  return !listens || (answered && status);
}

}  // namespace

Roster Roster::read() {
  Roster roster;
  for (const job::BoardName& name : job::shown_boards()) {
    Board& entry = roster.boards.emplace_back(Board{name});
    job::visit_board(name.path, [&](const job::Board& board) {
      entry.budget = job::budget_in(board.header().budget).value_or(0);
      entry.used = board.header().use.load().value_or(job::HostUse{}).total;
      each_member(board, [&](const job::Identity& identity, const Member& /*member*/) {
        Listed listed{.board = roster.boards.size() - 1, .command = identity.command.str()};
        if (identity.rank >= 0) listed.rank = static_cast<int>(identity.rank);
        roster.processes.try_emplace(identity.id, listed);
      });
    });
  }
  return roster;
}

std::map<ProcessId, Answer> Roster::ask(std::span<const ProcessId> ids) const {
  // The number of each one's question, by board. It is 0 until the question is put.
  std::map<std::size_t, std::map<ProcessId, std::uint64_t>> awaited;
  for (const ProcessId id : ids) {
    if (const auto found = processes.find(id); found != processes.end()) {
      awaited[found->second.board][id] = 0;
    }
  }

  std::map<ProcessId, Answer> answers;
  const Time deadline = std::chrono::steady_clock::now() + kLongestAnswer;
  for (Duration pause = kFirstPoll;; pause *= 2) {
    for (auto& [index, questions] : awaited) {
      const auto asked = std::exchange(questions, {});
      job::visit_board(boards[index].path, [&](const job::Board& board) {
        each_member(board, [&](const job::Identity& identity, const Member& member) {
          if (!asked.contains(identity.id)) return;
          std::uint64_t question = asked.at(identity.id);
          if (!has_answered(member, answers[identity.id], question)) {
            questions[identity.id] = question;
          }
        });
      });
    }
    std::erase_if(awaited, [](const auto& entry) { return entry.second.empty(); });
    const Duration left = deadline - std::chrono::steady_clock::now();
    if (awaited.empty() || left <= Duration::zero()) return answers;
    std::this_thread::sleep_for(std::min(pause, left));
  }
}

bool Roster::with_row(ProcessId id, const std::function<void(const Member&)>& visit) const {
  const auto listed = processes.find(id);
  if (listed == processes.end()) return false;
  bool found = false;
  job::visit_board(boards[listed->second.board].path, [&](const job::Board& board) {
    each_member(board, [&](const job::Identity& identity, const Member& member) {
      if (identity.id == id && !std::exchange(found, true)) visit(member);
    });
  });
  return found;
}

}  // namespace lowtide::live
