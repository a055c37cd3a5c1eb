#pragma once

#include <cstdint>
#include <vector>

#include "place/placement.hpp"

namespace lowtide {

/// A store's memory, in bytes.
struct StoreTotals {
  // Running totals.
  std::size_t grown = 0;
  std::size_t released = 0;
  std::size_t moved = 0;

  // Of the transfers that are under way.
  std::size_t incoming = 0;              ///< The most that they may grow by.
  std::size_t outgoing = 0;              ///< The idle memory that they have detached.
  std::vector<std::uint64_t> transfers;  ///< Their numbers, in order.
  std::uint64_t last_transfer = 0;
};

/// Memory that is in the driver's hands, so that the pool's lock can be dropped meanwhile.
///
/// A change of memory takes three steps. Under the lock, the store *detaches* the vacant pages that
/// it wants filled, the targets, and the idle memory that it wants vacated, the donors. No other
/// thread can then place a block there, or detach them again. Without the lock it calls the driver,
/// and notes how far it got. Under the lock again, the destructor *settles*: what was done changes
/// state, and the rest goes back as it was. Settling cannot fail.
class Transfer {
 public:
  struct Piece {
    Arena* arena;
    ExtentId extent;  ///< kNoExtent once the store has removed it from its arena.
    Range range;
    SpareExtent spare;
    std::size_t done = 0;  ///< From the front.

    [[nodiscard]] Range left() const { return range.after(done); }
  };

  /// `growth` counts against the pool's room from now on.
  Transfer(ExtentTable& extents, StoreTotals& totals, std::size_t growth);
  ~Transfer();

  Transfer(const Transfer&) = delete;
  Transfer& operator=(const Transfer&) = delete;

  void add_target(Arena& arena, ExtentId vacant, Range pages);
  void add_donor(const Idle& idle);
  /// Free memory that the new block will need too, so that no other thread takes it meanwhile.
  void keep(Arena& arena, ExtentId free, Range part);

  // These belong to the calling thread, and need no lock.
  std::vector<Piece> targets;
  std::vector<Piece> donors;
  std::size_t grown = 0;
  std::size_t released = 0;
  std::size_t moved = 0;

 private:
  void detach(std::vector<Piece>& pieces, Arena& arena, ExtentId id, Range range);

  ExtentTable& extents_;
  StoreTotals& totals_;
  std::size_t growth_;
  std::uint64_t number_;
  std::vector<Piece> kept_;
  std::size_t outgoing_ = 0;
};

}  // namespace lowtide
