// RoIAlign straight from a channels-last map. A task tabulates one box and pools a run of its
// channels, up to eight vectors at a time. The latency of the pixels' cache lines limits it.
#include "kernels/ops/roi_align/cpu/pool.h"

enum { WIDE = MAX_VECTORS * VO_LANES, NARROW = 2 * VO_LANES }; // steps, in channels
enum { TASK_CHANNELS = 512 };

// Prefetches the lines that the next step will read, which lie too far apart for the hardware
// prefetcher.
static void prefetch_pixels(const pool_job *job, const roi_level *level,
                            const pool_scratch *scratch, int64_t offset) {
    const roi_shape *shape = &job->shape;
    const int64_t element_bytes = vo_element_bytes(job->dtype);
    const char *first = (const char *)level->data + offset * element_bytes;
    int32_t done = -1;
    for (int32_t t = 0; t < scratch->tap_count_y; t++) {
        if (scratch->taps_y[t].pixel <= done)
            continue;
        done = scratch->taps_y[t].pixel;
        for (int32_t column = 0; column < scratch->column_count; column++) {
            const int64_t pixel = (int64_t)done * level->w + scratch->columns[column];
            for (int64_t byte = 0; byte < WIDE * element_bytes; byte += VO_CACHE_LINE)
                __builtin_prefetch(first + pixel * shape->c * element_bytes + byte, 0, 2);
        }
    }
}

VO_INLINE void pool_step(visops_dtype dtype, const pool_job *job, const roi_level *level,
                         const pool_scratch *scratch, int64_t first, int64_t box, int64_t channel,
                         int64_t count) {
    const int64_t c = job->shape.c, row = level->w * c;
    const void *input = level->data;
    if (count == WIDE)
        pool_box((pool_source){dtype, input, first, c, row, WIDE}, WIDE / VO_LANES, job, scratch,
                 box, channel);
    else if (count == NARROW)
        pool_box((pool_source){dtype, input, first, c, row, NARROW}, NARROW / VO_LANES, job,
                 scratch, box, channel);
    else
        pool_box((pool_source){dtype, input, first, c, row, count}, 1, job, scratch, box, channel);
}

static void pool_task(const void *argument, int64_t task, int worker) {
    const pool_job *job = argument;
    const roi_shape *shape = &job->shape;
    vo_arena arena = vo_worker_arena(job->workspace, worker, job->scratch_bytes);
    pool_scratch scratch = carve_pool_scratch(&arena, shape, MAX_VECTORS);
    const int64_t index = task % shape->rois, start = task / shape->rois * TASK_CHANNELS;
    const int64_t end = vo_min(start + TASK_CHANNELS, shape->c);
    const struct roi_box box = roi_box_of(shape, shape->boxes, index);
    const roi_level *level = &shape->levels[box.level];
    const int64_t image = box.image * roi_strides_of(shape, level).image;
    tabulate(&box, vo_mean_share(job->dtype), &scratch);

    for (int64_t channel = start, count; channel < end; channel += count) {
        const int64_t first = image + channel, left = end - channel;
        count = left >= WIDE ? WIDE : left >= NARROW ? NARROW : vo_min(left, VO_LANES);
        if (scratch.column_count && count == WIDE)
            prefetch_pixels(job, level, &scratch, first);
        VO_WITH_CONSTANT_DTYPE(
            job->dtype, pool_step(DTYPE, job, level, &scratch, first, index, channel, count));
    }
}

static int64_t scratch_bytes(const roi_shape *shape) {
    vo_arena arena = {0};
    carve_pool_scratch(&arena, shape, MAX_VECTORS);
    return arena.used;
}

static visops_status prepare(vo_kernel *kernel) {
    const visops_roi_align_desc *desc = roi_desc_of(kernel->problem);
    const roi_shape shape = vo_roi_shape(kernel->problem);
    VO_TRY(vo_accept_real(desc->dtype));
    VO_TRY(vo_roi_accept_tables(desc, VISOPS_NHWC));
    return prepare_job(kernel, &shape, MAX_VECTORS, scratch_bytes(&shape));
}

static visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const pool_job job = job_for(kernel, call);
    vo_parallel(kernel->device, job.workers,
                job.shape.rois * vo_ceil_div(job.shape.c, TASK_CHANNELS), pool_task, &job);
    return VISOPS_OK;
}

const vo_variant VO_SIMD_NAME(vo_roi_align_pixels) = {
    .name = "pixels" VO_REAL_SUFFIX,
    .revision = 2,
    .backend = VISOPS_BACKEND_CPU,
    .isa = VO_ISA,
    .takes_pitches = true,
    .prepare = prepare,
    .run = run,
};
