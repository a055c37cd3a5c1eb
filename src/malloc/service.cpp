// Serves large `malloc`s from the shared host pool.
//
// A call cannot use the pool if its thread is inside lowtide already, as when the pool's own
// records grow, or while any thread forks. A request then goes to the next allocator, and a free
// waits for the next call that can.
#include "malloc/service.hpp"

#include <pthread.h>

#include <bit>
#include <cerrno>
#include <cstdlib>
#include <new>

#include "base/check.hpp"
#include "malloc/fork_pass.hpp"
#include "malloc/membership.hpp"
#include "pool/pool_guard.hpp"
#include "runtime/background.hpp"
#include "runtime/shared_pools.hpp"

namespace lowtide::preload {
namespace {

/// A process is left alone until its large requests add up to this. So a shell or a small tool gets
/// no thread, descriptor or row in the summary.
constexpr std::size_t kActivatingTotal = kMiB;

struct DeferredFree {
  DeferredFree* next;
};

constinit Pool* host = nullptr;
constinit std::atomic<std::size_t> passed_on = 0;
constinit std::atomic<DeferredFree*> deferred = nullptr;
constinit std::atomic<bool> refusal_explained = false;

PoolCore& core() { return PoolCore::of(*host); }
bool active() { return passed_on >= kActivatingTotal || shared->host_was_named(); }

void free_now(Address block) {
  if (core().deallocate_warm(block)) return;
  if (const Status status = core().deallocate(block); !status.ok()) fatal(status.message.c_str());
}

/// The pool sleeps and reads files, which must neither end a cancelled thread nor change `errno`.
class Undisturbed {
 public:
  Undisturbed() noexcept { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state_); }
  ~Undisturbed() {
    pthread_setcancelstate(cancel_state_, nullptr);
    errno = errno_;
  }

  Undisturbed(const Undisturbed&) = delete;
  Undisturbed& operator=(const Undisturbed&) = delete;

 private:
  int errno_ = errno;
  int cancel_state_ = 0;
};

/// Spans a call, and is true if the call may use the pool.
class Serving {
 public:
  Serving() noexcept {
    if (!*this) return;
    *this_thread() = {.bypasses = 1, .serving = true};
    if (deferred.load(std::memory_order_relaxed) == nullptr) return;
    for (DeferredFree* block = deferred.exchange(nullptr); block != nullptr;) {
      free_now(to_address(std::exchange(block, block->next)));
    }
  }
  ~Serving() {
    if (*this) *this_thread() = {};
  }

  Serving(const Serving&) = delete;
  Serving& operator=(const Serving&) = delete;

  explicit operator bool() const { return !nested_ && pass_.access() != ForkPass::Access::kNone; }

