// Connects the program to the pool, and tells the pool of what else it must know.
#include <pthread.h>
#include <sys/resource.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>

#include "base/preload.hpp"
#include "preload/preload.hpp"

namespace lowtide::preload {
namespace {

[[gnu::tls_model("initial-exec")]] constinit thread_local ThreadState thread_state;
constinit std::atomic<bool> made_thread = false;

using Create = int(pthread_t*, const pthread_attr_t*, void* (*)(void*), void*);

Create* next_create() {
  static constinit std::atomic<Create*> next = nullptr;
  if (next == nullptr) next = find_next<Create>("pthread_create");
  return next;
}

void warn(const char* cause) {
  dprintf(STDERR_FILENO, "lowtide: warning: --malloc is off in process %d (%s): %s\n", getpid(),
          program_invocation_short_name, cause);
}

[[gnu::constructor]] void start() {
  const int former_errno = errno;
  next_create();  // The search takes the loader's lock, so it must not wait for a call from malloc.
  std::free(std::malloc(kLeastSize));
  if (!malloc_was_reached) {
    warn("the program, or a library that is preloaded first, has a malloc of its own");
  } else if (const Service* service = library(); service == nullptr) {
    warn(dlerror());
  } else if (service->start(dlsym(RTLD_DEFAULT, "Py_Initialize") != nullptr)) {
    redirect_libc_symbols();
    redirect_jemalloc_symbols();
    pool = service;
    if (made_thread) service->before_new_thread();
  }
  dlerror();  // The program must not find our failed searches there.
  errno = former_errno;
}

using Resource = decltype(RLIMIT_AS);

int after_set_limit(int resource, int result) {
  const Service* service = pool;
  if (result == 0 && service != nullptr && (resource == RLIMIT_AS || resource == RLIMIT_DATA)) {
    service->after_new_limit();
  }
  return result;
}

}  // namespace

constinit std::atomic<const Service*> pool = nullptr;

const Service* library() {
  static constinit std::atomic<const Service*> service = nullptr;
  if (service != nullptr) return service;
  void* handle = dlopen(LOWTIDE_LIBRARY, RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) return nullptr;
  return service = static_cast<const Service*>(dlsym(handle, "lowtide_preload_service_1"));
}

}  // namespace lowtide::preload

using namespace lowtide::preload;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the C library's are reserved.
extern "C" {

LOWTIDE_API ThreadState* lowtide_preload_thread() noexcept { return &thread_state; }

LOWTIDE_API int pthread_create(pthread_t* thread, const pthread_attr_t* attributes,
                               void* (*work)(void*), void* argument) noexcept {
  made_thread = true;
  if (const Service* service = pool) service->before_new_thread();
  return next_create()(thread, attributes, work, argument);
}

LOWTIDE_API int setrlimit(int resource, const rlimit* limit) noexcept {
  return after_set_limit(resource, prlimit(0, Resource(resource), limit, nullptr));
}

LOWTIDE_API int setrlimit64(int resource, const rlimit64* limit) noexcept {
  return after_set_limit(resource, prlimit64(0, Resource(resource), limit, nullptr));
}
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
