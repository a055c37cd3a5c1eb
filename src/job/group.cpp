#include "job/group.hpp"

#include <unistd.h>

#include <utility>

#include "backend/backend.hpp"

namespace lowtide::job {

constinit Lock lock{Rank::kJob};
constinit const std::uint64_t kHostKey = memory_key(kHostMemory);

namespace {

/// A job's summary lists this many processes that have ended.
constexpr std::size_t kKeptRows = 256;
/// A sample that no request needs waits this many times as long as the last one took.
constexpr int kSamplePause = 20;

// A budget shares one word with its checksum, so that it is never seen half written.
constexpr std::uint64_t kBudgetMask = kMaxBlockSize - 1;

constexpr std::uint64_t budget_word(std::size_t bytes) {
  const std::uint64_t value = std::min<std::uint64_t>(bytes, kBudgetMask);
  return value | (mix(kHashSeed, value) & ~kBudgetMask) | kMaxBlockSize;
}

/// Less than this is not worth a walk of a stopped member's page tables.
constexpr std::size_t kLeastRecounted = 2 * kMiB;

void add_pools(Glanced& glanced, const Member& member) {
  each_seat({&member, 1}, kHostKey, [&](const Seat& seat, const Member&) {
    glanced.committed += bytes_in(seat.committed);
    glanced.peak_committed += bytes_in(seat.peak_reserved);
    glanced.unwritten += bytes_in(seat.unwritten);
    glanced.on_base_pages += seat.on_base_pages;
    glanced.unshared += seat.unshared;
    for (const Range range : seat.pool_ranges()) glanced.pools.push_back(range);
  });
}

}  // namespace

std::optional<std::size_t> budget_in(std::uint64_t word) {
  return word == budget_word(word & kBudgetMask) ? std::optional(word & kBudgetMask) : std::nullopt;
}

bool Root::alive() const {
  const std::optional<Process> seen = read_lineage(static_cast<int>(id.pid));
  return seen && seen->id == id;
}

Group::Group(const std::string& path, std::optional<Root> root, bool quiet)
    : path_(path), root_(root), board_(path, root ? kKeptRows : 0, quiet) {}

Board& Group::enter() {
  board_.enter();
  return board_;
}

// The process keeps a copy, for when the board is lost.
std::size_t Group::budget() {
  Word& shared = board_.header().budget;
  std::uint64_t word = shared;
  if (const std::optional<std::size_t> set = budget_in(word)) return budget_ = *set;
  if (budget_ != 0) shared.compare_exchange_strong(word, budget_word(budget_));
  return budget_;
}

void Group::set_budget(std::size_t bytes) {
  budget_ = bytes;
  board_.header().budget = budget_word(bytes);
  ++board_.header().news;
}

bool Group::sees_tree() {
  if (!root_) return false;
  if (!sees_tree_) sees_tree_ = root_->pid_namespace == pid_namespace() || root_->alive();
  return *sees_tree_;
}

Glance Group::glance(std::span<const Member> members) {
  // The boards come before the counters, so that a release in between looks like a loss of overlap.
  std::map<ProcessId, Glanced> on_board;
  std::vector<ProcessId> roots;
  if (root_) roots.push_back(root_->id);
  for (const Member& member : members) {
    const std::optional<Identity> identity = identity_of(member);
    if (!identity) continue;
    roots.push_back(identity->id);  // It may have been orphaned before it was first seen.
    add_pools(on_board[identity->id], member);
  }

  Glance glance;
  for (const Process& process : tree_.read(roots)) {
    Glanced& each = glance.emplace_back(std::move(on_board[process.id]));
    each.process = process;
    const auto parent = std::ranges::find(glance, process.parent,
                                          [](const Glanced& of) { return of.process.id.pid; });
    if (process.forked && each.pools.empty() && parent != glance.end()) each.pools = parent->pools;
  }
  board_.enter();  // That took long enough for the file to have been cut short.
  return glance;
}

std::optional<Estimate> Group::use() try {
  const Glance seen = sees_tree() ? glance(board_.members()) : Glance{};
  return seen.empty() ? std::nullopt : std::optional(estimate(seen, *sample_));
} catch (const std::runtime_error&) {
  return std::nullopt;  // Out of descriptors.
}

std::shared_ptr<const Sample> Group::sample() {
  assert_may_block();
  const Time start = std::chrono::steady_clock::now();
  Glance before;
  {
    const LockGuard guard(lock);
    before = glance(enter().members());
  }
  auto taken = std::make_shared<const Sample>(take_sample(before, [this] { answer_doorbell(); }));
  const Time end = std::chrono::steady_clock::now();
  const LockGuard guard(lock);
  next_sample_ = end + kSamplePause * std::min<Duration>(end - start, kStoppedAfter);
  ++enter().header().news;
  return sample_ = std::move(taken);
}

// Whatever it does once it runs again, it claims first and publishes afterwards.
void Group::recount_stopped() {
  struct Stopped {
    Seat* seat;
    int pid;
    std::uint64_t unwritten;
    std::size_t held;  ///< With what it has inherited.
    std::vector<Range> ranges;
  };
  std::vector<Stopped> found;
  {
    const LockGuard guard(lock);
    const Time now = std::chrono::steady_clock::now();
    each_seat(enter().members(), kHostKey, [&](Seat& seat, const Member& member) {
      if (member.pid == 0 || member.responsive(now) || seat.unwritten < kLeastRecounted) return;
      const std::size_t held = bytes_in(seat.committed) + bytes_in(seat.inherited);
      found.push_back({&seat, member.pid, seat.unwritten, held, seat.pool_ranges()});
    });
  }
  for (Stopped& each : found) {
    const std::optional<Footprint> footprint = read_footprint(each.pid, each.ranges);
    const std::size_t most = excess(each.held, footprint ? footprint->parts.tensors : 0);
    const LockGuard guard(lock);
    if (most >= each.unwritten || enter().alone()) continue;
    each.seat->unwritten.compare_exchange_strong(each.unwritten, most);
    ++board_.header().news;
  }
}

void Group::answer_doorbell() {
  void (*on_ring)() = nullptr;
  {
    const LockGuard guard(lock);
    if (listener == nullptr) return;
    Row& row = enter().own_row();
    row.heartbeat = to_word(std::chrono::steady_clock::now());
    const std::uint32_t now = row.doorbell;
    if (std::exchange(rings, now) != now) on_ring = listener;
  }
  if (on_ring != nullptr) on_ring();
}

void Group::reset_in_child() {
  board_.reset_in_child();
  listener = nullptr;
  recount_wanted = false;
  sees_tree_.reset();
}

std::uint64_t ask(Seat& seat, const Member& member, std::size_t bytes) {
  // A stopped member is asked again and again for the same bytes.
  for (std::uint64_t wanted = seat.wanted; wanted < bytes;) {
    if (seat.wanted.compare_exchange_weak(wanted, bytes)) break;
  }
  const std::uint64_t request = ++seat.asked;
  ring(member.row->doorbell);
  return request;
}

std::optional<Identity> identity_of(const Member& member) {
  std::optional<Identity> identity = member.row->identity.load();
  if (identity && member.pid != 0 && identity->id.pid != member.pid) {
    const std::optional<Process> seen = read_lineage(member.pid);
    if (seen && seen->id.start == identity->id.start) identity->id = seen->id;
  }
  return identity;
}

}  // namespace lowtide::job
