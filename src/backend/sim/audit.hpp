#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/bytes.hpp"
#include "base/lock.hpp"
#include "lowtide/stream.hpp"

namespace lowtide::sim {

/// Records every misuse of the back-end contract. Thread-safe.
class Audit {
 public:
  /// A stream's completed tick. Its work can outlive it.
  using Progress = std::shared_ptr<const std::atomic<Tick>>;

  /// The first of them, oldest first. Leaks are recorded as a back end is destroyed.
  [[nodiscard]] std::vector<std::string> violations() const;

  /// While this is on, querying or waiting for a stream and unmapping are violations.
  void set_capturing(bool capturing) { capturing_ = capturing; }

  /// Whether incomplete work uses any of this memory. See `SimStream::use`.
  [[nodiscard]] bool in_use(Range range);

  // For the device's own parts.

  void report(std::string_view call, std::string_view problem);
  void report(std::string_view call, Range range, std::string_view problem);
  void mark_used(Range range, Progress progress, Tick tick);
  void check_not_capturing(std::string_view call);
  void check_unused(std::string_view call, Range range);

 private:
  struct Use {
    Range range;
    Progress progress;
    Tick tick;
  };

  void forget_completed() REQUIRES(lock_);

  std::atomic<bool> capturing_ = false;
  mutable Lock lock_{Rank::kLeaf};
  std::vector<std::string> violations_ GUARDED_BY(lock_);
  std::vector<Use> uses_ GUARDED_BY(lock_);
};

}  // namespace lowtide::sim
