// The part of Spiller that carries its decisions out.
#include "base/thread.hpp"
#include "lowtide/spill.hpp"
#include "spill/spiller.hpp"

namespace lowtide {
namespace {

constinit std::atomic<std::uint64_t> all_written = 0;
constinit std::atomic<std::uint64_t> all_stalled_ns = 0;

}  // namespace

SpillTotals spill_totals() noexcept { return {all_written, all_stalled_ns}; }

}  // namespace lowtide

namespace lowtide::spill {
namespace {

/// One keeps the disk busy while the other waits for a core.
constexpr unsigned kWorkers = 2;
/// After so long with no work, the workers end and the level gives back its room.
constexpr Duration kIdleWorker = std::chrono::seconds(60);

}  // namespace

using enum Item::State;

Spiller::Memory Spiller::allocate(void* user, std::size_t size) const {
  void* block = nullptr;
  void* owner = calls_.allocate(user, size, &block);
  return {owner, to_address(block)};
}

void Spiller::free(Guard& guard, void* memory) const {
  if (memory != nullptr) guard.unlocked([&] { calls_.free(memory); });
}

bool Spiller::write(Guard& guard, Item& item) {
  const lowtide_storage_bytes bytes = calls_.bytes_if_unshared(item.storage, item.holds);
  if (bytes.size == 0) return true;  // A use has just begun.
  items_.set_size(item, bytes.size);
  items_.set_state(item, kWriting);
  item.cancelled = item.read_ahead = item.unreadable = false;
  to_write_ = excess(to_write_, item.size);

  std::unique_ptr<Copy> copy;
  try {
    copy = guard.unlocked([&, stream = item.stream] {
      return level_->write({to_address(bytes.data), bytes.size}, stream, item.cancelled);
    });
    if (copy != nullptr) failure_.clear();
  } catch (const std::exception& error) {
    failure_ = error.what();
    to_write_ = 0;
  }
  const bool failed = copy == nullptr && !item.cancelled;
  if (copy != nullptr) count(item.size, Duration::zero());
  items_.set_state(item, copy != nullptr ? kClean : kDirty);
  item.copy = std::move(copy);
  transfer_ended_.notify_all();
  if (item.storage == nullptr) destroy(guard, item);
  return !failed;
}

std::exception_ptr Spiller::read(Guard& guard, Item& item) {
  items_.set_state(item, kReading);
  Address data = 0;
  std::exception_ptr error;
  try {
    if (item.copy->inherited()) {
      throw std::runtime_error("this tensor was spilled before a fork, so only the parent has it");
    }
    data = guard.unlocked([&] { return item.copy->read(item.block); });
  } catch (const std::exception&) {
    error = std::current_exception();
    item.unreadable = true;
  }
  items_.set_state(item, error ? kEvicted : kClean);
  transfer_ended_.notify_all();
  if (item.storage == nullptr) {
    destroy(guard, item);
  } else if (error) {
    free(guard, std::exchange(item.memory, nullptr));
  } else {
    calls_.put(item.storage, std::exchange(item.memory, nullptr), to_pointer(data));
  }
  return error;
}

void Spiller::discard_copy(Item& item) {
  if (item.copy != nullptr) {
    item.copy->order_before(item.stream);
    item.copy.reset();
    // The program may need a full disk for its checkpoint. Otherwise the last worker sees to this.
    if (!failure_.empty() || workers_ == 0) level_->trim();
  }
  items_.set_state(item, kDirty);
}

void Spiller::destroy(Guard& guard, Item& item) {
  discard_copy(item);
  void* memory = std::exchange(item.memory, nullptr);
  items_.remove(item);
  free(guard, memory);
}

bool Spiller::transfer_ahead(Guard& guard) {
  if (forks_waiting_ > 0) return false;
  if (!items_.in(kQueued).empty()) {
    read(guard, *items_.in(kQueued).rbegin()->second);  // A use reads again, and reports any error.
    return true;
  }
  Item* next = to_write_ > 0 ? next_to_write() : nullptr;
  return next != nullptr && write(guard, *next);
}

void Spiller::start_transfers(Guard& guard) {
  if (to_write_ == 0 && items_.in(kQueued).empty()) return;
  if (!level_->blocks()) {
    while (transfer_ahead(guard)) continue;
    return;
  }
  if (workers_ < kWorkers && may_start_threads() && !preload::serving()) {
    const unsigned missing = kWorkers - std::exchange(workers_, kWorkers);
    guard.unlocked([&] {
      for (unsigned started = 0; started < missing; ++started) {
        start_thread("spilling will be slower", [this] { work(); });
      }
    });
  }
  work_wanted_.notify_all();
}

void Spiller::work() {
  Guard guard(*this);
  for (bool idle = false; true;) {
    if (transfer_ahead(guard)) {
      idle = false;
    } else if (idle) {
      break;
    } else {
      idle = work_wanted_.wait_for(guard.lock(), kIdleWorker) == std::cv_status::timeout;
    }
  }
  if (--workers_ == 0) level_->trim();
}

void Spiller::count(std::size_t written, Duration stalled) {
  const auto stalled_ns = static_cast<std::uint64_t>(std::chrono::nanoseconds(stalled).count());
  all_written += written;
  all_stalled_ns += stalled_ns;
  const LockGuard guard(pool_.lock);
  pool_.ledger.count_spilling(written, stalled_ns);
}

// Before Linux 6.5, a fork during a direct read can leave the bytes in the child's page.
void Spiller::before_fork() {
  std::unique_lock lock(mutex_);
  ++forks_waiting_;
  transfer_ended_.wait(
      lock, [&] { return !level_->blocks() || items_.bytes_in(kWriting, kReading) == 0; });
  --forks_waiting_;
  lock.release();
}

void Spiller::after_fork(bool in_child) {
  if (in_child) {
    // Their copies may still name the parent's threads.
    std::construct_at(&transfer_ended_);
    std::construct_at(&work_wanted_);
    workers_ = forks_waiting_ = 0;
    to_write_ = 0;
    forecast_ = {};
    level_->reset_in_child();
    while (!items_.in(kClean).empty()) discard_copy(*items_.in(kClean).begin()->second);
  }
  mutex_.unlock();
  work_wanted_.notify_all();
}

}  // namespace lowtide::spill
