#pragma once

#include <atomic>
#include <functional>
#include <vector>

#include "base/lock.hpp"

namespace lowtide {

/// Keeps graph captures apart from the calls that would break one: waiting for a device, querying
/// a stream and unmapping memory.
///
/// Such a call needs a Pass. None is given during a capture, and a capture begins only once every
/// pass has been dropped. Pools whose blocks one stream may use share a gate. Thread-safe.
class CaptureGate {
 public:
  /// Never waits. Do not hold one across a user's callback, which may wait for the capturing
  /// thread.
  class Pass {
   public:
    explicit Pass(CaptureGate& gate) noexcept : gate_(gate) { renew(); }
    ~Pass() { drop(); }

    Pass(const Pass&) = delete;
    Pass& operator=(const Pass&) = delete;

    [[nodiscard]] bool held() const { return held_; }
    void renew() noexcept;
    void drop() noexcept;

   private:
    CaptureGate& gate_;
    bool held_ = false;
  };

  [[nodiscard]] bool capturing() const { return captures_ > 0; }

  void begin_capture();
  /// Throws InvalidArgument if none has begun.
  void end_capture();

  /// Does `work` under a pass: now, or else when the last capture ends.
  void outside_captures(std::function<void()> work);

  /// Forgets the passes of the parent's threads.
  void reset_in_child() noexcept;

 private:
  std::atomic<int> captures_ = 0;
  std::atomic<int> passes_ = 0;
  Lock lock_{Rank::kLeaf};  // Held whenever `captures_` falls.
  std::vector<std::function<void()>> deferred_ GUARDED_BY(lock_);
};

}  // namespace lowtide
