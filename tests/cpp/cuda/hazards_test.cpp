// A card that stays busy, callbacks that make pools, and records that cannot grow.
#include "cuda/fixture.hpp"

namespace lowtide::test {
namespace {

using namespace std::chrono_literals;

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
  SKIP_UNLESS_NEW_CAN_FAIL();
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
