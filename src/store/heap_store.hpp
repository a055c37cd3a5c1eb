#pragma once

#include <map>

#include "backend/backend.hpp"
#include "store/store.hpp"

namespace lowtide {

inline constexpr std::size_t kMaxHeapAlignment = 2 * kMiB;

/// Creates heaps for blocks to be split from, and destroys idle ones.
class HeapStore final : public Store {
 public:
  HeapStore(HeapDriver& driver, const Parts& parts);
  ~HeapStore() override;

  [[nodiscard]] Location locate(Address block) const override;
  bool supply(Placement::Need need, const Room& room) override;
  void on_placed(Address block) noexcept override;

 private:
  struct Record {
    Heap heap;
    bool purgeable = false;
  };

  [[nodiscard]] std::size_t usual_size(Placement::Need need, std::size_t demand) const;
  /// Returns the size for the heap that takes their place.
  std::size_t replace_outgrown(const Arena& arena, std::size_t size, std::size_t most);
  /// Tries `size`, then halves it down to `least`.
  bool create(Arena& arena, std::size_t size, std::size_t least);
  void set_purgeable(Record& record, bool purgeable);

  void vacate(Transfer& transfer) override;
  [[nodiscard]] bool vacating_waits() const override { return traits_.destroy_waits; }
  void on_cold(const Idle& idle) override;

  HeapDriver& driver_;
  HeapTraits traits_;
  std::map<Address, Record> heaps_;
  std::size_t purgeable_count_ = 0;
  std::size_t peak_demand_ = 0;
  /// Heaps of this size or more were refused, since memory was last released.
  std::size_t refused_size_ = SIZE_MAX;
  bool explained_refusal_ = false;
};

}  // namespace lowtide
