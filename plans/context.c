#include "plans/context.h"

#include "arch/float_mode.h"
#include "arch/pool.h"
#include "arch/torch_team.h"

#include <inttypes.h>
#include <stdlib.h>

enum { MAX_CACHE_CAPACITY = 1 << 24 };

static visops_status reserve_threads(visops_context *context) {
    const vo_device *device = &context->device;
    if (device->identity.kind != VISOPS_DEVICE_CPU || device->parallel_for)
        return VISOPS_OK;
    vo_torch_team_look_for();
    VO_TRY(vo_pool_reserve(device->threads, &device->allowed));
    context->reserved_threads = device->threads;
    return VISOPS_OK;
}

static visops_status equip(visops_context *context, const visops_context_options *options) {
    if (!(context->cache = vo_cache_create(options->cache_capacity)))
        return vo_out_of_memory();
    VO_TRY(vo_tunings_load(options, &context->device.identity, &context->tunings));
    VO_TRY(vo_recorder_open(options, &context->recorder));
    return reserve_threads(context);
}

visops_status vo_context_create(const vo_device *device, const visops_context_options *options,
                                visops_context **context) {
    if (options->cache_capacity < 0 || options->cache_capacity > MAX_CACHE_CAPACITY)
        return vo_invalid("cache_capacity is %" PRId64 ": must be from 0 to %d",
                          options->cache_capacity, MAX_CACHE_CAPACITY);
    visops_context *made = calloc(1, sizeof *made);
    if (!made)
        return vo_out_of_memory();
    const vo_identity *identity = &made->device.identity;
    made->references = 1;
    made->device = *device;
    made->info = (visops_device_info){.struct_size = sizeof made->info,
                                      .kind = identity->kind,
                                      .ordinal = device->ordinal,
                                      .model = identity->model,
                                      .architecture = identity->architecture,
                                      .identity = identity->text,
                                      .units = identity->units};
    const visops_status status = equip(made, options);
    if (status == VISOPS_OK)
        *context = made;
    else
        visops_context_release(made);
    return status;
}

visops_status visops_context_create(const visops_context_options *given, visops_context **context) {
    if (!context)
        return vo_invalid("the address for the context is NULL");
    *context = NULL;
    visops_context_options options = VISOPS_CONTEXT_OPTIONS_INIT;
    if (given)
        VO_TRY(vo_import_struct("options", given, VO_SIZE_THROUGH(visops_context_options, record),
                                &options, sizeof options));
    if (options.reserved)
        return vo_invalid("options: reserved must be 0");
    VO_DEFAULT_FLOAT_MODE;
    vo_device device;
    VO_TRY(vo_device_open(&options, &device));
    return vo_context_create(&device, &options, context);
}

void visops_context_flush_recording(visops_context *context) {
    if (!context || !context->recorder)
        return;
    VO_DEFAULT_FLOAT_MODE;
    vo_record_calls(context->recorder);
}

void vo_context_drop_reference(visops_context *context) {
    if (atomic_fetch_sub(&context->references, 1) != 1)
        return;
    visops_context_flush_recording(context);
    vo_recorder_close(context->recorder);
    vo_pool_give_back(context->reserved_threads);
    free(context);
}

void visops_context_release(visops_context *context) {
    if (!context)
        return;
    vo_cache_destroy(context->cache);
    vo_tunings_free(&context->tunings);
    visops_context_flush_recording(context);
    vo_context_drop_reference(context);
}

const visops_device_info *visops_context_device(const visops_context *context) {
    return context ? &context->info : NULL;
}
