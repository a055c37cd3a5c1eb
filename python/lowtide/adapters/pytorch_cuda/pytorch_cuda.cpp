// Serves PyTorch's CUDA tensors from lowtide's shared pools. __init__.py compiles this file against
// the installed PyTorch.
//
// PyTorch's own allocator stays behind it, and normally holds no memory. It is given every pool and
// setting, and serves the requests that come with rules of their own, such as a MemPool's
// allocator.

#include <array>
#include <cstring>

#include "blocks.hpp"
#include "pinned.hpp"

namespace lowtide_torch {
namespace {

using c10::cuda::CUDAStream;

/// PyTorch reads the first byte as a version, and refuses one as high as this.
constexpr std::string_view kTicketPrefix = "\x7flowtide";

template <typename Visit>
void each_device_in_use(const Visit& visit) {
  for (int device = 0; device < kMaxDevices; ++device) {
    lowtide_pool* pool = lowtide_cuda_existing_pool(device);
    if (pool != nullptr) visit(static_cast<DeviceIndex>(device), pool);
  }
}

DeviceIndex current_device() {
  DeviceIndex device = 0;
  if (const cudaError_t error = c10::cuda::GetDevice(&device); error != cudaSuccess) {
    C10_CUDA_CHECK(error);
  }
  return device;
}

/// Marks an external stream as transient, because its owner may destroy it. Its id is its address,
/// and so is even. PyTorch's own streams have odd ids, and are never destroyed.
cudaStream_t current_stream(DeviceIndex device) {
  const CUDAStream stream = c10::cuda::getCurrentCUDAStream(device);
  if (stream.id() == 0) return nullptr;
  if (stream.id() % 2 == 0) check(lowtide_cuda_mark_transient(device, stream));
  return stream;
}

class Allocator final : public CUDAAllocator {
 public:
  explicit Allocator(CUDAAllocator& native) : native_(native), blocks_(native) {}

  std::string name() override { return "lowtide"; }
  bool initialized() override { return native_.initialized(); }
  void init(int device_count) override {
    native_.init(device_count);
    one_device_ = device_count == 1;
    blocks_.set_caching(native_.isEnabled());
  }

  // Blocks

  [[gnu::flatten]] c10::DataPtr allocate(std::size_t size) override {
    const DeviceIndex device = one_device_ ? DeviceIndex{0} : current_device();
    if (size == 0) return Blocks::own(nullptr, device);
    void* block = blocks_.allocate(device, size, current_stream(device));
    return block != nullptr ? Blocks::own(block, device) : native_.allocate(size);
  }

  void* raw_alloc(std::size_t size) override {
    return raw_alloc_with_stream(size, current_stream(current_device()));
  }

  void* raw_alloc_with_stream(std::size_t size, cudaStream_t stream) override {
    if (size == 0) return nullptr;
    const DeviceIndex device = current_device();
    if (stream != current_stream(device)) check(lowtide_cuda_mark_transient(device, stream));
    void* block = blocks_.allocate(device, size, stream);
    return block != nullptr ? block : native_.raw_alloc_with_stream(size, stream);
  }

  void raw_delete(void* block) override { Blocks::deallocate(block); }
  [[nodiscard]] c10::DeleterFnPtr raw_deleter() const override { return &Blocks::deallocate; }

  void copy_data(void* to, const void* from, std::size_t size) const override {
    native_.copy_data(to, from, size);
  }

  using CUDAAllocator::recordStream;
  void recordStream(const c10::DataPtr& data, CUDAStream stream) override {
    if (data.get_deleter() != &Blocks::deallocate) {
      native_.recordStream(data, stream);
      return;
    }
    check(lowtide_cuda_record_stream(data.get(), stream.device_index(), stream));
  }

  void* getBaseAllocation(void* address, std::size_t* size) override {
    int device = 0;
    void* base = nullptr;
    if (lowtide_cuda_pool_of(address, &device) != nullptr) {
      each_segment(device, [&](const lowtide_cuda_segment& segment) {
        if (segment.address > address) return;
        base = segment.address;
        if (size != nullptr) *size = segment.size;
      });
    }
    return base != nullptr ? base : native_.getBaseAllocation(address, size);
  }

  // The cache and its limit

