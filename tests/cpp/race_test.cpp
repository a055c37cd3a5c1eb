// Threads against each other under pressure. These say most under the thread sanitizer.
#include <gtest/gtest.h>

#include <mutex>
#include <random>
#include <thread>

#include "support/sim_pool.hpp"

namespace lowtide::test {
namespace {

/// Long enough for other threads to run.
constexpr std::chrono::microseconds kDriverTime{50};

/// Repeats some work on a thread of its own for as long as the result lives.
template <typename Work>
std::jthread meanwhile(Work work) {
  return std::jthread([work](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      work();
      std::this_thread::sleep_for(std::chrono::microseconds(20));
    }
  });
}

template <typename Work>
void on_threads(unsigned count, const Work& work) {
  std::vector<std::jthread> threads(count);
  for (unsigned index = 0; index < count; ++index) threads[index] = std::jthread(work, index);
}

LOWTIDE_ON_EACH_STORE(Races);

TEST_P(Races, CompletionAgainstReleaseAndCapture) {
  for (const auto& [kind, blocking] :
       {std::pair(Streams::kUnordered, false), std::pair(Streams::kUnordered, true),
        std::pair(Streams::kOrdered, false), std::pair(Streams::kOrdered, true)}) {
    AuditedDevice device(spec({.streams = kind, .blocking = blocking}));
    device.during_blocking_calls([](sim::Call) { std::this_thread::sleep_for(kDriverTime); });
    SimPool pool(device, {{"limit", "96MiB"}, {"idle_release", "0.001"}});
    constexpr sim::StreamSpec kSpec{.completion = sim::Completion::kByHand,
                                    .commits_anywhere = true};
    const std::array streams = {device.stream(kSpec), device.stream(kSpec), device.stream(kSpec)};
    const auto complete = [&] {
      for (const auto& stream : streams) stream->complete();
    };
    {
      const auto completer = meanwhile(complete);
      const auto releaser = meanwhile([&] {
        pool.collect();
        pool.empty_cache();
        pool.begin_capture();
        device.audit().set_capturing(true);
        std::this_thread::yield();
        device.audit().set_capturing(false);
        pool.end_capture();
      });
      on_threads(streams.size(), [&](unsigned index) {
        sim::SimStream& stream = *streams.at(index);
        std::mt19937 random(index);
        for (int served = 0; served < 300;) {
          try {
            const Buffer block(pool, (1 + random() % 16) * kMiB, {.stream = &stream});
            EXPECT_TRUE(kind == Streams::kOrdered || !device.audit().in_use(range_of(block)));
            EXPECT_TRUE(device.memory().is_backed(range_of(block)));
            stream.use(range_of(block));
            ++served;
          } catch (const OutOfMemory&) {  // A capture forbids the wait that would have served it.
            std::this_thread::yield();
          }
          stream.boundary();
        }
        stream.commit();
      });
    }
    complete();
    pool.empty_cache();
    EXPECT_EQ(pool.reserved(), 0U);
    EXPECT_LE(device.memory().peak_held(), 96 * kMiB);
  }
}

// Four blocks always fit, so memory in another thread's driver call is no reason for a refusal.
TEST_P(Races, NoRequestIsRefusedForMemoryThatIsInTheDriversHands) {
  AuditedDevice device(spec({.capacity = 8 * kGiB, .blocking = true, .max_chunk = 8 * kMiB}));
  device.during_blocking_calls([](sim::Call) { std::this_thread::sleep_for(kDriverTime); });
  SimPool pool(device, {{"limit", "160MiB"}});
  {
    const auto releaser = meanwhile([&] {
      pool.empty_cache();
      const Stats stats = pool.stats();
      EXPECT_LE(stats.stranded.current, stats.reserved.current);
    });
    on_threads(4, [&](unsigned index) {
      std::mt19937 random(index);
      for (int step = 0; step < 300; ++step) {
        const Buffer block(pool, (1 + random() % 32) * kMiB);
        std::this_thread::yield();
        EXPECT_TRUE(device.memory().is_backed(range_of(block)));
      }
    });
  }
  EXPECT_LE(device.memory().peak_held(), 160 * kMiB);
}

TEST(HostRaces, ManyThreadsUnderALimitWithGarbageToCollect) {
  Pool pool(Settings{{"limit", "48MiB"}});
  std::mutex mutex;
  std::vector<Buffer> garbage;
  const auto collect_garbage = [&](const Notice&) {
    const std::scoped_lock guard(mutex);
    garbage.clear();
  };
  {
    const auto collector = pool.subscribe(Event::kPressure, collect_garbage);
    const auto meddler = meanwhile([&] {
      const auto passing = pool.subscribe(Event::kFreed, [](const Notice&) {});
      pool.configure({{"low_watermark", "0.5"}});
      pool.collect();
    });
    std::atomic<int> refused = 0;
    on_threads(6, [&](unsigned index) {
      std::mt19937 random(index);
      const auto mark = static_cast<std::uint8_t>(index + 1);
      for (int step = 0; step < 200; ++step) {
        try {
          Buffer block(pool, 1 + random() % (2 * kMiB));
          stamp(range_of(block), mark, kMiB);
          std::this_thread::yield();
          EXPECT_TRUE(has_stamp(range_of(block), mark, kMiB));
          const std::scoped_lock guard(mutex);
          garbage.push_back(std::move(block));
        } catch (const OutOfMemory&) {
          ++refused;
        }
      }
    });
    EXPECT_EQ(refused, 0);
  }
  garbage.clear();
  pool.empty_cache();
  EXPECT_EQ(pool.stats().reserved.current, 0U);
  EXPECT_LE(pool.stats().reserved.peak, 48 * kMiB);
}

[[noreturn]] void exit_with_a_driver_that_came_after_the_host_pool() {
  Buffer(shared_pool(), kMiB).reset();
  static auto* const device = new sim::Device;
  std::atexit([] {  // The driver's own teardown.
    const std::uint64_t readings = device->meter().count(sim::Call::kBudget);
    std::this_thread::sleep_for(std::chrono::milliseconds(800));
    _exit(device->meter().count(sim::Call::kBudget) == readings ? 0 : 1);
  });
  static auto* const pool = new Pool(std::make_unique<PoolCore>(device->backend(), Settings{}));
  Buffer(*pool, kMiB).reset();
  std::exit(2);
}

TEST(Exit, TheBackgroundThreadStopsBeforeADriverIsTornDown) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(exit_with_a_driver_that_came_after_the_host_pool(), testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace lowtide::test
