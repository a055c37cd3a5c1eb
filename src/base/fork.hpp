// The library's one use of pthread_atfork.
#pragma once

#include <atomic>

#include "base/lock.hpp"

namespace lowtide {

/// Takes one part of the library through every fork. Define it at namespace scope, so that it is
/// registered as the library loads: a fork could catch a later registration halfway.
class ForkHandler {
 public:
  /// `before` may take locks of `rank` or later, which `after` releases. Handlers run in the order
  /// of their ranks before a fork, and in reverse after it.
  ForkHandler(Rank rank, void (*before)(), void (*after)(bool in_child)) noexcept;
  /// For a part that takes no lock, and only forgets something in the child.
  explicit ForkHandler(void (*in_child)()) noexcept;

  ForkHandler(const ForkHandler&) = delete;
  ForkHandler& operator=(const ForkHandler&) = delete;

 private:
  void enlist() noexcept;
  static void run_before();
  /// Runs those that follow `handler`, and then its own.
  static void run_after(const ForkHandler* handler, bool in_child);

  Rank rank_ = Rank::kLeaf;
  void (*before_)() = nullptr;
  void (*after_)(bool) = nullptr;
  void (*in_child_)() = nullptr;
  ForkHandler* next_ = nullptr;
};

/// Tells, with no system call, whether an object came to this process through a fork.
class ForkStamp {
 public:
  [[nodiscard]] bool inherited() const { return made_in_ != generation_; }
  /// Whether this process has forked from one that had the library loaded.
  static bool in_child() { return generation_ != 0; }

 private:
  friend class ForkHandler;

  static constinit inline std::atomic<unsigned> generation_ = 0;

  unsigned made_in_ = generation_;
};

}  // namespace lowtide
