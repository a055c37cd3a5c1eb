// Blocks that this process imports from itself.
#include "cuda/fixture.hpp"

namespace lowtide::test {
namespace {

TEST_F(Cuda, AChunkIsImportedOnceAndUnmappedWithItsLastBlock) {
  constexpr std::size_t kSize = 700 * kKiB;
  std::vector<void*> blocks(40);
  release(allocate(kSize));
  const std::uint64_t earlier = standin_calls("cuMemCreate") - 1;
  for (std::size_t index = 0; index < blocks.size(); ++index) {
    mark(blocks[index] = allocate(kSize), kSize, static_cast<std::uint8_t>(index));
  }
  const std::uint64_t chunks = standin_calls("cuMemCreate") - earlier;
  const std::string before = standin_leaks();
  std::vector<void*> views(blocks.size());
  std::ranges::transform(blocks, views.begin(), import_of);
  EXPECT_EQ(standin_calls("cuMemImport*"), chunks);
  for (std::size_t index = 0; index < blocks.size(); ++index) {
    EXPECT_EQ(byte_at(views[index], kSize - 1), static_cast<int>(index));
    EXPECT_EQ(lowtide_cuda_close_idle_import(views[index]), LOWTIDE_OK);
  }
  EXPECT_LE(standin_calls("cuCtxSynchronize"), chunks);
  EXPECT_EQ(standin_leaks(), before);
  std::ranges::for_each(blocks, release);
}

TEST_F(Cuda, AChunkThatWasReplacedIsNotMistakenForItsSuccessor) {
  void* block = allocate(4 * kMiB);
  mark(block, 4 * kMiB, 1);
  void* old_view = import_of(block);
  release(block);
  shared_pool("cuda:0").empty_cache();
  ASSERT_EQ(allocate(4 * kMiB), block);
  mark(block, 4 * kMiB, 2);
  void* view = import_of(block);
  EXPECT_EQ(byte_at(old_view), 1);
  EXPECT_EQ(byte_at(view), 2);
  for (void* each : {old_view, view}) EXPECT_EQ(lowtide_cuda_close_import(each), LOWTIDE_OK);
  release(block);
}

TEST_F(Cuda, APeerReachesPresentAndFutureImportsAndIsWaitedFor) {
  const std::array blocks = {allocate(kMiB / 2), allocate(40 * kMiB)};
  void* before = import_of(blocks[0]);
  EXPECT_EQ(lowtide_cuda_enable_peer_access(1, 0), LOWTIDE_OK);
  const cuda::ContextGuard on_peer(shared->card(1).context);
  for (void* view : {before, import_of(blocks[1])}) {
    mark(view, kMiB / 2, 3, late_stream());
    EXPECT_EQ(lowtide_cuda_close_import(view), LOWTIDE_OK);
  }
  for (void* block : blocks) {
    EXPECT_EQ(byte_at(block), 3);
    release(block);
  }
}

}  // namespace
}  // namespace lowtide::test
