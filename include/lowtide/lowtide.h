/* The C interface. Every function is thread-safe, and none throws. */
#ifndef LOWTIDE_LOWTIDE_H
#define LOWTIDE_LOWTIDE_H

/* NOLINTBEGIN(modernize-*, performance-enum-size, readability-identifier-naming): this is C. */
#include <stddef.h>
#include <stdint.h>

#include "lowtide/export.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct lowtide_pool lowtide_pool;

/* A call that fails leaves the pool intact. lowtide_last_error() gives the cause. */
typedef enum lowtide_status {
  LOWTIDE_OK = 0,
  LOWTIDE_OUT_OF_MEMORY = 1,
  LOWTIDE_INVALID_ARGUMENT = 2,
  /* The pointer is in the pool's memory but starts no live block, as after a double free. */
  LOWTIDE_INVALID_POINTER = 3,
  /* The pointer is outside the pool's memory, so another allocator may own it. */
  LOWTIDE_FOREIGN_POINTER = 4,
  LOWTIDE_SYSTEM_ERROR = 5
} lowtide_status;

/* The message of this thread's last failed call, valid until its next failure. */
LOWTIDE_API const char* lowtide_last_error(void);

LOWTIDE_API const char* lowtide_version(void);

/* Pools */

typedef struct lowtide_setting {
  const char* name;
  const char* value;
} lowtide_setting;

/* The process-wide pool of a device, such as "cpu". It is never destroyed, so its blocks may be
 * freed after main returns. */
LOWTIDE_API lowtide_status lowtide_shared_pool(const char* device, lowtide_pool** pool);

/* A host pool of the caller's own. */
LOWTIDE_API lowtide_status lowtide_create_host_pool(const lowtide_setting* settings, size_t count,
                                                    lowtide_pool** pool);

/* Releases all of the pool's memory, live blocks included. Ignores null and shared pools. */
LOWTIDE_API void lowtide_destroy_pool(lowtide_pool* pool);

/* Changes all of the given settings or, on an error, none. */
LOWTIDE_API lowtide_status lowtide_configure(lowtide_pool* pool, const lowtide_setting* settings,
                                             size_t count);

/* The same for the shared pools of "cuda", "cuda:N" or "pinned", present and future. It makes no
 * pool. */
LOWTIDE_API lowtide_status lowtide_configure_shared(const char* device,
                                                    const lowtide_setting* settings, size_t count);

/* Blocks */

/* Host blocks are aligned to 64 bytes. A size of zero succeeds with a null block. */
LOWTIDE_API lowtide_status lowtide_allocate(lowtide_pool* pool, size_t size, void** block);

/* `alignment` is a power of two, at most the pool's page size (2 MiB on the host). */
LOWTIDE_API lowtide_status lowtide_allocate_aligned(lowtide_pool* pool, size_t size,
                                                    size_t alignment, void** block);

/* As calloc. A large block takes fresh pages, which cost no memory until they are touched. */
LOWTIDE_API lowtide_status lowtide_allocate_zeroed(lowtide_pool* pool, size_t count, size_t size,
                                                   void** block);

/* As realloc, for host memory. It changes `*block` only if it succeeds; a size of zero frees it. A
 * block of 8 MiB or more grows in place or by moving its pages, so only the growth must fit. */
LOWTIDE_API lowtide_status lowtide_reallocate(lowtide_pool* pool, size_t size, void** block);

/* Any thread may free any block. Freeing null does nothing. */
LOWTIDE_API lowtide_status lowtide_free(lowtide_pool* pool, void* block);

/* The size that a live block was requested with. */
LOWTIDE_API lowtide_status lowtide_block_size(lowtide_pool* pool, const void* block, size_t* size);

/* Gives all cached memory back to the system. `released` may be null. */
LOWTIDE_API lowtide_status lowtide_empty_cache(lowtide_pool* pool, size_t* released);

/* Runs the collector and idle release now, as a background thread does by itself. */
LOWTIDE_API lowtide_status lowtide_collect(lowtide_pool* pool, size_t* released);

/* Callbacks. lowtide/events.hpp describes the events, and what a callback may do. */

typedef enum lowtide_event {
  LOWTIDE_EVENT_ALLOCATED = 0,
  LOWTIDE_EVENT_FREED = 1,
  LOWTIDE_EVENT_RELEASED = 2,
  LOWTIDE_EVENT_PRESSURE = 3,
  LOWTIDE_EVENT_LAST_RESORT = 4,
  LOWTIDE_EVENT_FAILURE = 5
} lowtide_event;

