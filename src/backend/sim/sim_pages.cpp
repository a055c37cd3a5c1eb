#include "backend/sim/sim_pages.hpp"

namespace lowtide::sim {

SimPages::~SimPages() {
  for (const auto& [end, range] : reservations_)
    device_.audit().report("reservation", range, "leaked");
}

PageTraits SimPages::page_traits() const {
  const Spec& spec = device_.spec();
  return {.page_size = page_size_,
          .reservation = spec.reservation,
          .back_cost = spec.costs[Call::kBack].of(page_size_),
          .move_cost = spec.costs[Call::kMove].of(page_size_),
          .max_chunk = spec.max_chunk};
}

Address SimPages::reserve(std::size_t size) {
  const LockGuard guard(lock_);
  charge(Call::kReserve, 0);
  if (size == 0 || size % page_size_ != 0) {
    device_.audit().report("reserve", {0, size}, "not whole pages");
    return 0;
  }
  if (device_.faults().strikes(Call::kReserve) || size > kMaxBlockSize) return 0;
  const Range range = device_.memory().new_addresses(size, page_size_);
  reservations_.emplace(range.end(), range);
  return range.begin;
}

void SimPages::unreserve(Range reservation) {
  const LockGuard guard(lock_);
  charge(Call::kUnreserve, 0);
  const auto found = reservations_.find(reservation.end());
  if (found == reservations_.end() || found->second != reservation) {
    device_.audit().report("unreserve", reservation, "not a reservation");
    return;
  }
  device_.audit().check_not_capturing("unreserve");
  device_.audit().check_unused("unreserve", reservation);
  device_.memory().give_back(device_.memory().backed_bytes(reservation));
  device_.memory().unmap(reservation);
  reservations_.erase(found);
  chunks_.erase(chunks_.upper_bound(reservation.begin), chunks_.upper_bound(reservation.end()));
}

bool SimPages::back_in_chunks(Range pages, std::size_t chunk) {
  device_.begin_blocking_call(Call::kBack);
  const LockGuard guard(lock_);
  const bool backed = check("back", pages, State::kVacant) &&
                      !device_.faults().strikes(Call::kBack) && device_.memory().take(pages.size);
  if (backed) device_.memory().map_pages(pages);
  if (!backed || device_.spec().max_chunk == 0) {
    charge(Call::kBack, backed ? pages.size : 0);
    return backed;
  }
  while (!pages.empty()) {
    const Range next = first_chunk(pages, chunk);
    chunks_.emplace(next.end(), next);
    charge(Call::kBack, next.size);
    pages = pages.after(next.size);
  }
  return true;
}

Range SimPages::chunk_at(Address address) const {
  const LockGuard guard(lock_);
  return find_chunk(address);
}

Range SimPages::find_chunk(Address address) const {
  const auto found = chunks_.upper_bound(address);
  return found != chunks_.end() && found->second.contains(address) ? found->second : Range{};
}

std::size_t SimPages::release(Range pages) {
  device_.begin_blocking_call(Call::kRelease);
  const LockGuard guard(lock_);
  const bool valid = check("release", pages, State::kBacked);
  const std::size_t released = valid ? vacate(Call::kRelease, "release", pages).size : 0;
  device_.memory().give_back(released);
  charge_vacated(Call::kRelease, pages.first(released), 0);
  return released;
}

std::size_t SimPages::move(Range pages, Address to) {
  device_.begin_blocking_call(Call::kMove);
  const LockGuard guard(lock_);
  const bool valid =
      check("move", pages, State::kBacked) && check("move", {to, pages.size}, State::kVacant);
  const std::size_t moved = valid ? vacate(Call::kMove, "move", pages).size : 0;
  if (moved != 0) device_.memory().map_pages({to, moved});
  charge_vacated(Call::kMove, pages.first(moved), to);
  return moved;
}

void SimPages::zero(Range block, bool /*sparse*/) {
  device_.audit().report("zero", block, "not host memory");
}

void SimPages::charge(Call call, std::size_t bytes) {
  ++calls_;
  device_.meter().charge(call, bytes);
}

void SimPages::charge_vacated(Call call, Range pages, Address to) {
  if (pages.empty() || chunks_.empty()) {
    charge(call, pages.size);
    return;
  }
  for (Address at = pages.begin; at < pages.end();) {
    const Range chunk = find_chunk(at);
    chunks_.erase(chunk.end());
    const Range moved{to + (at - pages.begin), chunk.size};
    if (to != 0) chunks_.emplace(moved.end(), moved);
    charge(call, chunk.size);
    at = chunk.end();
  }
}

bool SimPages::check(std::string_view call, Range pages, State state) {
  const auto refuse = [&](std::string_view problem) {
    device_.audit().report(call, pages, problem);
    return false;
  };
  if (pages.empty() || pages.inner(page_size_) != pages) return refuse("not whole pages");
  const auto home = reservations_.upper_bound(pages.begin);
  if (home == reservations_.end() || home->second.overlap(pages) != pages) {
    return refuse("not within one reservation");
  }
  const std::size_t backed = device_.memory().backed_bytes(pages);
  if (state == State::kVacant && backed != 0) return refuse("already backed");
  if (state == State::kBacked && backed != pages.size) return refuse("has vacant pages");
  for (const Address edge : {pages.begin, pages.end()}) {
    if (find_chunk(edge).contains(edge - 1)) return refuse("not whole chunks");
  }
  return true;
}

Range SimPages::vacate(Call call, std::string_view name, Range pages) {
  device_.audit().check_not_capturing(name);
  device_.audit().check_unused(name, pages);
  Range vacated = pages.first(device_.faults().allow(call, pages.size / page_size_) * page_size_);
  if (const Range cut = find_chunk(vacated.end()); !cut.empty()) {
    vacated = Range::between(pages.begin, cut.begin);
  }
  if (!vacated.empty()) device_.memory().unmap(vacated);
  return vacated;
}

}  // namespace lowtide::sim
