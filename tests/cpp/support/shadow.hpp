#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <map>

#include "lowtide/stats.hpp"
#include "support/memory.hpp"
#include "support/strict_system.hpp"

namespace lowtide::test {

/// What a host pool's counters must read, worked out from the blocks that it handed out and the
/// pages that the system backs. It takes no figure from the pool.
class Shadow {
 public:
  struct Block {
    Range range;
    std::uint8_t stamp;
    std::size_t stride;
  };

  [[nodiscard]] const std::map<Address, Block>& blocks() const { return blocks_; }
  [[nodiscard]] const Stats& expected() const { return expected_; }

  void add(const Block& block) {
    const auto next = blocks_.lower_bound(block.range.begin);
    if (next != blocks_.end()) {
      EXPECT_LE(rounded(block).end(), next->first) << "overlap";
    }
    if (next != blocks_.begin()) {
      EXPECT_LE(rounded(std::prev(next)->second).end(), block.range.begin) << "overlap";
    }
    blocks_.emplace(block.range.begin, block);
  }

  void remove(Address address) { blocks_.erase(address); }
  /// A block of another size counts as a new one.
  void count_resize() { expected_.blocks.current -= 1; }
  void count_failure() { ++expected_.failures; }

  void reset_peaks() {
    for (const auto& [name, counter] : kCounters) {
      (expected_.*counter).peak = (expected_.*counter).current;
    }
  }

  /// Call after every operation, so that the peaks and totals see each state.
  void update(const StrictSystem& system) {
    std::size_t requested = 0;
    std::size_t allocated = 0;
    std::size_t pinned = 0;
    Address next_page = 0;
    for (const auto& [address, block] : blocks_) {
      requested += block.range.size;
      allocated += rounded(block).size;
      const Range pages = block.range.outer(kPageSize);
      for (next_page = std::max(next_page, pages.begin); next_page < pages.end();
           next_page += kPageSize) {
        EXPECT_TRUE(system.is_backed(next_page)) << "a live block is on a vacant page";
        pinned += kPageSize;
      }
    }
    set(expected_.blocks, blocks_.size());
    set(expected_.requested, requested);
    set(expected_.allocated, allocated);
    set(expected_.reserved, system.backed_bytes());
    set(expected_.cached, system.backed_bytes() - pinned);
    set(expected_.stranded, pinned - allocated);
  }

  /// After a refusal or a failed move, one request may release pages and take others, through
  /// states that `update` never sees. Only then are these peaks and totals the pool's, if they are
  /// no lower.
  void allow_detour(const Stats& stats) {
    for (const auto counter : {&Stats::reserved, &Stats::cached}) {
      Counter& expected = expected_.*counter;
      expected.peak = std::max(expected.peak, (stats.*counter).peak);
      expected.total = std::max(expected.total, (stats.*counter).total);
    }
  }

  /// The same for a change of size, in which a block may be live twice.
  void allow_copy(const Stats& stats) {
    for (const auto& [name, counter] : kCounters) {
      Counter& expected = expected_.*counter;
      expected.peak = std::max(expected.peak, (stats.*counter).peak);
      if (counter == &Stats::blocks) continue;
      expected.total = (stats.*counter).total;
      expected.current = (stats.*counter).current;  // `update` works it out again.
    }
  }

  void expect_counters(const Stats& stats) const {
    for (const auto& [name, counter] : kCounters) {
      EXPECT_EQ((stats.*counter).current, (expected_.*counter).current) << name;
      EXPECT_EQ((stats.*counter).peak, (expected_.*counter).peak) << name;
      EXPECT_EQ((stats.*counter).total, (expected_.*counter).total) << name;
    }
    EXPECT_EQ(stats.reserved.current, stats.allocated.current + stats.pending.current +
                                          stats.held.current + stats.cached.current +
                                          stats.stranded.current);
    EXPECT_EQ(stats.failures, expected_.failures);
    EXPECT_EQ(stats.hits + stats.misses, expected_.blocks.total);
  }

  void expect_contents() const {
    for (const auto& [address, block] : blocks_) {
      EXPECT_TRUE(has_stamp(block.range, block.stamp, block.stride))
          << "a block of " << block.range.size << " bytes lost its contents";
    }
  }

 private:
  static constexpr std::array<std::pair<const char*, Counter Stats::*>, 8> kCounters = {{
      {"blocks", &Stats::blocks},
      {"requested", &Stats::requested},
      {"allocated", &Stats::allocated},
      {"reserved", &Stats::reserved},
      {"pending", &Stats::pending},
      {"held", &Stats::held},
      {"cached", &Stats::cached},
      {"stranded", &Stats::stranded},
  }};

  static Range rounded(const Block& block) { return block.range.outer(64); }

  static void set(Counter& counter, std::uint64_t value) {
    counter = {value, std::max(counter.peak, value),
               counter.total + excess(value, counter.current)};
  }

  std::map<Address, Block> blocks_;
  Stats expected_{};
};

}  // namespace lowtide::test
