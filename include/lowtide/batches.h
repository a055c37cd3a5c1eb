/* Batches: blocks of pooled shared memory that one process fills and others receive. Linux only.
 *
 * A block returns to its pool when every process has dropped it, and every child that was forked
 * while it was held has ended. Every function is thread-safe. */
#ifndef LOWTIDE_BATCHES_H
#define LOWTIDE_BATCHES_H

/* NOLINTBEGIN(modernize-*, readability-identifier-naming): this is C. */
#include "lowtide/lowtide.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A hold on a block. Each that is allocated or received must be dropped once. */
typedef struct lowtide_batch lowtide_batch;

/* What a message carries in place of the block. It is good for one receiver, of the same user and
 * pid namespace, while the sender lives. */
typedef struct lowtide_batch_ticket {
  uint64_t opaque[3];
} lowtide_batch_ticket;

/* Makes this process's pool, or tells why it can have none. Allocating does so too. */
LOWTIDE_API lowtide_status lowtide_prepare_batches(void);

/* The contents are undefined. `size` is not zero. */
LOWTIDE_API lowtide_status lowtide_allocate_batch(size_t size, lowtide_batch** batch);
LOWTIDE_API void lowtide_drop_batch(lowtide_batch* batch);

/* Tells the pool that its process has had no work for so long. It then has time to spare, so the
 * pool gives back its cache once getting that again would take less. */
LOWTIDE_API lowtide_status lowtide_note_batch_wait(double seconds);

/* Aligned to 64 bytes, and the same until the batch is dropped. */
LOWTIDE_API void* lowtide_batch_data(const lowtide_batch* batch);
LOWTIDE_API size_t lowtide_batch_size(const lowtide_batch* batch);

/* The block stays until the ticket is received, so the sender may drop the batch at once. */
LOWTIDE_API lowtide_status lowtide_send_batch(lowtide_batch* batch, lowtide_batch_ticket* ticket);
LOWTIDE_API lowtide_status lowtide_receive_batch(const lowtide_batch_ticket* ticket,
                                                 lowtide_batch** batch);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*, readability-identifier-naming) */

#endif
