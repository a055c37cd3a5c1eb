#include <algorithm>
#include <cstring>

#include "base/text.hpp"
#include "capi/status.hpp"
#include "lowtide/lowtide.h"
#include "lowtide/pool_defaults.hpp"
#include "pool/pool_core.hpp"

using namespace lowtide;
using namespace lowtide::capi;

namespace {

// Out of line, so that the warm paths keep their registers.

[[gnu::noinline]] lowtide_status allocate_in_full(lowtide_pool* pool, size_t size, void** block) {
  return guarded([&] {
    void*& result = required(block, "block") = nullptr;
    Address placed = 0;
    Status status = PoolCore::of(unwrap(pool)).allocate(size, {}, placed);
    result = to_pointer(placed);
    return status;
  });
}

[[gnu::noinline]] lowtide_status free_in_full(lowtide_pool* pool, void* block) {
  return guarded([&] { return PoolCore::of(unwrap(pool)).deallocate(to_address(block)); });
}

}  // namespace

const char* lowtide_version() { return LOWTIDE_VERSION; }

lowtide_status lowtide_shared_pool(const char* device, lowtide_pool** pool) {
  return guarded([&] { required(pool, "pool") = wrap(shared_pool(&required(device, "device"))); });
}

lowtide_status lowtide_create_host_pool(const lowtide_setting* settings, size_t count,
                                        lowtide_pool** pool) {
  return guarded([&] {
    lowtide_pool*& result = required(pool, "pool");
    result = wrap(*new Pool(to_settings(settings, count)));
  });
}

void lowtide_destroy_pool(lowtide_pool* pool) {
  if (pool == nullptr) return;
  guarded([&] {
    if (std::ranges::count(shared_pools(), &unwrap(pool)) == 0) delete &unwrap(pool);
  });
}

lowtide_status lowtide_configure(lowtide_pool* pool, const lowtide_setting* settings,
                                 size_t count) {
  return guarded([&] { unwrap(pool).configure(to_settings(settings, count)); });
}

lowtide_status lowtide_configure_shared(const char* device, const lowtide_setting* settings,
                                        size_t count) {
  return guarded(
      [&] { configure_shared(&required(device, "device"), to_settings(settings, count)); });
}

[[gnu::flatten]] lowtide_status lowtide_allocate(lowtide_pool* pool, size_t size, void** block) {
  if (pool != nullptr && block != nullptr) [[likely]] {
    *block = to_pointer(PoolCore::of(unwrap(pool)).allocate_warm(size));
    if (*block != nullptr) return LOWTIDE_OK;
  }
  return allocate_in_full(pool, size, block);
}

lowtide_status lowtide_allocate_aligned(lowtide_pool* pool, size_t size, size_t alignment,
                                        void** block) {
  return guarded([&] {
    void*& result = required(block, "block") = nullptr;
    result = unwrap(pool).allocate(size, {.alignment = alignment});
  });
}

lowtide_status lowtide_allocate_zeroed(lowtide_pool* pool, size_t count, size_t size,
                                       void** block) {
  return guarded([&] {
    void*& result = required(block, "block") = nullptr;
    size_t bytes = 0;
    if (__builtin_mul_overflow(count, size, &bytes)) {
      throw InvalidArgument(
          concat("the size of ", count, " elements of ", size, " bytes overflows"));
    }
    result = unwrap(pool).allocate(bytes, {.zeroed = true});
  });
}

lowtide_status lowtide_reallocate(lowtide_pool* pool, size_t size, void** block) {
  return guarded([&] {
    Address address = to_address(required(block, "block"));
    Status status = PoolCore::of(unwrap(pool)).reallocate(address, size);
    *block = to_pointer(address);
    return status;
  });
}

[[gnu::flatten]] lowtide_status lowtide_free(lowtide_pool* pool, void* block) {
  const bool freed =
      pool != nullptr && PoolCore::of(unwrap(pool)).deallocate_warm(to_address(block));
  return freed ? LOWTIDE_OK : free_in_full(pool, block);
}

lowtide_status lowtide_block_size(lowtide_pool* pool, const void* block, size_t* size) {
  return guarded([&] { required(size, "size") = unwrap(pool).block_size(block); });
}

lowtide_status lowtide_empty_cache(lowtide_pool* pool, size_t* released) {
  return guarded([&] {
    const size_t bytes = unwrap(pool).empty_cache();
    if (released != nullptr) *released = bytes;
  });
}

lowtide_status lowtide_collect(lowtide_pool* pool, size_t* released) {
  return guarded([&] {
    const size_t bytes = unwrap(pool).collect();
    if (released != nullptr) *released = bytes;
  });
}

lowtide_status lowtide_get_stats(lowtide_pool* pool, lowtide_stats* stats, size_t size) {
  return guarded([&] {
    const Stats known = unwrap(pool).stats();
    std::memset(&required(stats, "stats"), 0, size);
    std::memcpy(stats, &known, std::min(size, sizeof known));
  });
}

lowtide_status lowtide_get_class_stats(lowtide_pool* pool, lowtide_class_stats* small,
                                       lowtide_class_stats* large) {
  return guarded([&] {
    const auto classes = PoolCore::of(unwrap(pool)).class_stats();
    required(small, "small") = classes.front();
    required(large, "large") = classes.back();
  });
}

lowtide_status lowtide_reset_peaks(lowtide_pool* pool) {
  return guarded([&] { unwrap(pool).reset_peaks(); });
}
