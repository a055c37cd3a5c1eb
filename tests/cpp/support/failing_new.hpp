// The tests replace `operator new`, so that any of the pool's own records can fail to grow.
#pragma once

#include <gtest/gtest.h>

#include <new>

// ThreadSanitizer keeps its own, by whose callers it tells the Vulkan driver's memory from ours.
#ifdef __SANITIZE_THREAD__
#define SKIP_UNLESS_NEW_CAN_FAIL() GTEST_SKIP() << "operator new is the sanitizer's"
#else
#define SKIP_UNLESS_NEW_CAN_FAIL() static_cast<void>(0)
#endif

namespace lowtide::test {

/// While it lives, this thread's `operator new` succeeds `successes` times and then always throws.
class FailingNew {
 public:
  explicit FailingNew(int successes);
  ~FailingNew();

  FailingNew(const FailingNew&) = delete;
  FailingNew& operator=(const FailingNew&) = delete;

  [[nodiscard]] static bool has_thrown();
  /// For the insides of a stand-in, as the real thing would not use `operator new`.
  static void exempt(bool exempt);
};

/// Runs `work` with its first `new` failing, then its second, and so on until none does. It may
/// throw std::bad_alloc or carry on. `check` follows each run. Returns the number of runs.
template <typename Work, typename Check>
int with_each_new_failing(const Work& work, const Check& check) {
  for (int successes = 0;; ++successes) {
    bool thrown = false;
    try {
      const FailingNew failing(successes);
      work();
      thrown = FailingNew::has_thrown();
    } catch (const std::bad_alloc&) {
      thrown = FailingNew::has_thrown();
      EXPECT_TRUE(thrown) << "a refusal";
    }
    SCOPED_TRACE(testing::Message() << "after " << successes << " allocations");
    check();
    if (!thrown || testing::Test::HasFailure()) return successes + 1;
  }
}

}  // namespace lowtide::test
