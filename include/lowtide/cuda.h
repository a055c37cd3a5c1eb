/* The C interface to CUDA memory. It needs no CUDA header, and the driver is opened on first use.
 *
 * A device's pool is the shared pool "cuda:N", and page-locked host memory is the shared pool
 * "pinned": lowtide.h has their statistics, settings, callbacks and lowtide_empty_cache. Every
 * function is thread-safe, needs no current context and leaves the thread's own as it was. */
#ifndef LOWTIDE_CUDA_H
#define LOWTIDE_CUDA_H

/* NOLINTBEGIN(modernize-*, performance-enum-size, readability-identifier-naming): this is C. */
#include "lowtide/lowtide.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A CUstream or cudaStream_t of the device's primary context. Null is the legacy default stream,
 * however the caller was compiled: name the per-thread one as CU_STREAM_PER_THREAD. */
typedef struct CUstream_st* lowtide_cuda_stream;

/* Devices */

/* Zero without a driver or a card. Initialises the driver, but creates no context. */
LOWTIDE_API lowtide_status lowtide_cuda_device_count(int* count);

/* The device's pool. The first call makes it, and the device's primary context with it. So does
 * every other function that takes a device, unless it says otherwise. */
LOWTIDE_API lowtide_status lowtide_cuda_pool(int device, lowtide_pool** pool);

/* Stands for pinned memory in the two functions that say so. */
#define LOWTIDE_CUDA_PINNED (-1)

/* Null if the device, or LOWTIDE_CUDA_PINNED, has no pool yet. Never calls the driver. */
LOWTIDE_API lowtide_pool* lowtide_cuda_existing_pool(int device);

/* Whether pools that are made from now on may use virtual memory, as they do by default. */
LOWTIDE_API void lowtide_cuda_use_virtual_memory(int use);

/* Lets work on `device` use the memory of the pool of `owner`, and its imports, present and future.
 * Fails if the two are not peers. A second call is harmless. */
LOWTIDE_API lowtide_status lowtide_cuda_enable_peer_access(int device, int owner);

/* For programs that enable peer access through CUDA, which does not cover virtual memory. It opens
 * the pool of `owner` to every peer, and starts none of them. A peer that the driver refuses is
 * left out, with a message on stderr. */
LOWTIDE_API lowtide_status lowtide_cuda_allow_peer_access(int owner);

typedef struct lowtide_cuda_usage {
  uint64_t capacity;
  uint64_t used;    /* by anyone */
  uint64_t outside; /* the part of `used` that is not the pool's */
  uint64_t limit;   /* on the pool's reserved bytes, or 0 for none */
  int paged;        /* whether the pool is on virtual memory, and not on heaps */
} lowtide_cuda_usage;

/* Takes a fresh reading of the device. */
LOWTIDE_API lowtide_status lowtide_cuda_get_usage(int device, lowtide_cuda_usage* usage);

/* About the largest request that would succeed now, from the cache or by growing. */
LOWTIDE_API lowtide_status lowtide_cuda_largest_block(int device, size_t* size);

/* Blocks */

/* A block for work on `stream`, aligned to 512 bytes. Once freed it may be reused at once on that
 * stream, and elsewhere when the stream's work has completed. A size of zero gives a null block. */
LOWTIDE_API lowtide_status lowtide_cuda_allocate(int device, size_t size,
                                                 lowtide_cuda_stream stream, void** block);

typedef struct lowtide_cuda_request {
  lowtide_cuda_stream stream;
  uint32_t private_pool; /* 0 for none */
  void* at; /* unless null, exactly this address, which must be free in the private pool */
} lowtide_cuda_request;

LOWTIDE_API lowtide_status lowtide_cuda_allocate_with(int device, size_t size,
                                                      const lowtide_cuda_request* request,
                                                      void** block);

/* Page-locked host memory that every device can use, aligned to 512 bytes. It belongs to no stream:
 * record each one that copies to or from it. */
LOWTIDE_API lowtide_status lowtide_cuda_allocate_pinned(size_t size, void** block);

/* As lowtide_free, for a block of any device or of pinned memory. */
LOWTIDE_API lowtide_status lowtide_cuda_free(void* block);

