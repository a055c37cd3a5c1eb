// The C library's allocation functions.
#include <malloc.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdint>
#include <cstdlib>
#include <cstring>

#include "preload/preload.hpp"

namespace lowtide::preload {
namespace {

using std::size_t;

/// `dlsym` may allocate while it finds these, and copes with a refusal.
struct Allocator {
  void* (*malloc)(size_t) = [](size_t) -> void* { return nullptr; };
  void* (*calloc)(size_t, size_t) = [](size_t, size_t) -> void* { return nullptr; };
  void (*free)(void*) = [](void*) {};
  void* (*realloc)(void*, size_t) = nullptr;
  void* (*memalign)(size_t, size_t) = nullptr;
  void* (*aligned_alloc)(size_t, size_t) = nullptr;
  int (*posix_memalign)(void**, size_t, size_t) = nullptr;
  size_t (*malloc_usable_size)(void*) = nullptr;
  int (*malloc_trim)(size_t) = nullptr;
};

// The first call comes before there is a second thread, since making one allocates.
constinit Allocator next_allocator;
constinit bool searched = false;

[[gnu::noinline, gnu::cold]] void find_next_allocator() {
  searched = true;
  Allocator found;
  const auto find = []<typename Function>(Function*& function, const char* name) {
    function = find_next<Function>(name);
  };
  find(found.malloc, "malloc");
  find(found.calloc, "calloc");
  find(found.free, "free");
  find(found.realloc, "realloc");
  find(found.memalign, "memalign");
  find(found.aligned_alloc, "aligned_alloc");
  find(found.posix_memalign, "posix_memalign");
  find(found.malloc_usable_size, "malloc_usable_size");
  find(found.malloc_trim, "malloc_trim");
  next_allocator = found;
}

[[gnu::always_inline]] inline const Allocator& next() {
  if (!searched) [[unlikely]] {
    find_next_allocator();
  }
  return next_allocator;
}

/// A bit for each 16 MiB of addresses in which a block of the pool has ever begun. It spares nearly
/// every small `free` the pool's exact test. Only its pages that are written take memory.
class PoolAddresses {
 public:
  void add(const void* block) {
    if (!may_contain(block)) word(block).fetch_or(bit(block), std::memory_order_relaxed);
  }
  [[gnu::always_inline]] bool may_contain(const void* block) {
    return (word(block).load(std::memory_order_relaxed) & bit(block)) != 0;
  }

 private:
  static constexpr unsigned kUnitBits = 24;
  static constexpr unsigned kAddressBits = 47;  // Any higher ones only cause more exact tests.

  static std::uintptr_t unit(const void* block) {
    return reinterpret_cast<std::uintptr_t>(block) >> kUnitBits;
  }
  static std::uint64_t bit(const void* block) { return std::uint64_t{1} << (unit(block) % 64); }
  std::atomic<std::uint64_t>& word(const void* block) {
    return words_[unit(block) / 64 % words_.size()];
  }

  std::array<std::atomic<std::uint64_t>, (size_t{1} << (kAddressBits - kUnitBits)) / 64> words_{};
};

constinit PoolAddresses pool_addresses;

void* noted(void* block) {
  if (block == nullptr) {
    errno = ENOMEM;
  } else {
    pool_addresses.add(block);
  }
  return block;
}

template <typename Otherwise>
[[gnu::noinline]] void* allocate_large(size_t size, size_t alignment, bool zeroed,
                                       Otherwise otherwise) {
  const Service* service = pool;
  if (service == nullptr) malloc_was_reached = true;
  void* block = nullptr;
  const bool answered = service != nullptr && service->allocate(size, alignment, zeroed, block);
  return answered ? noted(block) : otherwise();
}

template <typename Otherwise>
[[gnu::always_inline]] inline void* allocate(size_t size, size_t alignment, bool zeroed,
                                             Otherwise otherwise) {
  if (size >= kLeastSize) [[unlikely]] {
    return allocate_large(size, alignment, zeroed, otherwise);
  }
  return otherwise();
}

[[gnu::noinline]] void free_either(void* block) {
  if (!pool.load()->deallocate(block)) next().free(block);
}

void* copied(void* to, void* from, size_t size) {
  if (to == nullptr) return nullptr;
  std::memcpy(to, from, size);
  std::free(from);
  return to;
}

[[gnu::noinline]] void* reallocate_either(void* block, size_t size) {
  if (block == nullptr) return std::malloc(size);
  const Service* service = pool;
  if (size_t old = 0; size_in_pool(block, old)) {
    if (size == 0) {
      std::free(block);
      return nullptr;
    }
    void* resized = block;
    if (size >= kLeastSize && service->reallocate(resized, size)) return noted(resized);
    return copied(next().malloc(size), block, std::min(size, old));
  }
  void* moved = nullptr;
  if (size < kLeastSize || service == nullptr || !service->allocate(size, 0, false, moved)) {
    return next().realloc(block, size);
  }
  return copied(noted(moved), block, std::min(size, next().malloc_usable_size(block)));
}

size_t page_size() { return static_cast<size_t>(getpagesize()); }

}  // namespace

constinit std::atomic<bool> malloc_was_reached = false;

bool size_in_pool(const void* block, size_t& size) {
  return pool_addresses.may_contain(block) && pool.load()->size_of(block, size);
}

}  // namespace lowtide::preload

