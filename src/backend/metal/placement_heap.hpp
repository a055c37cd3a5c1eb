#pragma once

#include <iterator>
#include <map>
#include <utility>

#include "backend/metal/api.hpp"
#include "base/lock.hpp"

namespace lowtide::metal {

struct PlacedBuffer {
  Id buffer = nullptr;
  void* contents = nullptr;
};

/// An MTLHeap, and the MTLBuffer objects in it.
///
/// A buffer outlasts its block, until another block is placed over it. The pool does that only once
/// the work on the old block has completed, so even command buffers that retain nothing are safe,
/// and a job that repeats its sizes makes no new objects.
class PlacementHeap {
 public:
  PlacementHeap(objc::Object heap, ResourceOptions options)
      : heap_(std::move(heap)), options_(options) {}

  /// A buffer of `length` for the live block that takes up `size` bytes at `offset`, or none if
  /// Metal refuses. Thread-safe.
  PlacedBuffer place(std::size_t offset, std::size_t size, std::size_t length) {
    const LockGuard guard(lock_);
    auto first = slots_.lower_bound(offset);
    if (first != slots_.end() && first->first == offset && first->second.length == length) {
      return {first->second.buffer.get(), first->second.contents};
    }
    if (first != slots_.begin() && std::prev(first)->second.end > offset) --first;
    const auto next = slots_.erase(first, slots_.lower_bound(offset + size));

    const objc::AutoreleasePool pool;
    auto buffer = objc::Object::adopt(api_.new_buffer(heap_.get(), length, options_, offset));
    if (!buffer) return {};
    const bool visible = (options_ & kStoragePrivate) == 0;
    const PlacedBuffer placed{buffer.get(), visible ? api_.contents(buffer.get()) : nullptr};
    slots_.emplace_hint(next, offset,
                        Slot{std::move(buffer), placed.contents, length, offset + size});
    return placed;
  }

  /// Only while the heap has no block. Returns the state before.
  Purgeability make(Purgeability state) {
    const LockGuard guard(lock_);
    const objc::AutoreleasePool pool;
    slots_.clear();
    return api_.set_purgeable_state(heap_.get(), state);
  }

 private:
  struct Slot {
    objc::Object buffer;
    void* contents;
    std::size_t length;
    std::size_t end;
  };

  const Api& api_ = Api::get();
  objc::Object heap_;
  ResourceOptions options_;
  Lock lock_{Rank::kDriver};
  /// By offset. They never overlap.
  std::map<std::size_t, Slot> slots_ GUARDED_BY(lock_);
};

}  // namespace lowtide::metal
