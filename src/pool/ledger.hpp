#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>

#include "lowtide/scope.hpp"
#include "lowtide/stats.hpp"
#include "place/placement.hpp"

namespace lowtide {

/// What the ledger keeps for an open scope.
struct ScopeRecord {
  ScopeFigures figures{};
  std::uint64_t total_at_start = 0;
  ScopeRecord* previous = nullptr;
  ScopeRecord* next = nullptr;
};

/// For small blocks, then for large ones.
using ClassStats = std::array<lowtide_class_stats, 2>;

/// The pool's counters. Stranded bytes are what the other states leave of the reserved ones.
///
/// However many scopes are open, an allocation raises one peak: that of the current window. Opening
/// a scope or resetting the peaks ends the window, and hands its peaks to all who were watching.
class Ledger {
 public:
  /// The running figures, whose allocated and reserved peaks are only the window's.
  [[nodiscard]] const Stats& stats() const { return stats_; }
  [[nodiscard]] Stats snapshot() const;

  void add_block(BlockSize size) {
    raise(stats_.blocks, 1);
    raise(stats_.requested, size.requested);
    raise(stats_.allocated, size.rounded);
  }

  void remove_block(BlockSize size) {
    stats_.blocks.current -= 1;
    stats_.requested.current -= size.requested;
    stats_.allocated.current -= size.rounded;
  }

  /// Counts as a new block, but only the growth adds to the totals of bytes.
  void resize_block(BlockSize from, BlockSize to) {
    stats_.blocks.total += 1;
    change(stats_.requested, to.requested - from.requested);
    change(stats_.allocated, to.rounded - from.rounded);
  }

  // As `add_block` and `remove_block` with `update_counters`, for a pool with no pending or held
  // bytes. An allocation can only lower the cached bytes, and a free can only raise them.
  void add_plain_block(BlockSize size, std::size_t cached) {
    add_block(size);
    const std::size_t taken = std::exchange(stats_.cached.current, cached) - cached;
    change(stats_.stranded, taken - size.rounded);
  }

  void remove_plain_block(BlockSize size, std::size_t cached) {
    remove_block(size);
    const std::size_t gained = cached - stats_.cached.current;
    raise(stats_.cached, gained);
    change(stats_.stranded, size.rounded - gained);
  }

  // The same, for a pool that also keeps figures by class.
  void add_classed_block(BlockSize size) {
    add_block(size);
    lowtide_class_stats& stats = class_of(size);
    raise(stats.blocks, 1);
    raise(stats.requested, size.requested);
    raise(stats.allocated, size.rounded);
  }

  void remove_classed_block(BlockSize size) {
    remove_block(size);
    lowtide_class_stats& stats = class_of(size);
    stats.blocks.current -= 1;
    stats.requested.current -= size.requested;
    stats.allocated.current -= size.rounded;
  }

  [[nodiscard]] const ClassStats& classes() const { return classes_; }

  void set_reserved(std::size_t bytes, std::size_t small, std::size_t total) {
    set(stats_.reserved, bytes);
    stats_.reserved.total = total;
    set(classes_.front().reserved, small);
    set(classes_.back().reserved, bytes - small);
  }

  /// This ends every operation, so that the peaks never see one half done.
  void update_counters(std::size_t cached, std::size_t pending, std::size_t held) {
    set(stats_.pending, pending);
    set(stats_.held, held);
    set(stats_.cached, cached);
    set(stats_.stranded,
        stats_.reserved.current - stats_.allocated.current - cached - pending - held);
  }

  /// Balances after an operation that changed the idle bytes of one lane, and nothing else free.
  void change_idle(bool fenced, std::size_t before, std::size_t after) {
    Counter& counter = fenced ? stats_.pending : stats_.cached;
    set(counter, counter.current + after - before);
    set(stats_.stranded, stats_.reserved.current - stats_.allocated.current -
                             stats_.cached.current - stats_.pending.current - stats_.held.current);
  }

  void count_miss() { ++stats_.misses; }
  void count_retry() { ++stats_.retries; }
  void count_spilling(std::size_t bytes, std::uint64_t stalled_ns) {
    stats_.spilled += bytes;
    stats_.stalled_ns += stalled_ns;
  }
  void count_failure() { ++stats_.failures; }

  void reset_peaks();

  void open(ScopeRecord& scope);
  void update(ScopeRecord& scope) const;
  void close(ScopeRecord& scope);

 private:
  static void raise(Counter& counter, std::uint64_t amount) {
    counter.current += amount;
    counter.total += amount;
    note_peak(counter);
  }

  /// `difference` wraps around if it is negative.
  static void change(Counter& counter, std::uint64_t difference) {
    counter.current += difference;
    counter.total += static_cast<std::int64_t>(difference) > 0 ? difference : 0;
    note_peak(counter);
  }

  static void set(Counter& counter, std::uint64_t value) {
    change(counter, value - counter.current);
  }

  static void note_peak(Counter& counter) {
    if (counter.current > counter.peak) [[unlikely]] {
      counter.peak = counter.current;
    }
  }

  lowtide_class_stats& class_of(BlockSize size) {
    return classes_[size.rounded < Placement::kLargeSize ? 0 : 1];
  }

  void end_window();

  Stats stats_{};
  ClassStats classes_{};
  std::uint64_t earlier_allocated_peak_ = 0;
  std::uint64_t earlier_reserved_peak_ = 0;
  ScopeRecord* scopes_ = nullptr;
};

}  // namespace lowtide
