#include "tuner/floor.h"

#include "tuner/stopwatch.h"

#include <math.h>

// No device that visops serves does fewer FLOPs than this for each byte that it can move.
#define LEAST_FLOPS_PER_BYTE 4
enum { LAPS = 4, COPY_PARTS = 16 };

typedef struct copy_job {
    const vo_device *device;
    char *memory;
    int64_t bytes; // of each half
} copy_job;

static void copy_part(const void *argument, int64_t part, int worker) {
    (void)worker;
    const copy_job *job = argument;
    char *from = job->memory + part * (job->bytes / COPY_PARTS);
    memcpy(from + job->bytes, from, (size_t)(job->bytes / COPY_PARTS));
}

static visops_status copy_half(void *argument, void *stream) {
    const copy_job *job = argument;
    if (job->device->identity.kind == VISOPS_DEVICE_CUDA)
        return job->device->ops->copy(job->memory + job->bytes, job->memory, job->bytes, stream);
    vo_parallel(job->device, job->device->threads, COPY_PARTS, copy_part, job);
    return VISOPS_OK;
}

static visops_status best_lap(const vo_device *device, vo_timer *timer, double *best) {
    *best = INFINITY;
    for (int lap = 0; lap < LAPS; lap++) {
        double seconds;
        VO_TRY(device->ops->time(timer, &seconds));
        *best = fmin(*best, seconds);
    }
    return VISOPS_OK;
}

static visops_status measure_copy_rate(const vo_device *device, double *rate) {
    const int64_t bytes =
        vo_clamp(8 * vo_last_level_cache(device), VO_MIB, device->memory_bytes / 16);
    copy_job job = {device, NULL, vo_round_up(bytes, VO_MIB)};
    vo_timer timer = {copy_half, &job, NULL};
    double seconds;
    VO_TRY(device->ops->allocate(2 * job.bytes, (void **)&job.memory));
    visops_status status = device->ops->fill(job.memory, 0x3c, 2 * job.bytes);
    if (status == VISOPS_OK && (status = best_lap(device, &timer, &seconds)) == VISOPS_OK)
        *rate = 2 * (double)job.bytes / seconds;
    device->ops->release_timer(&timer);
    device->ops->release(job.memory);
    return status;
}

static visops_status time_plan(const visops_plan *plan, vo_fixture *fixture, double *seconds) {
    VO_TRY(vo_fixture_create(plan->kernel.device, &plan->problem, 0, fixture));
    VO_TRY(vo_fixture_place_for_checking(fixture));
    vo_track track;
    vo_stopwatch watch = {0};
    visops_status status = vo_track_open(fixture, visops_plan_workspace_size(plan), &track);
    if (status == VISOPS_OK)
        status = vo_stopwatch_open(&track, plan, INFINITY, &watch);
    if (status == VISOPS_OK)
        status = best_lap(fixture->device, &watch.timer, seconds);
    vo_stopwatch_close(&watch);
    vo_track_close(&track);
    return status;
}

// That of a large square product; infinite for a dtype that has none. cuBLASLt's is taken where
// there is one, as it does not move with our own kernels.
static visops_status measure_matrix_rate(visops_context *context, visops_dtype dtype,
                                         visops_math math, double *rate) {
    const int size = context->device.identity.kind == VISOPS_DEVICE_CUDA ? 6144 : 1536;
    char line[VO_MAX_KEY];
    vo_text text = VO_TEXT(line);
    vo_append(&text, "linear dtype=%s math=%s align=256 rows=%d in=%d out=%d",
              vo_dtypes[dtype].name, vo_math_names[math], size, size, size);
    visops_plan *plan;
    visops_preference vendor = VISOPS_PREFERENCE_INIT;
    vendor.backend = VISOPS_BACKEND_CUBLASLT;
    if (visops_select(context, line, &vendor, &plan) != VISOPS_OK &&
        visops_select(context, line, NULL, &plan) != VISOPS_OK) {
        *rate = INFINITY;
        return VISOPS_OK;
    }
    vo_fixture fixture;
    double seconds;
    const visops_status status = time_plan(plan, &fixture, &seconds);
    if (status == VISOPS_OK)
        *rate = 2.0 * size * size * size / seconds;
    vo_fixture_destroy(&fixture);
    visops_plan_release(plan);
    return status;
}

visops_status vo_floor_seconds(visops_context *context, const vo_fixture *fixture, visops_math math,
                               vo_rates *rates, double *seconds) {
    const vo_cost cost = vo_problem_cost(&fixture->problem, fixture->host);
    if (rates->copy == 0)
        VO_TRY(measure_copy_rate(&context->device, &rates->copy));
    *seconds = cost.bytes / rates->copy;
    if (cost.flops <= LEAST_FLOPS_PER_BYTE * cost.bytes)
        return VISOPS_OK;

    const visops_dtype dtype = fixture->problem.desc.common.dtype;
    if (rates->matrix[dtype][math] == 0)
        VO_TRY(measure_matrix_rate(context, dtype, math, &rates->matrix[dtype][math]));
    *seconds = fmax(*seconds, cost.flops / rates->matrix[dtype][math]);
    return VISOPS_OK;
}
