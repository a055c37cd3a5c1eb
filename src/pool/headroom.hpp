#pragma once

#include "backend/backend.hpp"
#include "base/clock.hpp"
#include "pool/gauge.hpp"
#include "store/store.hpp"

namespace lowtide {

/// Keeps the host's cache from getting a job killed.
///
/// The warm path trusts the last reading of the budget, which holds only until others could have
/// filled the room that it showed. So the background thread looks more often as room shrinks, and
/// once no look could come in time, the pool takes up to four precautions:
///
///   checking   Near the high mark, a reading precedes the reuse of cache, since an idle page may
///              be unwritten, and writing it is growth like any other.
///   offering   Near a kill, pages are offered to the kernel as they go idle.
///   splitting  Near the end of swap, huge pages are split. The kernel starts to write out so many
///              at once that it fills the swap, and then kills with their memory not yet freed.
///   releasing  Near a limit on mappings, which the kernel reclaims nothing for, they are released.
///
/// It does nothing for a pool whose driver has no DemandPaging. The pool's lock guards it.
class Headroom {
 public:
  Headroom(DemandPaging* paging, Placement& placement, Store& store, Gauge& gauge)
      : paging_(paging), placement_(placement), store_(store), gauge_(gauge) {}

  [[nodiscard]] bool enabled() const { return paging_ != nullptr; }
  /// While this holds, every block but a slot must pass `before_placing` and `on_placed`.
  [[nodiscard]] bool checking() const { return checking_; }
  /// While this holds, a free that idles pages must be followed by `review`.
  [[nodiscard]] bool offering() const { return offering_; }
  /// The same, and with `may_release`.
  [[nodiscard]] bool releasing() const { return releasing_; }

  /// Chooses the precautions from the gauge's last reading, and applies them to the idle pages.
  void review(bool may_release) noexcept;
  /// How soon the next reading is due.
  [[nodiscard]] Duration next_look() const;

  void before_placing(Time now);
  /// Releases the cache that would not fit under the high mark once it was written.
  void release_excess();
  void on_placed(Range block) noexcept {
    if (offering_) paging_->on_placed(block);
  }

  /// Offers the few idle pages that `review` has let wait.
  void offer_all() noexcept;
  /// Until the next allocation, takes the precautions in place of looks: for a pool that is not in
  /// use, or has no background thread.
  void suspend_looks() { suspended_ = true; }

 private:
  DemandPaging* paging_;
  Placement& placement_;
  Store& store_;
  Gauge& gauge_;
  bool checking_ = false;
  bool offering_ = false;
  bool splitting_ = false;
  bool releasing_ = false;
  bool suspended_ = false;
};

}  // namespace lowtide
