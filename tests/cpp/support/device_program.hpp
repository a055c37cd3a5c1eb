// Programs with streams, private pools, limits, failures and re-entrant callbacks, whose every
// choice comes from a string of bytes. The simulated device catches early unmapping, and the
// program's own records catch the rest.
#pragma once

#include <map>
#include <set>

#include "support/sim_pool.hpp"

namespace lowtide::test {

/// Numbers from a string of bytes, and zeros once those run out.
class Choices {
 public:
  explicit Choices(std::span<const std::uint8_t> bytes) : bytes_(bytes) {}

  [[nodiscard]] bool done() const { return bytes_.empty(); }

  std::size_t below(std::size_t bound) {
    std::size_t number = 0;
    for (std::size_t span = 1; span < bound && !done(); span <<= 8U) {
      number = number << 8U | bytes_.front();
      bytes_ = bytes_.subspan(1);
    }
    return number % bound;
  }

 private:
  std::span<const std::uint8_t> bytes_;
};

class DeviceProgram {
 public:
  DeviceProgram(const sim::Spec& spec, bool faulty, Choices choices)
      : choices_(choices), faulty_(faulty), device_(spec) {
    using sim::Call;
    for (const Call call :
         {Call::kReserve, Call::kBack, Call::kRelease, Call::kMove, Call::kCreate, Call::kWait}) {
      device_.faults().fail_randomly(call, faulty ? 0.1 : 0, below(256));
    }
    if (spec.streams != Streams::kNone) {
      streams_ = {device_.stream({.lag = 3}), device_.stream({.lag = 1, .commits_anywhere = true}),
                  device_.stream({.completion = sim::Completion::kByHand})};
    }
    subscriptions_ = {
        pool_.subscribe(Event::kPressure, [this](const Notice&) { meddle(); }),
        pool_.subscribe(Event::kLastResort, [this](const Notice&) { free_one(); }),
        pool_.subscribe(Event::kReleased, [this](const Notice&) { meddle(); }),
    };
    device_.during_blocking_calls([this](sim::Call) { meddle_in_driver_call(); });
    set_limit();
  }

  void run() {
    for (int step = 0; !choices_.done() && !testing::Test::HasFailure(); ++step) {
      SCOPED_TRACE(testing::Message() << "step " << step);
      const std::size_t reserved = device_.memory().held();
      operate();
      EXPECT_LE(device_.memory().held(), std::max(reserved, limit_));
      check();
    }
  }

  void finish() {
    subscriptions_ = {};
    device_.during_blocking_calls({});
    end_any_capture();
    while (!live_.empty()) free_one();
    if (private_pool_ != PrivatePool::kNone) toggle_private_pool();
    for (const auto& stream : streams_) {
      stream->commit();
      stream->complete();
    }
    device_.faults().clear();
    pool_.empty_cache();
    check();
    EXPECT_EQ(pool_.reserved(), 0U);
  }

 private:
  using LaneKey = std::pair<const Stream*, PrivatePool>;

  struct Block {
    Range range;
    std::size_t requested;
    LaneKey lane;
    /// Each stream that used it, and once it is freed, the tick that it waits for.
    std::map<sim::SimStream*, Tick> streams;
  };

  std::size_t below(std::size_t bound) { return choices_.below(bound); }
  sim::SimStream* any_stream() {
    return streams_.empty() ? nullptr : streams_[below(streams_.size())].get();
  }

  void operate() {
    using Operation = void (DeviceProgram::*)();
    static constexpr auto kPercents = std::to_array<std::pair<std::size_t, Operation>>({
        {36, &DeviceProgram::allocate},
        {32, &DeviceProgram::free_one},
        {6, &DeviceProgram::share_one},
        {14, &DeviceProgram::advance_stream},
        {4, &DeviceProgram::pass_time},
        {2, &DeviceProgram::empty_cache},
        {1, &DeviceProgram::set_limit},
        {1, &DeviceProgram::set_outside_use},
        {1, &DeviceProgram::toggle_private_pool},
        {1, &DeviceProgram::toggle_capture},
        {2, &DeviceProgram::end_any_capture},
    });
    std::size_t roll = below(100);
    const auto* row = kPercents.begin();
    for (; roll >= row->first; ++row) roll -= row->first;
    (this->*row->second)();
  }

