// A card that stays busy, driver calls that block, and records that cannot grow.
#include <future>
#include <latch>

#include "cuda/fixture.hpp"

namespace lowtide::test {
namespace {

using namespace std::chrono_literals;

/// Runs `work` on a thread, and holds it in its first call of a driver function until this ends.
class HeldInDriver {
 public:
  HeldInDriver(const char* function, std::function<void()> work) : function_(function) {
    current = this;
    standin_watch([](const char* called) {
      if (called == nullptr || !is_worker || current->function_ != called) return;
      is_worker = false;
      current->entered_.count_down();
      current->go_.wait();
    });
    thread_ = std::jthread([work = std::move(work)] {
      is_worker = true;
      work();
    });
    entered_.wait();
  }
  ~HeldInDriver() { go_.count_down(); }

 private:
  static inline HeldInDriver* current = nullptr;
  static inline thread_local bool is_worker = false;

  std::string_view function_;
  std::latch entered_{1};
  std::latch go_{1};
  std::jthread thread_;
};

TEST_F(Cuda, ABlockedDriverCallHoldsUpNoOtherThreadAndNoFork) {
  for (const char* function : {"cuMemCreate", "cuCtxRecordEvent", "cuMemUnmap"}) {
    SCOPED_TRACE(function);
    void* kept = allocate(kMiB);
    const HeldInDriver held(function, [] {
      release(allocate(64 * kMiB));
      shared_pool("cuda:0").empty_cache();
    });
    const Stats now = stats();
    EXPECT_EQ(now.allocated.current, kMiB);
    EXPECT_LE(now.stranded.current, 2 * kMiB) << "memory on its way out is still cache";
    void* other = allocate(8 * kMiB);
    mark(other, 8 * kMiB, 3);
    EXPECT_EQ(byte_at(other), 3);
    release(other);
    EXPECT_TRUE(in_child([&] { release(kept); }));
    release(kept);
  }
}

TEST_F(Cuda, ARequestWaitsForMemoryThatAnotherThreadIsReleasing) {
  release(allocate(200 * kMiB));
  std::future<void*> block;
  {
    const HeldInDriver held("cuMemUnmap", [] { shared_pool("cuda:0").empty_cache(); });
    block = std::async(std::launch::async, [] { return allocate(200 * kMiB); });
    EXPECT_EQ(block.wait_for(50ms), std::future_status::timeout);
  }
  release(block.get());
}

TEST_F(Cuda, GrowthThatIsUnderWayCountsAgainstTheLimit) {
  Pool pool = own_pool();
  pool.configure({{"limit", "100MiB"}});
  Buffer first;
  std::future<std::string> second;
  {
    const HeldInDriver held("cuMemCreate", [&] { first = Buffer(pool, 60 * kMiB); });
    second = std::async(std::launch::async, [&] { return refusal(pool, 60 * kMiB); });
    EXPECT_EQ(second.wait_for(50ms), std::future_status::timeout);
  }
  EXPECT_TRUE(mentions(second.get(), {"limit"}));
  EXPECT_LE(pool.stats().reserved.peak, 100 * kMiB);
}

TEST_F(Cuda, ACaptureWaitsForAReleaseThatIsUnderWay) {
  release(allocate(8 * kMiB));
  std::future<lowtide_status> begun;
  {
    const HeldInDriver held("cuMemUnmap", [] { shared_pool("cuda:0").empty_cache(); });
    begun = std::async(std::launch::async, &lowtide_cuda_begin_capture);
    EXPECT_EQ(begun.wait_for(50ms), std::future_status::timeout);
  }
  EXPECT_EQ(begun.get(), LOWTIDE_OK);
  EXPECT_EQ(lowtide_cuda_end_capture(), LOWTIDE_OK);
}

TEST_F(Cuda, StrandedBytesNeverRunBackwards) {
  standin_set_capacity(0, 16 * kGiB);  // Roomy, so that chunks have several pages.
  Pool pool = own_pool();
  Buffer(pool, 64 * kMiB).reset();
  Buffer pin(pool, 2 * kMiB);
  const Stats pinned = pool.stats();
  EXPECT_GT(pinned.stranded.current, 0U);
  EXPECT_EQ(pool.empty_cache(), pinned.cached.current);
  pin.reset();
  const Stats after = pool.stats();
  EXPECT_EQ(after.stranded.current, 0U);
  EXPECT_GE(after.stranded.total, pinned.stranded.total);
  EXPECT_GE(after.stranded.peak, pinned.stranded.current);
}

TEST_F(Cuda, APoolIsMadeWhileAnotherThreadsCallbackChangesTheDefaults) {
  release(allocate(64 * kMiB));
  const SharedSubscription making("cuda", Event::kReleased, [](const Notice&) {
    std::jthread([] {
      release(allocate(kMiB, nullptr, 1));
      suggest_shared("cuda", {{"log", "off"}});
    }).join();
  });
  configure_shared("cuda:0", {{"limit", "2MiB"}});
  configure_shared("cuda:0", {{"limit", "none"}});
  EXPECT_EQ(stats().reserved.current, 2 * kMiB);
  EXPECT_NE(lowtide_cuda_existing_pool(1), nullptr);
}

TEST_F(Cuda, NothingLeaksOrStaysPendingWhenRecordsCannotGrow) {
  for (const bool virtual_memory : {true, false}) {
    const auto own = std::make_shared<cuda::EventStream>(context, late_stream());
    const auto other = std::make_shared<cuda::EventStream>(context, late_stream());
    std::unique_ptr<Pool> pool;
    const auto renew = [&] {
      pool.reset(new Pool(own_pool(virtual_memory)));  // NOLINT(modernize-make-unique): no move.
      pool->configure({{"limit", "64MiB"}});
    };
    renew();
    const int runs = with_each_new_failing(
        [&] {
          const Subscription callback = pool->subscribe(Event::kPressure, [](const Notice&) {});
          {
            const Buffer first(*pool, 20 * kMiB, {.stream = own.get()});
            const Buffer second(*pool, 20 * kMiB, {.stream = other.get()});
            pool->record_stream(first.data(), *other);
          }
          const Buffer needs_their_memory(*pool, 60 * kMiB);
          pool->collect();
        },
        [&] {
          EXPECT_EQ(pool->stats().blocks.current, 0U);
          EXPECT_EQ(pool->stats().reserved.current, standin_used(0));
          pool->empty_cache();
          EXPECT_EQ(standin_used(0), 0U);
          renew();
        });
    EXPECT_GT(runs, 30);
  }
}

}  // namespace
}  // namespace lowtide::test
