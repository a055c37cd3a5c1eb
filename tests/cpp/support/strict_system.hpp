#pragma once

#include <functional>
#include <map>
#include <vector>

#include "backend/host/page_map.hpp"
#include "backend/host/system.hpp"

namespace lowtide::test {

using host::kPageSize;

/// The calls of host::System, with each piece of advice apart.
enum class Call : std::uint8_t {
  kReserve,
  kUnreserve,
  kCommit,
  kReplace,
  kMove,
  kResident,
  kSizeAdvice,
  kSplit,
  kDiscard,
  kFreeLazily,
  kWipeOnFork,
  kKeepOnFork,
  kCollapse,
};

/// Passes calls on to the real system, but can report other facts and refuse any call.
///
/// It keeps its own record of every page, and fails the test on a call that the oldest supported
/// kernel could reject, or that reaches outside the pool's reservations.
class StrictSystem final : public host::System {
 public:
  explicit StrictSystem(const host::SystemFacts& facts) : facts_(facts) {}
  ~StrictSystem() override;

  /// From now on, a call fails if `policy` returns true for it.
  void refuse(std::function<bool(Call, Range)> policy) { policy_ = std::move(policy); }
  void refuse(Call refused) {
    refuse([refused](Call call, Range) { return call == refused; });
  }
  void refuse_nothing() { policy_ = nullptr; }

  [[nodiscard]] std::size_t attempts(Call call) const;
  [[nodiscard]] std::size_t refusals() const { return refusals_; }

  [[nodiscard]] bool is_backed(Address page) const;
  [[nodiscard]] std::size_t backed_bytes() const;
  /// Whether the next child would see zeros in any page.
  [[nodiscard]] bool wipes_on_fork() const;
  /// How many lines of /proc/self/maps lie in the reservations.
  [[nodiscard]] std::size_t kernel_mappings() const;

  /// Does what reclaim would: drops each page that was freed lazily and is not written yet.
  void reclaim();
  /// From now on, that happens as soon as a page is freed lazily.
  void reclaim_at_once() { reclaims_at_once_ = true; }
  /// What it takes to fault in a page of each size. Until this is set, it cannot be timed.
  void set_fault_costs(Duration huge, Duration base) { fault_costs_ = {huge, base}; }
  /// As when the page map cannot be opened.
  void hide_owners() { hides_owners_ = true; }
  /// The bytes that `written` has been asked about.
  [[nodiscard]] std::size_t examined() const { return examined_; }

  /// Discarding serves both to release a page and to refresh one that stays backed, and only the
  /// caller knows which. Of the pages discarded since the last call, those in `refreshed` stay.
  void resolve_discards(Range refreshed);

  [[nodiscard]] host::SystemFacts facts() const override { return facts_; }
  [[nodiscard]] std::uint64_t calls() const override { return native_->calls() + refusals_; }
  Address reserve(std::size_t size) override;
  bool unreserve(Range range) override;
  bool commit(Range range) override;
  bool replace(Range range, host::Access access) override;
  bool advise(Range range, host::Advice advice) override;
  bool move(Range from, Address to) override;
  std::size_t resident(Range range) override;
  std::optional<std::size_t> written(Range range, bool shared) override;
  std::optional<std::size_t> lazily_freed() override { return lazily_freed_; }
  std::size_t owned(Range range) override { return hides_owners_ ? 0 : native_->owned(range); }
  Duration populate(Range range) override;
  void collapse(Range range) override;
  bool has_idle_core() override { return true; }

 private:
  /// A page that can be read and written.
  struct Page {
    std::uint64_t mapping = 0;  ///< Assumes that the kernel splits at every call and never merges.
    bool backed = false;
    bool discarded = false;
    bool moved_away = false;
    bool wipe_on_fork = false;
    bool huge = false;
  };

  bool allows(Call call, Range range);
  void expect_reserved(Range range, std::size_t unit) const;
  void expect_backed(Range range) const;
  /// A move leaves pages that can still be written. One that has been is backed again.
  void notice_rewritten();
  void put_mapping(Range range);
  void forget_pages(Range range);
  void page_out(Range range);

  std::unique_ptr<host::System> native_ = host::native_system();
  host::SystemFacts facts_;
  std::function<bool(Call, Range)> policy_;
  std::map<Call, std::size_t> attempts_;
  std::size_t refusals_ = 0;
  bool refused_unreserve_ = false;
  bool reclaims_at_once_ = false;
  bool hides_owners_ = false;
  std::uint64_t refused_close_ = 0;  // The count of calls just after the last one.
  std::size_t lazily_freed_ = 0;
  std::size_t examined_ = 0;
  std::optional<std::pair<Duration, Duration>> fault_costs_;
  std::vector<Range> reservations_;
  std::map<Address, Page> pages_;
  std::uint64_t last_mapping_ = 0;
};

}  // namespace lowtide::test
