// Choosing a kernel: the pin, else the best tuned row, else the default.
#include "plans/plan.h"

#include <math.h>

// Once the row of the tuner's default is stale, a slower row than this many times its time is more
// likely to lose to today's default than to beat it.
#define TRUSTED_SLOWDOWN 1.1

// A tuning under a narrower preference never saw the kernels that only the wider one admits. It
// speaks for the request unless the request's default is such a kernel.
static bool tuning_covers(const vo_row *row, const vo_request *request) {
    const visops_preference *wanted = request->preference;
    if (row->math >= wanted->math && row->deterministic <= wanted->deterministic)
        return true;
    vo_kernel fallback;
    return vo_prepare_default(request, &fallback) == VISOPS_OK &&
           fallback.guarantee.math <= row->math &&
           fallback.guarantee.deterministic >= row->deterministic;
}

static bool same_tuning(const vo_row *a, const vo_row *b) {
    return a->database == b->database && a->math == b->math && a->deterministic == b->deterministic;
}

static visops_status prepare_row(const vo_request *request, const vo_row *row, vo_kernel *kernel) {
    vo_candidate candidate;
    VO_TRY(vo_check_stored_time(row->variant, row->median_us));
    VO_TRY(vo_find_candidate(request, row->variant, row->revision, row->config, &candidate));
    return vo_prepare(request, &candidate, kernel);
}

// The best usable row of the tuning that starts at `first`.
static const vo_row *best_of_tuning(const vo_request *request, const vo_row *first,
                                    const vo_row *end, vo_kernel *kernel) {
    double slowest_us = INFINITY;
    for (const vo_row *row = first; row < end && same_tuning(row, first); row++) {
        if (row->median_us > slowest_us)
            break;
        if (prepare_row(request, row, kernel) != VISOPS_OK) {
            vo_log(VISOPS_LOG_WARNING, "skipping a row of '%s': %s", row->key, visops_last_error());
            if (row->is_default)
                slowest_us = TRUSTED_SLOWDOWN * row->median_us;
        } else if (vo_admit(request->preference, kernel) == VISOPS_OK) {
            return row;
        }
    }
    return NULL;
}

// Earlier databases win; within one, the fastest of the tunings' choices.
static const vo_row *prepare_tuned(const vo_rows *rows, const char *key, const vo_request *request,
                                   vo_kernel *kernel) {
    size_t count;
    const vo_row *found = vo_rows_find(rows, key, &count), *best = NULL;
    for (size_t i = 0; i < count && !(best && found[i].database > best->database); i++) {
        if ((i && same_tuning(&found[i], &found[i - 1])) || !tuning_covers(&found[i], request))
            continue;
        vo_kernel prepared;
        const vo_row *row = best_of_tuning(request, &found[i], found + count, &prepared);
        if (row && (!best || row->median_us < best->median_us)) {
            best = row;
            *kernel = prepared;
        }
    }
    return best;
}

static visops_status choose(visops_context *context, const vo_request *request,
                            visops_plan **plan) {
    const visops_preference *preference = request->preference;
    vo_kernel kernel;
    if (preference->pin) {
        VO_TRY(vo_prepare_pinned(request, &kernel));
        return vo_plan_create(context, &kernel, preference, VISOPS_SOURCE_PINNED, NULL, plan);
    }
    char key[VO_MAX_KEY];
    vo_print_key(request->problem, key);
    const vo_row *row = prepare_tuned(&context->rows, key, request, &kernel);
    if (row)
        return vo_plan_create(context, &kernel, preference, VISOPS_SOURCE_TUNED, row, plan);
    if (preference->strict)
        return vo_fail(VISOPS_NOT_TUNED, "no usable tuned row for '%s' on %s", key,
                       context->info.identity);
    VO_TRY(vo_prepare_default(request, &kernel));
    return vo_plan_create(context, &kernel, preference, VISOPS_SOURCE_DEFAULT, NULL, plan);
}

visops_status vo_select(visops_context *context, const vo_problem *problem,
                        const visops_preference *preference, visops_plan **plan) {
    int previous;
    VO_TRY(vo_device_enter(&context->device, &previous));
    const visops_status status =
        choose(context, &(vo_request){problem, &context->device, preference}, plan);
    vo_device_leave(&context->device, previous);
    if (status == VISOPS_OK)
        vo_log(VISOPS_LOG_INFO, "%s -> %s: %s", (*plan)->problem_text, (*plan)->choice.source_name,
               (*plan)->sku.text);
    return status;
}
