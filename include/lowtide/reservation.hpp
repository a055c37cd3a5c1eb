#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>

#include "lowtide/export.h"

namespace lowtide {

class Pool;

/// Room that is set aside for one request, under the pool's limit, the job's budget and the
/// container's limit.
///
/// Reservations are granted in the order in which they were made, across threads and processes.
/// What the process allocates while it holds one draws on it. One reservation is not for use by two
/// threads at once, and the pool must outlive it. The child of a fork inherits none.
class LOWTIDE_API Reservation {
 public:
  /// Joins the queue. If `outer` is held, it takes a part of that instead, and is granted at once.
  /// Throws OutOfMemory if `size` could never fit, or is more than `outer` has left.
  Reservation(Pool& pool, std::size_t size, const Reservation* outer = nullptr);
  ~Reservation() { release(); }

  Reservation(const Reservation&) = delete;
  Reservation& operator=(const Reservation&) = delete;

  /// Zero once it is granted, and until then how soon to ask again. It waits for no other process.
  /// Throws OutOfMemory if a bound has been lowered below its size.
  [[nodiscard]] std::chrono::nanoseconds poll();
  /// Returns whether it was granted in time. If not, it keeps its place.
  [[nodiscard]] bool wait(std::chrono::nanoseconds timeout = std::chrono::nanoseconds::max());

  /// Whether other processes may be about to make room. `wait` outlasts its timeout for that, by a
  /// quarter of a second at most.
  [[nodiscard]] bool settling() const;

  /// Whether it has been granted, and not released.
  [[nodiscard]] bool held() const;

  /// The calling thread's blocks draw on this reservation alone. Otherwise the pool cannot tell
  /// whose they are, and they draw on all that are held.
  void bind_to_thread();

  /// Gives back the room, or the place in the queue. Releasing again changes nothing.
  void release() noexcept;

 private:
  Pool& pool_;
  std::uint64_t id_ = 0;
};

}  // namespace lowtide
