// Snapshots, and the history that torch.cuda.memory._record_memory_history asks for.
#pragma once

#include <algorithm>
#include <deque>
#include <map>
#include <mutex>
#include <optional>
#include <unordered_map>

#include "private_pools.hpp"

namespace lowtide_torch {

class History {
 public:
  using Context = std::shared_ptr<c10::GatheredContext>;

  History(CUDAAllocator& native, PrivatePools& private_pools)
      : native_(native), private_pools_(private_pools) {}

  /// Whether anything is recorded or tracked.
  explicit operator bool() const { return static_cast<bool>(wanted_); }

  void configure(bool enabled, CreateContextFn recorder, std::size_t max_entries,
                 RecordContext when, bool clear, const std::vector<std::string>& skipped) {
    const std::scoped_lock guard(mutex_);
    if (enabled && !wanted_) start();
    enabled_ = enabled;
    recorder_ = recorder;
    when_ = enabled ? when : RecordContext::NEVER;
    max_entries_ = std::max<std::size_t>(1, max_entries);
    skipped_.clear();
    for (const std::string& name : skipped) {
      skipped_.push_back(c10::CachingDeviceAllocator::parseTraceEntryAction(name));
    }
    if (!enabled || clear) {
      for (auto& [index, device] : devices_) device.entries.clear();
    }
    if (!enabled) blocks_.clear();
    wanted_.set(enabled_ || !trackers_.empty());
  }

  void attach(AllocatorTraceTracker tracker) {
    const std::scoped_lock guard(mutex_);
    if (!wanted_) start();
    trackers_.push_back(std::move(tracker));
    wanted_.set(true);
  }

  /// What torch.compile is working on, innermost last.
  static std::vector<std::string>& compiling() {
    thread_local std::vector<std::string> stack;
    return stack;
  }

  void on_allocated(DeviceIndex device, void* address, std::size_t size, cudaStream_t stream,
                    MempoolId_t pool) {
    const Context context = gather(RecordContext::STATE);
    const std::scoped_lock guard(mutex_);
    follow_segments(device, context);
    blocks_[address] = {stream, pool, context};
    record(TraceEntry::ALLOC, device, {to_number(address), size, stream, pool}, context);
  }

  /// Call before the free, after which another thread may be given the address.
  void on_freed(DeviceIndex device, void* address, std::size_t size) {
    const Context own = gather(RecordContext::ALL);
    const std::scoped_lock guard(mutex_);
    const auto node = blocks_.extract(address);
    const Block block = node ? node.mapped() : Block{};
    for (const auto action : {TraceEntry::FREE_REQUESTED, TraceEntry::FREE_COMPLETED}) {
      record(action, device, {to_number(address), size, block.stream, block.pool},
             own ? own : block.context);
    }
  }

  void on_failure(DeviceIndex device, std::size_t size, cudaStream_t stream, std::size_t room) {
    const Context context = gather(RecordContext::STATE);
    const std::scoped_lock guard(mutex_);
    follow_segments(device, context);
    record(TraceEntry::OOM, device, {room, size, stream}, context);
  }

  void on_emptied(DeviceIndex device) {
    const Context context = gather(RecordContext::ALL);
    const std::scoped_lock guard(mutex_);
    follow_segments(device, context);
  }

#ifdef HAS_annotateMemory
  void annotate(DeviceIndex device, const void* address, std::size_t size, std::string text) {
    const Context context = gather(RecordContext::ALL);
    const std::scoped_lock guard(mutex_);
    const Block& block = blocks_[address];
    record(TraceEntry::ANNOTATE, device, {to_number(address), size, block.stream, block.pool},
           context, std::move(text));
  }
#endif

  Context context_of(const void* address) {
    const std::scoped_lock guard(mutex_);
    return known_context(address);
  }

  /// Adds a device's segments and entries to what PyTorch's own allocator has reported.
  void add_to(SnapshotInfo& snapshot, DeviceIndex device, MempoolId_t only, bool with_entries) {
    lowtide_cuda_usage usage{};
    check(lowtide_cuda_get_usage(device, &usage));
    const std::scoped_lock guard(mutex_);
    each_segment(device, [&](const lowtide_cuda_segment& segment) {
      SegmentInfo info = describe(segment);
      info.device = device;
      info.is_expandable = usage.paged != 0;
      if (only != MempoolId_t{0, 0} && only != info.owner_private_pool_id) return;
      snapshot.segments.push_back(std::move(info));
    });
    if (!with_entries || !enabled_ || !clock_) return;
    const auto to_nanoseconds = clock_->makeConverter();
    follow_segments(device, nullptr);
    std::vector<TraceEntry>& entries = snapshot.device_traces.at(device);
    const auto theirs = std::ssize(entries);
    for (TraceEntry entry : devices_[device].entries) {
      entry.time_.t_ = to_nanoseconds(entry.time_.approx_t_) / 1000;
      entries.push_back(std::move(entry));
    }
    std::ranges::inplace_merge(entries, entries.begin() + theirs, {},
                               [](const TraceEntry& entry) { return entry.time_.t_; });
  }

