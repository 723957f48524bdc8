// layer_norm2d in NCHW, with a pixel in each lane. A task takes a tile of adjacent pixels through
// all channels twice, the second time from the cache. Memory limits it: a wide tile gives it long
// runs, and a narrow one keeps the second pass nearer.
#include "kernels/ops/norm/cpu/norm.h"

enum { TILE = VO_STREAM + 1 }; // a knob, in pixels
enum { MAX_TILE = 2048, MIN_TILE = 64 };
enum {
    STACK_TILE = 1536
}; // the stack has room for so many pixels' moments, whatever the knob allows

typedef struct columns_job {
    norm_job norm;
    int64_t tile, tiles; // in an image
    int64_t task_tiles;
} columns_job;

static void columns_task(const void *argument, int64_t task, int worker) {
    (void)worker;
    const columns_job *job = argument;
    const norm_job *norm = &job->norm;
    const int64_t channels = norm->shape.width, pixels = norm->shape.pixels;
    const int64_t end = vo_min((task + 1) * job->task_tiles, norm->shape.images * job->tiles);
    norm_writer writer;
    norm_open(&writer, &norm->outlet);
    for (int64_t index = task * job->task_tiles; index < end; index++) {
        const int64_t image = index / job->tiles, pixel = index % job->tiles * job->tile;
        const column_grid tile = column_matrix(image * channels * pixels + pixel, channels,
                                               vo_min(job->tile, pixels - pixel), pixels);
        // The second takes the place of the first, as the stack may be small.
        union {
            moments measured[STACK_TILE / VO_LANES];
            lane_scaling scalings[STACK_TILE / VO_LANES];
        } table;
        vo_measure_columns(norm->dtype, norm->input, &tile, table.measured);
        const measured_grid of = measured_in(norm, tile);
        for (int64_t i = 0; i < tile.columns; i += VO_LANES)
            table.scalings[i / VO_LANES] = moments_finish(&of, table.measured[i / VO_LANES], i, 1,
                                                          vo_min(tile.columns - i, VO_LANES));
        VO_WITH_CONSTANT_DTYPE(norm->dtype,
                               write_tile(DTYPE, norm, &tile, 0, table.scalings, &writer));
    }
    norm_close(&writer);
}

static visops_status propose(const vo_problem *problem, const vo_device *device,
                             const visops_preference *preference, vo_proposal *proposal) {
    (void)preference;
    const int32_t tile = problem->desc.common.dtype == VISOPS_F32 ? MAX_TILE / 2 : MAX_TILE;
    proposal->config =
        (vo_config){{[VO_STREAM] = norm_should_stream(problem, device), [TILE] = tile}};
    return VISOPS_OK;
}

static visops_status prepare(vo_kernel *kernel) {
    const norm_shape shape = vo_norm_shape(kernel->problem, NULL);
    VO_TRY(vo_norm_accept(&shape, NORM_COLUMNS));
    vo_norm_ask_for_weights(kernel);
    kernel->guarantee.error_bound = vo_norm_error_bound(kernel->problem, moment_steps(shape.width));
    return VISOPS_OK;
}

static visops_status run(const vo_kernel *kernel, const vo_call *call) {
    columns_job job = {.norm = norm_job_of(kernel, call, false)};
    const norm_shape *shape = &job.norm.shape;
    const int threads = kernel->device->threads;
    // Even tiles, and enough for the threads. A pixel's result does not depend on its tile.
    const int64_t wanted =
        vo_max(vo_ceil_div(shape->pixels, vo_min(kernel->config.values[TILE], STACK_TILE)),
               vo_ceil_div(threads, shape->images));
    job.tile = vo_round_up(vo_ceil_div(shape->pixels, wanted), MIN_TILE);
    job.tiles = vo_ceil_div(shape->pixels, job.tile);
    job.task_tiles =
        vo_items_per_task(vo_min(job.tile, shape->pixels) * shape->width * (int64_t)sizeof(float));
    vo_parallel(kernel->device, threads, vo_ceil_div(shape->images * job.tiles, job.task_tiles),
                columns_task, &job);
    return VISOPS_OK;
}

const vo_variant VO_SIMD_NAME(vo_norm_columns) = {
    .name = "columns",
    .revision = 2,
    .backend = VISOPS_BACKEND_CPU,
    .isa = VO_ISA,
    .knobs = {VO_STREAM_KNOB, {"tile", 2, .values = {MAX_TILE / 2, MAX_TILE}}},
    .propose = propose,
    .prepare = prepare,
    .run = run,
};
