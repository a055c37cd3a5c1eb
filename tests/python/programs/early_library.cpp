// A library of mallocs.cpp, whose constructor runs before that of any preloaded one. So its fork
// handlers run inside lowtide's, while those hold every lock.
#include <malloc.h>
#include <pthread.h>

#include <cstdlib>
#include <cstring>

extern "C" {
char* early_block = nullptr;
char* block_for_fork_handlers = nullptr;
pthread_mutex_t library_mutex = PTHREAD_MUTEX_INITIALIZER;

/// Opened with RTLD_DEEPBIND, this calls the C library's own `free`.
void free_in_library(void* block) { std::free(block); }
}

namespace {

void use_the_heap() {
  if (block_for_fork_handlers == nullptr) return;
  const std::size_t size = malloc_usable_size(block_for_fork_handlers);
  auto* grown = static_cast<char*>(std::realloc(block_for_fork_handlers, size + 4096));
  if (grown == nullptr) std::abort();
  block_for_fork_handlers = grown;
}

[[gnu::constructor]] void start() {
  early_block = static_cast<char*>(std::malloc(1 << 20));
  std::memset(early_block, 9, 1 << 20);
  pthread_atfork(&use_the_heap, &use_the_heap, &use_the_heap);
  const auto unlock = [] { pthread_mutex_unlock(&library_mutex); };
  pthread_atfork([] { pthread_mutex_lock(&library_mutex); }, unlock, unlock);
}

}  // namespace
