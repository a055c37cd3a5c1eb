// Threads fill a 256 MiB container through one pool, and check all that they wrote.
//
//   threads pile SEED    each keeps its blocks until it is refused. Exits with 3.
//   threads churn SEED   they reuse offered pages, while the kernel takes those for another thread.
#include <sys/mman.h>

#include <atomic>
#include <cstdlib>
#include <lowtide/lowtide.hpp>
#include <random>
#include <span>
#include <string_view>
#include <thread>
#include <vector>

namespace {

constexpr std::size_t kMiB = std::size_t{1} << 20;
constexpr std::size_t kBasePage = 4096;
constexpr unsigned kThreads = 4;

void write(void* memory, std::size_t size, char value) {
  for (std::size_t i = 0; i < size; i += kBasePage) static_cast<volatile char*>(memory)[i] = value;
}

char value_of(const lowtide::Buffer& block) { return static_cast<char>(1 + block.size() % 100); }

void check(const lowtide::Buffer& block) {
  for (std::size_t i = 0; i < block.size(); i += kBasePage) {
    if (static_cast<volatile char*>(block.data())[i] != value_of(block)) std::abort();
  }
}

lowtide::Buffer written(std::mt19937& dice) {
  lowtide::Buffer block(lowtide::shared_pool(), 1 + dice() % (8 * kMiB >> dice() % 4 * 3));
  std::this_thread::yield();  // So that several blocks are granted before any is written.
  write(block.data(), block.size(), value_of(block));
  return block;
}

void pile(std::mt19937 dice, std::vector<lowtide::Buffer>& blocks) {
  try {
    while (true) blocks.push_back(written(dice));
  } catch (const lowtide::OutOfMemory&) {
    for (const lowtide::Buffer& block : blocks) check(block);
  }
}

void churn(std::mt19937 dice, const std::atomic<bool>& done) {
  std::vector<lowtide::Buffer> blocks(2);
  while (!done) {
    lowtide::Buffer& block = blocks[dice() % blocks.size()];
    check(block);
    block.reset();
    block = written(dice);
  }
}

void squeeze_the_cache() {
  for (int round = 0; round < 8; ++round) {
    for (int pass = 0; pass < 2; ++pass) {
      const lowtide::Buffer cache(lowtide::shared_pool(), 140 * kMiB);
      write(cache.data(), cache.size(), 1);
    }
    void* outside =
        mmap(nullptr, 140 * kMiB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    write(outside, 140 * kMiB, 1);
    munmap(outside, 140 * kMiB);
  }
}

}  // namespace

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape): that fails the test.
  const std::span arguments(argv, argc);
  const bool piling = arguments[1] == std::string_view("pile");
  std::mt19937 seeds(std::stoul(arguments[2]));
  std::vector<std::vector<lowtide::Buffer>> piles(kThreads);
  std::atomic<bool> done = false;
  std::vector<std::jthread> threads;
  threads.reserve(kThreads);
  for (auto& blocks : piles) {
    threads.emplace_back(
        [&, dice = std::mt19937(seeds())] { piling ? pile(dice, blocks) : churn(dice, done); });
  }
  if (!piling) squeeze_the_cache();
  done = true;
  return piling ? 3 : 0;
}
