#include "live/line_tracker.hpp"

#include <gtest/gtest.h>

#include <deque>

#include "lowtide/lowtide.hpp"
#include "pool/pool_core.hpp"

namespace lowtide::live {
namespace {

using namespace std::chrono_literals;

/// A program of one file, which calls a framework from the line that it is told.
struct Program : CallSites {
  explicit Program(const std::uint32_t& at) : line(at) {}
  std::uint64_t fingerprint() noexcept override { return line; }
  std::vector<Frame> frames() override {
    return {{"/env/site-packages/torch/nn/linear.py", 1, "forward"}, {"train.py", line, "main"}};
  }
  const std::uint32_t& line;
};

struct Lines : testing::Test {
  Buffer made_at(std::uint32_t number, std::size_t size) {
    line = number;
    return {pool, size};
  }

  /// Of 300 steps in 30 s.
  Findings search(const std::function<void()>& step) {
    LineTracker tracker(30s, std::make_unique<Program>(line), [this] { return now; });
    PoolCore::of(pool).add_tracer(tracker.tracer("cpu"));
    for (int count = 0; count < 300; ++count, now += 100ms) step();
    PoolCore::of(pool).remove_tracer(tracker.tracer("cpu"));
    return tracker.findings();
  }

  Pool pool;
  Time now;
  std::uint32_t line = 0;
  std::deque<Buffer> kept;
};

TEST_F(Lines, ComeFastestFirstAndWithoutThoseOfTemporaries) {
  const Findings found = search([&] {
    const Buffer temporary = made_at(1, 8 * kMiB);
    kept.push_back(made_at(2, 4 * kKiB));
    kept.push_back(made_at(3, 16 * kKiB));
  });
  EXPECT_EQ(found.allocations, 900U);
  EXPECT_GE(found.own_bytes, 600U * 32);  // The searcher must not blame the program for these.
  ASSERT_EQ(found.lines.size(), 2U);
  const GrownLine& first = found.lines[0];
  EXPECT_EQ(first.trend, Trend::kGrowing);
  EXPECT_EQ(first.frame.line, 3U);
  EXPECT_EQ(first.stack.size(), 2U);
  EXPECT_NEAR(first.rate, 160.0 * kKiB, 4.0 * kKiB);
  EXPECT_NEAR(static_cast<double>(first.blocks), 300, 5);
  EXPECT_EQ(found.lines[1].frame.line, 2U);
}

TEST_F(Lines, OfAFullQueueAreNoLeakAndHideNone) {
  std::deque<Buffer> queue;
  for (int count = 0; count < 400; ++count) queue.push_back(made_at(1, 32 * kKiB));
  const Findings found = search([&] {
    queue.push_back(made_at(1, 32 * kKiB));
    queue.pop_front();
    kept.push_back(made_at(2, 8 * kKiB));
  });
  ASSERT_EQ(found.lines.size(), 1U);
  EXPECT_EQ(found.lines[0].frame.line, 2U);
  EXPECT_NEAR(found.lines[0].rate, 80.0 * kKiB, 4.0 * kKiB);
}

TEST_F(Lines, IncludeABlockThatKeepsBeingResized) {
  void* block = nullptr;
  std::size_t size = 0;
  line = 7;
  const Findings found = search([&] { block = pool.reallocate(block, size += 16 * kKiB); });
  pool.deallocate(block);
  ASSERT_EQ(found.lines.size(), 1U);
  EXPECT_EQ(found.lines[0].trend, Trend::kGrowing);
}

TEST_F(Lines, AreFollowedOnlyUpToALimit) {
  std::uint32_t number = 0;
  const Findings found = search([&] {
    for (int count = 0; count < 40; ++count) made_at(++number, 64);
  });
  EXPECT_TRUE(found.cut_short);
  EXPECT_EQ(found.allocations, LineTracker::kMostStacks + 1);
}

TEST(Findings, KeepAnyTextAndFitTheirRoom) {
  const Frame odd{"a \"b\"\\\n c.py", 12, "<lambda> \xff"};
  Findings findings{.allocations = 5};
  findings.lines.assign(500, {{Trend::kGrowing, 1, 2, 3.5}, "cuda:0", odd, {200, odd}});
  const std::string text = encode(findings, 4096);
  EXPECT_LE(text.size(), 4096U);
  const Findings read = decode(text);
  ASSERT_GE(read.lines.size(), 10U);
  EXPECT_EQ(read.lines.back().frame.file, odd.file);
  EXPECT_EQ(read.lines.front().stack.at(5).function, odd.function);
  EXPECT_EQ(read.lines.back().rate, 3.5);
}

TEST(OwnFrame, IsTheProgramsOrElseALibrarysButNotTheFrameworks) {
  const Frame framework{"/env/lib/python3.12/site-packages/torch/nn/linear.py", 1, ""};
  const Frame library{"/env/lib/python3.12/site-packages/transformers/bert.py", 1, ""};
  EXPECT_EQ(own_frame({framework, library, {"/home/me/bin/train.py", 1, ""}}), 2U);
  EXPECT_EQ(own_frame({framework, library, {"/env/bin/uvicorn", 1, ""}}), 1U);
  EXPECT_EQ(own_frame({{"C:\\env\\torch\\a.py", 1, ""}, {"", 0, "native"}, {"b.py", 1, ""}}), 2U);
  EXPECT_EQ(own_frame({framework, framework}), 0U);
}

}  // namespace
}  // namespace lowtide::live
