#include "pool/streams.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace lowtide {
namespace {

/// A stream that is behind needs no new batch to keep busy. It is asked to commit once the batch
/// that it is recording holds this fraction of its pending memory.
constexpr std::size_t kBatchShareDivisor = 4;

InvalidArgument unknown(PrivatePool pool) {
  return InvalidArgument{concat("there is no private pool ", static_cast<std::uint32_t>(pool),
                                ": it was released, or belongs to another pool")};
}

/// A queued block needs no padding, so that field counts the streams that it still waits for.
std::uint32_t& waits_of(Extent& extent) { return extent.padding; }

}  // namespace

Spot StreamTable::spot_for(const Order& order) {
  const Request& request = order.request;
  const PrivatePool owner = request.private_pool;
  if (owner != PrivatePool::kNone && std::ranges::count(private_pools_, owner) == 0) {
    throw unknown(owner);
  }
  const StreamId stream = request.stream == nullptr ? kNoStream : id_of(*request.stream);
  if (stream != kNoStream && kind_ == Streams::kUnordered) reserve_queue(stream, 1);
  return {order.size, order.alignment,
          &lane_for(owner, kind_ == Streams::kOrdered ? stream : kNoStream), stream};
}

StreamId StreamTable::id_of(Stream& stream) {
  if (kind_ == Streams::kNone) throw InvalidArgument("this device has no streams");
  const auto holding = [&](const Stream* wanted) {
    return std::ranges::find(entries_, wanted, [](const Entry& e) { return e.stream.get(); });
  };
  auto found = holding(&stream);
  if (found == entries_.end()) {
    std::shared_ptr<Stream> shared = stream.weak_from_this().lock();
    if (!shared) throw InvalidArgument("a stream must be held by a std::shared_ptr");
    found = holding(nullptr);
    if (found == entries_.end()) {
      if (entries_.size() == UINT16_MAX) throw InvalidArgument("too many streams");
      found = entries_.emplace(entries_.end());
    }
    found->stream = std::move(shared);
    found->commits_anywhere = stream.commits_anywhere();
  }
  return static_cast<StreamId>(found - entries_.begin() + 1);
}

Lane& StreamTable::lane_for(PrivatePool owner, StreamId stream) {
  if (owner == PrivatePool::kNone && stream == kNoStream) return placement_.common_lane();
  for (const LaneUse& use : lanes_) {
    if (!use.retired && use.owner == owner && use.stream == stream) return *use.lane;
  }
  auto spare = std::ranges::find_if(lanes_, [](const LaneUse& use) {
    return use.retired && use.lane->empty() && use.lane->open();
  });
  if (spare == lanes_.end()) {
    lanes_.reserve(lanes_.size() + 1);
    spare = lanes_.insert(lanes_.end(), {&placement_.add_lane()});
  }
  *spare = {.lane = spare->lane,
            .owner = owner,
            .stream = stream,
            .entry = stream == kNoStream ? nullptr : &entry(stream)};
  spare->lane->held = owner != PrivatePool::kNone;
  spare->lane->eager = stream != kNoStream && entry(stream).commits_anywhere &&
                       dynamic_cast<const EagerStream*>(entry(stream).stream.get()) != nullptr;
  return *spare->lane;
}

void StreamTable::recall(const Stream& stream) {
  recent_ = {};
  for (const LaneUse& use : lanes_) {
    if (use.retired || use.owner != PrivatePool::kNone) continue;
    if (use.entry->stream.get() != &stream || !use.entry->commits_anywhere) continue;
    recent_ = {&stream, use.lane, use.entry, use.stream};
    return;
  }
}

StreamTable::User StreamTable::user_of(const Lane& lane) const {
  if (lane.number == 0) return {};
  const LaneUse& use = lanes_[lane.number - 1];
  return {use.entry == nullptr ? nullptr : use.entry->stream.get(), use.owner};
}

PrivatePool StreamTable::create_private_pool() {
  // Unique in the process, so that no other pool takes it for one of its own.
  static std::atomic<std::uint32_t> last_id = 0;
  had_private_pool_ = true;
  return private_pools_.emplace_back(PrivatePool{++last_id});
}

