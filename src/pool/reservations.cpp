#include "pool/reservations.hpp"

#include <algorithm>
#include <new>

namespace lowtide {

Reservations::Id Reservations::enqueue(std::size_t size, Time now) {
  if (waiting_.empty()) looks.at_queue = now;
  waiting_.emplace(++last_id_, Entry{.size = size, .since = now});
  return last_id_;
}

Reservations::Id Reservations::nest(Id outer, std::size_t size) {
  held_.emplace(++last_id_, Entry{.size = size, .outer = outer});
  held_.at(outer).nested += size;
  return last_id_;
}

void Reservations::grant(Id id) noexcept { held_.insert(waiting_.extract(id)); }

void Reservations::bind(Id id, std::thread::id thread) {
  for (auto* entries : {&waiting_, &held_}) {
    if (const auto found = entries->find(id); found != entries->end())
      found->second.thread = thread;
  }
}

void Reservations::remove(Id id) noexcept {
  waiting_.erase(id);
  const auto node = held_.extract(id);
  if (node.empty()) return;
  const Entry& entry = node.mapped();
  if (Entry* earlier = held_up_to(id)) earlier->drawn_by_any += entry.drawn_by_any;
  // One that outlives its outer reservation keeps its part.
  for (auto& [inner_id, inner] : held_) {
    if (inner.outer == id) inner.outer = entry.outer;
  }
  if (const auto outer = held_.find(entry.outer); outer != held_.end()) {
    outer->second.nested -= entry.size - entry.nested;
  }
  if (entry.outer == 0 && entry.thread == std::thread::id()) disown_leftovers(id, entry);
  if (held_.empty()) {
    draws_.clear();
    freed_by_any_ = 0;
  }
}

// A cancelled task leaves its thread running, and a request may return a large result.
void Reservations::disown_leftovers(Id id, const Entry& ended) noexcept {
  std::size_t left = excess(ended.size, freed_by_any_);
  freed_by_any_ = excess(freed_by_any_, ended.size);
  std::erase_if(draws_, [&](const auto& each) {
    const Draw& draw = each.second;
    Entry* latest = draw.bound || draw.id < id || draw.size > left ? nullptr : held_up_to(draw.id);
    if (latest == nullptr) return false;
    latest->drawn_by_any = excess(latest->drawn_by_any, draw.size);
    left -= draw.size;
    return true;
  });
}

void Reservations::reset_in_child() noexcept {
  waiting_.clear();
  held_.clear();
  draws_.clear();
  freed_by_any_ = 0;
}

std::optional<std::size_t> Reservations::left_in(Id id) const {
  const auto found = held_.find(id);
  if (found == held_.end()) return std::nullopt;
  return found->second.size - found->second.nested;
}

std::optional<Reservations::Waiter> Reservations::first_waiter() const {
  return waiting_.empty() ? std::nullopt : waiter(waiting_.begin()->first);
}

std::optional<Reservations::Waiter> Reservations::waiter(Id id) const {
  const auto found = waiting_.find(id);
  if (found == waiting_.end()) return std::nullopt;
  return Waiter{id, found->second.size, found->second.since};
}

int Reservations::place_of(Id id, int most) const {
  int place = 0;
  for (auto each = waiting_.begin(); place < most && each != waiting_.end() && each->first < id;
       ++each) {
    ++place;
  }
  return place;
}

void Reservations::lose_turns(Time now) {
  for (auto& [id, entry] : waiting_) entry.since = now;
}

Reservations::Entry* Reservations::held_up_to(Id id) {
  for (auto later = held_.upper_bound(id); later != held_.begin();) {
    if ((--later)->second.outer == 0) return &later->second;
  }
  return nullptr;
}

void Reservations::draw(Range block) noexcept try {
  auto owner = std::ranges::find(held_, std::this_thread::get_id(),
                                 [](const auto& each) { return each.second.thread; });
  const bool bound = owner != held_.end();
  if (!bound) owner = std::prev(held_.end());
  while (!bound && owner->second.outer != 0) --owner;
  while (owner->second.outer != 0) owner = held_.find(owner->second.outer);
  draws_.insert_or_assign(block.begin, Draw{owner->first, bound, block.size});
  if (!bound) freed_by_any_ = excess(freed_by_any_, block.size);
  (bound ? owner->second.drawn : owner->second.drawn_by_any) += block.size;
} catch (const std::bad_alloc&) {
  return;  // The block counts twice.
}

void Reservations::give_back(Range block) noexcept {
  const auto node = draws_.extract(block.begin);
  if (node.empty()) return;
  const auto [id, bound, size] = node.mapped();
  if (const auto owner = held_.find(id); bound && owner != held_.end()) {
    owner->second.drawn = excess(owner->second.drawn, block.size);
  } else if (Entry* latest = bound ? nullptr : held_up_to(id)) {
    latest->drawn_by_any = excess(latest->drawn_by_any, block.size);
    freed_by_any_ += block.size;
  }
}

// What others drew can only have been for the reservations of that time, so it covers no later one.
std::size_t Reservations::count_outstanding() const {
  std::size_t bytes = 0;
  for (const auto& [id, entry] : held_) {
    if (entry.outer == 0) bytes += excess(entry.size, entry.drawn);
    bytes = excess(bytes, entry.drawn_by_any);
  }
  return bytes;
}

}  // namespace lowtide
