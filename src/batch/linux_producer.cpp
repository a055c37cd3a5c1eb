#include "batch/linux_producer.hpp"

#include "backend/host/host_backend.hpp"
#include "runtime/pool_defaults.hpp"

namespace lowtide::batch {

using shared_memory::SharedBackend;

namespace {

/// How quickly a process can fault in shared memory, roughly.
constexpr double kBytesBackedPerSecond = 1e9;
/// Less cache than this matters to no job, and tiny batches would pay for whole pages.
constexpr std::size_t kLeastReleased = 8 * kMiB;

}  // namespace

Producer::Producer()
    : file_(BatchFile::create()),
      pool_(std::make_unique<PoolCore>(
          std::make_unique<SharedBackend>(file_->descriptor(), kBlockSpace,
                                          std::make_unique<host::HostBackend>()),
          Settings{})) {
  file_->slot(0);
  configure_unless_set(pool_, {{"idle_release", "on"}});
}

Producer::Block Producer::allocate(std::size_t size) {
  take_back();
  void* data = pool_.allocate(size);
  std::uint32_t index = 0;
  try {
    index = take_slot(data);
  } catch (...) {
    pool_.deallocate(data);
    throw;
  }

  Slot& slot = file_->slot(index);
  {
    PoolCore& core = PoolCore::of(pool_);
    const LockGuard guard(core.lock);
    const auto [part, mapped_at] =
        static_cast<const SharedBackend&>(*core.backend).origin_of(to_address(data));
    slot.reservation = part;
    slot.block = {part.begin + (to_address(data) - mapped_at), size};
  }
  slot.update([](Users& users) {
    users.kept = 1;
    users.forwarded = 0;
    ++users.generation;
    return true;
  });
  return {index, data};
}

std::uint32_t Producer::take_slot(void* data) {
  const LockGuard guard(lock_);
  if (spare_slots_.empty()) {
    if (data_by_slot_.size() == kSlots) {
      throw OutOfMemory(concat("lowtide: shared is out of memory. ", kSlots - 1,
                               " tensors from one worker are alive, which is the limit."));
    }
    file_->slot(static_cast<std::uint32_t>(data_by_slot_.size()));  // Maps it, under the lock.
    spare_slots_.reserve(data_by_slot_.capacity() + 1);  // So that taking back cannot fail.
    data_by_slot_.push_back(nullptr);
    spare_slots_.push_back(++file_->header().last_slot);
  }
  const std::uint32_t index = spare_slots_.back();
  spare_slots_.pop_back();
  data_by_slot_[index] = data;
  return index;
}

// Each worker needs a block more than it has on average, while the consumer holds one of its
// batches. With many workers that adds up, and they are many when the consumer is what sets the
// pace.
void Producer::note_wait(std::chrono::duration<double> waited) {
  take_back();
  PoolCore& core = PoolCore::of(pool_);
  if (const LockGuard guard(core.lock); core.config.idle_release == Duration::zero()) return;
  const std::size_t cached = pool_.stats().cached.current;
  if (cached >= kLeastReleased &&
      waited.count() * kBytesBackedPerSecond >= static_cast<double>(cached)) {
    pool_.release(cached);
  }
}

void Producer::take_back() {
  Header& header = file_->header();
  if (header.returned == 0) return;
  for (std::uint32_t next = header.returned.exchange(0); next != 0;) {
    const std::uint32_t index = std::exchange(next, file_->slot(next).next_returned);
    void* data = nullptr;
    {
      const LockGuard guard(lock_);
      data = data_by_slot_[index];
      spare_slots_.push_back(index);
    }
    pool_.deallocate(data);
  }
}

}  // namespace lowtide::batch