/* The pool whose memory contains `address`, or null. Unless it is null, `device` gets the pool's
 * device, or LOWTIDE_CUDA_PINNED. Never calls the driver. */
LOWTIDE_API lowtide_pool* lowtide_cuda_pool_of(const void* address, int* device);

/* Streams. To learn when freed memory is safe, a pool records an event on its stream: perhaps long
 * after the free, and on any thread. So a stream must stay valid until it is marked transient. */

/* Notes that `stream`, of `device`, uses a live block, which may be another device's or pinned. */
LOWTIDE_API lowtide_status lowtide_cuda_record_stream(void* block, int device,
                                                      lowtide_cuda_stream stream);

/* Call at any time before the stream is destroyed. From then on the handle is only a name, and
 * pools wait for all of the device's work in its stead. Cheap to repeat. */
LOWTIDE_API lowtide_status lowtide_cuda_mark_transient(int device, lowtide_cuda_stream stream);

/* Graphs */

/* Free memory in a private pool is held for its later requests, and never moved or released. */
LOWTIDE_API lowtide_status lowtide_cuda_create_private_pool(int device, uint32_t* private_pool);

/* Waits for the device, as a graph may be running, and makes the pool's free memory cache. Its live
 * blocks stay valid. During a capture this is put off until the capture ends. */
LOWTIDE_API lowtide_status lowtide_cuda_release_private_pool(int device, uint32_t private_pool);

/* Call before any stream of the process begins a capture, and after it ends. In between, the pools
 * may grow but never wait, query or unmap, on any thread. Captures may overlap. */
LOWTIDE_API lowtide_status lowtide_cuda_begin_capture(void);
LOWTIDE_API lowtide_status lowtide_cuda_end_capture(void);

/* Layout */

typedef enum lowtide_cuda_piece_state {
  LOWTIDE_CUDA_ALLOCATED = 0,
  LOWTIDE_CUDA_PENDING = 1,
  LOWTIDE_CUDA_FREE = 2
} lowtide_cuda_piece_state;

typedef struct lowtide_cuda_piece {
  void* address;
  size_t size;
  size_t requested; /* 0 unless allocated */
  lowtide_cuda_piece_state state;
} lowtide_cuda_piece;

/* A run of backed addresses, which its pieces tile in order. */
typedef struct lowtide_cuda_segment {
  void* address;
  size_t size;
  lowtide_cuda_stream stream; /* null too if it has none */
  uint32_t private_pool;
  int small; /* whether it serves requests under 1 MiB */
  const lowtide_cuda_piece* pieces;
  size_t piece_count;
} lowtide_cuda_segment;

typedef void (*lowtide_cuda_visitor)(const lowtide_cuda_segment* segment, void* context);

/* Takes one consistent view, then calls `visit` for each segment in order of address, with no lock
 * held. A device without a pool has no segments, and gets no pool. */
LOWTIDE_API lowtide_status lowtide_cuda_visit_layout(int device, lowtide_cuda_visitor visit,
                                                     void* context);

/* Sharing between processes of one user on one machine */

/* Plain bytes, to send by any means. Exporting a block again gives the same ones. */
typedef struct lowtide_cuda_ticket {
  unsigned char bytes[32];
} lowtide_cuda_ticket;

/* The ticket is good while the block and this process live. Keep the block until every peer has
 * closed its import. The first call starts a thread, which hands the memory to those who ask. */
LOWTIDE_API lowtide_status lowtide_cuda_export(void* block, lowtide_cuda_ticket* ticket);

/* Maps another process's block for work on `device`. `size` may be null. */
LOWTIDE_API lowtide_status lowtide_cuda_import(int device, const lowtide_cuda_ticket* ticket,
                                               void** block, size_t* size);

/* Waits for the device's work, then undoes one import. */
LOWTIDE_API lowtide_status lowtide_cuda_close_import(void* block);

/* For a block whose work has ended. It waits only if it unmaps, for imports share their memory. */
LOWTIDE_API lowtide_status lowtide_cuda_close_idle_import(void* block);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*, performance-enum-size, readability-identifier-naming) */

#endif
