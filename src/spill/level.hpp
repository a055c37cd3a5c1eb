// Where a pool's storages go when they are spilled.
#pragma once

#include <atomic>
#include <memory>
#include <stdexcept>

#include "base/bytes.hpp"
#include "base/fork.hpp"

namespace lowtide::spill {

/// A CUDA stream, or null on the host.
using StreamHandle = void*;

/// A storage's bytes at the level below. Destroying it frees their place there.
class Copy {
 public:
  virtual ~Copy() = default;

  /// The size of the block that `read` needs.
  [[nodiscard]] virtual std::size_t block_size() const = 0;
  /// Fills a part of a new block, and returns where the bytes start. Throws std::runtime_error.
  virtual Address read(Address block) = 0;
  /// Has the stream's later work follow the last write or read, if that may not have ended.
  virtual void order_before(StreamHandle /*stream*/) noexcept {}

  /// Whether it is the parent's, in the child of a fork. It is then of no use.
  [[nodiscard]] bool inherited() const { return stamp_.inherited(); }

 private:
  ForkStamp stamp_;
};

/// Thread-safe.
class Level {
 public:
  virtual ~Level() = default;

  /// Whether a transfer takes its thread's time, rather than a stream's.
  [[nodiscard]] virtual bool blocks() const = 0;
  /// Whether work on `stream` may be all that uses this live block, so that it can be ordered.
  virtual bool can_order(Address /*block*/, StreamHandle /*stream*/) { return true; }
  /// Returns null if it was `cancelled`. Throws std::exception, with the words for a refusal.
  virtual std::unique_ptr<Copy> write(Range bytes, StreamHandle stream,
                                      const std::atomic<bool>& cancelled) = 0;
  /// Gives back what it keeps for later copies, if there are none now.
  virtual void trim() noexcept {}
  /// No transfer was under way at the fork, if the level `blocks`.
  virtual void reset_in_child() noexcept {}
};

}  // namespace lowtide::spill