typedef struct lowtide_notice {
  lowtide_event event;
  void* block;
  size_t size;
  const char* message; /* empty except for a failure; valid during the call */
} lowtide_notice;

typedef void (*lowtide_callback)(const lowtide_notice* notice, void* context);

/* Unless it is null or this call fails, `dispose` gets `context` once the subscription has ended
 * and its last call has returned. */
LOWTIDE_API lowtide_status lowtide_subscribe(lowtide_pool* pool, lowtide_event event,
                                             lowtide_callback callback, void* context,
                                             void (*dispose)(void* context),
                                             uint64_t* subscription);

/* Does not wait for calls in progress on other threads. Ignores a subscription that has ended. */
LOWTIDE_API lowtide_status lowtide_unsubscribe(lowtide_pool* pool, uint64_t subscription);

/* Statistics */

typedef struct lowtide_counter {
  uint64_t current;
  uint64_t peak;  /* the highest `current` since the peaks were last reset */
  uint64_t total; /* the sum of all increases */
} lowtide_counter;

/* In bytes, except `blocks` and the plain counts. At every moment,
 * reserved = allocated + pending + held + cached + stranded. */
typedef struct lowtide_stats {
  lowtide_counter blocks;    /* how many blocks are live */
  lowtide_counter requested; /* in live blocks, before rounding */
  lowtide_counter allocated; /* in live blocks */
  lowtide_counter reserved;  /* taken from the system */
  lowtide_counter pending;   /* freed, but a stream may still use it */
  lowtide_counter held;      /* free, but in a private pool */
  lowtide_counter cached;    /* idle, and can go back to the system now */
  lowtide_counter stranded;  /* free, but shares a page or heap with a live block */
  uint64_t hits;             /* allocations served from memory that was in place */
  uint64_t misses;           /* allocations that had to grow the pool or move pages */
  uint64_t failures;         /* allocations refused for lack of memory */
  uint64_t system_calls;     /* memory calls made to the system or driver */
  uint64_t moved;            /* idle bytes moved under new blocks */
  uint64_t retries;          /* allocations that had to wait, call back or empty the cache */
  uint64_t spilled;          /* bytes written to the level below, in all */
  uint64_t stalled_ns;       /* how long the program's threads have waited for spilling */
} lowtide_stats;

/* Pass sizeof(lowtide_stats) as `size`: later releases may append fields. */
LOWTIDE_API lowtide_status lowtide_get_stats(lowtide_pool* pool, lowtide_stats* stats, size_t size);

/* The share of one class of sizes. Small blocks are those under 1 MiB. */
typedef struct lowtide_class_stats {
  lowtide_counter blocks;
  lowtide_counter requested;
  lowtide_counter allocated;
  lowtide_counter reserved;
} lowtide_class_stats;

/* Only a pool with streams keeps these: for any other it is an invalid argument. */
LOWTIDE_API lowtide_status lowtide_get_class_stats(lowtide_pool* pool, lowtide_class_stats* small,
                                                   lowtide_class_stats* large);

/* Sets every peak to its current value. */
LOWTIDE_API lowtide_status lowtide_reset_peaks(lowtide_pool* pool);

/* Peak scopes: exact figures for a stretch of the program. Any number may be open at once. */

typedef struct lowtide_scope lowtide_scope;

/* In bytes of live blocks, except `peak_reserved`. end = start + allocated - freed. */
typedef struct lowtide_scope_figures {
  uint64_t start;
  uint64_t end; /* so far, while the scope is open */
  uint64_t peak;
  uint64_t allocated;
  uint64_t freed;
  uint64_t peak_reserved;
} lowtide_scope_figures;

/* Close the scope before destroying its pool. */
LOWTIDE_API lowtide_status lowtide_open_scope(lowtide_pool* pool, lowtide_scope** scope);
LOWTIDE_API lowtide_status lowtide_read_scope(lowtide_scope* scope, lowtide_scope_figures* figures);
/* Destroys the scope. `figures` may be null. */
LOWTIDE_API lowtide_status lowtide_close_scope(lowtide_scope* scope,
                                               lowtide_scope_figures* figures);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*, performance-enum-size, readability-identifier-naming) */

#endif
