#include "lowtide/recording.hpp"

#include <list>
#include <unordered_map>

#include "base/fork.hpp"
#include "pool/outside_pool.hpp"
#include "trace/file_sink.hpp"

namespace lowtide {
namespace {

/// Finer times would add a record to most events, and show nothing more.
constexpr std::uint64_t kTimeStep = 8;

std::uint64_t bound(std::size_t bytes) { return bytes > trace::kMaxBytes ? 0 : bytes; }

}  // namespace

class Recording::State {
 public:
  State(const std::string& path, std::unique_ptr<CallSites> sites)
      : path_(path), sink_(path), sites_(std::move(sites)) {
    attempt([&] { writer_.emplace(sink_, "lowtide"); });
  }

  [[nodiscard]] bool inherited() const { return stamp_.inherited(); }

  void add(Pool& added) {
    PoolCore& pool = PoolCore::of(added);
    if (inherited()) return;
    const LockGuard guard(devices_lock_);
    if (std::ranges::count(devices_, &pool, &Device::pool) > 0) return;
    write([&](trace::Writer& writer) {
      devices_lock_.assert_held();
      devices_.emplace_back(*this, pool, writer.device(pool.traits.name, true));
    });
    if (devices_.empty() || devices_.back().pool != &pool) return;
    static_cast<void>(added.usage());  // So that the trace starts with the device's bounds.
    pool.add_tracer(devices_.back());
  }

  void close() noexcept {
    // In a child, another thread of the parent may have held either lock.
    if (inherited()) devices_lock_.reset_in_child();
    const LockGuard guard(devices_lock_);
    for (Device& device : devices_) {
      if (!inherited()) trace_outside_pool(*device.pool);
      device.pool->remove_tracer(device);
    }
    devices_.clear();
    write([&](trace::Writer& writer) {
      writer.end();
      stop();
    });
  }

  /// Runs `work` unless the recording has ended.
  template <typename Work>
  void write(const Work& work) noexcept {
    if (inherited()) return;
    const LockGuard guard(lock_);
    if (!writer_) return;
    attempt([&] { work(*writer_); });
  }

  template <typename Work>
  void write_timed(const Work& work) noexcept {
    write([&](trace::Writer& writer) {
      const auto passed =
          (std::chrono::steady_clock::now() - start_) / std::chrono::microseconds(1);
      writer.at(round_down(static_cast<std::uint64_t>(passed), kTimeStep));
      work(writer);
    });
  }

 private:
  class Device final : public Tracer {
   public:
    Device(State& state, PoolCore& watched, std::uint32_t number)
        : pool(&watched), state_(state), number_(number) {}

    void on_allocated(Address block, std::size_t size, StreamId stream,
                      PrivatePool owner) noexcept override {
      state_.write_timed([&](trace::Writer& writer) {
        const Origin origin{stream, static_cast<std::uint32_t>(owner),
                            begun_ ? state_.call_site(writer) : 0};
        writer.add_block(begun_ ? trace::Tag::kAllocate : trace::Tag::kLive, number_, block, size,
                         origin);
      });
    }
    void on_freed(Address block, std::size_t /*size*/) noexcept override {
      state_.write_timed([&](trace::Writer& writer) { writer.free(number_, block); });
    }
    void on_stream_use(Address block, StreamId stream) noexcept override {
      state_.write_timed([&](trace::Writer& writer) { writer.use(number_, block, stream); });
    }
    void on_pressure(std::size_t size) noexcept override {
      state_.write_timed([&](trace::Writer& writer) { writer.pressure(number_, size); });
    }
    void on_failure(std::size_t size) noexcept override {
      state_.write_timed([&](trace::Writer& writer) { writer.failure(number_, size, {}); });
    }

    void on_outside_pool(const OutsidePool& outside) noexcept override {
      state_.write_timed([&](trace::Writer& writer) { writer.outside_pool(outside); });
    }

