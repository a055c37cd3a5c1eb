// jemalloc's own functions accept a block from `malloc`, so beside it they must accept the pool's.
//
// They are not exported. Programs tell by their presence whether jemalloc is the allocator.
#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "preload/preload.hpp"

namespace lowtide::preload {
namespace {

using std::size_t;

struct Jemalloc {
  void* (*mallocx)(size_t size, int flags);
  void* (*rallocx)(void* block, size_t size, int flags);
  size_t (*xallocx)(void* block, size_t size, size_t extra, int flags);
  size_t (*sallocx)(const void* block, int flags);
  void (*dallocx)(void* block, int flags);
  void (*sdallocx)(void* block, size_t size, int flags);
};

constinit Jemalloc jemalloc{};

void* rallocx(void* block, size_t size, int flags) {
  size_t old = 0;
  if (!size_in_pool(block, old)) return jemalloc.rallocx(block, size, flags);
  void* moved = jemalloc.mallocx(size, flags);
  if (moved == nullptr) return nullptr;
  std::memcpy(moved, block, std::min(size, old));
  std::free(block);
  return moved;
}

/// Returning the old size says that the block could not change in place.
size_t xallocx(void* block, size_t size, size_t extra, int flags) {
  size_t old = 0;
  return size_in_pool(block, old) ? old : jemalloc.xallocx(block, size, extra, flags);
}

size_t sallocx(const void* block, int flags) {
  size_t size = 0;
  return size_in_pool(block, size) ? size : jemalloc.sallocx(block, flags);
}

void dallocx(void* block, int flags) {
  size_t size = 0;
  size_in_pool(block, size) ? std::free(block) : jemalloc.dallocx(block, flags);
}

void sdallocx(void* block, size_t size, int flags) {
  size_in_pool(block, size) ? std::free(block) : jemalloc.sdallocx(block, size, flags);
}

}  // namespace

void redirect_jemalloc_symbols() {
  jemalloc.mallocx = find_next<void*(size_t, int)>("mallocx");
  if (jemalloc.mallocx == nullptr) return;
  const auto replace = []<typename Function>(Function*& theirs, const char* name, Function* ours) {
    theirs = find_next<Function>(name);
    redirect(name, reinterpret_cast<void*>(ours));
  };
  replace(jemalloc.rallocx, "rallocx", &rallocx);
  replace(jemalloc.xallocx, "xallocx", &xallocx);
  replace(jemalloc.sallocx, "sallocx", &sallocx);
  replace(jemalloc.dallocx, "dallocx", &dallocx);
  replace(jemalloc.sdallocx, "sdallocx", &sdallocx);
}

}  // namespace lowtide::preload
