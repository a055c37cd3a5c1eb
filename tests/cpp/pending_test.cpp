// Streams, private pools and capture, on the simulated device.
#include <gtest/gtest.h>

#include <thread>

#include "support/process.hpp"
#include "support/sim_pool.hpp"

namespace lowtide::test {
namespace {

using namespace std::chrono_literals;
using sim::Call;
using sim::Completion;

constexpr std::size_t kBlock = 32 * kMiB;
constexpr sim::StreamSpec kByHand{.completion = Completion::kByHand};

void finish(sim::SimStream& stream) {
  stream.commit();
  stream.complete();
}

LOWTIDE_ON_EACH_STORE(Pending);

TEST_P(Pending, ALateStreamStaysBoundedAndNothingIsReusedEarly) {
  AuditedDevice device(spec({.capacity = 4 * kGiB, .streams = Streams::kUnordered}));
  for (const auto& [limit, most] : {std::pair{"none", kGiB}, {"160MiB", 160 * kMiB}}) {
    SimPool pool(device, {{"limit", limit}});
    const auto stream = device.stream({.lag = 50});
    for (int step = 0; step < 300; ++step) {
      const Buffer block(pool, 16 * kMiB, {.stream = stream.get()});
      ASSERT_FALSE(device.audit().in_use(range_of(block)));
      stream->use(range_of(block));
      stream->commit();
    }
    EXPECT_LE(pool.stats().reserved.peak, most);
  }
}

TEST_P(Pending, AFullDeviceWaitsForTheOnlyBlockThatFits) {
  AuditedDevice device(spec({.capacity = kBlock, .streams = Streams::kUnordered}));
  SimPool pool(device);
  const auto stream = device.stream(kByHand);
  const Range first = use_once(pool, *stream, kBlock);
  stream->commit();
  EXPECT_EQ(pool.pending(), kBlock);
  EXPECT_EQ(pool.empty_cache(), 0U);
  EXPECT_EQ(range_of(Buffer(pool, kBlock)), first);
  EXPECT_EQ(device.meter().count(Call::kWait), 1U);
}

TEST_P(Pending, AHungStreamEndsInAnErrorAtTheDeadline) {
  AuditedDevice device(spec({.streams = Streams::kUnordered}));
  SimPool pool(device, {{"limit", "32MiB"}, {"wait_timeout", "2"}});
  const auto stream = device.stream({.completion = Completion::kNever});
  use_once(pool, *stream, kBlock);
  stream->commit();
  const Time start = device.meter().now();
  EXPECT_TRUE(mentions(refusal(pool, kBlock), {"32.00 MiB pending", "wait_timeout"}));
  EXPECT_EQ(device.meter().now() - start, 2s);
  stream->complete();
  EXPECT_EQ(refusal(pool, kBlock), "");
}

TEST_P(Pending, OnlyTheOwnerCommitsUnlessTheStreamAllowsAnyone) {
  AuditedDevice device(spec({.streams = Streams::kUnordered}));
  SimPool pool(device, {{"limit", "32MiB"}});
  const auto owned = device.stream(kByHand);
  use_once(pool, *owned, kBlock);
  EXPECT_NE(refusal(pool, kBlock, {.stream = owned.get()}), "");
  EXPECT_EQ(owned->submitted(), 0U);
  EXPECT_EQ(refusal(pool, kBlock, {.stream = owned.get(), .at_boundary = true}), "");
  EXPECT_EQ(owned->submitted(), 1U);

  const auto open = device.stream({.commits_anywhere = true});
  use_once(pool, *open, kBlock);
  EXPECT_EQ(refusal(pool, kBlock), "");
}

TEST_P(Pending, WorkKeepsBatchingUntilMemoryIsTight) {
  AuditedDevice device(spec({.capacity = 4 * kGiB, .streams = Streams::kUnordered}));
  const auto commits_under = [&](const char* limit) {
    SimPool pool(device, {{"limit", limit}});
    const auto stream = device.stream();
    for (int step = 0; step < 100; ++step) {
      use_once(pool, *stream, 16 * kMiB);
      stream->boundary();
    }
    const Tick commits = stream->submitted();
    finish(*stream);
    return commits;
  };
  EXPECT_EQ(commits_under("none"), 0U);
  const Tick tight = commits_under("160MiB");
  EXPECT_GE(tight, 9U);
  EXPECT_LE(tight, 13U);
}

TEST_P(Pending, ARequestWaitsForTheBlocksOfAnotherMemoryKind) {
  AuditedDevice device(spec({.capacity = 128 * kMiB, .streams = Streams::kUnordered}));
  SimPool staging(device);
  SimPool pool(device);
  const auto stream = device.stream(kByHand);
  use_once(staging, *stream, 100 * kMiB);
  EXPECT_NE(refusal(pool, 100 * kMiB, {.stream = stream.get()}), "");
  EXPECT_EQ(refusal(pool, 100 * kMiB, {.stream = stream.get(), .at_boundary = true}), "");
  EXPECT_EQ(staging.reserved(), 0U);
}

TEST_P(Pending, ARequestWaitsForAnotherMemoryKindOnlyForItsOwnTimeout) {
  AuditedDevice device(spec({.capacity = 128 * kMiB, .streams = Streams::kUnordered}));
  SimPool pinned(device, {{"wait_timeout", "1800"}});
  SimPool pool(device, {{"wait_timeout", "2"}});
  constexpr sim::StreamSpec kHung{.completion = Completion::kNever, .commits_anywhere = true};
  const std::array hung = {device.stream(kHung), device.stream(kHung)};
  for (const auto& stream : hung) use_once(pinned, *stream, 50 * kMiB);
  const Time start = device.meter().now();
  EXPECT_NE(refusal(pool, 100 * kMiB), "");
  EXPECT_GE(device.meter().now() - start, 2s);
  EXPECT_LT(device.meter().now() - start, 3s);
  for (const auto& stream : hung) finish(*stream);
}

TEST_P(Pending, AHungMemoryKindDoesNotKeepARequestFromAnother) {
  AuditedDevice device(spec({.capacity = 128 * kMiB, .streams = Streams::kUnordered}));
  SimPool first(device);
  SimPool second(device);
  SimPool pool(device);
  const auto hung = device.stream({.completion = Completion::kNever});
  const auto own = device.stream(kByHand);
  use_once(first, *hung, 16 * kMiB);
  hung->commit();
  use_once(second, *own, 80 * kMiB);
  EXPECT_EQ(refusal(pool, 80 * kMiB, {.stream = own.get(), .at_boundary = true}), "");
  finish(*hung);
}

/// While it is waited for, another thread tries to begin a capture.
struct RacingACapture : Stream {
  explicit RacingACapture(Pool& captured) : pool(captured) {}