    void on_counters(const Stats& stats, const Gauge& gauge) noexcept override {
      note_spilling(stats);
      begun_ = true;
      const MemoryState state{stats.reserved.current, stats.pending.current, stats.held.current,
                              stats.cached.current};
      const Bounds bounds{bound(gauge.budget().capacity), bound(gauge.limit()),
                          bound(gauge.room_under_low_mark(0)), bound(gauge.room_on_device(0)),
                          gauge.outside()};
      if (state == last_state_ && bounds == last_bounds_) return;
      const auto work = [&](trace::Writer& writer) {
        writer.state(number_, state);
        writer.bounds(number_, bounds);
      };
      // Most changes are those of a block, whose event has just written the time.
      const bool by_itself = state.reserved != last_state_.reserved || bounds != last_bounds_;
      by_itself ? state_.write_timed(work) : state_.write(work);
      last_state_ = state;
      last_bounds_ = bounds;
    }

    PoolCore* pool;

   private:
    void note_spilling(const Stats& stats) {
      const std::pair now(stats.spilled, stats.stalled_ns);
      if (!begun_) first_spilling_ = last_spilling_ = now;
      if (std::exchange(last_spilling_, now) == now) return;
      state_.write([&](trace::Writer& writer) {
        writer.spilling(number_, now.first - first_spilling_.first,
                        (now.second - first_spilling_.second) / 1000);
      });
    }

    State& state_;
    std::uint32_t number_;
    // Under the pool's lock.
    bool begun_ = false;  // The blocks that were live at the start have been written.
    MemoryState last_state_;
    Bounds last_bounds_;
    std::pair<std::uint64_t, std::uint64_t> first_spilling_;
    std::pair<std::uint64_t, std::uint64_t> last_spilling_;
  };

  template <typename Work>
  void attempt(const Work& work) noexcept {
    try {
      work();
    } catch (const std::exception& error) {
      stop();
      say("warning: the trace ", path_, " ends here, and the job goes on: ", error.what());
    }
  }

  void stop() noexcept {
    writer_.reset();
    sink_.trim();
  }

  std::uint32_t call_site(trace::Writer& writer) {
    const std::uint64_t fingerprint = sites_ ? sites_->fingerprint() : 0;
    if (fingerprint == 0) return 0;
    const auto known = known_sites_.find(fingerprint);
    if (known != known_sites_.end()) return known->second;
    if (known_sites_.size() == trace::kMaxDefinitions) known_sites_.clear();
    return known_sites_[fingerprint] = writer.site(sites_->frames());
  }

  std::string path_;
  ForkStamp stamp_;
  Time start_ = std::chrono::steady_clock::now();
  Lock devices_lock_{Rank::kRecordedPools};
  std::list<Device> devices_ GUARDED_BY(devices_lock_);
  Lock lock_{Rank::kRecording};  // Guards all that follows: only `write` reaches it.
  trace::FileSink sink_;
  std::optional<trace::Writer> writer_;  // Empty once the recording has ended.
  std::unique_ptr<CallSites> sites_;
  std::unordered_map<std::uint64_t, std::uint32_t> known_sites_;
};

Recording::Recording(const std::string& path, std::unique_ptr<CallSites> sites) try
    : state_(std::make_unique<State>(path, std::move(sites))) {
} catch (const TraceError& error) {
  throw TraceError(concat("cannot record to ", path, ": ", error.what()));
}

Recording::~Recording() {
  close();
  // A child's copy may be halfway through another thread's event, so it is left alone.
  if (state_->inherited()) std::ignore = state_.release();
}

void Recording::add(Pool& pool) { state_->add(pool); }

std::uint64_t Recording::begin_stage(std::string_view name) noexcept {
  std::uint64_t stage = 0;
  state_->write_timed([&](trace::Writer& writer) { stage = writer.begin_stage(name); });
  return stage;
}

void Recording::end_stage(std::uint64_t stage) noexcept {
  state_->write_timed([&](trace::Writer& writer) { writer.end_stage(stage); });
}

void Recording::close() noexcept { state_->close(); }

}  // namespace lowtide