  void emptyCache(MempoolId_t id) override {
    native_.emptyCache(id);
    blocks_.private_pools.rule_out_captures();
    each_device_in_use([&](DeviceIndex device, lowtide_pool* pool) {
      check(lowtide_empty_cache(pool, nullptr));
      if (blocks_.history) blocks_.history.on_emptied(device);
    });
  }

  void cacheInfo(DeviceIndex device, std::size_t* largest) override {
    check(lowtide_cuda_largest_block(device, largest));
  }

  double getMemoryFraction(DeviceIndex device) override {
    const double given = native_.getMemoryFraction(device);
    if (lowtide_cuda_existing_pool(device) == nullptr) return given;
    lowtide_cuda_usage usage{};
    check(lowtide_cuda_get_usage(device, &usage));
    if (usage.limit == 0) return 1;
    return static_cast<double>(usage.limit) / static_cast<double>(usage.capacity);
  }

  void setMemoryFraction(double fraction, DeviceIndex device) override {
    native_.setMemoryFraction(fraction, device);
    lowtide_cuda_usage usage{};
    check(lowtide_cuda_get_usage(device, &usage));
    const auto bytes = static_cast<std::uint64_t>(fraction * static_cast<double>(usage.capacity));
    const std::string limit =
        fraction == 1 ? "none" : std::to_string(std::max<std::uint64_t>(bytes, 1)) + "B";
    const std::array<lowtide_setting, 2> settings{
        {{"limit", limit.c_str()}, {"set_by", "torch.cuda.set_per_process_memory_fraction()"}}};
    check(lowtide_configure(lowtide_cuda_existing_pool(device), settings.data(), settings.size()));
  }

  void enable(bool on) override {
    native_.enable(on);
    blocks_.set_caching(on);
  }
  [[nodiscard]] bool isEnabled() const override { return native_.isEnabled(); }

  // Statistics and history. PyTorch's allocator checks the device's number.

  DeviceStats getDeviceStats(DeviceIndex device) override {
    DeviceStats stats = native_.getDeviceStats(device);
    blocks_.statistics.at(device).add_to(stats, device, blocks_.private_pools);
    return stats;
  }

  void resetAccumulatedStats(DeviceIndex device) override {
    native_.resetAccumulatedStats(device);
    blocks_.statistics.at(device).reset_totals(device);
  }

  void resetPeakStats(DeviceIndex device) override {
    native_.resetPeakStats(device);
    blocks_.statistics.at(device).reset_peaks(device);
  }

  SnapshotInfo snapshot(MempoolId_t id, bool with_entries) override {
    SnapshotInfo snapshot = native_.snapshot(id, with_entries);
    each_device_in_use([&](DeviceIndex device, lowtide_pool*) {
      blocks_.history.add_to(snapshot, device, id, with_entries);
    });
    return snapshot;
  }

  std::vector<StreamSegmentSize> getExpandableSegmentSizes(DeviceIndex device) override {
    std::vector<StreamSegmentSize> sizes = native_.getExpandableSegmentSizes(device);
    each_segment(device, [&](const lowtide_cuda_segment& segment) {
      sizes.emplace_back(segment.stream, segment.small != 0, segment.size);
    });
    return sizes;
  }

  void recordHistory(bool enabled, CreateContextFn recorder, std::size_t max_entries,
                     RecordContext when, bool clear,
                     const std::vector<std::string>& skipped) override {
    native_.recordHistory(enabled, recorder, max_entries, when, clear, skipped);
    blocks_.history.configure(enabled, recorder, max_entries, when, clear, skipped);
  }
  bool isHistoryEnabled() override { return native_.isHistoryEnabled(); }
  void recordAnnotation(const std::vector<std::pair<std::string, std::string>>& pairs) override {
    native_.recordAnnotation(pairs);
  }
  void pushCompileContext(std::string& text) override {
    native_.pushCompileContext(text);
    History::compiling().push_back(text);
  }
  void popCompileContext() override {
    native_.popCompileContext();
    if (!History::compiling().empty()) History::compiling().pop_back();
  }
  void setUserMetadata(const std::string& text) override { native_.setUserMetadata(text); }
  std::string getUserMetadata() override { return native_.getUserMetadata(); }