using namespace lowtide::preload;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the C library's are reserved.
extern "C" {

LOWTIDE_API void* malloc(size_t size) noexcept {
  return allocate(size, 0, false, [=] { return next().malloc(size); });
}

LOWTIDE_API void* calloc(size_t count, size_t size) noexcept {
  size_t bytes = 0;
  if (__builtin_mul_overflow(count, size, &bytes)) bytes = 0;
  return allocate(bytes, 0, true, [=] { return next().calloc(count, size); });
}

LOWTIDE_API void free(void* block) noexcept {
  if (pool_addresses.may_contain(block)) [[unlikely]] {
    free_either(block);
  } else {
    next().free(block);
  }
}

LOWTIDE_API void* realloc(void* block, size_t size) noexcept {
  if (size >= kLeastSize || pool_addresses.may_contain(block)) [[unlikely]] {
    return reallocate_either(block, size);
  }
  return next().realloc(block, size);
}

// The next allocator answers a bad alignment in its own way. The pool passes on all but 0.

LOWTIDE_API void* memalign(size_t alignment, size_t size) noexcept {
  return allocate(size, alignment, false, [=] { return next().memalign(alignment, size); });
}

LOWTIDE_API void* aligned_alloc(size_t alignment, size_t size) noexcept {
  return allocate(alignment == 0 ? 0 : size, alignment, false,
                  [=] { return next().aligned_alloc(alignment, size); });
}

LOWTIDE_API int posix_memalign(void** result, size_t alignment, size_t size) noexcept {
  const Service* service = pool;
  void* block = nullptr;
  if (size < kLeastSize || alignment < sizeof(void*) || service == nullptr ||
      !service->allocate(size, alignment, false, block)) {
    return next().posix_memalign(result, alignment, size);
  }
  if (block == nullptr) return ENOMEM;
  *result = noted(block);
  return 0;
}

LOWTIDE_API size_t malloc_usable_size(void* block) noexcept {
  size_t size = 0;
  return size_in_pool(block, size) ? size : next().malloc_usable_size(block);
}

LOWTIDE_API int malloc_trim(size_t kept) noexcept {
  const Service* service = pool;
  const bool released = service != nullptr && service->empty_cache();
  return next().malloc_trim(kept) != 0 || released ? 1 : 0;
}

// The rest are in terms of those above.

LOWTIDE_API void* valloc(size_t size) noexcept { return memalign(page_size(), size); }

LOWTIDE_API void* pvalloc(size_t size) noexcept {
  size_t padded = 0;
  if (__builtin_add_overflow(size, page_size() - 1, &padded)) return noted(nullptr);
  return valloc(padded - padded % page_size());
}

LOWTIDE_API void* reallocarray(void* block, size_t count, size_t size) noexcept {
  size_t bytes = 0;
  return __builtin_mul_overflow(count, size, &bytes) ? noted(nullptr) : realloc(block, bytes);
}

LOWTIDE_API void cfree(void* block) noexcept { free(block); }
LOWTIDE_API void free_sized(void* block, size_t /*size*/) noexcept { free(block); }
LOWTIDE_API void free_aligned_sized(void* block, size_t /*alignment*/, size_t /*size*/) noexcept {
  free(block);
}
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