void StreamTable::release_private_pool(PrivatePool pool) {
  if (std::erase(private_pools_, pool) == 0) throw unknown(pool);
  for (LaneUse& use : lanes_) {
    if (use.owner != pool) continue;
    use.retired = true;
    use.lane->held = false;
  }
}

StreamId StreamTable::record(Address block, Stream& stream) {
  const StreamId id = id_of(stream);
  const ExtentId extent = placement_.extents().find_block(block);
  const StreamId own = placement_.extents()[extent].stream;
  if (id == own) return id;
  reserve_queue(id, 1);
  if (own != kNoStream) reserve_queue(own, 0);
  const std::vector<StreamId> first(own == kNoStream ? 0 : 1, own);
  std::vector<StreamId>& streams = recorded_.try_emplace(extent, first).first->second;
  if (std::ranges::count(streams, id) > 0) return id;
  streams.push_back(id);
  ++entry(id).users;
  return id;
}

Range StreamTable::free(Address block, bool keep_fences) noexcept {
  if (kind_ == Streams::kNone) return placement_.remove(block).idle;
  const ExtentId extent = placement_.extents().remove_block(block);
  const StreamId own = placement_.extents()[extent].stream;
  if (const auto others = recorded_.extract(extent); others && !others.mapped().empty()) {
    enqueue(extent, others.mapped());
    return {};
  }
  if (own == kNoStream) return placement_.give_back(extent);
  if (kind_ == Streams::kUnordered ||
      (keep_fences && !placement_.lane_of(extent).held && try_reserve_queue(own))) {
    enqueue(extent, {&own, 1});
    return {};
  }
  LaneUse& use = use_of(placement_.lane_of(extent));
  use.fence = entry(own).stream->recording();
  if (!use.lane->fenced) use.order = ++frees_;
  placement_.set_fenced(*use.lane, true);
  --entry(own).users;
  placement_.give_back(extent);
  return {};
}

void StreamTable::reserve_queue(StreamId id, std::size_t more) {
  Entry& waiting = entry(id);
  waiting.spare.resize(std::max(waiting.spare.size(), waiting.users + more));
}

bool StreamTable::try_reserve_queue(StreamId id) noexcept {
  try {
    reserve_queue(id, 0);
    return true;
  } catch (const std::bad_alloc&) {
    return false;
  }
}

void StreamTable::enqueue(ExtentId extent, std::span<const StreamId> streams) noexcept {
  waits_of(placement_.extents()[extent]) = static_cast<std::uint32_t>(streams.size());
  const std::size_t size = placement_.extents()[extent].range.size;
  queued_ += size;
  for (const StreamId id : streams) {
    Entry& waiting = entry(id);
    const Tick tick = waiting.stream->recording();
    if (waiting.queue.empty() || waiting.queue.back().tick != tick) waiting.last_batch = 0;
    assert(!waiting.spare.empty() && waiting.users > 0);
    waiting.spare.front() = {tick, ++frees_, extent};
    waiting.queue.splice(waiting.queue.end(), waiting.spare, waiting.spare.begin());
    waiting.queued += size;
    waiting.last_batch += size;
    --waiting.users;
  }
}

void StreamTable::poll() noexcept {
  for (Entry& waiting : entries_) {
    if (waiting.queue.empty()) continue;
    const Tick completed = waiting.stream->completed();
    while (!waiting.queue.empty() && waiting.queue.front().tick <= completed) {
      const ExtentId id = waiting.queue.front().extent;
      waiting.spare.splice(waiting.spare.begin(), waiting.queue, waiting.queue.begin());
      Extent& extent = placement_.extents()[id];
      waiting.queued -= extent.range.size;
      if (--waits_of(extent) > 0) continue;
      queued_ -= extent.range.size;
      placement_.give_back(id);
    }
  }
  for (const LaneUse& use : lanes_) {
    if (use.lane->fenced && entry(use.stream).stream->completed() >= use.fence) {
      placement_.set_fenced(*use.lane, false);
    }
  }
}