  void attachOutOfMemoryObserver(OutOfMemoryObserver observer) override {
    native_.attachOutOfMemoryObserver(observer);
    blocks_.attach(std::move(observer));
  }
  void attachAllocatorTraceTracker(AllocatorTraceTracker tracker) override {
    native_.attachAllocatorTraceTracker(tracker);
    blocks_.history.attach(std::move(tracker));
  }

  // Graphs and private pools

  void createOrIncrefPool(DeviceIndex device, MempoolId_t id,
                          std::shared_ptr<CUDAAllocator> source) override {
    native_.createOrIncrefPool(device, id, source);
    blocks_.private_pools.retain(device, id);
    if (source) blocks_.private_pools.leave_to_pytorch(device, id);
  }
  void setNoSplit(DeviceIndex device, MempoolId_t id) override {
    native_.setNoSplit(device, id);
    blocks_.private_pools.leave_to_pytorch(device, id);
  }
  void setUseOnOOM(DeviceIndex device, MempoolId_t id, bool lends) override {
    native_.setUseOnOOM(device, id, lends);
    blocks_.private_pools.set_use_on_oom(device, id, lends);
  }
  void releasePool(DeviceIndex device, MempoolId_t id) override {
    native_.releasePool(device, id);
    blocks_.private_pools.release(device, id);
  }
  int getPoolUseCount(DeviceIndex device, MempoolId_t id) override {
    return native_.getPoolUseCount(device, id);
  }

  void beginAllocateToPool(DeviceIndex device, MempoolId_t id,
                           std::function<bool(cudaStream_t)> filter) override {
    native_.beginAllocateToPool(device, id, filter);
    blocks_.private_pools.begin_route(device, id, std::move(filter));
  }
  void endAllocateToPool(DeviceIndex device, MempoolId_t id) override {
    native_.endAllocateToPool(device, id);
    blocks_.private_pools.end_route(device, id);
  }

  bool checkPoolLiveAllocations(DeviceIndex device, MempoolId_t id,
                                const std::unordered_set<void*>& expected) override {
    const Checkpoint now(device, blocks_.private_pools.find(device, id));
    if (now.pool.native) return native_.checkPoolLiveAllocations(device, id, expected);
    return now.blocks.size() == expected.size() &&
           std::ranges::all_of(expected, [&](void* block) { return now.blocks.contains(block); });
  }

  std::shared_ptr<AllocatorState> getCheckpointState(DeviceIndex device, MempoolId_t id) override {
    const Blocks::Target pool = blocks_.private_pools.find(device, id);
    if (pool.native) return native_.getCheckpointState(device, id);
    return std::make_shared<Checkpoint>(device, pool);
  }

  /// PyTorch expects a result in which every block was freed, and those of `state` allocated.
  CheckpointDelta setCheckpointPoolState(DeviceIndex device,
                                         std::shared_ptr<AllocatorState> state) override {
    const auto* then = dynamic_cast<const Checkpoint*>(state.get());
    if (then == nullptr) return native_.setCheckpointPoolState(device, std::move(state));
    const Checkpoint now(device, blocks_.private_pools.find(device, then->pool.id));
    CheckpointDelta delta;
    for (const auto& [address, block] : now.blocks) {
      if (!then->has(address, block)) Blocks::deallocate(address);
      delta.ptrs_freed.push_back(address);
    }
    for (const auto& [address, block] : then->blocks) {
      if (now.has(address, block)) continue;
      blocks_.allocate_at(address, device, block.size, block.stream, now.pool);
    }
    for (const auto& [address, block] : then->blocks) {
      delta.dataptrs_allocd.push_back(Blocks::own(address, device));
    }
    return delta;
  }

  // Other devices and other processes

  void enablePeerAccess(DeviceIndex device, DeviceIndex owner) override {
    native_.enablePeerAccess(device, owner);
    check(lowtide_cuda_enable_peer_access(device, owner));
  }

  /// Between devices that are not peers, only the second kind of copy can reach virtual memory.
  cudaError_t memcpyAsync(void* to, int to_device, const void* from, int from_device,
                          std::size_t size, cudaStream_t stream, bool peers) override {
    return peers || to_device == from_device
               ? cudaMemcpyAsync(to, from, size, cudaMemcpyDeviceToDevice, stream)
               : cudaMemcpyPeerAsync(to, to_device, from, from_device, size, stream);
  }

