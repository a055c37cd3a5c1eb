#pragma once

#include <array>
#include <memory>
#include <vector>

#include "base/clock.hpp"
#include "batch/linux_memory_file.hpp"
#include "batch/table.hpp"

namespace lowtide::batch {

/// One producer's memory, as a process has it open: the table, and then the blocks.
///
/// The producer and each numbered member have a lock on a byte of their own, which tells that they
/// live.
class BatchFile {
 public:
  /// For the producer. Throws std::system_error.
  static std::unique_ptr<BatchFile> create();
  /// For any other process, from a `descriptor` of a process that has it open. Null if that is
  /// gone.
  static std::unique_ptr<BatchFile> open(int pid, int descriptor, std::uint64_t id);

  explicit BatchFile(MemoryFile file);

  [[nodiscard]] Header& header() const { return *static_cast<Header*>(header_.at(0)); }
  [[nodiscard]] const Descriptor& descriptor() const { return file_.descriptor(); }
  /// The first call for a slot may map it, and throw std::system_error.
  Slot& slot(std::uint32_t index);

  /// Adds this member to a block's users. Returns false if there is no room.
  bool add_self(Users& users) const;
  /// Takes this process from them.
  void remove_self(std::uint32_t index);
  /// Does the same for each member that has ended, with all of its forks.
  void remove_dead_members();

  /// The mapping of a live block's reservation, which is made only once. Throws std::system_error.
  std::shared_ptr<Mapping> map(const Slot& slot);

  /// Once the producer and its forks have ended, this does what it would have done: it gives back
  /// all memory that no other process uses. Returns whether there may be more of that to do.
  bool tidy(Time now);

 private:
  static constexpr std::uint32_t kSlotsMappedAtOnce = 1U << 14U;

  void join();
  /// Applies `remove`, unless that returns false, and returns the block if it then has no users.
  template <typename Remove>
  void remove_user(std::uint32_t index, const Remove& remove);
  void sweep();

  MemoryFile file_;
  Mapping header_;
  std::array<std::unique_ptr<Mapping>, kSlots / kSlotsMappedAtOnce> slots_;
  std::vector<std::shared_ptr<Mapping>> mappings_;
  bool is_producer_ = false;
  std::uint16_t member_bit_ = 0;
  std::optional<std::uint64_t> drops_at_sweep_;
  Time next_sweep_;
};

}  // namespace lowtide::batch
