// What a pool must do on every back end. A new one joins with a Target and a row of kTargets.
#include <gtest/gtest.h>

#include <map>

#include "backend/host/host_backend.hpp"
#include "support/sim_pool.hpp"

#ifdef LOWTIDE_TEST_CUDA
#include "backend/cuda/cuda_backend.hpp"
#include "backend/cuda/event_stream.hpp"
#endif
#ifdef LOWTIDE_HAS_VULKAN
#include "vulkan/rig.hpp"
#endif
#ifdef LOWTIDE_HAS_METAL_STANDIN
#include "metal/rig.hpp"
#endif

namespace lowtide::test {
namespace {

/// A device, which outlives its back ends and streams.
struct Target {
  virtual ~Target() = default;
  virtual std::unique_ptr<Backend> backend() = 0;
  /// A new stream with an operation recorded but not committed, or null if there are no streams.
  virtual std::shared_ptr<Stream> busy_stream() { return nullptr; }
};

struct HostTarget : Target {
  std::unique_ptr<Backend> backend() override { return std::make_unique<host::HostBackend>(); }
};

template <bool kPaged, Streams kStreams>
struct SimTarget : Target {
  std::unique_ptr<Backend> backend() override { return device.backend(); }
  std::shared_ptr<Stream> busy_stream() override {
    const auto stream = device.stream({.completion = sim::Completion::kByHand});
    stream->record();
    return stream;
  }

  AuditedDevice device{{.streams = kStreams, .paged = kPaged, .heaped = !kPaged}};
};

#ifdef LOWTIDE_HAS_VULKAN
template <vulkan::Memory kKind>
struct VulkanTarget : Target {
  std::unique_ptr<Backend> backend() override { return rig.backend(kKind); }
  std::shared_ptr<Stream> busy_stream() override {
    const auto stream = rig.stream();
    static_cast<void>(stream->record());
    return stream;
  }

  vulkan::Rig rig;
};
#endif

#ifdef LOWTIDE_HAS_METAL_STANDIN
template <metal::Memory kKind>
struct MetalTarget : Target {
  std::unique_ptr<Backend> backend() override { return rig.backend(kKind); }
  std::shared_ptr<Stream> busy_stream() override {
    const auto stream = rig.stream();
    static_cast<void>(stream->record());
    return stream;
  }

  metal::Rig rig;
};
#endif

#ifdef LOWTIDE_TEST_CUDA
template <bool kVirtualMemory>
struct CudaTarget : Target {
  std::unique_ptr<Backend> backend() override {
    return std::make_unique<cuda::CudaBackend>(context, kVirtualMemory);
  }
  std::shared_ptr<Stream> busy_stream() override {
    return std::make_shared<cuda::EventStream>(context, nullptr);
  }

  cuda::Context context{cuda::Driver::load(), 0};
};

struct PinnedTarget : CudaTarget<false> {
  std::unique_ptr<Backend> backend() override {
    return std::make_unique<cuda::PinnedBackend>(context, HostTarget().backend());
  }
};
#endif

struct Row {
  const char* name;
  std::unique_ptr<Target> (*make)();
};

template <typename Kind>
constexpr Row row(const char* name) {
  return {name, []() -> std::unique_ptr<Target> { return std::make_unique<Kind>(); }};
}

constexpr std::array kTargets = {
    row<HostTarget>("Host"),
    row<SimTarget<true, Streams::kOrdered>>("SimPaged"),
    row<SimTarget<false, Streams::kUnordered>>("SimHeaped"),
#ifdef LOWTIDE_TEST_CUDA
    row<CudaTarget<true>>("CudaPaged"),
    row<CudaTarget<false>>("CudaHeaped"),
    row<PinnedTarget>("CudaPinned"),
#endif
#ifdef LOWTIDE_HAS_VULKAN
    row<VulkanTarget<vulkan::Memory::kDevice>>("Vulkan"),
    row<VulkanTarget<vulkan::Memory::kShared>>("VulkanShared"),
#endif
#ifdef LOWTIDE_HAS_METAL_STANDIN
    row<MetalTarget<metal::Memory::kPrivate>>("Metal"),
    row<MetalTarget<metal::Memory::kShared>>("MetalShared"),
#endif
};

constexpr std::size_t kLimit = 64 * kMiB;

class Conformance : public testing::TestWithParam<Row> {
 protected:
  void TearDown() override {
    pool.empty_cache();
    EXPECT_EQ(pool.stats().reserved.current, 0U);
    EXPECT_LE(pool.stats().reserved.peak, kLimit);
  }

