#include "visops/memory.h"

#include "arch/stream.h"
#include "plans/context.h"

#include <inttypes.h>

static visops_status enter(const visops_context *context, uint64_t size, int *previous) {
    if (!context)
        return vo_invalid("the context is NULL");
    if (size > (uint64_t)VO_MAX_TENSOR_BYTES)
        return vo_invalid("%" PRIu64 " bytes are above the limit of 2^48", size);
    return vo_device_enter(&context->device, previous);
}

visops_status visops_memory_allocate(const visops_context *context, uint64_t size, void **memory) {
    if (!memory)
        return vo_invalid("the address for the memory is NULL");
    *memory = NULL;
    int previous;
    VO_TRY(enter(context, size, &previous));
    const visops_status status = context->device.ops->allocate((int64_t)size, memory);
    vo_device_leave(&context->device, previous);
    return status;
}

void visops_memory_release(const visops_context *context, void *memory) {
    int previous;
    if (!memory || enter(context, 0, &previous) != VISOPS_OK)
        return;
    context->device.ops->release(memory);
    vo_device_leave(&context->device, previous);
}

visops_status visops_memory_copy(const visops_context *context, void *to, const void *from,
                                 uint64_t size, void *stream) {
    if (size && (!to || !from))
        return vo_invalid("the memory to copy %s is NULL", to ? "from" : "to");
    int previous;
    VO_TRY(enter(context, size, &previous));
    const vo_stream_ops *streams = vo_streams_of(&context->device);
    visops_status status = context->device.ops->copy(to, from, (int64_t)size, stream);
    if (status == VISOPS_OK && streams)
        status = streams->wait(stream);
    vo_device_leave(&context->device, previous);
    return status;
}
