#include "store/transfer.hpp"

namespace lowtide {

Transfer::Transfer(ExtentTable& extents, StoreTotals& totals, std::size_t growth)
    : extents_(extents), totals_(totals), growth_(growth), number_(++totals.last_transfer) {
  totals.transfers.push_back(number_);
  totals.incoming += growth;
}

Transfer::~Transfer() {
  assert(grown <= growth_ + released);
  for (const Piece& donor : donors) totals_.outgoing -= donor.range.size;
  for (std::vector<Piece>* pieces : {&targets, &donors}) {
    for (Piece& piece : *pieces) {
      piece.spare.give_back();
      if (piece.extent != kNoExtent) piece.arena->attach(piece.extent, piece.done);
    }
  }
  totals_.grown += grown;
  totals_.released += released;
  totals_.moved += moved;
  totals_.incoming -= growth_;
  std::erase(totals_.transfers, number_);
}

void Transfer::add_target(Arena& arena, ExtentId vacant, Range pages) {
  assert(extents_[vacant].state == ExtentState::kVacant);
  detach(targets, arena, vacant, pages);
}

void Transfer::add_donor(const Idle& idle) {
  assert(extents_[idle.extent].state == ExtentState::kFree);
  detach(donors, *idle.arena, idle.extent, idle.range);
  totals_.outgoing += idle.range.size;
}

// All that can throw comes first.
void Transfer::detach(std::vector<Piece>& pieces, Arena& arena, ExtentId id, Range range) {
  SpareExtent spare(extents_);
  extents_.make_room(Arena::kMaxNewExtents);
  pieces.push_back({&arena, kNoExtent, range, std::move(spare)});
  pieces.back().extent = arena.detach(id, range);
}

}  // namespace lowtide
