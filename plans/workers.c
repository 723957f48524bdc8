// The entry points for engines that bring their own workers.
#include "arch/float_mode.h"
#include "arch/rendezvous.h"
#include "core/sizes.h"

#include <inttypes.h>

_Static_assert(sizeof(vo_rendezvous) <= sizeof((visops_rendezvous *)0)->opaque, "it must fit");

void visops_serial_for(void *user, int32_t count, void (*task)(void *argument, int32_t index),
                       void *argument) {
    (void)user;
    for (int32_t index = 0; index < count; index++)
        task(argument, index);
}

typedef struct shared_call {
    const visops_plan *plan;
    const visops_args *args;
    visops_threads workers;
} shared_call;

static visops_status lead(const void *argument) {
    const shared_call *call = argument;
    visops_args args = VISOPS_ARGS_INIT;
    VO_TRY(vo_import_struct("args", call->args, VO_SIZE_THROUGH(visops_args, tensor_count), &args,
                            sizeof args));
    if (args.threads)
        return vo_invalid("args has threads, but the workers are this call's threads");
    args.threads = &call->workers;
    return visops_run(call->plan, &args);
}

visops_status visops_run_as_worker(const visops_plan *plan, const visops_args *args,
                                   visops_rendezvous *rendezvous, int32_t index, int32_t count) {
    if (!rendezvous || rendezvous->struct_size != sizeof *rendezvous)
        return vo_invalid("the rendezvous is not set up with VISOPS_RENDEZVOUS_INIT");
    if (count < 1 || count > VISOPS_MAX_WORKERS)
        return vo_invalid("count is %" PRId32 ": must be from 1 to %d", count, VISOPS_MAX_WORKERS);
    if (index < 0 || index >= count)
        return vo_invalid("index is %" PRId32 ": must be from 0 to %" PRId32, index, count - 1);
    VO_DEFAULT_FLOAT_MODE; // for the clock of a worker that waits
    vo_rendezvous *state = (vo_rendezvous *)rendezvous->opaque;
    const shared_call call = {plan, args, {sizeof call.workers, vo_rendezvous_for, state, count}};
    return vo_rendezvous_attend(state, index, count, lead, &call);
}
