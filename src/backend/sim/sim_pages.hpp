#pragma once

#include <map>
#include <string_view>

#include "backend/sim/device.hpp"

namespace lowtide::sim {

/// A call with a wrong range is reported to the audit, and changes nothing.
class SimPages final : public PageDriver {
 public:
  explicit SimPages(Device& device) : device_(device), page_size_(device.spec().page_size) {}
  ~SimPages() override;

  SimPages(const SimPages&) = delete;
  SimPages& operator=(const SimPages&) = delete;

  [[nodiscard]] PageTraits page_traits() const override;
  Address reserve(std::size_t size) override;
  void unreserve(Range reservation) override;
  bool back(Range pages) override { return back_in_chunks(pages, page_size_); }
  bool back_in_chunks(Range pages, std::size_t chunk) override;
  [[nodiscard]] Range chunk_at(Address address) const override;
  std::size_t release(Range pages) override;
  std::size_t move(Range pages, Address to) override;
  void zero(Range block, bool sparse) override;

  [[nodiscard]] std::uint64_t calls() const { return calls_; }

 private:
  enum class State : std::uint8_t { kVacant, kBacked };

  [[nodiscard]] Range find_chunk(Address address) const REQUIRES(lock_);
  void charge(Call call, std::size_t bytes);
  /// Charges for pages that were vacated, and carries their chunks to `to` unless that is 0.
  void charge_vacated(Call call, Range pages, Address to) REQUIRES(lock_);
  /// Whether these are whole pages of one reservation, all in the given state.
  bool check(std::string_view call, Range pages, State state) REQUIRES(lock_);
  /// Unmaps from the front, as far as injected failures allow.
  Range vacate(Call call, std::string_view name, Range pages) REQUIRES(lock_);

  Device& device_;
  std::size_t page_size_;
  mutable Lock lock_{Rank::kDriver};
  std::map<Address, Range> reservations_ GUARDED_BY(lock_);  // By their ends.
  std::map<Address, Range> chunks_ GUARDED_BY(lock_);        // Likewise.
  std::atomic<std::uint64_t> calls_ = 0;
};

}  // namespace lowtide::sim