 private:
  const bool nested_ = this_thread()->bypasses > 0;
  const Undisturbed undisturbed_;
  const ForkPass pass_;
};

/// Returns whether a bound of lowtide's refused the request. The caller of `malloc` cannot pass the
/// reason on, so the first one is printed; unless no machine of this size could have served it.
bool explain_refusal(const Status& refusal, std::size_t size) {
  PoolCore& pool = core();
  {
    const LockGuard guard(pool.lock);
    const std::size_t capacity = pool.gauge.budget().capacity;
    if (pool.gauge.room(pool.store->committed()) > kMaxBlockSize) return false;
    if (size > capacity && pool.gauge.high_mark() == Gauge::kNone) return true;
  }
  if (!refusal_explained.exchange(true)) {
    say("warning: malloc failed, because", refusal.message.substr(refusal.message.find(' ')));
  }
  return true;
}

bool start(bool program_has_python) noexcept try {
  const char* disabled = std::getenv("LOWTIDE_DISABLE");
  if (disabled != nullptr && std::string_view(disabled) == "1") return false;
  Pool& pool = shared->host();
  background::stop_at_exit();
  prepare_to_join(/*traces=*/!program_has_python);
  host = &pool;
  return true;
} catch (const std::exception& error) {
  say("warning: --malloc is off in process ", ::getpid(), ": ", error.what());
  return false;
}

bool allocate(std::size_t size, std::size_t alignment, bool zeroed, void*& block) noexcept try {
  PoolCore& pool = core();
  if (size > kMaxBlockSize || alignment > pool.max_alignment) return false;
  if (alignment != 0 && !std::has_single_bit(alignment)) return false;
  if (!active()) passed_on += size;
  if (!active()) return false;

  const Serving serving;
  if (!serving) return false;
  join_job_once(*host);
  Address placed = zeroed || alignment > pool.traits.alignment ? 0 : pool.allocate_warm(size);
  if (placed == 0) {
    const Status status = pool.allocate(size, {.alignment = alignment, .zeroed = zeroed}, placed);
    if (!status.ok() && !explain_refusal(status, size)) return false;
  }
  block = to_pointer(placed);
  return true;
} catch (const std::exception&) {
  return false;
}

bool reallocate(void*& block, std::size_t size) noexcept try {
  Address address = to_address(std::exchange(block, nullptr));
  const Serving serving;
  if (!serving) return false;
  const Status status = core().reallocate(address, size);
  if (status.ok()) block = to_pointer(address);
  return status.ok() || explain_refusal(status, size);
} catch (const std::exception&) {
  return false;
}

bool deallocate(void* block) noexcept {
  if (!core().owns(to_address(block))) return false;
  if (const Serving serving; serving) {
    free_now(to_address(block));
    return true;
  }
  auto* entry = new (block) DeferredFree{deferred};
  while (!deferred.compare_exchange_weak(entry->next, entry)) {
  }
  return true;
}

// lowtide never asks this about a block of the pool while it holds a lock.
bool size_of(const void* block, std::size_t& size) noexcept NO_LOCK_ANALYSIS {
  PoolCore& pool = core();
  if (!pool.owns(to_address(block))) return false;
  const Undisturbed undisturbed;
  const ForkPass pass(/*reader=*/true);
  const bool locks = pass.access() == ForkPass::Access::kLocking;
  if (locks) pool.lock.lock();
  size = pool.placement.find(to_address(block)).requested;
  if (locks) pool.lock.unlock();
  if (size == 0) fatal(pool.bad_pointer(to_address(block)).message.c_str());
  return true;
}

bool empty_cache() noexcept try {
  const Serving serving;
  return serving && host->release(kUnbounded) > 0;
} catch (const std::exception&) {
  return false;
}

// From here on `malloc` may not start a thread, so the background thread starts now.
void before_new_thread() noexcept {
  if (this_thread()->bypasses > 0) return;
  background::scheduler().start();
  program_has_threads = true;
}

// Under a new `ulimit -v`, the pool's spare addresses would leave the program none.
void after_new_limit() noexcept try {
  const Serving serving;
  if (!serving || !active()) return;
  PoolCore& pool = core();
  const PoolGuard guard(pool);
  pool.gauge.read(pool.store->reserved(), pool.now());
} catch (const std::exception&) {
  return;  // The background thread's next look does the same.
}

void on_failed_new() {
  const std::new_handler handler = std::get_new_handler();
  if (handler == nullptr) throw std::bad_alloc();
  handler();
}

void* null_if_thrown(void* (*attempt)(std::size_t, std::size_t), std::size_t size,
                     std::size_t alignment) noexcept try {
  return attempt(size, alignment);
} catch (...) {
  return nullptr;
}

}  // namespace
}  // namespace lowtide::preload

bool lowtide::serves_malloc() { return preload::host != nullptr; }

constinit const lowtide::preload::Service lowtide_preload_service_1 = [] {
  using namespace lowtide::preload;
  return Service{.start = &start,
                 .allocate = &allocate,
                 .reallocate = &reallocate,
                 .deallocate = &deallocate,
                 .size_of = &size_of,
                 .empty_cache = &empty_cache,
                 .before_new_thread = &before_new_thread,
                 .after_new_limit = &after_new_limit,
                 .on_failed_new = &on_failed_new,
                 .null_if_thrown = &null_if_thrown};
}();