  void pass_time() { pool_.idle_for(std::chrono::milliseconds(below(1500))); }
  void set_outside_use() { device_.memory().set_outside_use(below(64) * kMiB); }
  void end_any_capture() {
    if (capturing_) toggle_capture();
  }

  void meddle() {
    if (below(2) == 1) free_one();
    if (below(4) == 1 && !in_driver_call_) allocate();
  }

  /// As another thread could, except that an allocation might wait for this very call.
  void meddle_in_driver_call() {
    if (std::exchange(in_driver_call_, true)) return;
    if (below(2) == 1) free_one();
    const Stats stats = pool_.stats();
    EXPECT_LE(stats.stranded.current, stats.reserved.current);
    in_driver_call_ = false;
  }

  void allocate() {
    sim::SimStream* stream = below(5) == 0 ? nullptr : any_stream();
    const std::size_t size = 1 + below(std::size_t{1} << (below(2) == 0 ? 24 : 8 + below(15)));
    const Request request{.alignment = below(2) == 0 ? 0 : std::size_t{1} << below(13),
                          .stream = stream,
                          .at_boundary = below(2) == 0,
                          .private_pool = below(4) == 0 ? private_pool_ : PrivatePool::kNone};
    Block block{
        {0, round_up(size, device_.spec().alignment)}, size, {stream, request.private_pool}};
    try {
      const bool plain =
          stream == nullptr && request.alignment == 0 && request.private_pool == PrivatePool::kNone;
      block.range.begin = to_address(plain ? pool_.allocate(size) : pool_.allocate(size, request));
    } catch (const OutOfMemory&) {
      ++failures_;
      return;
    }
    EXPECT_EQ(block.range.begin % std::max(request.alignment, device_.spec().alignment), 0U);
    const auto overlaps = [&](Range other) { return !other.overlap(block.range).empty(); };
    EXPECT_TRUE(std::ranges::none_of(live_, overlaps, &Block::range));
    forget_completed();
    for (const Block& freed : freed_) {
      const bool own = device_.spec().streams == Streams::kOrdered && freed.streams.size() == 1 &&
                       freed.streams.contains(stream);
      EXPECT_TRUE(own || !overlaps(freed.range)) << "reused early";
    }
    if (request.private_pool == PrivatePool::kNone) {
      EXPECT_TRUE(std::ranges::none_of(held_, overlaps)) << "taken from a private pool";
    } else {
      held_.push_back(block.range);
    }
    use(live_.emplace_back(block), stream);
  }

  static void use(Block& block, sim::SimStream* stream) {
    if (stream != nullptr) block.streams[stream] = stream->use(block.range);
  }

  void share_one() {
    sim::SimStream* stream = any_stream();
    if (live_.empty() || stream == nullptr) return;
    Block& block = live_[below(live_.size())];
    pool_.record_stream(to_pointer(block.range.begin), *stream);
    use(block, stream);
  }

  void free_one() {
    if (live_.empty()) return;
    std::swap(live_[below(live_.size())], live_.back());
    Block& block = freed_.emplace_back(std::move(live_.back()));
    live_.pop_back();
    for (auto& [stream, tick] : block.streams) tick = stream->recording();
    if (stays_in_lane(block)) fences_[block.lane] = block.streams.begin()->second;
    pool_.deallocate(to_pointer(block.range.begin));
  }

  /// Whether a freed block is free at once for its own stream, behind the fence of its lane.
  [[nodiscard]] bool stays_in_lane(const Block& block) const {
    return device_.spec().streams == Streams::kOrdered && block.lane.first != nullptr &&
           block.streams.size() == 1;
  }