  [[nodiscard]] Tick recording() const noexcept override { return 1; }
  [[nodiscard]] Tick submitted() const noexcept override { return 1; }
  [[nodiscard]] Tick completed() const noexcept override { return done ? 1 : 0; }
  void commit() override {}
  bool wait(Tick /*tick*/, std::chrono::nanoseconds /*timeout*/) override {
    capturer = std::jthread([this] {
      pool.begin_capture();
      began_during_wait = !done;
      pool.end_capture();
    });
    std::this_thread::sleep_for(100ms);
    return done = true;
  }

  Pool& pool;
  std::atomic<bool> done = false;
  bool began_during_wait = false;
  std::jthread capturer;
};

TEST_P(Pending, NoCaptureBeginsWhileAnotherMemoryKindWaitsForThePoolsStream) {
  AuditedDevice device(spec({.capacity = 128 * kMiB, .streams = Streams::kUnordered}));
  SimPool staging(device);
  SimPool pool(device);
  const auto stream = std::make_shared<RacingACapture>(staging);
  Buffer(staging, 100 * kMiB, {.stream = stream.get()}).reset();
  refusal(pool, 100 * kMiB);  // Either outcome is right, as the capture holds the memory.
  ASSERT_TRUE(stream->done);
  stream->capturer.join();
  EXPECT_FALSE(stream->began_during_wait);
}

TEST_P(Pending, AStreamThatIsBehindStillBatches) {
  AuditedDevice device(spec({.streams = Streams::kUnordered}));
  SimPool pool(device, {{"limit", "160MiB"}});
  const auto stream = device.stream({.lag = 50});
  for (int step = 0; step < 400; ++step) {
    use_once(pool, *stream, 4 * kMiB, {.at_boundary = true});
    stream->boundary();
  }
  EXPECT_LE(stream->submitted(), 50U);
  finish(*stream);
}

TEST_P(Pending, ARecordedBlockWaitsForEveryStream) {
  for (const Streams kind : {Streams::kUnordered, Streams::kOrdered}) {
    AuditedDevice device(spec({.streams = kind}));
    SimPool pool(device);
    const std::array streams = {device.stream(kByHand), device.stream(kByHand)};
    Buffer block(pool, kBlock, {.stream = streams[0].get()});
    for (const auto& stream : {streams[0], streams[1], streams[1]}) {
      pool.record_stream(block.data(), *stream);
      stream->use(range_of(block));
    }
    block.reset();
    for (const auto& stream : streams) {
      EXPECT_EQ(pool.pending(), kBlock);
      finish(*stream);
    }
    EXPECT_EQ(pool.empty_cache(), kBlock);
  }
}

TEST_P(Pending, AnOrderedStreamAloneReusesItsBlocksAtOnce) {
  AuditedDevice device(spec({.streams = Streams::kOrdered}));
  SimPool pool(device, {{"limit", "32MiB"}});
  const auto stream = device.stream(kByHand);
  const Range first = use_once(pool, *stream, kBlock);
  EXPECT_EQ(use_once(pool, *stream, kBlock), first);
  EXPECT_EQ(pool.empty_cache(), 0U);
  stream->commit();
  EXPECT_EQ(device.meter().count(Call::kWait), 0U);
  const auto other = device.stream(kByHand);
  EXPECT_EQ(refusal(pool, kBlock, {.stream = other.get()}), "");
  EXPECT_EQ(stream->completed(), 1U);
}

TEST_P(Pending, AStreamLivesUntilItsBlocksAreFreeAndDiesOutsideTheLock) {
  for (const Streams kind : {Streams::kUnordered, Streams::kOrdered}) {
    AuditedDevice device(spec({.streams = kind}));
    SimPool pool(device);
    bool destroyed = false;
    const auto destroy = [&](sim::SimStream* stream) {
      destroyed = pool.pending() == 0;
      delete stream;
    };
    std::shared_ptr<sim::SimStream> owner(
        new sim::SimStream(kByHand, device.meter(), device.faults(), device.audit()), destroy);
    sim::SimStream& stream = *owner;
    use_once(pool, stream, kBlock);
    owner.reset();
    pool.collect();
    ASSERT_FALSE(destroyed);
    finish(stream);
    pool.collect();
    EXPECT_TRUE(destroyed);
  }
}

TEST_P(Pending, ADyingPoolWaitsForWorkOnFreedAndLiveBlocks) {
  AuditedDevice device(spec({.streams = Streams::kUnordered}));
  const std::array streams = {device.stream(kByHand), device.stream(kByHand)};
  {
    SimPool pool(device);
    use_once(pool, *streams[0], kBlock);
    streams[1]->use({to_address(pool.allocate(kBlock, {.stream = streams[1].get()})), kBlock});
    for (const auto& stream : streams) stream->commit();
  }
  for (const auto& stream : streams) EXPECT_EQ(stream->completed(), 1U);
}

TEST_P(Pending, TheChildOfAForkNeverCallsTheDeadDriver) {
  AuditedDevice device(spec({.streams = Streams::kUnordered}));
  auto pool = std::make_unique<SimPool>(device);
  Buffer inherited(*pool, kBlock);
  const std::uint64_t calls = pool->stats().system_calls;
  EXPECT_TRUE(in_child([&] {
    EXPECT_THROW(Buffer(*pool, kBlock), InvalidArgument);
    inherited.reset();
    EXPECT_EQ(pool->empty_cache(), 0U);
    EXPECT_EQ(pool->stats().system_calls, calls);
    pool.reset();
    EXPECT_EQ(device.meter().count(Call::kDestroy) + device.meter().count(Call::kUnreserve), 0U);
  }));
}

TEST_P(Pending, APrivatePoolHoldsItsMemoryUntilReleased) {
  AuditedDevice device(spec());
  SimPool pool(device, {{"limit", "64MiB"}, {"idle_release", "1"}});
  const Request inside{.private_pool = pool.create_private_pool()};
  Buffer survivor(pool, kBlock, inside);
  const Range first = range_of(Buffer(pool, kBlock, inside));
  EXPECT_EQ(pool.stats().held.current, kBlock);
  EXPECT_EQ(pool.empty_cache() + pool.idle_for(5s), 0U);
  EXPECT_TRUE(mentions(refusal(pool, kBlock), {"32.00 MiB held", "Private pools"}));
  EXPECT_EQ(range_of(Buffer(pool, kBlock, inside)), first);

  pool.release_private_pool(inside.private_pool);
  EXPECT_EQ(refusal(pool, kBlock), "");
  EXPECT_TRUE(device.memory().is_backed(range_of(survivor)));
  EXPECT_THROW(Buffer(pool, kBlock, inside), InvalidArgument);
  EXPECT_THROW(pool.release_private_pool(inside.private_pool), InvalidArgument);
}

TEST_P(Pending, APrivatePoolOfAnotherPoolIsRefused) {
  AuditedDevice device(spec());
  SimPool first(device);
  SimPool second(device);
  const PrivatePool foreign = first.create_private_pool();
  const PrivatePool own = second.create_private_pool();
  EXPECT_THROW(second.release_private_pool(foreign), InvalidArgument);
  EXPECT_EQ(refusal(second, kBlock, {.private_pool = own}), "");
}

TEST_P(Pending, DuringCaptureNothingWaitsQueriesOrUnmaps) {
  AuditedDevice device(spec({.streams = Streams::kUnordered}));
  SimPool pool(device, {{"limit", "128MiB"}, {"idle_release", "1"}});
  const auto stream = device.stream(kByHand);
  use_once(pool, *stream, kBlock);
  Buffer(pool, kBlock).reset();
  stream->commit();
  int collections = 0;
  const auto costly = pool.subscribe(Event::kLastResort, [&](const Notice&) { ++collections; });

  pool.begin_capture();
  pool.begin_capture();
  device.audit().set_capturing(true);
  const Request inside{.private_pool = pool.create_private_pool()};
  Buffer grown(pool, 2 * kBlock, inside);
  pool.end_capture();
  EXPECT_TRUE(mentions(refusal(pool, 2 * kBlock), {"while a graph is captured"}));
  pool.configure({{"limit", "127MiB"}});
  EXPECT_EQ(pool.empty_cache() + pool.idle_for(5s), 0U);
  EXPECT_EQ(collections, 0);
  pool.configure({{"limit", "128MiB"}});
  device.audit().set_capturing(false);
  pool.end_capture();

  EXPECT_EQ(refusal(pool, 2 * kBlock), "");
  EXPECT_THROW(pool.end_capture(), InvalidArgument);
}

}  // namespace
}  // namespace lowtide::test