void StreamTable::ask_to_commit() {
  const auto ask = [](Stream& stream, Tick tick) {
    if (tick > stream.submitted()) stream.ask_to_commit();
  };
  for (const Entry& waiting : entries_) {
    if (waiting.queue.empty() || waiting.last_batch < waiting.queued / kBatchShareDivisor) continue;
    ask(*waiting.stream, waiting.queue.back().tick);
  }
  for (const LaneUse& use : lanes_) {
    if (use.lane->fenced && !use.lane->held) ask(*entry(use.stream).stream, use.fence);
  }
}

std::vector<StreamTable::Awaited> StreamTable::awaited() const {
  std::vector<std::pair<std::uint64_t, Awaited>> found;
  for (const Entry& waiting : entries_) {
    if (waiting.queue.empty()) continue;
    found.push_back({waiting.queue.front().order, {waiting.stream, waiting.queue.front().tick}});
  }
  for (const LaneUse& use : lanes_) {
    if (!use.lane->fenced || use.lane->held || use.lane->totals.idle == 0) continue;
    found.push_back({use.order, {entries_[use.stream - 1].stream, use.fence}});
  }
  std::ranges::sort(found, {}, [](const auto& ordered) { return ordered.first; });
  std::vector<Awaited> awaited;
  awaited.reserve(found.size());
  for (auto& ordered : found) awaited.push_back(std::move(ordered.second));
  return awaited;
}

std::vector<StreamTable::Awaited> StreamTable::committable(bool with_lanes) const {
  std::vector<Awaited> found;
  for (const Entry& waiting : entries_) {
    if (!waiting.stream || !waiting.commits_anywhere) continue;
    Tick last = waiting.queue.empty() ? 0 : waiting.queue.back().tick;
    for (const LaneUse& use : lanes_) {
      const bool frees_cache = use.lane->fenced && !use.lane->held && use.lane->totals.idle > 0;
      if (with_lanes && use.entry == &waiting && frees_cache) last = std::max(last, use.fence);
    }
    if (last > 0) found.push_back({waiting.stream, last});
  }
  return found;
}

void StreamTable::drain(std::chrono::nanoseconds timeout) {
  const auto wait = [&](Stream& stream, Tick tick) {
    if (tick > stream.submitted() && stream.commits_anywhere()) stream.commit();
    tick = std::min(tick, stream.submitted());
    if (stream.completed() < tick) stream.wait(tick, timeout);
  };
  for (const Entry& waiting : entries_) {
    if (waiting.users > 0) {
      wait(*waiting.stream, waiting.stream->recording());
    } else if (!waiting.queue.empty()) {
      wait(*waiting.stream, waiting.queue.back().tick);
    }
  }
  for (const LaneUse& use : lanes_) {
    if (use.lane->fenced) wait(*entry(use.stream).stream, use.fence);
  }
}

std::vector<std::shared_ptr<Stream>> StreamTable::prune() {
  std::vector<std::shared_ptr<Stream>> dropped;
  dropped.reserve(entries_.size());  // A throw further down would destroy a stream under the lock.
  for (std::size_t index = 0; index < entries_.size(); ++index) {
    Entry& candidate = entries_[index];
    const auto id = static_cast<StreamId>(index + 1);
    const auto fenced = [&](const LaneUse& use) { return use.stream == id && use.lane->fenced; };
    const auto in_use = [&](const LaneUse& use) { return use.stream == id && !use.retired; };
    if (!candidate.stream || candidate.users > 0 || !candidate.queue.empty() ||
        std::ranges::any_of(lanes_, fenced)) {
      continue;
    }
    // A stream's lanes are its cache, which it keeps for as long as someone can still use it.
    if (candidate.stream.use_count() > 1 && std::ranges::any_of(lanes_, in_use)) continue;
    dropped.push_back(std::move(candidate.stream));
    candidate.spare.clear();
    recent_ = {};
    for (LaneUse& use : lanes_) use.retired = use.retired || use.stream == id;
  }
  return dropped;
}

}  // namespace lowtide
