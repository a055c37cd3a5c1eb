#include "backend/cuda/stream_map.hpp"

#include <utility>

namespace lowtide::cuda {
namespace {

// Handles with a meaning of their own.
constexpr Address kLegacyStream = 1;
constexpr Address kPerThreadStream = 2;

/// Each has addresses of its own in the pool, of which a process has enough for some hundreds.
constexpr std::size_t kMaxTransients = 32;

/// Unique to the thread, even after its end, and odd, as no handle is.
StreamHandle name_of_per_thread_stream() {
  static std::atomic<Address> last = kPerThreadStream;
  thread_local const Address kName = ++last << 1 | 1;
  return to_pointer(kName);
}

bool names_a_thread(StreamHandle name) { return to_address(name) % 2 == 1; }

/// 0 if the driver cannot say, as it may not during a capture.
std::uint64_t id_of(const Driver& api, StreamHandle handle) {
  std::uint64_t id = 0;
  int capturing = 0;
  if (api.cuStreamGetId == nullptr) return 0;
  api.cuStreamIsCapturing(handle, &capturing);
  if (capturing == 0) api.cuStreamGetId(handle, &id);
  return id;
}

}  // namespace

std::shared_ptr<EventStream> StreamMap::find(StreamHandle handle) {
  if (to_address(handle) == kLegacyStream) return default_;
  if (to_address(handle) == kPerThreadStream) handle = name_of_per_thread_stream();

  std::shared_ptr<EventStream> found;
  bool crowded = false;
  {
    const LockGuard guard(lock_);
    found = find_locked(handle);
    crowded = transients_.size() > kMaxTransients;
  }
  if (crowded) retire_transients();
  return found;
}

std::shared_ptr<EventStream> StreamMap::find_locked(StreamHandle handle) {
  Entry& entry = entries_[handle];
  if (!entry.transient && !names_a_thread(handle)) {
    if (!entry.stream) entry.stream = std::make_shared<EventStream>(context_, handle);
    recent = {this, handle, entry.stream.get(), marks_};
    return entry.stream;
  }
  // The handle may have passed to a new stream while the old one's work is still running.
  const std::uint64_t id = names_a_thread(handle) ? 0 : id_of(context_.api(), handle);
  if (!entry.stream || (id != 0 && id != entry.id)) {
    entry = {std::make_shared<EventStream>(context_, handle), true, id};
    entry.stream->mark_transient();
    transients_.push_back(entry.stream);
  }
  return entry.stream;
}

void StreamMap::mark_transient(StreamHandle handle) {
  if (to_address(handle) <= kPerThreadStream) return;
  const LockGuard guard(lock_);
  Entry& entry = entries_[handle];
  if (std::exchange(entry.transient, true) || !entry.stream) return;
  entry.id = id_of(context_.api(), handle);
  entry.stream->mark_transient();
  transients_.push_back(entry.stream);
  ++marks_;
}

void StreamMap::retire_transients() {
  Timelines earlier;  // Outlives the lock.
  Timelines leaving;
  {
    const LockGuard guard(lock_);
    leaving = transients_;
    earlier = std::exchange(retired_, std::exchange(transients_, {}));
    std::erase_if(entries_, [](const auto& each) { return names_a_thread(each.first); });
    for (auto& [handle, entry] : entries_) {
      if (entry.transient) entry.stream.reset();
    }
  }
  retire_(std::move(leaving));
}

StreamHandle StreamMap::handle_of(const Stream* stream) {
  if (stream == nullptr || stream == default_.get()) return nullptr;
  const LockGuard guard(lock_);
  for (const auto& [handle, entry] : entries_) {
    if (entry.stream.get() != stream) continue;
    return names_a_thread(handle) ? to_pointer(kPerThreadStream) : handle;
  }
  return nullptr;
}

}  // namespace lowtide::cuda
