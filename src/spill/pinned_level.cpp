// A block belongs to one stream, which may reuse it as soon as it is freed. Events order the side
// stream's transfers with that one's work:
//
//   a write follows the kernels that compute the bytes;
//   the stream follows the write, before its block is freed or handed back;
//   a read follows the kernels that last used the new block;
//   the stream follows the read, before it uses the bytes or frees the block.
//
// The pinned pool keeps a copy's block until the side stream has passed it.
#include "spill/pinned_level.hpp"

#include "lowtide/error.hpp"

namespace lowtide::spill {
namespace {

constexpr unsigned kNonBlockingStream = 1;
constexpr unsigned kUntimedEvent = 2;

cuda::StreamHandle handle_of(StreamHandle stream) {
  return static_cast<cuda::StreamHandle>(stream);
}

class PinnedCopy final : public Copy {
 public:
  PinnedCopy(Card& card, cuda::StreamHandle side, StreamHandle stream, std::size_t size)
      : card_(card),
        side_(side),
        stream_(handle_of(stream)),
        size_(size),
        bytes_(shared->pinned().allocate(size)) {}

  ~PinnedCopy() override {
    if (inherited()) return;
    const cuda::RelaxedCaptureGuard in_context(card_.context);
    if (event_ != nullptr) api_.cuEventDestroy_v2(event_);
    static_cast<void>(PoolCore::of(shared->pinned()).deallocate(to_address(bytes_)));
  }

  PinnedCopy(const PinnedCopy&) = delete;
  PinnedCopy& operator=(const PinnedCopy&) = delete;

  void write(Address data) {
    card_.streams.with(side_, [&](Stream& side) { shared->pinned().record_stream(bytes_, side); });
    transfer([&] { return api_.cuMemcpyDtoHAsync_v2(bytes_, data, size_, side_); });
  }

  [[nodiscard]] std::size_t block_size() const override { return size_; }

  Address read(Address block) override {
    transfer([&] { return api_.cuMemcpyHtoDAsync_v2(block, bytes_, size_, side_); });
    return block;
  }

  // A capture that began after the transfer had ended would be broken by a wait for it.
  void order_before(StreamHandle stream) noexcept override {
    if (inherited()) return;
    const cuda::RelaxedCaptureGuard in_context(card_.context);
    if (api_.cuEventQuery(event_) == cuda::Result::kSuccess) return;
    if (api_.cuStreamWaitEvent(handle_of(stream), event_, 0) != cuda::Result::kSuccess) {
      api_.cuCtxSynchronize();
    }
  }

 private:
  template <typename Enqueue>
  void transfer(const Enqueue& enqueue) {
    const CaptureGate::Pass pass(shared->captures);
    if (!pass.held()) throw std::runtime_error("nothing can be moved while a graph is captured");
    const cuda::RelaxedCaptureGuard in_context(card_.context);
    if (event_ == nullptr) api_.check(api_.cuEventCreate(&event_, kUntimedEvent), "cuEventCreate");
    api_.check(api_.cuEventRecord(event_, stream_), "cuEventRecord");
    api_.check(api_.cuStreamWaitEvent(side_, event_, 0), "cuStreamWaitEvent");
    api_.check(enqueue(), "cuMemcpyAsync");
    const cuda::Result recorded = api_.cuEventRecord(event_, side_);
    if (recorded != cuda::Result::kSuccess)
      api_.cuCtxSynchronize();  // The block may be freed next.
    api_.check(recorded, "cuEventRecord");
  }

  Card& card_;
  const cuda::Driver& api_ = card_.context.api();
  cuda::StreamHandle side_;
  cuda::StreamHandle stream_;
  const std::size_t size_;
  void* const bytes_;
  cuda::EventHandle event_ = nullptr;  ///< After a transfer, it follows that.
};

}  // namespace

PinnedLevel::PinnedLevel(Card& card) : card_(card) {
  const cuda::RelaxedCaptureGuard in_context(card.context);
  const cuda::Driver& api = card.context.api();
  api.check(api.cuStreamCreate(&side_, kNonBlockingStream), "cuStreamCreate");
}

// A graph needs its blocks to stay where they are, and a transient stream may be gone.
bool PinnedLevel::can_order(Address block, StreamHandle stream) {
  return card_.streams.with(handle_of(stream), [&](const cuda::EventStream& timeline) {
    PoolCore& pool = card_.core;
    const LockGuard guard(pool.lock);
    const ExtentId id = pool.placement.extents().find_block(block);
    return id != kNoExtent && !pool.placement.lane_of(id).held && !timeline.transient() &&
           pool.streams.only_stream_of(id) == &timeline;
  });
}

std::unique_ptr<Copy> PinnedLevel::write(Range bytes, StreamHandle stream,
                                         const std::atomic<bool>& /*cancelled*/) try {
  auto copy = std::make_unique<PinnedCopy>(card_, side_, stream, bytes.size);
  copy->write(bytes.begin);
  return copy;
} catch (const OutOfMemory&) {
  throw std::runtime_error("pinned memory is full. Raise its limit, or the host's");
}

}  // namespace lowtide::spill
