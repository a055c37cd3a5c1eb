// The front of a batch file: a slot for each live block, which says who still uses it.
//
// The *producer* owns the pool, and every other process that has the file open is a *member*. Any
// of them may be killed at any instruction, so each change is one compare-and-swap.
#pragma once

#include <atomic>
#include <cstdint>
#include <optional>

#include "base/bytes.hpp"

namespace lowtide::batch {

/// So many members at a time have a bit of their own, which can be cleared for them if they die.
inline constexpr unsigned kNumberedMembers = 16;

struct alignas(std::uint64_t) Users {
  /// The members that hold the block, as bits, and a count of those that have none.
  unsigned members : kNumberedMembers;
  unsigned others : 15;
  /// The producer still holds it.
  unsigned kept : 1;
  /// Tickets that the producer has sent, and nobody has received.
  unsigned sent : 10;
  /// Tickets from members. They keep no block, as their senders do that.
  unsigned forwarded : 14;
  /// Rises with each use of the slot, so that a stale ticket is refused.
  unsigned generation : 8;

  [[nodiscard]] bool any() const { return kept != 0 || sent != 0 || members != 0 || others != 0; }
};
static_assert(std::atomic<Users>::is_always_lock_free);

struct Slot {
  std::atomic<Users> users;
  std::atomic<std::uint32_t> next_returned;
  // The producer writes these while the slot has no users. Both are parts of the file.
  Range block;
  Range reservation;

  /// Applies `change`, unless that returns false. Returns the users that it has left.
  template <typename Change>
  std::optional<Users> update(const Change& change) {
    for (Users old = users;;) {
      Users changed = old;
      if (!change(changed)) return std::nullopt;
      if (users.compare_exchange_weak(old, changed)) return changed;
    }
  }
};

struct Header {
  /// "lowtide" and the version of this layout.
  static constexpr std::uint64_t kMagic = 0x01'65'64'69'74'77'6f'6c;

  std::uint64_t magic;
  std::uint64_t id;  ///< Random: descriptors, pids and inodes are all reused.
  /// Slots count from 1, up to this.
  std::atomic<std::uint32_t> last_slot;
  /// A stack of the slots that have lost their last user. The producer takes it whole.
  std::atomic<std::uint32_t> returned;
  /// Rises whenever a block loses a user.
  std::atomic<std::uint64_t> drops;
  /// The bits that some slot may have.
  std::atomic<std::uint32_t> members;
};

inline constexpr std::uint32_t kSlots = 1U << 22U;

// The parts of the file. Only what is written takes memory.
inline constexpr Range kSlotSpace{kMiB, kSlots * sizeof(Slot)};
inline constexpr Range kBlockSpace = Range::between(kGiB, std::size_t{1} << 46U);
static_assert(kSlotSpace.end() <= kBlockSpace.begin);

}  // namespace lowtide::batch
