// C++'s operators, for the sake of a next allocator that has its own, which never call `malloc`.
//
// Each is what the standard describes: all lead to four basic ones, and those to the C functions.
// Every such call goes through the loader, so a program may still replace any of them.
#include <algorithm>
#include <cstdlib>
#include <new>

#include "preload/preload.hpp"

namespace {

using lowtide::preload::library;
using std::align_val_t;
using std::nothrow_t;
using std::size_t;

[[gnu::noinline, gnu::cold]] void on_failure() {
  if (const auto* service = library()) {
    service->on_failed_new();
    return;
  }
  using Throw = void (*)();
  const auto raise = reinterpret_cast<Throw>(dlsym(RTLD_DEFAULT, "_ZSt17__throw_bad_allocv"));
  raise != nullptr ? raise() : std::abort();
}

void* or_null(void* (*attempt)(size_t, size_t), size_t size, align_val_t alignment = {}) {
  const auto* service = lowtide::preload::pool.load();
  if (service == nullptr) service = library();
  const auto bytes = static_cast<size_t>(alignment);
  return service != nullptr ? service->null_if_thrown(attempt, size, bytes) : attempt(size, bytes);
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the library's are reserved.
#pragma GCC visibility push(default)

void* operator new(size_t size) {
  for (;; on_failure()) {
    if (void* block = std::malloc(std::max<size_t>(size, 1))) return block;
  }
}

void* operator new(size_t size, align_val_t alignment) {
  const size_t bytes = std::max(static_cast<size_t>(alignment), sizeof(void*));
  for (void* block = nullptr;; on_failure()) {
    if (posix_memalign(&block, bytes, std::max<size_t>(size, 1)) == 0) return block;
  }
}

void operator delete(void* block) noexcept { std::free(block); }
void operator delete(void* block, align_val_t /*alignment*/) noexcept { std::free(block); }

void* operator new[](size_t size) { return operator new(size); }
void* operator new[](size_t size, align_val_t alignment) { return operator new(size, alignment); }

void* operator new(size_t size, const nothrow_t& /*tag*/) noexcept {
  return or_null([](size_t bytes, size_t) { return operator new(bytes); }, size);
}
void* operator new[](size_t size, const nothrow_t& /*tag*/) noexcept {
  return or_null([](size_t bytes, size_t) { return operator new[](bytes); }, size);
}
void* operator new(size_t size, align_val_t alignment, const nothrow_t& /*tag*/) noexcept {
  return or_null([](size_t bytes, size_t to) { return operator new(bytes, align_val_t{to}); }, size,
                 alignment);
}
void* operator new[](size_t size, align_val_t alignment, const nothrow_t& /*tag*/) noexcept {
  return or_null([](size_t bytes, size_t to) { return operator new[](bytes, align_val_t{to}); },
                 size, alignment);
}

void operator delete[](void* block) noexcept { operator delete(block); }
void operator delete[](void* block, align_val_t alignment) noexcept {
  operator delete(block, alignment);
}

void operator delete(void* block, size_t /*size*/) noexcept { operator delete(block); }
void operator delete[](void* block, size_t /*size*/) noexcept { operator delete[](block); }
void operator delete(void* block, size_t /*size*/, align_val_t alignment) noexcept {
  operator delete(block, alignment);
}
void operator delete[](void* block, size_t /*size*/, align_val_t alignment) noexcept {
  operator delete[](block, alignment);
}

void operator delete(void* block, const nothrow_t& /*tag*/) noexcept { operator delete(block); }
void operator delete[](void* block, const nothrow_t& /*tag*/) noexcept { operator delete[](block); }
void operator delete(void* block, align_val_t alignment, const nothrow_t& /*tag*/) noexcept {
  operator delete(block, alignment);
}
void operator delete[](void* block, align_val_t alignment, const nothrow_t& /*tag*/) noexcept {
  operator delete[](block, alignment);
}

#pragma GCC visibility pop
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
