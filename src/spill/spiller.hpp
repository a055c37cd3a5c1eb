#pragma once

#include <condition_variable>
#include <exception>
#include <mutex>
#include <string>

#include "lowtide/spill.h"
#include "pool/pool_core.hpp"
#include "spill/forecast.hpp"
#include "spill/items.hpp"

namespace lowtide::spill {

/// Decides which of one pool's saved storages move, and when. Thread-safe.
///
/// Writing and evicting are apart. A storage is written ahead of need, oldest first, but keeps its
/// block until a request wants the room. In the backward pass, storages are read ahead, latest
/// first, into whatever room there is.
///
/// A thread that needs a transfer makes it itself, so the workers only ever save time. No thread
/// allocates or frees the framework's memory under the mutex, since that may run Python.
///
/// spiller.cpp has the decisions, and transfers.cpp carries them out.
class Spiller final : public Spilling {
 public:
  /// It becomes the pool's, and both must last for good once anything has been spilled.
  Spiller(PoolCore& pool, std::unique_ptr<Level> level, const lowtide_storage_calls& calls);

  // As in lowtide/spill.h.
  Item* hold(const lowtide_saved_storage& saved);
  /// Throws OutOfMemory if `allocate` fails, and std::runtime_error if a read does.
  void use(Item& item, void* user, StreamHandle stream);
  void drop(Item& item) noexcept;

  Outcome make_room(std::size_t request, bool only_if_begun) override;

  /// It stays locked from one to the other.
  void before_fork();
  void after_fork(bool in_child);

 private:
  /// Holds the mutex. While a thread has one, its own requests find nothing to spill.
  class Guard {
   public:
    explicit Guard(Spiller& spiller) : lock_(spiller.mutex_) { ++depth_; }
    ~Guard() { --depth_; }

    Guard(const Guard&) = delete;
    Guard& operator=(const Guard&) = delete;

    static bool in_this_thread() { return depth_ > 0; }
    std::unique_lock<std::mutex>& lock() { return lock_; }

    template <typename Work>
    auto unlocked(const Work& work) {
      lock_.unlock();
      const Relock relock{lock_};
      return work();
    }

   private:
    struct Relock {
      std::unique_lock<std::mutex>& lock;
      ~Relock() { lock.lock(); }
    };

    static inline thread_local int depth_ = 0;
    const preload::Bypass bypass_;
    std::unique_lock<std::mutex> lock_;
  };

  /// The pool as of its last readings.
  struct Room {
    std::size_t allocated = 0;
    std::size_t cached = 0;
    std::size_t free = 0;      ///< With the cache.
    std::size_t capacity = 0;  ///< What it could hold in all.
    std::size_t slack = 0;     ///< To keep free in a step that spills.
  };

  struct Memory {
    void* owner = nullptr;
    Address block = 0;
  };

  // Decisions.
  [[nodiscard]] Room room() const;
  [[nodiscard]] bool step_spills() const {
    return forecast_.has_spilled() || forecast_.expected() > 0;
  }
  void follow_step(const lowtide_saved_storage& saved, const Room& now);
  void work_ahead(Guard& guard, bool in_backward) noexcept;
  void plan_writes(const Room& now);
  /// Returns the bytes that it frees, which is 0 if none can go without a write.
  std::size_t evict_one(Guard& guard);
  [[nodiscard]] Item* next_to_write();
  void read_ahead_of(Guard& guard, const Item& used, void* user);
  [[nodiscard]] std::string obstacle() const;

  // Transfers.
  Memory allocate(void* user, std::size_t size) const;
  void free(Guard& guard, void* memory) const;
  /// Returns false if the level has failed.
  bool write(Guard& guard, Item& item);
  /// The item is queued. Returns what went wrong, if anything.
  std::exception_ptr read(Guard& guard, Item& item);
  /// Of a dropped item that is in no transfer.
  void destroy(Guard& guard, Item& item);
  void discard_copy(Item& item);
  /// Makes one transfer that is wanted ahead of need. Returns false if there is none.
  bool transfer_ahead(Guard& guard);
  void start_transfers(Guard& guard);
  void work();
  void count(std::size_t written, Duration stalled);

  PoolCore& pool_;
  const std::unique_ptr<Level> level_;
  const lowtide_storage_calls calls_;

  std::mutex mutex_;  // Guards all that follows. It comes before the pool's lock.
  std::condition_variable transfer_ended_;
  std::condition_variable work_wanted_;
  Items items_;
  Forecast forecast_;
  std::uint64_t step_ = 0;
  bool used_in_step_ = false;
  std::size_t largest_ = 0;       ///< Of the step's items.
  std::size_t to_write_ = 0;      ///< Ahead of need.
  std::size_t read_ahead_ = 0;    ///< In this step.
  std::size_t read_in_vain_ = 0;  ///< Read ahead, and evicted again: so much more must stay free.
  std::string failure_;           ///< Of the last write.
  unsigned workers_ = 0;
  unsigned forks_waiting_ = 0;
};

}  // namespace lowtide::spill
