// Checks the CUDA pools through the public interface, on whichever driver the machine has.
//
// A machine with a card may have neither GoogleTest nor a network, so these are plain checks. They
// follow the cases of tests/cpp/conformance_test.cpp.
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <map>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "lowtide/cuda.h"
#include "lowtide/lowtide.hpp"

namespace lowtide {
namespace {

constexpr std::size_t kKiB = 1024;
constexpr std::size_t kMiB = 1024 * kKiB;
constexpr std::size_t kLimit = 64 * kMiB;

#define CHECK(...) check(__VA_ARGS__, #__VA_ARGS__, __LINE__)

void check(bool passed, const char* what, int line) {
  if (!passed) throw std::runtime_error("line " + std::to_string(line) + ": expected " + what);
}

/// The message of the Exception that `work` throws, or nothing if it returns.
template <typename Exception>
std::string error_of(const auto& work) {
  try {
    work();
  } catch (const Exception& error) {
    return error.what();
  }
  return {};
}

std::vector<Buffer> blocks_of(Pool& pool, std::size_t count, std::size_t size) {
  std::vector<Buffer> blocks(count);
  for (Buffer& block : blocks) block = Buffer(pool, size);
  return blocks;
}

void blocks_are_aligned_apart_and_counted(Pool& pool) {
  std::map<std::uintptr_t, Buffer> blocks;
  std::size_t requested = 0;
  for (std::size_t index = 0; index < 100; ++index) {
    const std::size_t size = (std::size_t{1} << (index % 21)) + index;
    const std::size_t alignment = std::size_t{1} << (index % 17);
    Buffer block(pool, size, {.alignment = alignment});
    const auto address = reinterpret_cast<std::uintptr_t>(block.data());
    CHECK(address % std::max<std::size_t>(alignment, 512) == 0);
    CHECK(pool.block_size(block.data()) == size);
    blocks.emplace(address, std::move(block));
    requested += size;
  }
  std::uintptr_t end = 0;
  for (const auto& [address, block] : blocks) {
    CHECK(address >= std::exchange(end, address + block.size()));
  }
  CHECK(pool.stats().requested.current == requested);
}

void a_warm_cache_makes_no_driver_calls(Pool& pool) {
  const auto step = [&] {
    for (const std::size_t size : {kKiB, 100 * kKiB, 3 * kMiB}) blocks_of(pool, 4, size);
    return pool.stats().system_calls;
  };
  CHECK(step() > 0);
  step();
  const std::uint64_t settled = step();
  CHECK(step() == settled);
  const std::size_t cached = pool.stats().cached.current;
  CHECK(pool.empty_cache() == cached);
}

void bad_pointers_are_refused(Pool& pool) {
  auto* block = static_cast<char*>(pool.allocate(kMiB));
  CHECK(!error_of<InvalidPointer>([&] { pool.deallocate(block + kKiB); }).empty());
  CHECK(!error_of<ForeignPointer>([&] { pool.deallocate(&pool); }).empty());
  pool.deallocate(block);
  CHECK(!error_of<InvalidPointer>([&] { pool.deallocate(block); }).empty());
}

void the_whole_limit_is_usable_and_no_more(Pool& pool) {
  auto blocks = blocks_of(pool, 16, 2 * kMiB);
  const std::string message = error_of<OutOfMemory>([&] { Buffer(pool, 40 * kMiB).reset(); });
  CHECK(message.find(pool.device()) != std::string::npos);
  CHECK(message.find("limit of 64.00 MiB") != std::string::npos);
  const auto rescue = pool.subscribe(Event::kPressure, [&](const Notice&) { blocks.clear(); });
  Buffer(pool, kLimit).reset();
}

void the_budget_is_known(Pool& pool) {
  const Usage usage = pool.usage();
  CHECK(usage.capacity > kLimit);
  CHECK(usage.limit == kLimit);
  CHECK(!usage.source.empty());
}

void a_private_pools_memory_is_held(Pool& pool) {
  const PrivatePool graph = pool.create_private_pool();
  Buffer(pool, 32 * kMiB, {.private_pool = graph}).reset();
  CHECK(pool.empty_cache() == 0);
  CHECK(pool.stats().held.current == 32 * kMiB);
  pool.release_private_pool(graph);
}

void a_freed_block_is_pending_until_its_work_completes(Pool& pool) {
  void* block = nullptr;
  if (pool.device() == "pinned") {
    // A pinned block has only recorded streams. Outside a capture, the free itself may find an
    // idle one complete.
    block = pool.allocate(kLimit);
    CHECK(lowtide_cuda_record_stream(block, 0, nullptr) == LOWTIDE_OK);
    pool.begin_capture();
    pool.deallocate(block);
    CHECK(pool.stats().pending.current == kLimit);
    pool.end_capture();
  } else {
    CHECK(lowtide_cuda_allocate(0, kLimit, nullptr, &block) == LOWTIDE_OK);
    pool.deallocate(block);
    CHECK(pool.stats().pending.current == kLimit);
  }
  CHECK(pool.empty_cache() == kLimit);
}

constexpr std::array kChecks = {
    blocks_are_aligned_apart_and_counted,
    a_warm_cache_makes_no_driver_calls,
    bad_pointers_are_refused,
    the_whole_limit_is_usable_and_no_more,
    the_budget_is_known,
    a_private_pools_memory_is_held,
    a_freed_block_is_pending_until_its_work_completes,
};

struct Memory {
  const char* name;
  const char* device;
  bool is_virtual;
};

constexpr std::array kMemories = {
    Memory{"virtual memory", "cuda:0", true},
    Memory{"heaps", "cuda:0", false},
    Memory{"pinned memory", "pinned", false},
};

bool passes(const Memory& memory) {
  lowtide_cuda_use_virtual_memory(memory.is_virtual ? 1 : 0);
  const std::string failure = error_of<std::exception>([&] {
    Pool& pool = shared_pool(memory.device);
    // With no low watermark, the background thread changes no figure in the middle of a check.
    pool.configure({{"limit", "64MiB"}, {"low_watermark", "off"}, {"idle_release", "off"}});
    for (const auto run : kChecks) {
      run(pool);
      pool.empty_cache();
      CHECK(pool.stats().reserved.current == 0);
      CHECK(pool.stats().reserved.peak <= kLimit);
    }
  });
  if (!failure.empty()) std::fprintf(stderr, "%s\n", failure.c_str());
  return failure.empty();
}

/// A process has one pool for each device, so each kind of memory needs a process of its own.
bool passes_in_child(const Memory& memory) {
  const pid_t child = fork();
  if (child == 0) _exit(passes(memory) ? 0 : 1);
  int status = 0;
  return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

}  // namespace
}  // namespace lowtide

int main() {
  int status = 0;
  for (const auto& memory : lowtide::kMemories) {
    const bool passed = lowtide::passes_in_child(memory);
    std::printf("%s: %zu checks of %s\n", passed ? "ok" : "FAILED", lowtide::kChecks.size(),
                memory.name);
    if (!passed) status = 1;
  }
  return status;
}
