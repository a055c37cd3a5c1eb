#pragma once

#include <vector>

#include "backend/shared/linux_shared_backend.hpp"
#include "batch/linux_batch_file.hpp"
#include "pool/pool_core.hpp"

namespace lowtide::batch {

/// A pool over a BatchFile. Thread-safe.
class Producer {
 public:
  Producer();

  [[nodiscard]] BatchFile& file() const { return *file_; }

  struct Block {
    std::uint32_t slot;
    void* data;
  };

  /// The block's one user is the producer. Throws OutOfMemory.
  Block allocate(std::size_t size) EXCLUDES(lock_);
  /// Frees the blocks that have lost their last user.
  void take_back() EXCLUDES(lock_);
  void note_wait(std::chrono::duration<double> waited) EXCLUDES(lock_);

 private:
  std::uint32_t take_slot(void* data) EXCLUDES(lock_);

  const std::unique_ptr<BatchFile> file_;
  Pool pool_;
  Lock lock_{Rank::kLeaf};
  std::vector<void*> data_by_slot_ GUARDED_BY(lock_) = {nullptr};
  std::vector<std::uint32_t> spare_slots_ GUARDED_BY(lock_);
};

}  // namespace lowtide::batch
