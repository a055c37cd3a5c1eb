// lowtide's counters under PyTorch's names.
#pragma once

#include <map>
#include <mutex>

#include "private_pools.hpp"

namespace lowtide_torch {

using c10::CachingAllocator::Stat;
using c10::CachingAllocator::StatArray;

/// Adds a counter, less its value when the totals were last reset.
inline void add(Stat& sum, const lowtide_counter& now, const lowtide_counter& at_reset) {
  const auto risen = static_cast<std::int64_t>(now.total - at_reset.total);
  sum.current += static_cast<std::int64_t>(now.current);
  sum.peak += static_cast<std::int64_t>(now.peak);
  sum.allocated += risen;
  sum.freed += risen - static_cast<std::int64_t>(now.current - at_reset.current);
}

/// One device's. Each figure is added to that of PyTorch's own allocator, which is usually 0.
class Statistics {
 public:
  void add_to(DeviceStats& sum, DeviceIndex device, [[maybe_unused]] PrivatePools& private_pools) {
    const std::scoped_lock guard(mutex_);
    read(device);
    for (std::size_t kind = 0; kind < kKinds; ++kind) {
      const auto add_one = [&](StatArray& to, Figure figure) {
        add(to[kind], now_.figures[figure][kind], at_reset_.figures[figure][kind]);
      };
      add_one(sum.allocation, kBlocks);
      add_one(sum.requested_bytes, kRequested);
      add_one(sum.allocated_bytes, kAllocated);
      add_one(sum.reserved_bytes, kReserved);
      add_one(sum.inactive_split_bytes, kStranded);
      add_one(sum.active, kActiveBlocks);
      add_one(sum.active_bytes, kActiveBytes);
      add_one(sum.segment, kSegments);
#ifdef HAS_reserved_bytes_by_private_pools
      for (const auto& [number, reserved] : now_.private_pools) {
        const MempoolId_t id = ids_.try_emplace(number, private_pools.id_of(number)).first->second;
        if (id == MempoolId_t{0, 0}) continue;
        add(sum.reserved_bytes_by_private_pools[id][kind], reserved[kind],
            at_reset_.private_pools[number][kind]);
      }
#endif
    }
    const auto since = [&](std::uint64_t Reading::* count) {
      return static_cast<std::int64_t>(now_.*count - at_reset_.*count);
    };
    sum.num_alloc_retries += since(&Reading::retries);
    sum.num_sync_all_streams += since(&Reading::retries);
    sum.num_ooms += since(&Reading::failures);
    sum.num_device_alloc += since(&Reading::misses);
    sum.num_device_free += since(&Reading::releases);
  }

  void reset_totals(DeviceIndex device) {
    const std::scoped_lock guard(mutex_);
    read(device);
    at_reset_ = now_;
  }

  void reset_peaks(DeviceIndex device) {
    lowtide_pool* pool = lowtide_cuda_existing_pool(device);
    if (pool == nullptr) return;
    const std::scoped_lock guard(mutex_);
    check(lowtide_reset_peaks(pool));
    // The next reading raises the peaks to the current values.
    for (Counters& counters : now_.figures) clear_peaks(counters);
    for (auto& [number, counters] : now_.private_pools) clear_peaks(counters);
  }

  void count_release() { ++releases_; }

 private:
  // In the order of PyTorch's StatType.
  static constexpr std::size_t kAll = 0;
  static constexpr std::size_t kSmall = 1;
  static constexpr std::size_t kLarge = 2;
  static constexpr std::size_t kKinds = 3;

  enum Figure : std::uint8_t {
    kBlocks,
    kRequested,
    kAllocated,
    kReserved,
    kStranded,
    // The rest come from the layout, so their peaks are those that a reading has seen.
    kActiveBlocks,
    kActiveBytes,
    kSegments,
    kFigures
  };

  using Counters = std::array<lowtide_counter, kKinds>;
  using Amounts = std::array<std::uint64_t, kKinds>;

  struct Reading {
    std::array<Counters, kFigures> figures{};
    std::map<std::uint32_t, Counters> private_pools;
    std::uint64_t retries = 0;
    std::uint64_t failures = 0;
    std::uint64_t misses = 0;
    std::uint64_t releases = 0;
  };

  static void clear_peaks(Counters& counters) {
    for (lowtide_counter& counter : counters) counter.peak = 0;
  }

  static void sample(Counters& counters, const Amounts& amounts) {
    for (std::size_t kind = 0; kind < kKinds; ++kind) {
      auto& [current, peak, total] = counters[kind];
      total += std::max(current, amounts[kind]) - current;
      current = amounts[kind];
      peak = std::max(peak, current);
    }
  }

  /// A block is active from its allocation until its streams have finished with it.
  static void sample_active(Counters& active, const Counters& live, const Amounts& pending) {
    for (std::size_t kind = 0; kind < kKinds; ++kind) {
      const std::uint64_t current = live[kind].current + pending[kind];
      active[kind] = {current, std::max({current, active[kind].peak, live[kind].peak}),
                      live[kind].total};
    }
  }

  void read(DeviceIndex device) {
    lowtide_pool* pool = lowtide_cuda_existing_pool(device);
    if (pool == nullptr) return;
    const lowtide_stats all = stats_of(pool);
    lowtide_class_stats small{};
    lowtide_class_stats large{};
    check(lowtide_get_class_stats(pool, &small, &large));
    now_.figures[kBlocks] = {all.blocks, small.blocks, large.blocks};
    now_.figures[kRequested] = {all.requested, small.requested, large.requested};
    now_.figures[kAllocated] = {all.allocated, small.allocated, large.allocated};
    now_.figures[kReserved] = {all.reserved, small.reserved, large.reserved};
    now_.figures[kStranded] = {all.stranded};
    now_.retries = all.retries;
    now_.failures = all.failures;
    now_.misses = all.misses;
    now_.releases = releases_;
    read_layout(device);
  }

  void read_layout(DeviceIndex device) {
    Amounts segments{};
    Amounts pending_blocks{};
    Amounts pending_bytes{};
    std::map<std::uint32_t, Amounts> reserved;
    each_segment(device, [&](const lowtide_cuda_segment& segment) {
      const auto count = [&](Amounts& amounts, std::uint64_t amount) {
        amounts[kAll] += amount;
        amounts[segment.small != 0 ? kSmall : kLarge] += amount;
      };
      count(segments, 1);
      if (segment.private_pool != 0) count(reserved[segment.private_pool], segment.size);
      for (const lowtide_cuda_piece& piece : pieces_of(segment)) {
        if (piece.state != LOWTIDE_CUDA_PENDING) continue;
        count(pending_blocks, 1);
        count(pending_bytes, piece.size);
      }
    });
    sample(now_.figures[kSegments], segments);
    sample_active(now_.figures[kActiveBlocks], now_.figures[kBlocks], pending_blocks);
    sample_active(now_.figures[kActiveBytes], now_.figures[kAllocated], pending_bytes);
    for (const auto& [number, amounts] : reserved) now_.private_pools.try_emplace(number);
    for (auto& [number, counters] : now_.private_pools) sample(counters, reserved[number]);
  }

  std::mutex mutex_;
  Reading now_;
  Reading at_reset_;
  std::map<std::uint32_t, MempoolId_t> ids_;
  std::atomic<std::uint64_t> releases_ = 0;
};

}  // namespace lowtide_torch
