#pragma once

namespace lowtide::preload {

/// Keeps `malloc` from waiting for a fork.
///
/// A forking thread holds the pool's lock while it goes on to take the locks of other libraries and
/// of stdio, and the caller of `malloc` may hold one of those. So a fork first lets the holders
/// of a pass finish, and until it is over no pass allows locking.
class ForkPass {
 public:
  /// What a pass allows.
  enum class Access : unsigned char {
    kNone,
    kLocking,
    kReading,  ///< Without the lock: the forking thread has it, and changes nothing meanwhile.
  };

  /// A `reader` gets some access at any time, and waits only for lowtide's own fork handlers.
  explicit ForkPass(bool reader = false) noexcept;
  ~ForkPass();

  ForkPass(const ForkPass&) = delete;
  ForkPass& operator=(const ForkPass&) = delete;

  [[nodiscard]] Access access() const { return access_; }

 private:
  Access access_ = Access::kNone;
};

}  // namespace lowtide::preload