  void advance_stream() {
    sim::SimStream* stream = any_stream();
    if (stream == nullptr) return;
    below(2) == 0 ? stream->commit() : static_cast<void>(stream->boundary());
    if (below(3) == 0) stream->complete(below(stream->submitted() + 2));
  }

  void empty_cache() {
    const std::size_t cached = capturing_ ? 0 : pool_.cached();
    const std::size_t reserved = pool_.stats().reserved.current;
    const std::size_t released = pool_.empty_cache();
    EXPECT_LE(released, reserved);
    // Pending memory goes too, if its stream can be committed from here.
    EXPECT_TRUE(faulty_ || released >= cached) << released << " of " << cached;
    EXPECT_TRUE(!capturing_ || released == 0);
  }

  void set_limit() {
    // Chunks are large only while there is plenty of room.
    const bool roomy = device_.spec().max_chunk > 0 && below(2) == 0;
    limit_ = (24 + below(roomy ? 8000 : 150)) * kMiB;
    pool_.configure({{"limit", concat(limit_)}});
  }

  void toggle_private_pool() {
    held_.clear();
    if (private_pool_ == PrivatePool::kNone) {
      private_pool_ = pool_.create_private_pool();
    } else {
      pool_.release_private_pool(std::exchange(private_pool_, PrivatePool::kNone));
    }
  }

  void toggle_capture() {
    capturing_ = !capturing_;
    capturing_ ? pool_.begin_capture() : pool_.end_capture();
    device_.audit().set_capturing(capturing_);
  }

  void forget_completed() {
    device_.audit().set_capturing(false);
    std::erase_if(freed_, [](const Block& block) {
      return std::ranges::all_of(
          block.streams, [](const auto& wait) { return wait.first->completed() >= wait.second; });
    });
    device_.audit().set_capturing(capturing_);
  }

  void check() {
    forget_completed();
    const Stats stats = pool_.stats();
    std::size_t requested = 0;
    std::size_t allocated = 0;
    std::size_t queued = 0;
    std::set<Address> pinned;
    const std::size_t page = device_.spec().page_size;
    const auto pin = [&](Range range) {
      EXPECT_TRUE(device_.memory().is_backed(range));
      for (Address at = round_down(range.begin, page); at < range.end(); at += page) {
        pinned.insert(at);
      }
      return range.size;
    };
    for (const Block& block : live_) {
      requested += block.requested;
      allocated += pin(block.range);
    }
    for (const Block& block : freed_) {
      pin(block.range);
      if (!stays_in_lane(block)) queued += block.range.size;
    }
    std::ranges::for_each(held_, pin);

    EXPECT_EQ(stats.blocks.current, live_.size());
    EXPECT_EQ(stats.requested.current, requested);
    EXPECT_EQ(stats.allocated.current, allocated);
    EXPECT_EQ(stats.reserved.current, device_.memory().held());
    EXPECT_LE(stats.stranded.current, stats.reserved.current) << "the other states exceed it";
    EXPECT_EQ(stats.failures, failures_);
    const bool holding = private_pool_ != PrivatePool::kNone;
    EXPECT_TRUE(holding || stats.held.current == 0);
    check_totals_only_rise(stats);
    if (capturing_) return;  // A capture hides what has completed.
    if (streams_.empty()) {
      EXPECT_EQ(stats.pending.current, 0U);
    } else {
      check_free_memory(stats, queued);
    }
    if (!device_.spec().paged || device_.spec().streams == Streams::kOrdered) return;
    const std::size_t idle = stats.reserved.current - pinned.size() * page;
    const bool hidden = holding || device_.spec().max_chunk > 0;
    EXPECT_TRUE(hidden ? stats.cached.current <= idle : stats.cached.current == idle);
  }

