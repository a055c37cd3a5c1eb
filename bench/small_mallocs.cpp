// Prints the nanoseconds of a small `malloc` and its `free`, on whichever allocator is preloaded.
#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <cstdlib>

int main() {
  constexpr int kPairs = 2'000'000;
  constexpr int kTimings = 15;
  void* volatile large = std::malloc(8 << 20);  // So that the pool is at work.
  std::array<void* volatile, 4> live{};
  double best = 1e9;
  for (int timing = 0; timing < kTimings; ++timing) {
    const auto start = std::chrono::steady_clock::now();
    for (unsigned pair = 0; pair < kPairs; ++pair) {
      void* volatile& block = live[pair % live.size()];
      std::free(block);
      block = std::malloc(16 + pair % 7 * 48);
    }
    const std::chrono::duration<double, std::nano> time = std::chrono::steady_clock::now() - start;
    best = std::min(best, time.count() / kPairs);
  }
  std::printf("%.2f\n", best);
  std::free(large);
}
