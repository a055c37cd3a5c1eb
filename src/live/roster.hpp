// Who is on this user's boards, and what they say when asked.
#pragma once

#include <functional>
#include <map>
#include <span>
#include <vector>

#include "job/groups.hpp"

namespace lowtide::live {

/// A process that has a row, on the innermost of its boards.
struct Listed {
  std::size_t board = 0;  ///< An index of Roster::boards.
  std::string command;
  std::optional<int> rank;
};

struct Answer {
  bool stopped = false;
  std::optional<job::Status> status;
};

struct Roster {
  struct Board : job::BoardName {
    std::size_t budget = 0;
    std::size_t used = 0;
  };

  static Roster read();

  /// Asks those of these processes that have rows, and waits a bounded time.
  [[nodiscard]] std::map<job::ProcessId, Answer> ask(std::span<const job::ProcessId> ids) const;
  /// Calls `visit`, under job::lock, if that process still has its row. Returns whether it has.
  bool with_row(job::ProcessId id, const std::function<void(const job::Member&)>& visit) const;

  std::vector<Board> boards;
  std::map<job::ProcessId, Listed> processes;
};

}  // namespace lowtide::live
