#include "cuda/fixture.hpp"
#include "support/saved.hpp"

namespace lowtide::test {
namespace {

/// The card has room for one tensor. Its streams run nothing until the test ends.
class CudaSpill : public Cuda {
 protected:
  static constexpr std::size_t kSize = 32 * kMiB;

  CudaSpill() {
    enable_spilling("");
    shared_pool("cuda:0").configure({{"limit", "48MiB"}});
    standin_set_late(1);
    standin_set_patience(0);
  }
  ~CudaSpill() override { shared_pool("cuda:0").configure({{"limit", "none"}}); }

  [[nodiscard]] Tensor filled(std::uint8_t value) const {
    Tensor tensor(kSize, /*on_card=*/true, stream);
    mark(tensor->data, kSize, value, stream);
    return tensor;
  }

  /// Returns the last byte of a tensor that has been spilled and used by a kernel on `user`.
  int round_trip(lowtide_cuda_stream user) const {
    const Saved saved(filled(7));
    static_cast<void>(filled(8));
    const Tensor back = saved.use_on(user);
    standin_use(user, back->data, kSize, /*writes=*/0);
    standin_finish();
    return byte_at(back->data, kSize - 1);
  }

  lowtide_cuda_stream stream = late_stream();
};

TEST_F(CudaSpill, OrdersItsCopiesWithoutWaitingForTheCard) {
  const std::uint64_t before = stats().spilled;
  EXPECT_EQ(round_trip(stream), 7);
  EXPECT_EQ(stats().spilled - before, kSize);
  EXPECT_EQ(standin_calls("*Synchronize"), 0U);
  EXPECT_EQ(round_trip(late_stream()), 7);
}

TEST_F(CudaSpill, NeedsEveryOneOfItsWaits) {
  const auto waits_of = [&](lowtide_cuda_stream user) {
    const std::uint64_t before = standin_calls("cuStreamWaitEvent");
    round_trip(user);
    return static_cast<int>(standin_calls("cuStreamWaitEvent") - before);
  };
  const auto races_without = [&](int wait, lowtide_cuda_stream user) {
    EXPECT_STREQ(standin_take_misuse(), "");
    standin_fail("cuStreamWaitEvent", /*success, with no effect*/ 0, wait, 1);
    round_trip(user);
    return std::string_view(standin_take_misuse()).find("race") != std::string_view::npos;
  };
  ASSERT_EQ(waits_of(stream), 4);
  for (int wait = 0; wait < 4; ++wait) EXPECT_TRUE(races_without(wait, stream)) << wait;
  lowtide_cuda_stream other = late_stream();
  ASSERT_EQ(waits_of(other), 5);
  EXPECT_TRUE(races_without(3, other));
}

TEST_F(CudaSpill, KeepsTheCopyOfADroppedTensorUntilItIsWritten) {
  {
    const Saved saved(filled(7));
    static_cast<void>(filled(8));
  }
  EXPECT_EQ(shared_pool("pinned").stats().pending.current, kSize);
  standin_finish();
}

TEST_F(CudaSpill, LeavesABlockThatAnotherStreamOrAGraphUses) {
  for (const bool in_graph : {false, true}) {
    const Saved saved(filled(7));
    if (in_graph) lowtide_cuda_begin_capture();
    void* block = saved.use()->block;
    in_graph ? lowtide_cuda_end_capture() : lowtide_cuda_record_stream(block, 0, late_stream());
    standin_finish();
    standin_set_patience(20);
    EXPECT_THROW(static_cast<void>(filled(8)), OutOfMemory);
  }
}

TEST_F(CudaSpill, MovesNothingDuringACaptureAndNamesFullPinnedMemory) {
  const Saved saved(filled(7));
  lowtide_cuda_begin_capture();
  EXPECT_THROW(static_cast<void>(filled(8)), OutOfMemory);
  lowtide_cuda_end_capture();
  standin_set_pinned_capacity(kMiB);
  EXPECT_THROW(static_cast<void>(filled(8)), OutOfMemory);
  EXPECT_NE(std::string_view(lowtide_last_error()).find("pinned memory is full"),
            std::string::npos);
  standin_finish();
}

}  // namespace
}  // namespace lowtide::test
