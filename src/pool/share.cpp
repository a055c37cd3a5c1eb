#include "pool/share.hpp"

#include <algorithm>

#include "job/account.hpp"
#include "job/groups.hpp"

namespace lowtide {
namespace {

using job::bytes_in;
using job::Group;
using job::Member;
using job::Seat;

std::size_t spare_of(const Seat& seat) {
  return excess(bytes_in(seat.cached) + bytes_in(seat.pending), bytes_in(seat.promised));
}

}  // namespace

Share::Share(const Parts& parts)
    : parts_(parts),
      memory_(
          job::memory_key(parts.traits.memory.empty() ? parts.traits.name : parts.traits.memory)) {
  parts_.ledger.open(lifetime_);
}

Share::~Share() {
  if (parts_.paging != nullptr) parts_.paging->listen(nullptr);
  if (!seated()) return;
  const LockGuard guard(job::lock);
  for (const Place& place : places_) {
    if (place.seat != nullptr && place.group->board().intact(place.generation))
      place.seat->memory = 0;
  }
}

void Share::enable(void (*on_ring)()) {
  on_ring_ = on_ring;
  if (parts_.paging == nullptr) return;
  parts_.paging->listen(
      [this](std::size_t bytes, bool unshared) { before_emptying(bytes, unshared); });
}

std::vector<Group*> Share::join(bool listen) {
  if (!enabled()) return {};
  const LockGuard guard(job::lock);
  std::vector<Group*> groups = job::jobs();
  if (container_ != nullptr) groups.push_back(container_);
  for (Group* group : groups) {
    enter(*group);
    if (listen) job::listen(*group, on_ring_);
  }
  return groups;
}

void Share::set_container(const std::string& folder) {
  if (!enabled() || container_ != nullptr || folder.empty() || folder == container_folder_) return;
  const LockGuard guard(job::lock);
  container_ = job::container(folder);
  container_folder_ = folder;
}

void Share::restart_counters() {
  parts_.ledger.close(lifetime_);
  lifetime_ = {};
  parts_.ledger.open(lifetime_);
  inherited_ = parts_.ledger.snapshot();
}

Share::Place& Share::enter(Group& group) {
  const job::Board& board = group.enter();
  auto place = std::ranges::find(places_, &group, &Place::group);
  if (place == places_.end()) place = places_.insert(place, {.group = &group});
  if (place->generation != board.generation()) {
    *place = {.group = &group,
              .seat = job::take_seat(board.own_row(), parts_.traits.name, memory_),
              .generation = board.generation()};
    if (place->seat != nullptr) describe(*place->seat);
  }
  return *place;
}

Peers Share::read(Group& group) {
  const Place& place = enter(group);
  const job::Board& board = group.board();
  const Time now = std::chrono::steady_clock::now();
  Peers peers{.granted = board.header().granted_of(memory_), .generation = place.generation};
  job::each_seat(board.members(), memory_, [&](const Seat& seat, const Member& member) {
    if (&seat == place.seat) return;
    const std::size_t unwritten = bytes_in(seat.unwritten);
    if (seat.lazy != 0) peers.lazy.push_back({.lazy = bytes_in(seat.lazy), .taken = seat.taken});
    const std::size_t committed = bytes_in(seat.committed);
    const std::size_t promised = bytes_in(seat.promised);
    const std::size_t uncovered = excess(promised, bytes_in(seat.cached));
    peers.unwritten += unwritten + uncovered;
    peers.committed += committed + uncovered;
    if (member.row != &board.own_row() && member.responsive(now)) peers.spare += spare_of(seat);
    peers.pids.push_back(member.pid);
  });
  return peers;
}

void Share::accept(Group& group, const Peers& peers) {
  Place& place = enter(group);
  if (place.generation == peers.generation) place.granted = peers.granted;
}

std::size_t Share::granted_since(Group& group) {
  const Place& place = enter(group);
  return place.granted ? group.board().header().granted_of(memory_) - *place.granted : kUnbounded;
}

bool Share::claim(std::size_t bytes, const RoomIn& room_in) {
  if (!seated()) return true;
  const bool claimed = std::ranges::all_of(places_, [&](const Place& each) {
    const std::size_t room = room_in(*each.group);
    const LockGuard guard(job::lock);
    Place& place = enter(*each.group);
    job::Word& total = place.group->board().header().granted_of(memory_);
    const auto fits = [&](std::uint64_t granted) {
      return room == kUnbounded ||
             (place.granted && saturating_sum(granted - *place.granted, bytes) <= room);
    };
    std::uint64_t granted = total;
    if (!fits(granted)) return false;
    if (place.seat != nullptr) {
      place.seat->unwritten += bytes;
      place.seat->committed += bytes;
    }
    while (!total.compare_exchange_weak(granted, granted + bytes)) {
      if (!fits(granted)) return false;
    }
    if (place.granted) *place.granted += bytes;
    return true;
  });
  published_.committed = kUnbounded;  // The seats are ahead of the pool, until it publishes.
  if (!claimed) publish();
  return claimed;
}

// The system's figure is about to fall, or has no share of these bytes, yet the pool may use them
// at any time. So they are claimed first, as if they were granted anew.
void Share::before_emptying(std::size_t bytes, bool unshared) noexcept try {
  if (unshared) unshared_ += bytes;
  const std::vector<Group*> groups = join(/*listen=*/true);
  const LockGuard guard(job::lock);
  for (Group* group : groups) {
    Place& place = enter(*group);
    if (place.seat != nullptr) {
      place.seat->unwritten += bytes;
      place.seat->unshared = unshared_;
      if (unshared) place.seat->committed += bytes;
    }
    group->board().header().granted_of(memory_) += bytes;
    if (place.granted) *place.granted += bytes;
  }
  published_.committed = kUnbounded;
} catch (const std::exception&) {
  return;  // They are published with the next change.
}

std::size_t Share::cached() const {
  return excess(parts_.ledger.stats().cached.current, parts_.store->detached());
}

Share::Claims Share::claims() const {
  const Store& store = *parts_.store;
  const DemandPaging* paging = parts_.paging;
  const DemandPaging::Unwritten unwritten =
      paging != nullptr ? paging->unwritten() : DemandPaging::Unwritten{};
  return {.committed = store.committed() - (paging != nullptr ? paging->inherited() : 0),
          .unwritten = unwritten.known + store.committed() - store.reserved(),
          .lazy = unwritten.lazy,
          .taken = unwritten.taken,
          .uncovered = round_up(excess(promised_, cached()), kMiB),
          .promises = promised_ > 0};
}

void Share::publish_changes() noexcept {
  if (seated() && claims() != published_) publish();
}

void Share::publish() noexcept try {
  if (!seated()) return;
  const LockGuard guard(job::lock);
  const Claims now = claims();
  // A promise that has lost its cache is as much a new claim as a grant is.
  const std::size_t uncovered = excess(now.uncovered, published_.uncovered);
  for (Place& place : places_) {
    if (Seat* seat = enter(*place.group).seat) {
      describe(*seat);
      seat->memory = memory_;  // These two again, in case they were garbled.
      seat->waiting_since = place.waiting_since;
    }
    job::Header& header = place.group->board().header();
    header.granted_of(memory_) += uncovered;
    if (place.granted) *place.granted += uncovered;
    if (now != published_) ++header.news;
  }
  published_ = now;
} catch (const std::exception&) {
  return;  // The next operation tries again.
}

PoolFigures Share::figures() {
  const Stats stats = parts_.ledger.snapshot();
  parts_.ledger.update(lifetime_);
  return {.allocated = stats.allocated.current,
          .reserved = stats.reserved.current,
          .cached = cached(),
          .peak_allocated = lifetime_.figures.peak,
          .peak_reserved = lifetime_.figures.peak_reserved,
          .hits = excess(stats.blocks.total, stats.misses + inherited_.hits),
          .misses = stats.misses - inherited_.misses,
          .spilled = stats.spilled - inherited_.spilled,
          .stalled_ns = stats.stalled_ns - inherited_.stalled_ns};
}

// The reverse of a reader's order, so that a claim that moves between two words is never missed.
void Share::describe(Seat& seat) {
  job::write_figures(seat, figures());
  for (std::size_t index = 0; parts_.traits.host && index < seat.ranges.size(); ++index) {
    seat.ranges[index] = Seat::pack(parts_.owned.at(index));
  }
  const Claims now = claims();
  seat.pending = parts_.ledger.snapshot().pending.current;
  seat.unshared = unshared_;
  seat.inherited = parts_.store->committed() - now.committed;
  if (parts_.paging != nullptr) seat.on_base_pages = parts_.paging->on_base_pages();
  seat.promised = promised_;
  seat.committed = now.committed;
  // Raising `taken` says that what the system took until then is among the unwritten bytes.
  if (now.unwritten > seat.unwritten) seat.unwritten = now.unwritten;
  seat.taken = now.taken;
  seat.lazy = now.lazy;
  seat.unwritten = now.unwritten;
}

std::vector<Share::Request> Share::ask(Group& group, std::size_t bytes) {
  const LockGuard guard(job::lock);
  enter(group);
  const job::Board& board = group.board();
  const Time now = std::chrono::steady_clock::now();
  struct Peer {
    Seat* seat;
    Member member;
    std::size_t spare;
  };
  std::vector<Peer> peers;
  job::each_seat(board.members(), memory_, [&](Seat& seat, const Member& member) {
    if (member.row == &board.own_row() || !member.responsive(now)) return;
    if (seat.committed != 0 || seat.unwritten != 0)
      peers.push_back({&seat, member, spare_of(seat)});
  });
  std::ranges::sort(peers, std::greater{}, &Peer::spare);
  std::vector<Request> requests;
  for (const auto& [seat, member, spare] : peers) {
    requests.push_back({&group, seat, job::ask(*seat, member, std::min(bytes, spare))});
    bytes = excess(bytes, spare);
  }
  return requests;
}

bool Share::answered(std::span<const Request> requests) {
  const LockGuard guard(job::lock);
  const Time now = std::chrono::steady_clock::now();
  return std::ranges::all_of(requests, [&](const Request& request) {
    job::lock.assert_held();
    const job::Board& board = request.group->enter();
    if (request.seat->memory == 0 || request.seat->answered >= request.number) return true;
    const std::optional<Member> member = board.owner_of(*request.seat);
    return !member || !member->responsive(now);
  });
}

std::vector<Share::Request> Share::take_requests(std::size_t& wanted) {
  std::vector<Request> requests;
  const LockGuard guard(job::lock);
  for (const Place& place : places_) {
    Seat* seat = enter(*place.group).seat;
    if (seat == nullptr || seat->asked == seat->answered) continue;
    requests.push_back({place.group, seat, seat->asked});
    wanted = std::max<std::size_t>(wanted, seat->wanted.exchange(0));
  }
  return requests;
}

void Share::answer(std::span<const Request> requests) {
  publish();
  const LockGuard guard(job::lock);
  for (const Request& request : requests) {
    if (enter(*request.group).seat == request.seat) request.seat->answered = request.number;
  }
}

bool Share::queue_in(Group& group, Time since) {
  const LockGuard guard(job::lock);
  Place& place = enter(group);
  const std::uint64_t ticket = job::to_word(since);
  if (place.seat != nullptr) place.seat->waiting_since = ticket;
  if (std::exchange(place.waiting_since, ticket) != ticket) ++group.board().header().news;
  const Time now = std::chrono::steady_clock::now();
  bool first = true;
  job::each_seat(group.board().members(), memory_, [&](const Seat& seat, const Member& member) {
    const std::uint64_t other = seat.waiting_since;
    if (other != 0 && other < ticket && member.responsive(now)) first = false;
  });
  return first;
}

std::uint64_t Share::news() {
  const LockGuard guard(job::lock);
  std::uint64_t sum = 0;
  for (const Place& place : places_) sum += place.group->enter().header().news;
  return sum;
}

void Share::leave_queues(std::span<Group* const> except) noexcept {
  for (Place& place : places_) {
    if (std::ranges::count(except, place.group) > 0 || std::exchange(place.waiting_since, 0) == 0)
      continue;
    const LockGuard guard(job::lock);
    const job::Board& board = place.group->board();
    if (place.seat == nullptr || !board.intact(place.generation)) continue;
    place.seat->waiting_since = 0;
    ++board.header().news;
  }
}

}  // namespace lowtide
