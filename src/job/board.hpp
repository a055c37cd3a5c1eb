#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/descriptor.hpp"
#include "job/table.hpp"

namespace lowtide::job {

/// A process that has a row.
struct Member {
  Row* row;
  int pid;  ///< As this process numbers it, or 0 if it is out of sight.

  /// Whether it runs, and so will answer. A stopped member keeps its claims but not its turn.
  [[nodiscard]] bool responsive(Time now) const;
};

/// How long a member may go without a heartbeat before it counts as stopped.
inline constexpr Duration kStoppedAfter = std::chrono::seconds(1);

/// One process's view of a Table in a shared file, and its row there. It is not thread-safe.
///
/// A member holds an `fcntl` lock on one byte for its row. The kernel drops that lock when the
/// process dies, and a fork does not copy it, so it alone says who is alive. If the file cannot be
/// used, the process says so once and works alone, on a table in private memory.
class Board {
 public:
  /// The first `kept_rows` are not reused when their processes end. An empty path means alone.
  /// A `quiet` board is only for viewers, so its loss is not worth a warning.
  Board(std::string path, std::size_t kept_rows, bool quiet = false);
  ~Board();

  Board(const Board&) = delete;
  Board& operator=(const Board&) = delete;

  /// Makes the table safe to touch, and gives this process a row. It must precede each use, as the
  /// process may have forked or closed its descriptors, and anyone may have damaged the file.
  void enter();

  /// Makes the file, empty, so that viewers find the job before any process is on its board. It
  /// keeps no descriptor.
  void announce();
  /// In place of `enter`, for a process that only looks: it takes no row, and neither makes nor
  /// removes the file. Returns whether the table is safe to touch.
  bool visit();

  // References stay valid for the life of the board, whatever becomes of the file.
  [[nodiscard]] Header& header() const { return table_->header; }
  [[nodiscard]] Row& row(std::size_t index) const { return table_->rows[index]; }
  [[nodiscard]] std::size_t own_index() const { return own_; }
  [[nodiscard]] Row& own_row() const { return row(own_); }
  [[nodiscard]] std::size_t rows_used() const;
  /// Changes whenever the process gets a new, empty row.
  [[nodiscard]] std::uint64_t generation() const { return generation_; }
  /// Whether the row of that generation may be touched without `enter`.
  [[nodiscard]] bool intact(std::uint64_t generation) const noexcept {
    return joined_ && generation == generation_ && (alone() || check() == Damage::kNone);
  }
  [[nodiscard]] bool alone() const { return !file_; }

  /// Those that are alive, this process among them.
  [[nodiscard]] std::vector<Member> members() const;

  /// Nothing if it has ended.
  [[nodiscard]] std::optional<Member> owner_of(const Seat& seat) const;

  void reset_in_child() { joined_ = announced_ = false; }
  /// Removes the file, unless another process is on the board, and never makes it again. The row
  /// stays until the process ends, as its memory does.
  void leave() noexcept;

 private:
  enum class Damage : std::uint8_t { kNone, kClosed, kRemoved, kGarbled };

  [[nodiscard]] Damage check() const;
  [[nodiscard]] std::optional<Member> member_at(std::size_t index) const;
  // These return why the process cannot be on the board, or "".
  std::string open_and_join();
  std::string join();
  std::string map_file();
  std::string take_row();
  bool map_shared();
  void go_alone(const std::string& reason);
  void fill_row(std::size_t index);

  const std::string path_;
  const std::size_t kept_rows_;
  const bool quiet_;
  Table* const table_;
  Descriptor file_;
  bool gave_up_;
  bool joined_ = false;
  bool visiting_ = false;
  bool announced_ = false;
  std::size_t own_ = 0;
  std::uint64_t generation_ = 0;
};

/// The path of this user's board of that name.
std::string board_path(std::string_view name);

/// Whether it is a plain file that only this user can open.
bool is_private_file(const std::string& path);

/// The paths of all that is named as a board of this user's.
std::vector<std::string> board_paths(const std::string& folder);

/// Removes this user's boards that have no member. Closing a file drops the process's locks on it,
/// so it must spare those that the process is on.
void remove_stale_boards(const std::string& folder,
                         const std::function<bool(const std::string&)>& spare) noexcept;

/// Who this process is.
Identity own_identity();
/// A process's command, with its first two paths cut to their last parts.
std::string short_command(int pid);

}  // namespace lowtide::job
