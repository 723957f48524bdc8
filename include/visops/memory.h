/* Memory on a context's device, for programs that have no CUDA headers. Plans take any memory that
 * their device can reach, so nothing needs these. */
#ifndef VISOPS_MEMORY_H
#define VISOPS_MEMORY_H

#include "visops/context.h"

/* It is aligned to 256 bytes. On a failure, *memory is NULL. */
VISOPS_API visops_status visops_memory_allocate(const visops_context *context, uint64_t size,
                                                void **memory);
/* On a GPU, it waits for the device's work. NULL is ignored. */
VISOPS_API void visops_memory_release(const visops_context *context, void *memory);
/* Copies within or between the host and the device, after the stream's work, and returns when the
 * bytes are there. `stream` is as in visops_args. */
VISOPS_API visops_status visops_memory_copy(const visops_context *context, void *to,
                                            const void *from, uint64_t size, void *stream);

#endif