  std::unique_ptr<Target> target = GetParam().make();
  Pool pool{std::make_unique<PoolCore>(target->backend(), Settings{{"limit", "64MiB"}},
                                       [] { return Time{}; })};
};

TEST_P(Conformance, BlocksAreAlignedApartAndCounted) {
  std::map<Address, Buffer> blocks;
  std::size_t requested = 0;
  for (std::size_t index = 0; index < 100; ++index) {
    const std::size_t size = (std::size_t{1} << (index % 21)) + index;
    const std::size_t alignment = std::size_t{1} << (index % 17);
    Buffer block(pool, size, {.alignment = alignment});
    const Address address = to_address(block.data());
    EXPECT_EQ(address % std::max(alignment, PoolCore::of(pool).traits.alignment), 0U);
    EXPECT_EQ(pool.block_size(block.data()), size);
    blocks.emplace(address, std::move(block));
    requested += size;
  }
  Address end = 0;
  for (const auto& [address, block] : blocks) {
    EXPECT_GE(address, std::exchange(end, address + block.size()));
  }
  EXPECT_EQ(pool.stats().requested.current, requested);
}

TEST_P(Conformance, AWarmCacheMakesNoDriverCalls) {
  const auto step = [&] {
    for (const std::size_t size : {kKiB, 100 * kKiB, 3 * kMiB}) blocks_of(pool, 4, size);
    return pool.stats().system_calls;
  };
  const std::uint64_t warm = step();
  EXPECT_GT(warm, 0U);
  step();
  const std::uint64_t settled = step();
  EXPECT_EQ(step(), settled);
  const std::size_t cached = pool.stats().cached.current;
  EXPECT_EQ(pool.empty_cache(), cached);
}

TEST_P(Conformance, BadPointersAreRefused) {
  void* block = pool.allocate(kMiB);
  EXPECT_THROW(pool.deallocate(to_pointer(to_address(block) + kKiB)), InvalidPointer);
  EXPECT_THROW(pool.deallocate(this), ForeignPointer);
  pool.deallocate(block);
  EXPECT_THROW(pool.deallocate(block), InvalidPointer);
}

TEST_P(Conformance, TheWholeLimitIsUsableAndNoMore) {
  auto blocks = blocks_of(pool, 16, 2 * kMiB);
  EXPECT_TRUE(mentions(refusal(pool, 40 * kMiB), {pool.device(), "limit of 64.00 MiB"}));
  const auto rescue = pool.subscribe(Event::kPressure, [&](const Notice&) { blocks.clear(); });
  EXPECT_EQ(refusal(pool, kLimit), "");
}

TEST_P(Conformance, TheBudgetIsKnown) {
  const Usage usage = pool.usage();
  EXPECT_GT(usage.capacity, kLimit);
  EXPECT_EQ(usage.limit, kLimit);
  EXPECT_NE(usage.source, "");
}

TEST_P(Conformance, APrivatePoolsMemoryIsHeld) {
  const PrivatePool graph = pool.create_private_pool();
  Buffer(pool, 32 * kMiB, {.private_pool = graph}).reset();
  EXPECT_EQ(pool.empty_cache(), 0U);
  EXPECT_EQ(pool.stats().held.current, 32 * kMiB);
  pool.release_private_pool(graph);
}

TEST_P(Conformance, AFreedBlockIsPendingUntilItsWorkCompletes) {
  const std::shared_ptr<Stream> stream = target->busy_stream();
  Buffer(pool, kLimit, {.stream = stream.get()}).reset();
  EXPECT_EQ(pool.stats().pending.current, stream ? kLimit : 0);
  if (!stream) return;
  if (stream->commits_anywhere()) {
    EXPECT_EQ(pool.empty_cache(), kLimit);
    EXPECT_GT(stream->completed(), 0U);
    return;
  }
  EXPECT_EQ(pool.empty_cache(), 0U);
  EXPECT_TRUE(stream->boundary()) << "above the low watermark the pool asks for a commit";
  EXPECT_EQ(refusal(pool, kLimit), "");
  EXPECT_EQ(stream->completed(), stream->recording());
}

INSTANTIATE_TEST_SUITE_P(, Conformance, testing::ValuesIn(kTargets),
                         [](const auto& test) { return test.param.name; });

}  // namespace
}  // namespace lowtide::test
