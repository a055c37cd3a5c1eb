// liblowtide_malloc, which `lowtide run --malloc` preloads into every program of a job.
//
// It decides only whose a request or a block is: the host pool's, or that of the next allocator,
// whichever that may be. It links nothing but the C library, and opens liblowtide as the program
// starts, so a program that cannot load that still runs.
#pragma once

#include <dlfcn.h>

#include <atomic>

#include "malloc/service.hpp"

namespace lowtide::preload {

/// Null until the pool is at work, and for ever if it cannot be.
extern constinit std::atomic<const Service*> pool;

/// Opens liblowtide if need be. Null if that fails.
const Service* library();

/// Whether `malloc` has had a large request. A program that has its own never calls ours.
extern constinit std::atomic<bool> malloc_was_reached;

/// Whether a live block is the pool's, and if so its size.
bool size_in_pool(const void* block, std::size_t& size);

/// Makes later searches for the next definition of `name` find `to`. Where the system forbids that,
/// nothing changes.
void redirect(const char* name, void* to);
/// These do so for each function that takes a block.
void redirect_libc_symbols();
void redirect_jemalloc_symbols();

/// The definition that this library's hides.
template <typename Function>
Function* find_next(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

}  // namespace lowtide::preload