  void check_totals_only_rise(const Stats& stats) {
    for (const auto counter : {&Stats::reserved, &Stats::allocated, &Stats::cached,
                               &Stats::stranded, &Stats::pending, &Stats::held}) {
      EXPECT_GE((stats.*counter).total, (last_stats_.*counter).total);
      EXPECT_GE((stats.*counter).peak,
                std::max((last_stats_.*counter).peak, (stats.*counter).current));
    }
    last_stats_ = stats;
  }

  /// Of a free piece. Behind a fence, chunks play no part.
  std::size_t idle_bytes(const Segment& segment, const Piece& piece, bool behind_fence) {
    const sim::Spec& spec = device_.spec();
    if (!spec.paged) return segment.pieces.size() == 1 ? piece.size : 0;
    const Range pages = Range{to_address(piece.address), piece.size}.inner(spec.page_size);
    if (behind_fence || spec.max_chunk == 0) return pages.size;
    return PoolCore::of(pool_).pages->whole_chunks(pages).size;
  }

  /// Works out each state's bytes from where the free memory lies, and from the model's own fences.
  void check_free_memory(const Stats& stats, std::size_t queued) {
    std::size_t in_queues = 0;
    std::size_t fenced = 0;
    std::size_t cached = 0;
    std::size_t held = 0;
    for (const Segment& segment : pool_.layout()) {
      const auto fence = fences_.find({segment.stream, segment.private_pool});
      const bool behind_fence =
          fence != fences_.end() && segment.stream->completed() < fence->second;
      for (const Piece& piece : segment.pieces) {
        if (piece.state == Piece::State::kPending) in_queues += piece.size;
        if (piece.state != Piece::State::kFree) continue;
        if (private_pool_ != PrivatePool::kNone && segment.private_pool == private_pool_) {
          held += piece.size;
        } else {
          (behind_fence ? fenced : cached) += idle_bytes(segment, piece, behind_fence);
        }
      }
    }
    EXPECT_EQ(in_queues, queued);
    EXPECT_EQ(stats.pending.current, queued + fenced);
    EXPECT_EQ(stats.cached.current, cached);
    EXPECT_EQ(stats.held.current, held);
  }

  Choices choices_;
  bool faulty_;
  AuditedDevice device_;
  SimPool pool_{device_, {{"idle_release", "1"}, {"wait_timeout", "0.004"}}};
  std::vector<std::shared_ptr<sim::SimStream>> streams_;
  std::array<Subscription, 3> subscriptions_;
  std::vector<Block> live_;
  std::vector<Block> freed_;
  std::vector<Range> held_;  // All that the private pool has handed out.
  PrivatePool private_pool_ = PrivatePool::kNone;
  std::size_t limit_ = 0;
  std::size_t failures_ = 0;
  std::map<LaneKey, Tick> fences_;
  Stats last_stats_{};
  bool capturing_ = false;
  bool in_driver_call_ = false;
};

/// The first four bytes choose pages, chunks or heaps; the kind of streams; whether the driver
/// fails now and then; and whether its calls block.
inline void run_device_program(std::span<const std::uint8_t> bytes) {
  Choices choices(bytes);
  const std::size_t memory = choices.below(3);
  const auto streams = static_cast<Streams>(choices.below(3));
  const bool faulty = choices.below(2) == 1;
  const bool blocking = choices.below(2) == 1;
  DeviceProgram program({.capacity = (memory == 1 ? 8192 : 160) * kMiB,
                         .alignment = choices.below(2) == 0 ? 64U : 512U,
                         .streams = streams,
                         .blocking = blocking,
                         .paged = memory != 2,
                         .max_chunk = memory == 1 ? 16 * kMiB : 0,
                         .reservation = 64 * kMiB,
                         .heaped = memory == 2,
                         .purgeable = true},
                        faulty, choices);
  program.run();
  program.finish();
}

}  // namespace lowtide::test
