#pragma once

#include <functional>
#include <unordered_map>
#include <vector>

#include "backend/cuda/event_stream.hpp"
#include "base/lock.hpp"

namespace lowtide::cuda {

/// Finds the timeline of each of a device's streams by its handle. Thread-safe.
///
/// A lasting stream keeps its timeline for ever. Transient ones come and go unannounced, so now and
/// then the map drops them all, and those that are still in use get new ones.
class StreamMap {
 public:
  using Timelines = std::vector<std::shared_ptr<EventStream>>;

  /// `retire` gets the timelines that are dropped. A pool forgets each once it has been committed.
  StreamMap(const Context& context, std::function<void(Timelines)> retire)
      : context_(context),
        retire_(std::move(retire)),
        default_(std::make_shared<EventStream>(context, nullptr)) {}

  /// Null unless it is the default stream, or the lasting one that this thread used last.
  [[nodiscard]] EventStream* cached(StreamHandle handle) const {
    if (handle == nullptr) return default_.get();
    const Recent& known = recent;
    const bool hit = known.handle == handle && known.map == this && known.marks == marks_;
    return hit ? known.stream : nullptr;
  }

  template <typename Use>
  auto with(StreamHandle handle, const Use& use) {
    EventStream* stream = cached(handle);
    return stream != nullptr ? use(*stream) : use(*find(handle));
  }

  void mark_transient(StreamHandle handle);

  /// Null for a timeline that is not in the map.
  StreamHandle handle_of(const Stream* stream);

 private:
  struct Entry {
    std::shared_ptr<EventStream> stream;
    bool transient = false;
    std::uint64_t id = 0;  ///< The driver's, which unlike a handle is never given out twice.
  };

  /// The lasting stream that a thread used last.
  struct Recent {
    const StreamMap* map;
    StreamHandle handle;
    EventStream* stream;
    std::uint64_t marks;
  };

  std::shared_ptr<EventStream> find(StreamHandle handle);
  std::shared_ptr<EventStream> find_locked(StreamHandle handle) REQUIRES(lock_);
  void retire_transients();

  static inline thread_local Recent recent{};

  const Context context_;
  std::function<void(Timelines)> retire_;
  std::shared_ptr<EventStream> default_;
  std::atomic<std::uint64_t> marks_ = 0;

  Lock lock_{Rank::kStreamMap};
  std::unordered_map<StreamHandle, Entry> entries_ GUARDED_BY(lock_);
  Timelines transients_ GUARDED_BY(lock_);
  /// Kept for one more round, as a thread may have just found one.
  Timelines retired_ GUARDED_BY(lock_);
};

}  // namespace lowtide::cuda
