// Pools whose memory other cards may use.
#include <bit>

#include "cuda/fixture.hpp"

namespace lowtide::test {
namespace {

using Need = cuda::Grants::Need;

/// A pool of card 0 that no other test has opened to a peer.
class CudaPeers : public Cuda {
 protected:
  Pool make_pool() {
    auto made = std::make_unique<cuda::CudaBackend>(context);
    backend = made.get();
    return Pool(std::make_unique<PoolCore>(std::move(made), Settings{},
                                           [] { return std::chrono::steady_clock::now(); }));
  }

  cuda::CudaBackend* backend = nullptr;
  const cuda::Context peer{context.api(), 1};
};

TEST_F(CudaPeers, NothingIsUnmappedUnderAPeersWork) {
  for (const bool by_name : {true, false}) {
    Pool pool = make_pool();
    Buffer(pool, kMiB).reset();
    pool.empty_cache();  // The peer joins a timeline that is under way.
    by_name ? backend->open_to(peer) : backend->grant_to_all_peers();
    Buffer block(pool, 8 * kMiB);
    {
      const cuda::ContextGuard on_peer(peer);
      mark(block.data(), 8 * kMiB, 3, late_stream());
    }
    block.reset();
    EXPECT_EQ(pool.empty_cache(), 8 * kMiB);
    EXPECT_STREQ(standin_take_misuse(), "");
  }
}

TEST_F(CudaPeers, ACardThatWasGrantedNothingIsNotWaitedFor) {
  Pool pool = make_pool();
  Buffer(pool, 8 * kMiB).reset();
  EXPECT_EQ(pool.empty_cache(), 8 * kMiB);
  EXPECT_EQ(standin_calls("cuCtxRecordEvent"), 1U);
}

TEST_F(CudaPeers, APeerThatRefusesPresentMemoryIsLeftOutUnlessItWasNamed) {
  Pool pool = make_pool();
  const Buffer present(pool, kMiB);
  standin_fail("cuMemSetAccess", kOutOfMemory, 0, 2);
  EXPECT_TRUE(mentions(stderr_of([&] { backend->grant_to_all_peers(); }), {"cuda:1"}));
  EXPECT_THROW(backend->open_to(peer), cuda::Error);
  backend->open_to(peer);
  const cuda::ContextGuard on_peer(peer);
  mark(present.data(), kMiB, 1);
}

TEST_F(CudaPeers, APeerThatRefusesNewMemoryIsLeftOutUnlessItWasNamed) {
  for (const bool by_name : {true, false}) {
    standin_set_peers(1);
    Pool pool = make_pool();
    backend->grant_to_all_peers();
    if (by_name) backend->open_to(peer);
    standin_set_peers(0);
    const std::string said = stderr_of([&] {
      for (const std::size_t size : {8 * kMiB, 16 * kMiB}) {
        EXPECT_EQ(refusal(pool, size).empty(), !by_name);
      }
    });
    EXPECT_TRUE(mentions(said, {by_name ? "cuMemSetAccess failed" : "work on cuda:1 must not"}));
    EXPECT_EQ(said.find("lowtide:"), said.rfind("lowtide:")) << said;
    EXPECT_TRUE(mentions(standin_take_misuse(), {"cannot reach its peer"}));
  }
}

TEST_F(CudaPeers, APeerThatRefusesAnImportIsLeftOut) {
  void* block = allocate(4 * kMiB);
  mark(block, 4 * kMiB, 6);
  lowtide_cuda_ticket bytes{};
  ASSERT_EQ(lowtide_cuda_export(block, &bytes), LOWTIDE_OK);
  cuda::Importer importer(context);
  importer.grant_to(1, Need::kBestEffort);
  standin_set_peers(0);
  const std::string said = stderr_of([&] {
    const cuda::Import import(importer, std::bit_cast<cuda::Ticket>(bytes));
    EXPECT_EQ(byte_at(to_pointer(import.block().begin)), 6);
  });
  EXPECT_TRUE(mentions(said, {"cuda:1"}));
  EXPECT_TRUE(mentions(standin_take_misuse(), {"cannot reach its peer"}));
  release(block);
}

}  // namespace
}  // namespace lowtide::test
