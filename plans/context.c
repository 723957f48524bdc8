#include "plans/context.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_CACHE_CAPACITY = 1 << 24 };

static visops_status load_listed(visops_context *context, const char *list) {
    char *copy = strdup(list), *rest = copy;
    if (!copy)
        return vo_out_of_memory();
    visops_status status = VISOPS_OK;
    for (const char *path; status == VISOPS_OK && (path = strsep(&rest, ":"));)
        if (*path)
            status = vo_rows_load(&context->rows, path, context->info.identity);
    free(copy);
    return status == VISOPS_OK ? status : vo_fail(status, "VISOPS_DB: %s", visops_last_error());
}

static visops_status load_databases(visops_context *context,
                                    const visops_context_options *options) {
    if (options->database_count < 0 || (options->database_count && !options->databases))
        return vo_invalid("database_count is %" PRId32 "%s", options->database_count,
                          options->databases ? "" : ", but databases is NULL");
    if (!options->databases) {
        const char *list = getenv("VISOPS_DB");
        return list ? load_listed(context, list) : VISOPS_OK;
    }
    for (int i = 0; i < options->database_count; i++) {
        if (!options->databases[i])
            return vo_invalid("databases[%d] is NULL", i);
        VO_TRY(vo_rows_load(&context->rows, options->databases[i], context->info.identity));
    }
    return VISOPS_OK;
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
    made->cache = vo_cache_create(options->cache_capacity);
    const visops_status status = made->cache ? load_databases(made, options) : vo_out_of_memory();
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
        VO_TRY(vo_import_struct("options", given,
                                VO_SIZE_THROUGH(visops_context_options, cache_capacity), &options,
                                sizeof options));
    vo_device device;
    VO_TRY(vo_device_open(&options, &device));
    return vo_context_create(&device, &options, context);
}

void vo_context_drop_reference(visops_context *context) {
    if (atomic_fetch_sub(&context->references, 1) == 1)
        free(context);
}

void visops_context_release(visops_context *context) {
    if (!context)
        return;
    vo_cache_destroy(context->cache);
    vo_rows_free(&context->rows);
    vo_context_drop_reference(context);
}

const visops_device_info *visops_context_device(const visops_context *context) {
    return context ? &context->info : NULL;
}
