// The norms over long contiguous sets, such as group_norm's in NCHW. The first pass reads a chunk
// as eight streams, which keeps more loads in flight than one does. The second pass comes from the
// cache, as long as a set fits there. Memory limits f32, and an activation limits 16-bit types.
#include "kernels/ops/norm/cpu/passes.h"

#include <inttypes.h>

enum { TOO_SHORT = 1024, CHUNK = 32 * 1024 }; // elements
enum { CHAINS = 4, COLUMNS = CHAINS * VO_LANES };

static void measure(const norm_job *job, int64_t set, int64_t chunk, totals *total) {
    const int64_t size = job->shape.width * job->shape.pixels;
    int64_t first = set_start(&job->shape, set, job->shape.input_gap) + chunk * CHUNK;
    const int64_t end = first + vo_min(CHUNK, size - chunk * CHUNK);
    moments measured[CHAINS];
    const int64_t blocks = (end - first) / COLUMNS / MOMENT_BLOCK;
    if (blocks) {
        const column_grid grid = {first, blocks * MOMENT_BLOCK, COLUMNS, blocks * COLUMNS, COLUMNS};
        vo_measure_columns(job->dtype, job->input, &grid, measured);
        const measured_grid of = measured_in(job, grid);
        totals_merge_columns(total, &of, measured, 0, COLUMNS);
        first += grid.rows * COLUMNS;
    }
    if (end - first >= VO_LANES) {
        const column_grid grid = column_matrix(first, (end - first) / VO_LANES, VO_LANES, VO_LANES);
        vo_measure_columns(job->dtype, job->input, &grid, measured);
        const measured_grid of = measured_in(job, grid);
        totals_merge_columns(total, &of, measured, 0, VO_LANES);
        first += grid.rows * VO_LANES;
    }
    for (; first < end; first++)
        totals_add(total, vo_scalar_load(job->dtype, job->input.data, first));
}

static void write_chunks(const norm_job *job, int64_t set, int64_t first, int64_t end,
                         const scaling *s, norm_writer *writer) {
    const norm_shape *shape = &job->shape;
    const int64_t size = shape->width * shape->pixels, start = first * CHUNK;
    // While the next set fits the cache beside this one, its reading can hide behind this work.
    const int64_t bytes = size * vo_element_bytes(job->dtype);
    const norm_span span = {set_start(shape, set, shape->input_gap) + start,
                            vo_min(end * CHUNK, size) - start,
                            bytes <= VO_TASK_BYTES / 2 ? ahead_by(job, bytes) : VO_LOOKAHEAD};
    const int64_t channel = set % shape->groups * shape->width + start / shape->pixels;
    norm_job own = *job;
    own.input = vo_source_before(job->dtype, job->input, span.first + span.count);
    norm_seek(writer, set_start(shape, set, shape->output_gap) + start);
    VO_WITH_CONSTANT_DTYPE(
        job->dtype, write_set(DTYPE, &own, span, channel, start % shape->pixels, *s, writer));
}

static norm_passes passes_of(const vo_problem *problem, const vo_call *call) {
    const norm_shape shape = vo_norm_shape(problem, call);
    const int64_t size = shape.width * shape.pixels;
    return (norm_passes){.units = shape.images * shape.groups,
                         .unit_bytes = size * vo_element_bytes(problem->desc.common.dtype),
                         .chunks = vo_ceil_div(size, CHUNK),
                         .sets = 1,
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
    const int64_t size = shape.width * shape.pixels;
    VO_TRY(vo_norm_accept(&shape, NORM_ROWS));
    vo_norm_ask_for_weights(kernel);
    if (size <= TOO_SHORT)
        return vo_decline("it takes sets of over %d elements, not %" PRId64, TOO_SHORT, size);
    const norm_passes passes = passes_of(kernel->problem, NULL);
    kernel->workspace_bytes = vo_passes_workspace_bytes(&passes, kernel);
    kernel->guarantee.error_bound =
        vo_norm_error_bound(kernel->problem, moment_steps(vo_min(size, CHUNK) / COLUMNS));
    return VISOPS_OK;
}

static visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const norm_passes passes = passes_of(kernel->problem, call);
    vo_passes_run(&passes, kernel, call);
    return VISOPS_OK;
}

const vo_variant VO_SIMD_NAME(vo_norm_long_rows) = {
    .name = "long_rows",
    .revision = 2,
    .backend = VISOPS_BACKEND_CPU,
    .isa = VO_ISA,
    .takes_pitches = true,
    .knobs = {NORM_PASSES_KNOBS},
    .propose = propose,
    .prepare = prepare,
    .run = run,
};
