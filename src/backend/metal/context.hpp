#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <vector>

#include "backend/metal/api.hpp"
#include "base/lock.hpp"

namespace lowtide::metal {

class Progress;

/// The system's default MTLDevice. Throws Error.
objc::Object default_device();

/// What the back ends of one device share. It must outlive them; its streams may outlive it.
class Context {
 public:
  /// Throws Error or InvalidArgument.
  explicit Context(const Handles& handles);

  [[nodiscard]] Id device() const noexcept { return device_.get(); }
  [[nodiscard]] Id queue() const noexcept { return queue_.get(); }

  [[nodiscard]] std::shared_ptr<CommandStream> create_stream(StreamHooks hooks);

  /// From now on, pools may destroy heaps that work still uses.
  void begin_closing() noexcept { closing_ = true; }
  /// Whether a heap's contents may be discarded as it is destroyed. If not, the command buffers
  /// that use it keep it alive.
  [[nodiscard]] bool may_discard() noexcept;

  std::atomic<std::uint64_t> purged_heaps = 0;

 private:
  objc::Object device_;
  objc::Object queue_;
  std::atomic<bool> closing_ = false;
  Lock timelines_lock_{Rank::kDriver};
  std::vector<std::weak_ptr<const Progress>> timelines_ GUARDED_BY(timelines_lock_);
};

}  // namespace lowtide::metal
