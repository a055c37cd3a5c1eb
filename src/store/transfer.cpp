#include "store/transfer.hpp"

namespace lowtide {

Transfer::Transfer(ExtentTable& extents, StoreTotals& totals, std::size_t growth)
    : extents_(extents), totals_(totals), growth_(growth), number_(++totals.last_transfer) {
  totals.transfers.push_back(number_);
  totals.incoming += growth;
}

Transfer::~Transfer() {
  assert(grown <= growth_ + released);
  for (std::vector<Piece>* pieces : {&targets, &donors, &kept_}) {
    for (Piece& piece : *pieces) {
      piece.spare.give_back();
      if (piece.extent != kNoExtent) piece.arena->attach(piece.extent, piece.done);
    }
  }
  totals_.grown += grown;
  totals_.released += released;
  totals_.moved += moved;
  totals_.incoming -= growth_;
  totals_.outgoing -= outgoing_;
  std::erase(totals_.transfers, number_);
}

void Transfer::add_target(Arena& arena, ExtentId vacant, Range pages) {
  assert(extents_[vacant].state == ExtentState::kVacant);
  detach(targets, arena, vacant, pages);
}

void Transfer::add_donor(const Idle& idle) {
  assert(extents_[idle.extent].state == ExtentState::kFree);
  detach(donors, *idle.arena, idle.extent, idle.range);
}

void Transfer::keep(Arena& arena, ExtentId free, Range part) {
  assert(extents_[free].state == ExtentState::kFree);
  detach(kept_, arena, free, part);
}

// All that can throw comes first.
void Transfer::detach(std::vector<Piece>& pieces, Arena& arena, ExtentId id, Range range) {
  SpareExtent spare(extents_);
  extents_.make_room(Arena::kMaxNewExtents);
  pieces.push_back({&arena, kNoExtent, range, std::move(spare)});
  const std::size_t idle = arena.totals().idle;
  pieces.back().extent = arena.detach(id, range);
  outgoing_ += idle - arena.totals().idle;
  totals_.outgoing += idle - arena.totals().idle;
}

}  // namespace lowtide