 private:
  struct Block {
    cudaStream_t stream = nullptr;
    MempoolId_t pool{0, 0};
    Context context;
  };

  struct Span {
    std::size_t address;
    std::size_t size;
    cudaStream_t stream;
    MempoolId_t pool{0, 0};
  };

  struct Device {
    std::deque<TraceEntry> entries;
    std::vector<Span> segments;
    std::uint64_t system_calls = 0;  ///< The pool's, when `segments` was taken.
  };

  static std::size_t to_number(const void* address) {
    return reinterpret_cast<std::size_t>(address);
  }

  /// It may need the GIL, so call it without `mutex_`.
  Context gather(RecordContext level) const {
    const CreateContextFn recorder = recorder_;
    return when_ >= level && recorder != nullptr ? recorder() : nullptr;
  }

  Context known_context(const void* address) const {
    const auto found = blocks_.find(address);
    return found == blocks_.end() ? nullptr : found->second.context;
  }

  void start() {
    if (!clock_) clock_.emplace();
    for (int device = 0; device < kMaxDevices; ++device) {
      if (lowtide_cuda_existing_pool(device) != nullptr) devices_[device].segments = spans(device);
    }
  }

  void record(TraceEntry::Action action, DeviceIndex device, const Span& span, Context context,
              std::optional<std::string> text = std::nullopt) {
    const TraceEntry entry(action, device, span.address, span.size, span.stream, span.pool,
                           c10::getApproximateTime(),
                           when_ >= RecordContext::ALLOC ? std::move(context) : nullptr,
                           compiling().empty() ? "N/A" : compiling().back(),
                           text ? *std::move(text) : native_.getUserMetadata());
    for (const AllocatorTraceTracker& tracker : trackers_) tracker(entry);
    if (!enabled_ || std::ranges::count(skipped_, action) > 0) return;
    std::deque<TraceEntry>& entries = devices_[device].entries;
    entries.push_back(entry);
    while (entries.size() > max_entries_) entries.pop_front();
  }

  std::vector<Span> spans(int device) {
    std::vector<Span> found;
    each_segment(device, [&](const lowtide_cuda_segment& segment) {
      found.push_back({to_number(segment.address), segment.size, segment.stream,
                       private_pools_.id_of(segment.private_pool)});
    });
    return found;
  }

  /// Records the segments that any thread has mapped or unmapped since the last call.
  void follow_segments(DeviceIndex index, const Context& context) {
    Device& device = devices_[index];
    const std::uint64_t calls = stats_of(lowtide_cuda_existing_pool(index)).system_calls;
    if (std::exchange(device.system_calls, calls) == calls) return;
    const std::vector<Span> before = std::exchange(device.segments, spans(index));
    const auto tell = [&](TraceEntry::Action action, const auto& these, const auto& but) {
      for (Span span : these) {
        const std::size_t end = span.address + span.size;
        const auto tell_up_to = [&](std::size_t stop) {
          span.size = stop - span.address;
          if (stop > span.address) record(action, index, span, context);
        };
        for (const Span& other : but) {
          if (other.address >= end || other.address + other.size <= span.address) continue;
          tell_up_to(other.address);
          span.address = other.address + other.size;
        }
        tell_up_to(end);
      }
    };
    tell(TraceEntry::SEGMENT_UNMAP, before, device.segments);
    tell(TraceEntry::SEGMENT_MAP, device.segments, before);
  }

  SegmentInfo describe(const lowtide_cuda_segment& segment) {
    SegmentInfo info;
    info.address = to_number(segment.address);
    info.total_size = segment.size;
    info.stream = segment.stream;
    info.is_large = segment.small == 0;
    info.owner_private_pool_id = private_pools_.id_of(segment.private_pool);
    for (const lowtide_cuda_piece& piece : pieces_of(segment)) {
      BlockInfo& block = info.blocks.emplace_back();
      block.size = piece.size;
      block.requested_size = piece.requested;
      block.allocated = piece.state == LOWTIDE_CUDA_ALLOCATED;
      block.active = piece.state != LOWTIDE_CUDA_FREE;
      if (block.allocated) block.context_when_allocated = known_context(piece.address);
      info.requested_size += piece.requested;
      info.allocated_size += block.allocated ? piece.size : 0;
      info.active_size += block.active ? piece.size : 0;
    }
    return info;
  }

  CUDAAllocator& native_;
  PrivatePools& private_pools_;
  SlowPathFlag wanted_;
  std::atomic<CreateContextFn> recorder_ = nullptr;
  std::atomic<RecordContext> when_ = RecordContext::NEVER;

  std::recursive_mutex mutex_;  // A tracker may take a snapshot.
  bool enabled_ = false;
  std::size_t max_entries_ = 1;
  std::vector<TraceEntry::Action> skipped_;
  std::vector<AllocatorTraceTracker> trackers_;
  std::optional<c10::ApproximateClockToUnixTimeConverter> clock_;
  std::map<int, Device> devices_;
  std::unordered_map<const void*, Block> blocks_;
};

}  // namespace lowtide_torch
