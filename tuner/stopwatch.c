#include "tuner/stopwatch.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

// Long enough that launching a graph, some 5 microseconds, counts for about a percent.
#define LAP_SECONDS 500e-6
// A CPU's cache may take hundreds of sets to flush, and a lap through them all would take seconds.
#define LONGEST_CPU_LAP_SECONDS 5e-3
enum { MAX_CALLS = 256 };

visops_status vo_track_open(const vo_fixture *fixture, uint64_t workspace_size, vo_track *track) {
    *track = (vo_track){.fixture = fixture, .workspace_size = workspace_size};
    VO_TRY(fixture->device->ops->allocate((int64_t)workspace_size, &track->workspace));
    return fixture->device->ops->fill(track->workspace, 0, (int64_t)workspace_size);
}

void vo_track_close(vo_track *track) {
    const vo_device_ops *ops = track->fixture->device->ops;
    ops->release(track->workspace);
    for (int i = 0; i < VO_MAX_PACKINGS; i++) {
        ops->release(track->packings[i].memory);
        free(track->packings[i].sets);
    }
}

// Plans that want the same layout share their packed weights.
static visops_status pack_sets(vo_track *track, const visops_plan *plan,
                               const visops_packed **packed) {
    const vo_fixture *fixture = track->fixture;
    int slot = 0;
    for (; slot < VO_MAX_PACKINGS && track->packings[slot].sets; slot++) {
        *packed = track->packings[slot].sets;
        if (!strcmp((*packed)->layout, plan->packed_layout))
            return VISOPS_OK;
    }
    if (slot == VO_MAX_PACKINGS)
        return vo_decline("the tuner holds at most %d packed layouts", VO_MAX_PACKINGS);

    const int64_t size = (int64_t)visops_plan_packed_size(plan);
    visops_packed *sets = track->packings[slot].sets = calloc((size_t)fixture->sets, sizeof *sets);
    if (!sets)
        return vo_out_of_memory();
    VO_TRY(fixture->device->ops->allocate(fixture->sets * size, &track->packings[slot].memory));
    for (int set = 0; set < fixture->sets; set++) {
        vo_bound_args bound;
        vo_fixture_bind(fixture, set, NULL, &bound);
        sets[set].struct_size = sizeof *sets;
        VO_TRY(visops_pack(plan, &bound.args, (char *)track->packings[slot].memory + set * size,
                           (uint64_t)size, &sets[set]));
    }
    *packed = sets;
    return fixture->device->ops->finish();
}

static visops_status run_lap(void *argument, void *stream) {
    const vo_stopwatch *watch = argument;
    vo_track *track = watch->track;
    for (int call = 0; call < watch->calls; call++) {
        const int set = track->next_set;
        track->next_set = (set + 1) % track->fixture->sets;
        vo_bound_args bound;
        vo_fixture_bind(track->fixture, set, watch->packed ? &watch->packed[set] : NULL, &bound);
        bound.args.workspace = track->workspace;
        bound.args.workspace_size = track->workspace_size;
        bound.args.stream = stream;
        VO_TRY(visops_run(watch->plan, &bound.args));
    }
    return VISOPS_OK;
}

visops_status vo_stopwatch_open(vo_track *track, const visops_plan *plan, double rough_seconds,
                                vo_stopwatch *watch) {
    const int64_t wanted = (int64_t)fmin(ceil(LAP_SECONDS / rough_seconds), MAX_CALLS);
    int64_t calls = vo_round_up(vo_max(wanted, 1), track->fixture->sets);
    if (track->fixture->device->identity.kind == VISOPS_DEVICE_CPU)
        calls = (int64_t)fmin((double)calls, ceil(LONGEST_CPU_LAP_SECONDS / rough_seconds));
    *watch = (vo_stopwatch){.track = track,
                            .plan = plan,
                            .calls = (int)vo_max(calls, 1),
                            .timer = {run_lap, watch, NULL}};
    return visops_plan_packed_size(plan) ? pack_sets(track, plan, &watch->packed) : VISOPS_OK;
}

void vo_stopwatch_close(vo_stopwatch *watch) {
    if (watch->track)
        watch->track->fixture->device->ops->release_timer(&watch->timer);
}

visops_status vo_stopwatch_lap(vo_stopwatch *watch, double *seconds) {
    VO_TRY(watch->track->fixture->device->ops->time(&watch->timer, seconds));
    *seconds /= watch->calls;
    return VISOPS_OK;
}
