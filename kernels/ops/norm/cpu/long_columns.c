// layer_norm2d in NCHW with very many channels. It cuts them into chunks, so that a few pixels can
// keep all threads busy and no f32 sum grows long. Memory limits it, and so do short rows.
#include "kernels/ops/norm/cpu/passes.h"

#include <inttypes.h>

enum { TILE = 256, TOO_FEW_CHANNELS = 1024 };

static int64_t chunk_channels(visops_dtype dtype) {
    return CHUNK_BYTES_PER_SET / vo_element_bytes(dtype);
}

// A unit is a tile of an image's pixels. These are its chunks from `first` to `end`.
static column_grid locate(const norm_job *job, int64_t unit, int64_t first, int64_t end) {
    const int64_t channels = job->shape.width, pixels = job->shape.pixels;
    const int64_t tiles = vo_ceil_div(pixels, TILE), pixel = unit % tiles * TILE;
    const int64_t channel = first * chunk_channels(job->dtype);
    return column_matrix((unit / tiles * channels + channel) * pixels + pixel,
                         vo_min(end * chunk_channels(job->dtype), channels) - channel,
                         vo_min(TILE, pixels - pixel), pixels);
}

static void measure(const norm_job *job, int64_t unit, int64_t chunk, totals *sets) {
    const column_grid tile = locate(job, unit, chunk, chunk + 1);
    moments measured[TILE / VO_LANES];
    vo_measure_columns(job->dtype, job->input, &tile, measured);
    const measured_grid of = measured_in(job, tile);
    for (int64_t i = 0; i < tile.columns; i++)
        totals_merge_columns(&sets[i], &of, measured, i, i + 1);
}

static void write_chunks(const norm_job *job, int64_t unit, int64_t first, int64_t end,
                         const scaling *sets, norm_writer *writer) {
    const column_grid tile = locate(job, unit, first, end);
    lane_scaling table[TILE / VO_LANES] = {0};
    for (int64_t i = 0; i < tile.columns; i++)
        set_column(table, i, sets[i]);
    VO_WITH_CONSTANT_DTYPE(
        job->dtype, write_tile(DTYPE, job, &tile, first * chunk_channels(DTYPE), table, writer));
}

static norm_passes passes_of(const vo_problem *problem, const vo_call *call) {
    const norm_shape shape = vo_norm_shape(problem, call);
    const visops_dtype dtype = problem->desc.common.dtype;
    const int64_t sets = vo_min(shape.pixels, TILE);
    return (norm_passes){.units = shape.images * vo_ceil_div(shape.pixels, TILE),
                         .unit_bytes = shape.width * sets * vo_element_bytes(dtype),
                         .chunks = vo_ceil_div(shape.width, chunk_channels(dtype)),
                         .sets = sets,
                         .measure = measure,
                         .write = write_chunks};
}

static visops_status propose(const vo_problem *problem, const vo_device *device,
                             const visops_preference *preference, vo_proposal *proposal) {
    (void)preference;
    const norm_passes passes = passes_of(problem, NULL);
    proposal->config = vo_passes_propose(&passes, problem, device);
    return VISOPS_OK;
}

static visops_status prepare(vo_kernel *kernel) {
    const norm_shape shape = vo_norm_shape(kernel->problem, NULL);
    VO_TRY(vo_norm_accept(&shape, NORM_COLUMNS));
    vo_norm_ask_for_weights(kernel);
    if (shape.width <= TOO_FEW_CHANNELS)
        return vo_decline("it needs over %d channels, not %" PRId64, TOO_FEW_CHANNELS, shape.width);
    const norm_passes passes = passes_of(kernel->problem, NULL);
    kernel->workspace_bytes = vo_passes_workspace_bytes(&passes, kernel);
    kernel->guarantee.error_bound = vo_norm_error_bound(
        kernel->problem, moment_steps(chunk_channels(kernel->problem->desc.common.dtype)));
    return VISOPS_OK;
}

static visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const norm_passes passes = passes_of(kernel->problem, call);
    vo_passes_run(&passes, kernel, call);
    return VISOPS_OK;
}

const vo_variant VO_SIMD_NAME(vo_norm_long_columns) = {
    .name = "long_columns",
    .revision = 2,
    .backend = VISOPS_BACKEND_CPU,
    .isa = VO_ISA,
    .knobs = {NORM_PASSES_KNOBS},
    .propose = propose,
    .prepare = prepare,
    .run = run,
};