  ShareableHandle shareIpcHandle(void* block) override {
    if (lowtide_cuda_pool_of(block, nullptr) == nullptr) return native_.shareIpcHandle(block);
    lowtide_cuda_ticket ticket{};
    check(lowtide_cuda_export(block, &ticket));
    return {0, std::string(kTicketPrefix).append(std::begin(ticket.bytes), std::end(ticket.bytes))};
  }

  std::shared_ptr<void> getIpcDevPtr(std::string handle) override {
    lowtide_cuda_ticket ticket{};
    if (!handle.starts_with(kTicketPrefix) ||
        handle.size() != kTicketPrefix.size() + sizeof ticket) {
      return native_.getIpcDevPtr(std::move(handle));
    }
    std::memcpy(&ticket, &handle[kTicketPrefix.size()], sizeof ticket);
    void* block = nullptr;
    check(lowtide_cuda_import(current_device(), &ticket, &block, nullptr));
    // PyTorch waits for the current stream before it lets the sender reuse the block.
    return {block, [](void* closed) { warn_unless_freed(lowtide_cuda_close_idle_import(closed)); }};
  }

  // What only some releases have

#ifdef HAS_markCaptureBegin
  void markCaptureBegin(DeviceIndex device) override {
    native_.markCaptureBegin(device);
    blocks_.private_pools.mark_capture(true);
  }
  void markCaptureEnd(DeviceIndex device) override {
    native_.markCaptureEnd(device);
    blocks_.private_pools.mark_capture(false);
  }
#endif
#ifdef HAS_isCaptureContext
  bool isCaptureContext(DeviceIndex device) override { return native_.isCaptureContext(device); }
#endif
#ifdef HAS_attachOomRejectionObserver
  void attachOomRejectionObserver(OomRejectionObserver observer) override {
    native_.attachOomRejectionObserver(std::move(observer));
  }
#endif
#ifdef HAS_supportsUserMetadata
  bool supportsUserMetadata() override { return true; }
#endif
#ifdef HAS_getContextForPointer
  History::Context getContextForPointer(const void* block) override {
    const History::Context context = blocks_.history.context_of(block);
    return context ? context : native_.getContextForPointer(block);
  }
#endif
#ifdef HAS_annotateMemory
  void annotateMemory(const void* block, const std::string& text) override {
    int device = 0;
    std::size_t size = 0;
    lowtide_pool* pool = lowtide_cuda_pool_of(block, &device);
    if (pool == nullptr) {
      native_.annotateMemory(block, text);
      return;
    }
    check(lowtide_block_size(pool, block, &size));
    if (blocks_.history)
      blocks_.history.annotate(static_cast<DeviceIndex>(device), block, size, text);
  }
#endif
#ifdef HAS_allocateWithAddress
  c10::DataPtr allocateWithAddress(std::size_t size, void* address) override {
    if (lowtide_cuda_pool_of(address, nullptr) == nullptr) {
      return native_.allocateWithAddress(size, address);
    }
    const DeviceIndex device = current_device();
    cudaStream_t stream = current_stream(device);
    const Blocks::Target target = blocks_.private_pools.route(device, stream);
    TORCH_CHECK(target.number != 0, "lowtide allocates at a given address only in a MemPool");
    return Blocks::own(blocks_.allocate_at(address, device, size, stream, target), device);
  }
#endif

 private:
  CUDAAllocator& native_;
  Blocks blocks_;
  bool one_device_ = false;
};

}  // namespace
}  // namespace lowtide_torch

/// Call once, while PyTorch's own allocator is in place. Returns 0 if that has started already.
extern "C" LOWTIDE_API int lowtide_install_pytorch_cuda(int with_pinned) {
  using namespace lowtide_torch;
  CUDAAllocator& native = *get();
  if (native.initialized()) return 0;

  // Never destroyed: tensors outlive static destructors.
  auto* const ours = new Allocator(native);
  allocator = ours;
  // This is where torch.accelerator looks. Some releases register their own with a priority of 1.
  constexpr std::uint8_t kPriority = 1;
  c10::SetAllocator(c10::kCUDA, ours, kPriority);
  if (with_pinned != 0) {
    auto* const pinned = new PinnedAllocator(*at::getHostAllocator(c10::kCUDA));
    at::setHostAllocator(c10::kCUDA, pinned, kPriority);
  }
  return 1;
}
