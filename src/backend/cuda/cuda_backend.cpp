#include "backend/cuda/cuda_backend.hpp"

#include "backend/cuda/profile.hpp"
#include "base/text.hpp"
#include "lowtide/error.hpp"

namespace lowtide::cuda {
namespace {

/// A reading may take a millisecond while the driver is busy, and a growing pool misses often.
constexpr std::chrono::milliseconds kBudgetLifetime{100};
/// The largest base page of any host.
constexpr std::size_t kPinnedGranule = 64 * kKiB;
/// CU_MEMHOSTALLOC_PORTABLE: locked for every context.
constexpr unsigned kPortable = 1;

std::optional<Heap> heap_from(const Driver& api, Result result, const char* call, Range range) {
  if (result == Result::kOutOfMemory) return std::nullopt;
  api.check(result, call);
  return Heap{.handle = range.begin, .size = range.size, .address = range.begin};
}

}  // namespace

CudaBackend::CudaBackend(const Context& context, bool virtual_memory)
    : context_(context), integrated_(context.has(Attribute::kIntegrated)) {
  if (virtual_memory) pages_ = CudaPages::open(context, budget().capacity);
}

DeviceTraits CudaBackend::traits() const {
  return {.name = concat(kKind, ':', context_.ordinal()),
          .alignment = kAlignment,
          .streams = Streams::kOrdered,
          .budget_lifetime = kBudgetLifetime,
          .blocking = true,
          .memory = context_.uuid()};
}

Budget CudaBackend::budget() {
  const ContextGuard in_context(context_);
  std::size_t available = 0;
  std::size_t capacity = 0;
  api_.check(api_.cuMemGetInfo_v2(&available, &capacity), "cuMemGetInfo");
  // A GPU that shares the host's RAM counts the file cache as use, though it can have that memory.
  return {.capacity = capacity,
          .used = excess(capacity, available),
          .ceiling = integrated_ ? SIZE_MAX : capacity,
          .source = "the card's memory"};
}

std::uint64_t CudaBackend::system_calls() const {
  return heap_calls_ + (pages_ ? pages_->calls() : 0);
}

// Plain allocations follow their context's peers, and virtual memory has grants of its own.
void CudaBackend::open_to(const Context& peer) {
  if (!context_.reachable_from(peer.ordinal())) {
    throw InvalidArgument(concat("cuda:", peer.ordinal(), " is not a peer of ", traits().name));
  }
  grant_to(peer.ordinal(), Grants::Need::kRequired);
  const RelaxedCaptureGuard in_context(peer);
  const Result result = api_.cuCtxEnablePeerAccess(context_.handle(), 0);
  if (result != Result::kPeerAccessAlreadyEnabled) api_.check(result, "cuCtxEnablePeerAccess");
}

void CudaBackend::grant_to_all_peers() {
  for (int peer = 0, count = api_.device_count(); peer < count; ++peer) {
    try {
      if (peer == context_.ordinal() || !context_.reachable_from(peer)) continue;
    } catch (const Error&) {
      continue;  // Nor could the program enable access for it.
    }
    grant_to(peer, Grants::Need::kBestEffort);
  }
}

void CudaBackend::grant_to(int peer, Grants::Need need) {
  importer_.grant_to(peer, need);
  if (pages_) pages_->grant_to(peer, need);
}

HeapTraits CudaBackend::heap_traits() const {
  return {.granule = kPageSize,
          .max_size = kMaxBlockSize,
          .destroy_waits = true,
          .wait_is_bounded = all_work_.commits_at_once()};
}

std::optional<Heap> CudaBackend::create(std::size_t size) {
  const RelaxedCaptureGuard in_context(context_);
  ++heap_calls_;
  Address address = 0;
  const Result result = api_.cuMemAlloc_v2(&address, size);
  return heap_from(api_, result, "cuMemAlloc", {address, size});
}

void CudaBackend::destroy(const Heap& heap) noexcept {
  const RelaxedCaptureGuard in_context(context_);
  ++heap_calls_;
  api_.cuMemFree_v2(heap.address);
}

DeviceTraits PinnedBackend::traits() const {
  const DeviceTraits host = host_->traits();
  return {.name = kPinnedName,
          .alignment = kAlignment,
          .streams = Streams::kOrdered,
          .budget_lifetime = host.budget_lifetime,
          .budget_key = host.budget_key,
          .blocking = true,
          .memory = host.memory};
}

HeapTraits PinnedBackend::heap_traits() const {
  return {.granule = kPinnedGranule,
          .max_size = kMaxBlockSize,
          .destroy_waits = true,
          .wait_is_bounded = all_work_.commits_at_once()};
}

std::optional<Heap> PinnedBackend::create(std::size_t size) {
  const RelaxedCaptureGuard in_context(context_);
  ++calls_;
  Address address = 0;
  const Result result = api_.cuMemHostAlloc(&address, size, kPortable);
  return heap_from(api_, result, "cuMemHostAlloc", {address, size});
}

void PinnedBackend::destroy(const Heap& heap) noexcept {
  const RelaxedCaptureGuard in_context(context_);
  ++calls_;
  api_.cuMemFreeHost(heap.address);
}

}  // namespace lowtide::cuda
