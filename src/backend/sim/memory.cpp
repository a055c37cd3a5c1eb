#include "backend/sim/memory.hpp"

#include <algorithm>

namespace lowtide::sim {

void Memory::set_capacity(std::size_t bytes) {
  const LockGuard guard(lock_);
  capacity_ = bytes;
}

void Memory::set_outside_use(std::size_t bytes) {
  const LockGuard guard(lock_);
  outside_ = bytes;
}

std::size_t Memory::held() const {
  const LockGuard guard(lock_);
  return held_;
}

std::size_t Memory::peak_held() const {
  const LockGuard guard(lock_);
  return peak_held_;
}

Budget Memory::budget() const {
  const LockGuard guard(lock_);
  return {.capacity = capacity_,
          .used = held_ + outside_,
          .ceiling = ceiling_ > 0 ? scale(capacity_, ceiling_) : SIZE_MAX,
          .source = "the simulated device's memory"};
}

bool Memory::is_backed(Range range) const {
  const LockGuard guard(lock_);
  const auto run = runs_.upper_bound(range.begin);
  return run != runs_.end() && run->second <= range.begin && range.end() <= run->first;
}

std::size_t Memory::backed_bytes(Range range) const {
  const LockGuard guard(lock_);
  std::size_t bytes = 0;
  for (auto run = runs_.upper_bound(range.begin); run != runs_.end() && run->second < range.end();
       ++run) {
    bytes += range.overlap(Range::between(run->second, run->first)).size;
  }
  return bytes;
}

Range Memory::new_addresses(std::size_t size, std::size_t alignment) {
  const LockGuard guard(lock_);
  const Range range{round_up(next_address_, alignment), size};
  next_address_ = range.end();
  return range;
}

bool Memory::take(std::size_t bytes) {
  const LockGuard guard(lock_);
  if (bytes > excess(scale(capacity_, overcommit_), held_ + outside_)) return false;
  held_ += bytes;
  peak_held_ = std::max(peak_held_, held_);
  return true;
}

void Memory::give_back(std::size_t bytes) {
  const LockGuard guard(lock_);
  held_ -= bytes;
}

void Memory::map_pages(Range pages) {
  const LockGuard guard(lock_);
  const auto before = runs_.extract(pages.begin);
  const Address begin = before ? before.mapped() : pages.begin;
  const auto after = runs_.upper_bound(pages.end());
  const bool adjoins = after != runs_.end() && after->second == pages.end();
  runs_[adjoins ? after->first : pages.end()] = begin;
}

void Memory::map_heap(Range heap) {
  const LockGuard guard(lock_);
  runs_[heap.end()] = heap.begin;
}

void Memory::unmap(Range range) {
  const LockGuard guard(lock_);
  auto run = runs_.upper_bound(range.begin);
  while (run != runs_.end() && run->second < range.end()) {
    if (run->second < range.begin) runs_.emplace_hint(run, range.begin, run->second);
    if (run->first > range.end()) {
      run->second = range.end();
      return;
    }
    run = runs_.erase(run);
  }
}

}  // namespace lowtide::sim
