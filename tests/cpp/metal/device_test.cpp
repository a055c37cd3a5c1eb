// Metal's pools and streams on the stand-in, which fails a test on any misuse.
#include "lowtide/metal.hpp"

#include <thread>

#include "blit.hpp"
#include "metal/rig.hpp"
#include "support/process.hpp"
#include "support/sim_pool.hpp"

namespace lowtide::metal {
namespace {

using namespace std::chrono_literals;
using test::mentions;

/// The machine that runs the tests may be full, so this mark leaves only the limit to press.
Options options(const char* limit = "none") {
  return {.settings = {{"limit", limit}, {"low_watermark", *limit == 'n' ? "off" : "0.85"}}};
}

void fill_and_free(Device& device, CommandStream& stream, std::size_t size) {
  const Buffer block =
      device.allocate(Memory::kPrivate, size, {.stream = &stream, .at_boundary = true});
  blit::fill(stream.record(), block.handle(), 4, 1);
}

template <typename Exception = Error, typename Action>
std::string message_of(const Action& action) {
  try {
    static_cast<void>(action());
  } catch (const Exception& error) {
    return error.what();
  }
  return {};
}

class Metal : public testing::Test {
  Audit audit_;
};

TEST_F(Metal, TheChildOfAForkLeavesTheDevicesObjectsAlone) {
  auto device = std::make_unique<Device>(options());
  EXPECT_TRUE(test::in_child([&] {
    device.reset();
    EXPECT_FALSE(standin::audit().empty());
  }));
}

TEST_F(Metal, BuffersFollowTheDevicesSizeAndAlignmentRules) {
  standin::configure({.large_unit = 16 * kKiB});
  Device device(options());
  std::vector<Buffer> blocks(20);
  for (std::size_t step = 0; step < 200; ++step) {
    const std::size_t size = 1 + step * step * 37 % (200 * kKiB);
    Buffer& block = blocks[step * 7 % blocks.size()];
    block = device.allocate(Memory::kShared, size);
    EXPECT_EQ(blit::send<std::size_t>(block.handle(), "length"), size);
    EXPECT_EQ(block.as<char>().data(), blit::send<char*>(block.handle(), "contents"));
  }
  EXPECT_TRUE(device.allocate(Memory::kPrivate, kKiB).as<char>().empty());
  EXPECT_EQ(device.allocate(Memory::kPrivate, 0).handle(), nullptr);
  EXPECT_THROW(static_cast<void>(device.allocate(Memory::kPrivate, 1, {.alignment = 3})),
               InvalidArgument);
}

TEST_F(Metal, AWarmAllocationMakesNeitherHeapNorBuffer) {
  Device device(options());
  const auto step = [&] {
    const Buffer small = device.allocate(Memory::kPrivate, 1000);
    const Buffer other = device.allocate(Memory::kPrivate, 5000);
    EXPECT_EQ(device.pool(Memory::kPrivate).stats().requested.current, 6001U);
    return standin::figures().heaps_made + standin::figures().buffers_made;
  };
  const Buffer survivor = device.allocate(Memory::kPrivate, 1);
  const std::size_t made = step();
  EXPECT_EQ(step(), made);
}

TEST_F(Metal, HeapsAreTrackedUnlessTheApplicationSaysNot) {
  for (const bool tracked : {true, false}) {
    Device device({.track_hazards = tracked});
    const Buffer block = device.allocate(Memory::kPrivate, 1);
    Id heap = blit::send<Id>(block.handle(), "heap");
    EXPECT_EQ(blit::send<std::size_t>(heap, "hazardTrackingMode"), tracked ? 2U : 1U);
  }
}

TEST_F(Metal, TheDevicesLimitsAreNamed) {
  standin::configure({.max_buffer_length = 64 * kMiB, .max_buffers = 3});
  Device device(options());
  const auto refusal = [&](std::size_t size) {
    return message_of<OutOfMemory>([&] { return device.allocate(Memory::kPrivate, size); });
  };
  EXPECT_EQ(refusal(64 * kMiB), "");
  for (const std::size_t size : {64 * kMiB + 1, SIZE_MAX}) {
    EXPECT_TRUE(mentions(refusal(size), {"out of memory.", "maximum buffer length of 64.00 MiB"}));
  }
  std::array<Buffer, 3> blocks;  // The third takes the place of the one in the idle heap.
  for (Buffer& block : blocks) block = device.allocate(Memory::kShared, kKiB);
  EXPECT_TRUE(mentions(refusal(kKiB), {"no more buffers"}));
  EXPECT_EQ(device.pool(Memory::kPrivate).stats().allocated.current, 0U);
}

TEST_F(Metal, ARefusedHeapIsHalved) {
  standin::configure({.max_heap = 12 * kMiB});
  Device device(options());
  EXPECT_TRUE(mentions(
      test::stderr_of([&] { static_cast<void>(device.allocate(Memory::kPrivate, 10 * kMiB)); }),
      {"smaller ones"}));
}

TEST_F(Metal, ItTakesTheApplicationsDeviceAndQueue) {
  const auto gpu = objc::Object::adopt(standin::new_device());
  const auto queue = objc::Object::adopt(blit::send<Id>(gpu.get(), "newCommandQueue"));
  EXPECT_EQ(Device({}, {.queue = queue.get()}).handles().device, gpu.get());
  EXPECT_EQ(Device({}, {gpu.get(), queue.get()}).handles().queue, queue.get());
  EXPECT_NE(Device({}, {.device = gpu.get()}).handles().queue, queue.get());
  EXPECT_THROW(Device({}, {default_device().get(), queue.get()}), InvalidArgument);
  EXPECT_THROW(Device({.settings = {{"limt", "1"}}}), InvalidArgument);
}

TEST_F(Metal, AnUnfitMacIsNamed) {
  standin::configure({.has_device = false});
  EXPECT_TRUE(mentions(message_of([] { return Device(); }), {"no Metal device"}));
  standin::configure({.apple_silicon = false});
  EXPECT_TRUE(mentions(message_of([] { return Device(); }), {"needs Apple silicon"}));
}

TEST_F(Metal, LimitsAndWatermarksBecomeAPairThatPyTorchAccepts) {
  const auto pair = [](const char* limit, const char* low, const char* high) {
    const std::array<Settings, 2> changes = {Settings{{"high_watermark", high}},
                                             Settings{{"limit", limit}, {"low_watermark", low}}};
    const Watermarks marks = mps_watermarks({}, changes);
    return std::pair(marks.low, marks.high);
  };
  EXPECT_EQ(pair("1GiB", "0.5", "auto"), std::pair(0.125, 0.25));
  for (const char* limit : {"none", "1MiB", "50%", "7GiB", "1TiB"}) {
    for (const char* low : {"off", "0.1", "1", "1.9", "2"}) {
      for (const char* high : {"auto", "off", "0.05", "1", "2"}) {
        const auto [low_mark, high_mark] = pair(limit, low, high);
        EXPECT_LE(low_mark, high_mark == 0 ? 2 : high_mark) << limit << ' ' << low << ' ' << high;
        EXPECT_LE(high_mark, 2);
      }
    }
  }
}

TEST_F(Metal, AnIdleHeapIsVolatileUntilTakenBackAndEmptyAtItsEnd) {
  Device device(options());
  Pool& pool = device.pool(Memory::kShared);
  const Buffer live = device.allocate(Memory::kShared, kKiB);
  for (const std::uint64_t purged : {0, 1}) {
    std::ranges::fill(device.allocate(Memory::kShared, 4 * kMiB).as<char>(), 1);
    pool.collect();
    pool.collect();
    EXPECT_EQ(standin::figures().volatile_heaps, 1U);
    if (purged > 0) standin::purge();
    const Buffer again = device.allocate(Memory::kShared, 4 * kMiB);
    std::ranges::fill(again.as<char>(), 2);
    EXPECT_EQ(device.purged_heaps(), purged);
  }
  pool.empty_cache();
  EXPECT_EQ(standin::figures().heaps_made, 2U);
  EXPECT_EQ(standin::figures().unemptied_heaps, 0U);
}

TEST_F(Metal, WithRoomWorkKeepsBatching) {
  Device device(options());
  const auto stream = device.create_stream();
  for (std::size_t operation = 0; operation < 100; ++operation) {
    fill_and_free(device, *stream, kMiB + operation * kKiB);
    EXPECT_FALSE(stream->boundary());
  }
  stream->finish();
  EXPECT_EQ(stream->completed(), 1U);
}

TEST_F(Metal, AStreamFiftyStepsLateReusesNothingEarly) {
  Device device(options());
  Id queue = device.handles().queue;
  const auto stream = device.create_stream({.make_commands = [&] {
    return blit::send<Id>(queue, "commandBufferWithUnretainedReferences");
  }});
  standin::hold();
  for (std::size_t step = 0; step < 150; ++step) {
    fill_and_free(device, *stream, 16 * kMiB - step * kKiB);
    stream->commit();
    if (step >= 50) standin::run_oldest();
  }
  standin::resume();
  EXPECT_LE(standin::figures().peak_heap_bytes, 60 * 16 * kMiB);
}

TEST_F(Metal, TheOnlyBlockThatFitsIsPendingSoTheRequestWaits) {
  Device device(options("8MiB"));
  const auto stream = device.create_stream();
  standin::hold();
  fill_and_free(device, *stream, 8 * kMiB);
  const std::jthread gpu([&] {
    while (stream->submitted() == 0) std::this_thread::sleep_for(1ms);
    standin::resume();
  });
  fill_and_free(device, *stream, 8 * kMiB - kKiB);
  EXPECT_EQ(stream->completed(), 1U);
  stream->finish();
}

TEST_F(Metal, ATickCompletesOnlyAfterThoseBeforeIt) {
  Device device(options());
  const auto stream = device.create_stream();
  standin::hold();
  for (int tick = 0; tick < 2; ++tick) {
    fill_and_free(device, *stream, kMiB);
    stream->commit();
    stream->commit();
  }
  standin::run_newest();
  EXPECT_FALSE(stream->wait(1, 1ms));
  EXPECT_FALSE(stream->wait(1, -1ms));
  EXPECT_EQ(device.pool(Memory::kPrivate).stats().pending.current, 2 * kMiB);
  standin::run_oldest();
  EXPECT_EQ(stream->completed(), 2U);
}

TEST_F(Metal, AFailedCommandBufferIsReportedOnceAndHangsNothing) {
  Device device(options("8MiB"));
  auto stream = device.create_stream();
  standin::fail_next("Caused GPU Timeout Error");
  fill_and_free(device, *stream, 8 * kMiB);
  EXPECT_TRUE(mentions(message_of([&] { stream->finish(); }), {"tick 1 failed", "GPU Timeout"}));
  fill_and_free(device, *stream, 8 * kMiB);
  stream->finish();

  // The GPU's thread may still hold the last handler, and with it the first stream's progress.
  stream = device.create_stream();
  standin::hold();
  standin::fail_next("Insufficient Memory");
  fill_and_free(device, *stream, 8 * kMiB);
  stream->commit();
  const std::string unheard = test::stderr_of([&] {
    stream.reset();
    standin::run_oldest();
    EXPECT_EQ(device.pool(Memory::kPrivate).empty_cache(), 8 * kMiB);
  });
  EXPECT_TRUE(mentions(unheard, {"tick 1 failed", "Insufficient Memory"}));
}

TEST_F(Metal, TheApplicationMayKeepAnEncoderOpenOrCommitByItself) {
  Device device(options());
  const objc::AutoreleasePool pool;
  Id encoder = nullptr;
  const auto stream = device.create_stream(
      {.before_commit = [&] { blit::send(std::exchange(encoder, nullptr), "endEncoding"); }});
  encoder = blit::send<Id>(stream->record(), "blitCommandEncoder");
  stream->commit();
  blit::send(stream->record(), "commit");
  stream->finish();
  EXPECT_EQ(stream->completed(), 2U);

  const auto broken = device.create_stream({.make_commands = [] { return Id{}; }});
  EXPECT_TRUE(mentions(message_of([&] { return broken->record(); }), {"got nil"}));
  EXPECT_EQ(broken->recording(), 0U);
}

TEST_F(Metal, AHandlerIsSafeAfterItsStreamHeapAndPoolAreGone) {
  standin::hold();
  {
    Device device({.settings = {{"wait_timeout", "0.001"}}});
    const auto stream = device.create_stream();
    fill_and_free(device, *stream, 32 * kMiB);
    stream->commit();
  }
  EXPECT_EQ(standin::figures().heap_bytes, 32 * kMiB);
  standin::run_oldest();
  EXPECT_EQ(standin::figures().heap_bytes, 0U);
}

TEST_F(Metal, ThreadsShareAQueueAndALimitWhileHeapsComeAndGo) {
  Device device(options("16MiB"));
  Pool& pool = device.pool(Memory::kPrivate);
  const auto work = [&] {
    const auto stream = device.create_stream();
    for (std::size_t operation = 0; operation < 100; ++operation) {
      fill_and_free(device, *stream, (1 + operation % 5) * 300 * kKiB);
      if (operation % 4 == 0) stream->commit();
      stream->boundary();
    }
    stream->finish();
  };
  {
    const std::jthread releaser([&](const std::stop_token& stop) {
      for (int turn = 0; !stop.stop_requested(); std::this_thread::sleep_for(200us)) {
        ++turn % 4 == 0 ? pool.empty_cache() : pool.collect();
      }
    });
    const std::jthread first(work);
    const std::jthread second(work);
  }
  EXPECT_LE(pool.stats().reserved.peak, 16 * kMiB);
  EXPECT_EQ(standin::figures().unemptied_heaps, 0U);
}

/// A host pool and a Metal pool in one machine, on a clock of the test's own.
class MetalBudget : public testing::Test {
 protected:
  std::size_t collect_later() {
    now += 2s;
    return gpu.collect();
  }

