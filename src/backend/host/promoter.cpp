#include "backend/host/promoter.hpp"

#include <algorithm>
#include <new>
#include <thread>
#include <utility>

namespace lowtide::host {
namespace {

using std::chrono_literals::operator""ms;
using std::chrono_literals::operator""s;

/// A writer takes about 1 ms for each base page. Looks grow rarer while no probe fills.
constexpr Duration kShortestLook = 2ms;
constexpr Duration kLongestStall = 2s;
/// Bounds the time under the lock. The rest of a block over 16 GiB waits its turn.
constexpr std::size_t kMostProbesInLook = 256;

/// Before a sweep. It doubles while some pages stay sparse, and is longer after a slow scan.
constexpr Duration kShortestPause = 2s;
constexpr Duration kLongestPause = 64s;
constexpr Duration kSlice = 2ms;
/// The rest after a slice, as a multiple of it, while every core is busy.
constexpr int kBusyRest = 99;
/// A collapse fills in what is not written, so this bounds what it adds to the job's memory.
constexpr std::size_t kFull = kPageSize - kPageSize / 32;

/// What is swapped out or shared with a child does not count: a collapse would add a copy of it.
bool is_full(System& system, Address page) { return system.owned({page, kPageSize}) >= kFull; }

}  // namespace

void Promoter::follow(Range pages) noexcept try {
  for (; pages.size > kPageSize; pages = pages.after(runs_.back().pages.size)) {
    runs_.push_back({pages.first(std::min(pages.size, Density::kRun))});
  }
  has_new_block_ = true;
} catch (const std::bad_alloc&) {
  return;  // A sweep finds them.
}

void Promoter::forget(Range pages) noexcept {
  std::erase_if(runs_, [&](const Run& run) { return !run.pages.overlap(pages).empty(); });
  has_new_block_ = has_new_block_ && !runs_.empty();
  if (!full_.overlap(pages).empty()) cursor_ = std::exchange(full_, {}).begin;
  if (in_use_.overlap(pages).empty()) return;
  in_use_ = {};
  while (in_kernel_) std::this_thread::sleep_for(std::chrono::microseconds(50));
}

// A write to a huge page that a child shares splits it, so every page is due another look.
void Promoter::after_fork(bool in_child) noexcept {
  for (PageMap& map : maps_) {
    map.update(map.used_range(), [](Address, PageState& state) { state.collapsed = false; });
  }
  passed_any_ = true;
  expect_work();
  if (!in_child) return;
  runs_.clear();
  has_new_block_ = false;
  full_ = in_use_ = {};
  in_kernel_ = false;
  cursor_ = 0;
  next_step_ = Time::max();
}

Duration Promoter::look_at_probes(Time now) {
  if (std::exchange(has_new_block_, false)) last_progress_ = now;
  for (std::size_t i = 0; i < std::min(runs_.size(), kMostProbesInLook); ++i) {
    Run& run = runs_[i];
    if (!density_.is_dense(run.pages.begin)) continue;
    last_progress_ = now;
    make_huge(run.pages);
    // The writer passes a few pages before a look comes, so a steady one is trusted a run ahead.
    if (i + 1 < runs_.size() && runs_[i + 1].pages.begin == run.pages.end()) {
      runs_[i + 1].after_dense = true;
      if (run.after_dense) make_huge(runs_[i + 1].pages);
    }
    run.pages = {};
  }
  const Duration stall = now - last_progress_;
  std::erase_if(runs_, [&](const Run& run) { return run.pages.empty() || stall > kLongestStall; });
  return runs_.empty() ? Duration::max() : std::max(kShortestLook, stall / 4);
}

void Promoter::make_huge(Range run) {
  const Range pages = run.after(kPageSize);
  const bool was_huge = maps_.of(pages.begin).state(pages.begin).huge;
  if (!was_huge && advise_huge(pages)) residency_.remove_base_pages(pages.size);
}

bool Promoter::advise_huge(Range pages) {
  PageMap& map = maps_.of(pages.begin);
  if (map.state(pages.begin).huge) return true;
  map.cut(pages);
  if (!system_.advise(pages, Advice::kHugePages)) return false;
  map.update(pages, [](Address, PageState& state) { state.huge = true; });
  return true;
}

Duration Promoter::sweep(Time now, const Promotion::Unlocked& unlocked) {
  if (cursor_ == 0 && std::exchange(expects_work_, false)) {
    pause_ = std::max(kShortestPause, kBusyRest * scanning_);
    next_step_ = std::min(next_step_, now + pause_);
  }
  if (next_step_ == Time::max()) return Duration::max();
  if (now < next_step_) return next_step_ - now;

  if (cursor_ == 0) {
    passed_any_ = false;
    scanning_ = {};
  }
  const Time start = std::chrono::steady_clock::now();
  Duration spent{};
  for (; spent < kSlice; spent = std::chrono::steady_clock::now() - start) {
    if (!full_.empty()) {
      collapse(std::exchange(full_, full_.after(kPageSize)).begin, unlocked);
    } else if (const Range pages = next_candidates(); !pages.empty()) {
      find_full(pages, unlocked);
      scanning_ += std::chrono::steady_clock::now() - start - spent;
    } else {
      cursor_ = 0;
      pause_ = std::max(std::min(2 * pause_, kLongestPause), kBusyRest * scanning_);
      next_step_ = passed_any_ ? now + pause_ : Time::max();
      return passed_any_ || expects_work_ ? kShortestPause : Duration::max();
    }
  }
  bool idle_core = false;
  unlocked([&] { idle_core = system_.has_idle_core(); });
  const Duration rest = idle_core ? kSlice : kBusyRest * spent;
  next_step_ = now + spent + rest;
  return rest;
}

Range Promoter::next_candidates() {
  for (PageMap& map : maps_) {
    const Range used = map.used_range();
    const auto is_candidate = [&](Address page) {
      return page < used.end() && map.state(page).backed && !map.state(page).collapsed;
    };
    Address begin = std::max(cursor_, used.begin);
    while (begin < used.end() && !is_candidate(begin)) begin += kPageSize;
    if (begin >= used.end()) continue;
    Range pages{begin, kPageSize};
    while (pages.size < Density::kRun && is_candidate(pages.end())) pages.size += kPageSize;
    return map.first_mapping(pages);
  }
  return {};
}

void Promoter::find_full(Range pages, const Promotion::Unlocked& unlocked) {
  Range full = pages.first(0);
  const bool kept = with_pages(pages, unlocked, [&] {
    if (system_.owned(pages) < kFull) full = pages.last(0);
    while (full.begin < pages.end() && !is_full(system_, full.begin)) full.begin += kPageSize;
    while (full.end() < pages.end() && is_full(system_, full.end())) full.size += kPageSize;
  });
  cursor_ = full.end();
  passed_any_ = passed_any_ || !kept || full.begin != pages.begin;
  if (!kept || full.empty() || residency_.avoids_huge_pages()) return;

  // Advice is given to all of them at once, as each call may split one of the kernel's mappings.
  if (advise_huge(full)) full_ = full;
}

// Where the kernel refuses, as it does before 6.1, the advice lets khugepaged do it in time.
void Promoter::collapse(Address page, const Promotion::Unlocked& unlocked) {
  const Range range{page, kPageSize};
  bool full = false;
  const bool kept = with_pages(range, unlocked, [&] {
    full = is_full(system_, page);
    if (full) system_.collapse(range);
  });
  passed_any_ = passed_any_ || !kept || !full;
  if (kept)
    maps_.of(page).update(range,
                          [&](Address, PageState& state) { state.collapsed = full && state.huge; });
}

template <typename Work>
bool Promoter::with_pages(Range pages, const Promotion::Unlocked& unlocked, const Work& work) {
  const std::function<void()> work_then_leave = [&] {
    work();
    in_kernel_ = false;
  };
  in_use_ = pages;
  in_kernel_ = true;
  unlocked(work_then_leave);
  return !std::exchange(in_use_, {}).empty();
}

}  // namespace lowtide::host
