// What other threads can do while one is inside a driver call, with the pool's lock dropped.
#include <future>
#include <latch>

#include "cuda/fixture.hpp"

namespace lowtide::test {
namespace {

using namespace std::chrono_literals;

template <class Work>
auto on_thread(Work work) {
  return std::async(std::launch::async, std::move(work));
}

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

TEST_F(Cuda, FreeMemoryThatAGrowingBlockWillCoverIsNotTakenMeanwhile) {
  release(allocate(8 * kMiB));
  const Stats before = stats();
  void* grown = nullptr;
  void* other = nullptr;
  {
    const HeldInDriver held("cuMemCreate", [&] { grown = allocate(20 * kMiB); });
    other = allocate(8 * kMiB);
  }
  EXPECT_EQ(stats().reserved.current, 28 * kMiB);
  EXPECT_EQ(stats().misses - before.misses, 2U);
  release(grown);
  release(other);
}

TEST_F(Cuda, ALoweredLimitCountsGrowthThatIsUnderWay) {
  Pool pool = own_pool();
  Buffer cached(pool, 40 * kMiB);
  const Buffer live(pool, 60 * kMiB);
  Buffer growing;
  std::future<void> lowered;
  {
    const HeldInDriver held("cuMemCreate", [&] { growing = Buffer(pool, 100 * kMiB); });
    cached.reset();
    lowered = on_thread([&] { pool.configure({{"limit", "170MiB"}}); });
    lowered.wait_for(50ms);
  }
  lowered.get();
  EXPECT_LE(pool.stats().reserved.current, 170 * kMiB);
}

TEST_F(Cuda, EmptyCacheWaitsForAReleaseThatIsUnderWay) {
  release(allocate(100 * kMiB));
  std::future<std::uint64_t> used;
  {
    const HeldInDriver held("cuMemUnmap", [] { shared_pool("cuda:0").empty_cache(); });
    used = on_thread([] {
      shared_pool("cuda:0").empty_cache();
      return std::uint64_t{standin_used(0)};
    });
    used.wait_for(50ms);
  }
  EXPECT_EQ(used.get(), 0U);
}

TEST_F(Cuda, TheCacheServesRequestsWhileAReleaseWaitsForTheCard) {
  const lowtide_cuda_stream stream = late_stream();
  void* busy = allocate(kMiB / 2, stream);
  release(allocate(240 * kMiB));
  mark(busy, 1, 1, stream);
  void* block = nullptr;
  {
    const HeldInDriver held("cuCtxRecordEvent", [] { shared_pool("cuda:0").empty_cache(); });
    block = allocate(100 * kMiB);
    mark(block, 100 * kMiB, 7);
  }
  EXPECT_EQ(byte_at(block, 100 * kMiB - 1), 7);
  release(block);
  release(busy);
}

TEST_F(Cuda, ABlockFreedDuringTheLastReleaseIsStillUsed) {
  Pool pool = own_pool(/*virtual_memory=*/false);
  Buffer large(pool, 140 * kMiB);
  Buffer(pool, 40 * kMiB).reset();
  Buffer larger;
  {
    const HeldInDriver held("cuMemFree_v2", [&] { larger = Buffer(pool, 200 * kMiB); });
    large.reset();
  }
  EXPECT_EQ(pool.stats().allocated.current, 200 * kMiB);
}

TEST_F(Cuda, SmallFreesOfOtherThreadsRepeatACallbackOnlyAFewTimes) {
  Pool pool = own_pool();
  pool.configure({{"limit", "64MiB"}});
  Buffer small(pool, 4 * kMiB);
  const Buffer live(pool, 40 * kMiB);
  int calls = 0;
  const Subscription callback = pool.subscribe(Event::kPressure, [&](const Notice&) {
    ++calls;
    on_thread([&] {
      small.reset();
      small = Buffer(pool, 4 * kMiB);
    }).get();
  });
  EXPECT_TRUE(mentions(refusal(pool, 40 * kMiB), {"limit"}));
  EXPECT_GE(calls, 1);
  EXPECT_LE(calls, 5);
}

/// Whether `work` ends while the other thread is held.
bool ends_beside(std::unique_ptr<HeldInDriver> held, const std::function<void()>& work) {
  auto done = on_thread(work);
  const bool in_time = done.wait_for(10s) == std::future_status::ready;
  held.reset();
  done.get();
  return in_time;
}

TEST_F(Cuda, AnImportOrItsEndThatWaitsForTheCardHoldsUpNoOther) {
  void* block = allocate(4 * kMiB);
  mark(block, 4 * kMiB, 5);
  const auto read = [&] {
    const cuda::ContextGuard own(context);
    void* view = import_of(block);
    EXPECT_EQ(byte_at(view), 5);
    EXPECT_EQ(lowtide_cuda_close_import(view), LOWTIDE_OK);
  };
  read();
  const std::string before = standin_leaks();
  for (const char* function : {"cuMemSetAccess", "cuCtxSynchronize", "cuMemUnmap"}) {
    EXPECT_TRUE(ends_beside(std::make_unique<HeldInDriver>(function, read), read)) << function;
    EXPECT_EQ(standin_leaks(), before) << function;
  }
  release(block);
}

TEST_F(Cuda, WorkOnAnImportThatCameAndWentDuringAWaitIsWaitedFor) {
  void* block = allocate(4 * kMiB);
  void* first = import_of(block);
  {
    const HeldInDriver held("cuCtxSynchronize", [&] { lowtide_cuda_close_import(first); });
    EXPECT_EQ(lowtide_cuda_close_idle_import(import_of(block)), LOWTIDE_OK);
  }
  EXPECT_EQ(standin_calls("cuCtxSynchronize"), 2U);
  release(block);
}

TEST_F(Cuda, AnExporterThatStallsBetweenChunksHoldsUpNoOtherImport) {
  static std::atomic<int> exports;
  static std::atomic<bool> stalled;
  void* block = allocate(4 * kMiB);
  void* other = allocate(kMiB / 2);
  void* open = import_of(other);
  exports = 0;
  stalled = true;
  standin_watch([](const char* called) {
    if (called == nullptr || !std::string_view(called).starts_with("cuMemExport")) return;
    if (++exports == 2) stalled.wait(true);
  });
  const std::uint64_t imported = standin_calls("cuMemImport*");
  auto slow = on_thread([&] { return import_of(block); });
  while (standin_calls("cuMemImport*") == imported) std::this_thread::sleep_for(1ms);
  auto closed = on_thread([&] { return lowtide_cuda_close_import(open); });
  EXPECT_EQ(closed.wait_for(10s), std::future_status::ready);
  stalled = false;
  stalled.notify_all();
  EXPECT_EQ(closed.get(), LOWTIDE_OK);
  EXPECT_EQ(lowtide_cuda_close_import(slow.get()), LOWTIDE_OK);
  EXPECT_EQ(exports, 2);
  for (void* each : {block, other}) release(each);
}

}  // namespace
}  // namespace lowtide::test