  Rig rig;
  Time now;
  Pool host{std::make_unique<PoolCore>(rig.host(), Settings{}, [this] { return now; })};
  Pool gpu{std::make_unique<PoolCore>(rig.backend(), Settings{}, [this] { return now; })};
};

TEST_F(MetalBudget, CacheGoesBeforeTheWorkingSetIsFullAndRequestsFailFarBeyondIt) {
  standin::configure({.working_set = 1000 * kMiB, .other_allocations = 700 * kMiB});
  lowtide::Buffer(gpu, 140 * kMiB).reset();
  EXPECT_EQ(collect_later() + collect_later(), 0U);
  const lowtide::Buffer more(gpu, 2 * kMiB);
  const lowtide::Buffer over(gpu, 150 * kMiB);
  collect_later();
  EXPECT_EQ(gpu.stats().cached.current, 0U);

  const std::size_t room = 1700 * kMiB - gpu.usage().used;
  EXPECT_EQ(test::refusal(gpu, room - kMiB), "");
  EXPECT_TRUE(mentions(test::refusal(gpu, room + kMiB), {"metal:0", "recommended working set"}));
}

TEST_F(MetalBudget, AFullMachineTakesTheCacheAndRefusesNothing) {
  for (const Budget& full : {Budget{.capacity = 16 * kGiB, .used = 15 * kGiB},
                             Budget{.capacity = 16 * kGiB, .used = kGiB, .strained_above = 0}}) {
    rig.machine = {.capacity = 16 * kGiB, .used = 13 * kGiB};
    lowtide::Buffer(gpu, 64 * kMiB).reset();
    EXPECT_EQ(collect_later() + collect_later() + collect_later(), 0U);
    rig.machine = full;
    EXPECT_EQ(collect_later(), 64 * kMiB);
    EXPECT_EQ(test::refusal(gpu, 3 * kGiB), "");
    gpu.empty_cache();
  }
}

TEST_F(MetalBudget, HostAndMetalGiveUpCacheForEachOther) {
  lowtide::Buffer(gpu, 64 * kMiB).reset();
  rig.machine.ceiling = rig.machine.used;
  EXPECT_NE(test::refusal(host, 64 * kMiB), "");
  EXPECT_EQ(gpu.stats().reserved.current, 0U);

  rig.machine.ceiling = SIZE_MAX;
  lowtide::Buffer(host, 64 * kMiB).reset();
  standin::configure({.max_heap = kMiB});
  EXPECT_NE(test::refusal(gpu, 64 * kMiB), "");
  EXPECT_EQ(host.stats().reserved.current, 0U);
}

TEST(MetalStandIn, CatchesEachKindOfMisuse) {
  Id leaked = standin::new_device();
  {
    const objc::AutoreleasePool pool;
    Device device(options());
    const Buffer block = device.allocate(Memory::kShared, kKiB);
    Id heap = blit::send<Id>(block.handle(), "heap");
    blit::send(heap, "setPurgableState:");
    Id alias = Api::get().new_buffer(heap, 256, kStorageShared | kHazardsTracked, 512);
    for (int times = 0; times < 2; ++times) objc::Runtime::get().release(alias);
    Api::get().set_purgeable_state(heap, Purgeability::kEmpty);
    blit::fill(device.create_stream()->record(), block, 1);
  }
  EXPECT_EQ(standin::audit(), (std::vector<std::string>{
                                  "unknown selector -[MTLHeap setPurgableState:]",
                                  "live buffers overlap", "use or over-release of a dead object",
                                  "use of purgeable memory", "leak of an MTLDevice"}));
  objc::Runtime::get().release(leaked);
}

}  // namespace
}  // namespace lowtide::metal
