/* Spilling: when a request does not fit, storages that only a backward pass needs move down a
 * level, from the host to a file or from a card to pinned memory, and come back in time.
 *
 * A framework tells lowtide of each storage that it saves, and asks before it uses one. Every
 * function is thread-safe, and none needs Python's lock. */
#ifndef LOWTIDE_SPILL_H
#define LOWTIDE_SPILL_H

/* NOLINTBEGIN(modernize-*, readability-identifier-naming): this is C. */
#include "lowtide/lowtide.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A smaller storage stays in memory. */
#define LOWTIDE_LEAST_SPILLED 32768

typedef struct lowtide_storage_bytes {
  void* block; /* of a shared pool */
  void* data;  /* within the block */
  size_t size;
} lowtide_storage_bytes;

/* How to handle a framework's storages. A `memory` is whatever owns one block there. Any thread may
 * call these. The first three run under a lock of lowtide's, and must not wait or free anything. */
typedef struct lowtide_storage_calls {
  /* All zeros unless nothing refers to the storage but `holds` saved tensors. */
  lowtide_storage_bytes (*bytes_if_unshared)(void* storage, size_t holds);
  /* Leaves the storage with no memory, and returns what it had. Null if it cannot. */
  void* (*take)(void* storage);
  void (*put)(void* storage, void* memory, void* data);
  /* Returns a memory on the device and stream of `user`, or null. It sets `block`. */
  void* (*allocate)(void* user, size_t size, void** block);
  void (*free)(void* memory);
} lowtide_storage_calls;

/* Turns spilling on for the shared pools, or changes the folder of files that are yet to be made.
 * With a null `folder` it chooses one. It fails for one that is in memory or cannot be written. */
LOWTIDE_API lowtide_status lowtide_enable_spilling(const char* folder);

typedef struct lowtide_saved_storage {
  const lowtide_storage_calls* calls; /* the same every time, and valid for good */
  void* storage;
  lowtide_storage_bytes bytes;
  void* stream;      /* the CUDA stream that uses it; null on the host */
  uint64_t position; /* how many tensors have been saved before it, of any size */
  int in_backward;
} lowtide_saved_storage;

/* One saved tensor's claim on a storage. */
typedef struct lowtide_hold lowtide_hold;

/* The caller must have its own reference to the storage already, and keep it until the hold is
 * dropped. Returns null if this storage is never spilled. */
LOWTIDE_API lowtide_hold* lowtide_hold_storage(const lowtide_saved_storage* saved);

/* Brings the storage back if it was spilled, for work on `stream`. The caller must have made a
 * further reference first: the storage stays while that lasts. `user` is for `allocate`. */
LOWTIDE_API lowtide_status lowtide_use_storage(lowtide_hold* hold, void* user, void* stream);

/* It never waits for a transfer. After its last hold, a storage may have no memory. */
LOWTIDE_API void lowtide_drop_hold(lowtide_hold* hold);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*, readability-identifier-naming) */

#endif
