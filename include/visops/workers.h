/* For engines that bring their own threads to each call on the CPU. Those with a parallel-for put
 * it in `args.threads`; those that call every worker with (index, count) use this header. */
#ifndef VISOPS_WORKERS_H
#define VISOPS_WORKERS_H

#include "visops/plan.h"

#define VISOPS_MAX_WORKERS 1024

/* A visops_parallel_for_fn that runs the tasks in turn on the calling thread. A context that has it
 * as its `parallel_for` starts no threads, and each call may still bring up to `threads` of them.
 */
VISOPS_API void visops_serial_for(void *user, int32_t count,
                                  void (*task)(void *argument, int32_t index), void *argument);

/* Where the workers of a call meet. Set it up once: it then serves call after call, of any plans,
 * and needs no release. Calls at the same time need one each. It never grows. */
typedef struct visops_rendezvous {
    uint64_t struct_size;
    uint64_t opaque[63];
} visops_rendezvous;

/* clang-format off */
#define VISOPS_RENDEZVOUS_INIT {sizeof(visops_rendezvous), {0}}
/* clang-format on */

/* One visops_run, shared by `count` workers. Each calls this once, with an `index` of its own below
 * `count`, and with the same plan and equal arguments, whose `threads` is NULL.
 *
 * The first to arrive starts at once, so the inputs must be ready by then. The others help for as
 * long as there is work, and may come late, or one after another. Each returns when the outputs are
 * whole, with the same status, and the cause of a failure in visops_last_error.
 *
 * A worker that comes for the next call waits until all have been through this one. `count` may
 * change only when all have returned. */
VISOPS_API visops_status visops_run_as_worker(const visops_plan *plan, const visops_args *args,
                                              visops_rendezvous *rendezvous, int32_t index,
                                              int32_t count);

#endif
