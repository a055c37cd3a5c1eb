#include "job/account.hpp"

#include "job/watcher.hpp"

namespace lowtide::job {
namespace {

using Accounts = std::map<ProcessId, ProcessAccount>;

PoolFigures read_figures(const Seat& seat) {
  return {.device = seat.device.load().value_or(DeviceName{}).str(),
          .allocated = seat.allocated,
          .reserved = seat.reserved,
          .cached = seat.cached,
          .peak_allocated = seat.peak_allocated,
          .peak_reserved = seat.peak_reserved,
          .hits = seat.hits,
          .misses = seat.misses,
          .spilled = seat.spilled,
          .stalled_ns = seat.stalled_ns,
          .exact = seat.inexact == 0};
}

ProcessAccount& entry_for(Accounts& accounts, const Identity& identity) {
  ProcessAccount& entry = accounts[identity.id];
  entry.pid = static_cast<int>(identity.id.pid);
  if (entry.command.empty()) entry.command = identity.command.str();
  if (identity.rank >= 0) entry.rank = static_cast<int>(identity.rank);
  return entry;
}

void add_rows(Accounts& accounts, const Board& board) {
  const std::vector<Member> members = board.members();
  for (std::size_t index = 0; index < board.rows_used(); ++index) {
    Row& row = board.row(index);
    const auto member = std::ranges::find(members, &row, &Member::row);
    const bool running = member != members.end();
    const std::optional<Identity> identity = identity_of(running ? *member : Member{&row, 0});
    if (!identity) continue;
    ProcessAccount& entry = entry_for(accounts, *identity);
    entry.running = entry.running || running;
    entry.pools.clear();  // After an exec, the later row is the one that counts.
    for (const Seat& seat : row.seats) {
      if (seat.memory != 0) entry.pools.push_back(read_figures(seat));
    }
  }
}

}  // namespace

Account account_of(Group& job) {
  Watcher watcher(job);
  const std::shared_ptr<const Sample> sample = watcher.sample();
  watcher.glance();

  const LockGuard guard(lock);
  const Board& board = job.enter();
  const Header& header = board.header();
  Accounts accounts;
  for (const Checked<Sighting>& each : header.sightings) {
    const std::optional<Sighting> seen = each.load();
    if (!seen) continue;
    ProcessAccount& entry = entry_for(accounts, seen->identity);
    entry.peak = std::max<std::size_t>(entry.peak, seen->peak);
  }
  add_rows(accounts, board);
  for (const auto& [id, sampled] : sample->processes) {
    ProcessAccount& entry = entry_for(accounts, {.id = id});
    if (entry.command.empty()) entry.command = short_command(entry.pid);
    entry.running = true;
    entry.parts = sampled.parts;
    entry.peak = std::max(entry.peak, sampled.parts.total());
    entry.mapped_size = sampled.mapped_size;
  }

  ProcessAccount& own = entry_for(accounts, own_identity());
  own.own = own.running = true;

  Account account{.parts = sample->parts,
                  .peak = header.peak.load().value_or(sample->parts),
                  .mapped_size = sample->mapped_size,
                  .peak_mapped_size = header.peak_mapped_size,
                  .budget = job.budget(),
                  .unlisted = header.recycled_rows};
  for (auto& [id, entry] : accounts) account.processes.push_back(std::move(entry));
  return account;
}

void write_figures(Seat& seat, const PoolFigures& figures) {
  seat.allocated = figures.allocated;
  seat.reserved = figures.reserved;
  seat.cached = figures.cached;
  seat.peak_allocated = figures.peak_allocated;
  seat.peak_reserved = figures.peak_reserved;
  seat.hits = figures.hits;
  seat.misses = figures.misses;
  seat.spilled = figures.spilled;
  seat.stalled_ns = figures.stalled_ns;
  seat.inexact = figures.exact ? 0 : 1;
}

Seat* take_seat(Row& row, std::string_view device, std::uint64_t memory) {
  for (Seat& seat : row.seats) {
    if (seat.memory != 0) continue;
    for (Word* word : {&seat.unwritten, &seat.lazy, &seat.taken, &seat.committed, &seat.promised,
                       &seat.inherited, &seat.unshared, &seat.on_base_pages, &seat.waiting_since,
                       &seat.wanted, &seat.pending}) {
      *word = 0;
    }
    for (Word& range : seat.ranges) range = 0;
    write_figures(seat, {});
    seat.answered = seat.asked.load();
    seat.device.store(DeviceName(device));
    seat.memory = memory;
    return &seat;
  }
  return nullptr;
}

}  // namespace lowtide::job
