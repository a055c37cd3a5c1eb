#pragma once

#include <deque>
#include <list>
#include <memory>
#include <unordered_map>
#include <vector>

#include "backend/backend.hpp"
#include "lowtide/pool.hpp"
#include "place/placement.hpp"

namespace lowtide {

/// All that a caller asked for.
struct Order {
  std::size_t size;
  std::size_t alignment;  ///< Checked, and at least the device's.
  const Request& request;
  Address growing = 0;  ///< A live block that is to become larger by `size`, if not a new one.
};

/// Keeps freed memory from reuse while a stream may use it, or while a private pool holds it.
///
/// A freed block waits in the queue of each stream that used it. Where a stream may reuse its own
/// blocks at once, it has a lane instead: the block is free there, behind a fence at its tick.
class StreamTable {
 public:
  /// A stream, and the tick that would free some memory.
  struct Awaited {
    std::shared_ptr<Stream> stream;
    Tick tick;
  };

  struct User {
    const Stream* stream = nullptr;
    PrivatePool owner = PrivatePool::kNone;
  };

  StreamTable(Placement& placement, Streams kind) : placement_(placement), kind_(kind) {}

  /// Whether every block is in the common lane and on no stream.
  [[nodiscard]] bool unused() const { return kind_ == Streams::kNone && !had_private_pool_; }
  /// The freed blocks that wait in a queue.
  [[nodiscard]] std::size_t queued_bytes() const { return queued_; }

  // These throw InvalidArgument.
  Spot spot_for(const Order& order);
  StreamId record(Address block, Stream& stream);
  PrivatePool create_private_pool();
  void release_private_pool(PrivatePool pool);

  void on_placed(StreamId stream) noexcept {
    if (stream != kNoStream) ++entry(stream).users;
  }
  /// Frees a live block, now or later, and returns any pages that became idle now. With
  /// `keep_fences` it queues even in a lane, so that a busy stream cannot outrun a waiting thread.
  Range free(Address block, bool keep_fences) noexcept;
  [[nodiscard]] User user_of(const Lane& lane) const;
  /// The one for which a live block was allocated. Null if there is none, or others use it too.
  [[nodiscard]] const Stream* only_stream_of(ExtentId block) const {
    const StreamId id = placement_.extents()[block].stream;
    return id == kNoStream || recorded_.contains(block) ? nullptr : entries_[id - 1].stream.get();
  }

  // The warm path, for streams that are ordered and commit anywhere. Each call changes one lane.

  /// Has no lane if the stream is new or of another kind.
  Spot warm_spot(std::size_t size, const Stream& stream) {
    if (&stream != recent_.stream) [[unlikely]] {
      recall(stream);
    }
    return {size, placement_.geometry().alignment, recent_.lane, recent_.id};
  }
  void on_placed_warm() const { ++recent_.entry->users; }
  /// The lane that `free_warm` would put a block in, or null if the block needs `free`.
  Lane* warm_lane(ExtentId block) {
    Lane& lane = placement_.lane_of(block);
    const bool warm = lane.fenced && !lane.held && use_of(lane).entry->commits_anywhere &&
                      (recorded_.empty() || !recorded_.contains(block));
    return warm ? &lane : nullptr;
  }
  void free_warm(ExtentId block, const Lane& lane) {
    LaneUse& use = use_of(lane);
    use.fence = use.entry->stream->recording();
    --use.entry->users;
    placement_.extents().remove_block(placement_.extents()[block].range.begin);
    placement_.give_back(block);
  }

  /// Frees what the streams have finished with.
  void poll() noexcept;
  /// Asks each stream to commit whose unsubmitted work holds back enough memory to matter.
  void ask_to_commit();
  /// What each stream must reach to free memory, the longest waiting first.
  [[nodiscard]] std::vector<Awaited> awaited() const;
  /// The streams that commit anywhere, each with the last tick that pending memory waits for.
  [[nodiscard]] std::vector<Awaited> committable(bool with_lanes) const;
  /// Waits for the submitted work on any block, live or freed. For a pool that is going away.
  void drain(std::chrono::nanoseconds timeout);
  /// Forgets streams that the pool no longer needs, and returns them to be destroyed outside the
  /// lock.
  std::vector<std::shared_ptr<Stream>> prune();

  /// How many threads have dropped the lock to wait for a stream's memory.
  int waiters = 0;

 private:
  struct Queued {
    Tick tick;
    std::uint64_t order;
    ExtentId extent;
  };

  struct Entry {
    std::shared_ptr<Stream> stream;  ///< Null in a spare entry.
    std::list<Queued> queue;
    /// A node for each live block that must be able to join the queue, as a free may not fail.
    std::list<Queued> spare;
    std::size_t queued = 0;      ///< The bytes in the queue,
    std::size_t last_batch = 0;  ///< and those of them that wait for its last tick.
    std::size_t users = 0;       ///< Live blocks on this stream.
    bool commits_anywhere = false;
  };

  struct LaneUse {
    Lane* lane;
    PrivatePool owner = PrivatePool::kNone;
    StreamId stream = kNoStream;
    Entry* entry = nullptr;
    bool retired = false;
    Tick fence = 0;
    std::uint64_t order = 0;
  };

  /// The stream that the warm path saw last.
  struct Recent {
    const Stream* stream = nullptr;
    Lane* lane = nullptr;
    Entry* entry = nullptr;
    StreamId id = kNoStream;
  };

  Entry& entry(StreamId id) { return entries_[id - 1]; }
  LaneUse& use_of(const Lane& lane) { return lanes_[lane.number - 1]; }
  void recall(const Stream& stream);
  StreamId id_of(Stream& stream);
  Lane& lane_for(PrivatePool owner, StreamId stream);
  /// Lets every live block of the stream join its queue, and `more` blocks besides.
  void reserve_queue(StreamId id, std::size_t more);
  bool try_reserve_queue(StreamId id) noexcept;
  void enqueue(ExtentId extent, std::span<const StreamId> streams) noexcept;

  Placement& placement_;
  Streams kind_;
  std::deque<Entry> entries_;
  std::vector<LaneUse> lanes_;  // By number.
  Recent recent_;
  std::vector<PrivatePool> private_pools_;
  /// For a live block: all of its streams, if it has any besides its own.
  std::unordered_map<ExtentId, std::vector<StreamId>> recorded_;
  std::size_t queued_ = 0;
  std::uint64_t frees_ = 0;
  bool had_private_pool_ = false;
};

}  // namespace lowtide
