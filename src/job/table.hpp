// What a board holds. All zeros is an empty board.
//
// Every field is atomic, and may hold anything: another process may have died while writing it.
#pragma once

#include <algorithm>
#include <string_view>

#include "base/bytes.hpp"
#include "base/clock.hpp"
#include "job/checked.hpp"
#include "job/system.hpp"
#include "lowtide/job.hpp"
#include "lowtide/live.hpp"

namespace lowtide::job {

/// "lowtide" and a version. Change the version with anything in this file.
inline constexpr std::uint64_t kMagic = 0x03'65'64'69'74'77'6f'6c;

inline constexpr std::size_t kMaxRows = 1024;
inline constexpr std::size_t kMaxSeats = 14;

template <std::size_t kSize>
struct FixedText {
  FixedText() = default;
  explicit FixedText(std::string_view text) { text.copy(bytes.data(), kSize); }
  [[nodiscard]] std::string str() const { return {bytes.begin(), std::ranges::find(bytes, '\0')}; }

  std::array<char, kSize> bytes{};
};

/// A size from a board, cut so that sums of garbage cannot overflow.
inline std::size_t bytes_in(const Word& word) { return std::min<std::size_t>(word, kMaxBlockSize); }

/// Times on a board are the steady clock's, which all processes share.
inline std::uint64_t to_word(Time time) {
  return static_cast<std::uint64_t>(std::chrono::nanoseconds(time.time_since_epoch()).count());
}

/// Names a device's memory across processes. It is never 0.
constexpr std::uint64_t memory_key(std::string_view memory) {
  std::uint64_t hash = kHashSeed;
  for (const char each : memory) hash = mix(hash, static_cast<unsigned char>(each));
  return hash | 1;
}

using DeviceName = FixedText<24>;

/// One pool of one process.
struct Seat {
  Word memory;  ///< Its key, or 0 if the seat is free.
  Checked<DeviceName> device;

  // Its claims. A reader takes them in this order, and then the system's figure.
  Word unwritten;  ///< Granted, and perhaps not in the system's figure yet.
  Word lazy;       ///< With `taken`, as in DemandPaging::Unwritten.
  Word taken;
  Word committed;  ///< All of its memory, less what came with a fork.
  Word promised;   ///< What its reservations have yet to allocate. Cache covers that first.
  Word cached;
  Word pending;  ///< Freed, and cache once its streams have caught up.

  Word inherited;
  Word unshared;  ///< These two are as in Glanced.
  Word on_base_pages;

  // Its counters.
  Word allocated;
  Word reserved;
  Word peak_allocated;
  Word peak_reserved;
  Word hits;
  Word misses;
  Word spilled;
  Word stalled_ns;
  Word inexact;
  /// Where a host pool's addresses are: the first page, and above that the number of pages.
  std::array<Word, 8> ranges;

  Word waiting_since;  ///< Of its oldest reservation that waits here, or 0.

  // Others raise `wanted` and then `asked`. The pool gives up that much cache, brings its
  // claims up to date, and copies `asked` to `answered`.
  Word wanted;
  Word asked;
  Word answered;

  static constexpr std::size_t kRangeUnit = 2 * kMiB;
  static std::uint64_t pack(Range range) {
    return range.begin / kRangeUnit | range.size / kRangeUnit << 32;
  }
  [[nodiscard]] std::vector<Range> pool_ranges() const {
    std::vector<Range> found;
    for (const std::uint64_t word : ranges) {
      if (word != 0) found.push_back({(word & UINT32_MAX) * kRangeUnit, (word >> 32) * kRangeUnit});
    }
    return found;
  }
};

using Command = FixedText<112>;

struct Identity {
  ProcessId id;
  std::int64_t rank = -1;
  Command command;
};

struct DeviceStatus {
  DeviceName name;  ///< Empty after the last device.
  DeviceCounters counters;
  std::uint64_t managed = 0;
};

/// What a viewer shows of a process.
struct Status {
  FixedText<200> stage;
  std::array<DeviceStatus, 18> devices;
  std::array<Range, 8> host_pools;
};

struct LeakRequest {
  std::uint64_t number = 0;
  Duration length{};
};

struct LeakReply {
  std::uint64_t number = 0;
  FixedText<8 * kKiB> findings;
};

/// Where a process and those who look at it meet.
struct Inspection {
  // A viewer raises `asked`. The process writes its status and any reply, and copies `asked` to
  // `answered`. It copies it to `observed` once the status has its observed devices too.
  Word asked;
  Word answered;
  Word observed;
  Checked<Status> status;

  /// The time until which the process works on the request. Its searcher keeps moving it on.
  Word lease;
  Checked<LeakRequest> request;
  Checked<LeakReply> reply;
};

/// One process. Only that process writes it, but for the requests and the doorbell.
struct alignas(4 * kKiB) Row {
  Checked<Identity> identity;
  Word heartbeat;
  Doorbell doorbell;
  std::array<Seat, kMaxSeats> seats;
  Inspection inspection;
};

/// A process of the job that has been seen, member or not.
struct Sighting {
  Identity identity;
  std::uint64_t peak = 0;
};

/// The job's use of the host as last seen, in the terms of its budget.
struct HostUse {
  std::uint64_t total = 0;
  std::uint64_t outside_pools = 0;
};

struct Header {
  Word magic;
  Word rows_used;
  /// Odd while a row's process may be alive. Only whoever locks the row makes it odd.
  std::array<std::atomic<std::uint32_t>, kMaxRows> row_states;

  /// Running totals of all that was granted, by memory key. Memories that share one are only read
  /// more often.
  std::array<Word, 31> granted;

  Word news;  ///< Rises with any change that a waiting reservation should look at.

  // The rest is for jobs.
  Word budget;   ///< On the host. See Group::budget.
  Word warned;   ///< Of passing it.
  Word watcher;  ///< One more than the row of the member that watches the job.
  Checked<HostUse> use;
  Checked<MemoryParts> peak;
  Word peak_mapped_size;
  Word recycled_rows;
  std::array<Checked<Sighting>, 512> sightings;

  Word& granted_of(std::uint64_t memory) { return granted[memory % granted.size()]; }
};

struct Table {
  Header header;
  std::array<Row, kMaxRows> rows;
};

static_assert(sizeof(Row) == 16 * kKiB);

}  // namespace lowtide::job
