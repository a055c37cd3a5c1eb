#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/lock.hpp"
#include "job/board.hpp"
#include "job/census.hpp"
#include "job/tree.hpp"

namespace lowtide::job {

/// Guards every Group and the list of them. It is never held during a sample or a wait.
extern constinit Lock lock;

/// The process from which a job descends.
struct Root {
  std::uint64_t pid_namespace = 0;
  ProcessId id;
  /// It will read the board as it exits, though it may have no row until then.
  bool reads_at_exit = false;

  [[nodiscard]] bool alive() const;
};

/// The processes that meet on one board: those of a job, those of a container, or the *standalone*
/// ones, which are in no job and meet only to be seen.
class Group {
 public:
  /// Only a job has a root. `quiet` is as for a Board.
  Group(const std::string& path, std::optional<Root> root, bool quiet = false);

  [[nodiscard]] const std::optional<Root>& root() const { return root_; }
  [[nodiscard]] const std::string& path() const { return path_; }

  /// See Board::enter. The reference is for use until the lock is dropped.
  Board& enter() REQUIRES(lock);
  /// The board as it is, even if this process has no row.
  Board& board() REQUIRES(lock) { return board_; }

  /// Makes the unwritten bytes of stopped members exact, as they cannot. It enters by itself.
  void recount_stopped() EXCLUDES(lock);

  // These are for jobs. Each needs `enter` first.

  /// On the host, or 0 for none. Whoever set it last has set it for all.
  std::size_t budget() REQUIRES(lock);
  void set_budget(std::size_t bytes) REQUIRES(lock);
  // These two need no `enter`.
  [[nodiscard]] std::size_t last_budget() const REQUIRES(lock) { return budget_; }
  /// The budget if no member has set one.
  void suggest_budget(std::size_t bytes) REQUIRES(lock) { budget_ = bytes; }

  /// Whether this process can see the job's others, which it cannot from an inner pid namespace.
  bool sees_tree() REQUIRES(lock);
  Glance glance(std::span<const Member> members) REQUIRES(lock);
  /// From a new glance. Nothing if the tree cannot be read.
  std::optional<Estimate> use() REQUIRES(lock);
  [[nodiscard]] const Sample& last_sample() const REQUIRES(lock) { return *sample_; }
  /// Whether a sample now would keep this process's sampling to a small share of its time.
  [[nodiscard]] bool sample_is_cheap(Time now) const REQUIRES(lock) { return now >= next_sample_; }

  /// Takes a new sample, for this process's own estimates. It enters by itself.
  std::shared_ptr<const Sample> sample() EXCLUDES(lock);

  void reset_in_child() REQUIRES(lock);

  // For the group's thread in this process.

  /// Gives a heartbeat, and calls the listener if the doorbell has rung.
  void answer_doorbell() EXCLUDES(lock);
  void (*listener)() GUARDED_BY(lock) = nullptr;  ///< Null while there is no such thread.
  std::uint32_t rings GUARDED_BY(lock) = 0;       ///< Those that have been answered.
  /// A waiter, which must not block, wants `recount_stopped` and a sample.
  bool recount_wanted GUARDED_BY(lock) = false;

 private:
  const std::string path_;
  const std::optional<Root> root_;
  Board board_ GUARDED_BY(lock);
  std::size_t budget_ GUARDED_BY(lock) = 0;
  std::optional<bool> sees_tree_ GUARDED_BY(lock);
  Tree tree_ GUARDED_BY(lock);
  std::shared_ptr<const Sample> sample_ GUARDED_BY(lock) = std::make_shared<Sample>();
  Time next_sample_ GUARDED_BY(lock);
};

/// Reads Header::budget. Nothing if it is unset or garbled.
std::optional<std::size_t> budget_in(std::uint64_t word);

/// The key of the host's memory.
extern const std::uint64_t kHostKey;

/// Calls `visit` with each seat of these members that has this memory, and its member.
template <typename Visit>
void each_seat(std::span<const Member> members, std::uint64_t memory, const Visit& visit) {
  for (const Member& member : members) {
    for (Seat& seat : member.row->seats) {
      if (seat.memory == memory) visit(seat, member);
    }
  }
}

/// Asks a pool to give up `bytes` of cache and to bring its claims up to date. It has done so once
/// Seat::answered reaches the result.
std::uint64_t ask(Seat& seat, const Member& member, std::size_t bytes);

/// The member's process, as this one numbers it.
std::optional<Identity> identity_of(const Member& member);

}  // namespace lowtide::job
