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
/// usable however it is scattered. Live bytes never move.
class PagedStore final : public Store {
 public:
  PagedStore(PageDriver& driver, Placement& placement);
  ~PagedStore() override;

  [[nodiscard]] bool owns(Address address) const override;
  [[nodiscard]] std::size_t unreleasable() override;
  bool supply(Placement::Need need, const Room& room) override;
  void on_placed(Address block) override;
  void before_fork() override;
  void after_fork(bool in_child) override;

 private:
  /// A place for a block: a run of free and vacant extents.
  struct Site {
    ExtentId first = kNoExtent;
    Range pages;
    std::size_t vacant = SIZE_MAX;  ///< How much of `pages` has no memory yet.
  };

  struct Reservation {
    std::size_t size;
    Arena* arena;
    bool kept;  ///< Stays when vacant, so that a stale pointer is still known as the pool's.
  };

  [[nodiscard]] Site site_around(ExtentId vacant, std::size_t size) const;
  [[nodiscard]] Site cheapest_site(Placement::Need need) const;
  Site reserve_site(Placement::Need need);
  [[nodiscard]] std::size_t usual_reservation(Tier tier) const;
  void unreserve_vacant(Arena& arena);
  /// Gives back the vacant ends of reservations from before addresses were capped.
  void shrink_oversized(Arena& arena);

  [[nodiscard]] bool moves_are_cheap() const;
  [[nodiscard]] std::size_t growth_before_moving(const Room& room) const;
  /// Widens a site that is mere growth, so that a run of small misses shares one chunk.
  [[nodiscard]] Site grown_ahead(const Site& site, std::size_t growth) const;
  /// About `bytes` of idle pages outside `spared`, from the backs of the largest extents.
  std::vector<Idle> find_donors(std::size_t bytes, Range spared);
  bool fill(Arena& arena, const Site& site, std::size_t fresh, std::span<Idle> donors,
            std::size_t ceiling);
  /// Moves the donor's last pages to the front of `target`, which it cuts to what they cover.
  /// Returns the bytes moved. A donor that cannot be vacated is dropped, adding to `shortfall`.
  std::size_t move_from(Idle& donor, Range& target, std::size_t& shortfall);

  std::size_t release(const Idle& idle, std::size_t wanted) override;
  [[nodiscard]] Range releasable(Range idle) const override { return chunking_.inner(idle); }
  void tidy() override;

  PageDriver& driver_;
  PageTraits traits_;
  Chunking chunking_;
  std::map<Address, Reservation> reservations_;
  std::size_t peak_demand_ = 0;
  bool too_tight_to_mix_ = false;
  std::vector<Range> kept_from_child_;
};

}  // namespace lowtide
