#pragma once

#include <memory>

#include "batch/linux_memory_file.hpp"

namespace lowtide::batch {

/// Tells whether the children of some of this process's forks still live, with no help from them.
///
/// Each fork has a number, and its child inherits a mapping that keeps a lock on the byte with that
/// number. The lock goes exactly when the child's view of shared memory does: once it and its own
/// forks have all exited or called exec. Closing descriptors does not end it.
class ForkWatch {
 public:
  /// The number that the next fork will have.
  [[nodiscard]] std::size_t next() const { return next_; }

  /// Only the forks for which this is called are numbered.
  void before_fork() noexcept;
  void after_fork_in_parent() noexcept { token_.reset(); }

  /// True if that cannot be told.
  [[nodiscard]] bool any_alive(Range forks) const;

 private:
  [[nodiscard]] bool make_token();

  std::optional<MemoryFile> file_;
  std::unique_ptr<Mapping> token_;
  std::size_t next_ = 0;
  /// It covers every fork whose child got no token.
  Range untracked_;
};

}  // namespace lowtide::batch
