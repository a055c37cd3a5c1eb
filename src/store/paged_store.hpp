#pragma once

#include <map>
#include <vector>

#include "backend/backend.hpp"
#include "store/chunking.hpp"
#include "store/store.hpp"

namespace lowtide {

/// Puts pages under reserved addresses, and takes idle ones away.
///
/// On a miss it may move idle pages under the new block instead of growing, so free memory is
/// usable however it is scattered. Live bytes move only when their block is reallocated.
class PagedStore final : public Store {
 public:
  PagedStore(PageDriver& driver, const Parts& parts);
  ~PagedStore() override;

  bool supply(Placement::Need need, const Room& room) override;
  Address relocate(ExtentId block, std::size_t size, const Room& room) override;
  void on_placed(Address block) noexcept override;
  void on_emptied() noexcept override { chunking_.forget_stranding(); }
  void before_fork() override;
  void after_fork(bool in_child) override;

 private:
  /// A place for a block: a run of free and vacant extents.
  struct Site {
    ExtentId first = kNoExtent;
    Range pages;
    std::size_t vacant = SIZE_MAX;  ///< How much of `pages` has no memory yet.
    Range spared;                   ///< Vacant pages that stay so, and are left out of that.
  };

  enum class Outcome : std::uint8_t {
    kFilled,
    kRefused,  ///< There was too little room, or the driver gave no more memory.
    kStuck,    ///< The donors could not be vacated.
  };

  struct Reservation {
    std::size_t size;
    Arena* arena;
    bool kept;  ///< Stays when vacant, so that a stale pointer is still known as the pool's.
  };

  /// Returns the site that it has filled, or an empty one.
  Site fill_site(Placement::Need need, const Room& room);
  [[nodiscard]] Site site_from(ExtentId first, std::size_t size) const;
  [[nodiscard]] Site site_around(ExtentId vacant, std::size_t size) const;
  [[nodiscard]] Site site_for_move(Placement::Need need) const;
  [[nodiscard]] Site cheapest_site(Placement::Need need) const;
  Site reserve_site(Placement::Need need);
  [[nodiscard]] std::size_t usual_reservation(Tier tier) const;
  void unreserve_vacant(Arena& arena);
  /// Gives back the vacant ends of reservations from before addresses were capped.
  void shrink_oversized(Arena& arena);

  [[nodiscard]] bool moves_are_cheap() const;
  [[nodiscard]] std::size_t growth_before_moving(const Room& room) const;
  [[nodiscard]] std::size_t stranded_in_chunks() const;
  /// Widens a site that is mere growth, so that a run of small misses shares one chunk.
  [[nodiscard]] Site grown_ahead(const Site& site, std::size_t growth) const;
  /// About `bytes` of idle pages outside `spared`, from the backs of the largest extents.
  std::vector<Idle> find_donors(std::size_t bytes, Range spared);
  /// Fills a site, growing by up to `growth` and moving idle pages for the rest. The store never
  /// grows past `ceiling`.
  Outcome attempt(Arena& arena, const Site& site, std::size_t growth, std::size_t ceiling,
                  bool sparse);
  /// Makes the driver calls for that, and touches nothing that the lock guards.
  Outcome fill(Transfer& transfer, std::size_t fresh, std::size_t chunk) const;
  /// Moves the donor's first pages to the front of what is left of the target. What it cannot move
  /// it releases. Returns false if it can do neither.
  bool move(Transfer& transfer, Transfer::Piece& donor, Transfer::Piece& target) const;

  [[nodiscard]] Range releasable(Range idle, std::size_t wanted) const override {
    return chunking_.last(chunking_.inner(idle), wanted);
  }
  void vacate(Transfer& transfer) override;
  void tidy(std::size_t released) override;

  PageDriver& driver_;
  PageTraits traits_;
  Chunking chunking_;
  std::map<Address, Reservation> reservations_;
  std::size_t peak_demand_ = 0;
  bool too_tight_to_mix_ = false;
  std::vector<Range> kept_from_child_;
};

}  // namespace lowtide
