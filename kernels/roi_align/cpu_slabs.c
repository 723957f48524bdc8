// RoIAlign from a planar map. A task takes a few channels of one image and sweeps down it. It
// transposes the pixels that boxes touch into a channels-last slab, and pools each box as soon as
// its last row is there. The input is read at most once, and the slab is a ring only as tall as the
// tallest box, so it stays in cache. Memory and the pooling's loads limit it about equally.
#include "kernels/roi_align/cpu_pool.h"

enum { VECTORS };               // knobs
enum { PREFETCH_DISTANCE = 5 }; // in runs
enum { USUAL_RING_ROWS = 32, NO_BOX = -1 };

// VO_LANES pixels of a row.
typedef struct pixel_run {
    int32_t y, x;
} pixel_run;

typedef struct sweep {
    int64_t image, channel;
    pool_scratch pool;
    int64_t runs_in_row;
    bool *touched;   // for each run of the map
    pixel_run *runs; // those that are touched, in memory order
    int64_t run_count;
    int32_t *ending_at, *next_box; // for each row, a linked list of the boxes that end there
    int32_t ring_rows;
    vo_vec *slab;
} sweep;

static sweep carve(vo_arena *arena, const roi_shape *shape, int vectors) {
    sweep s = {.pool = carve_pool_scratch(arena, shape, vectors),
               .runs_in_row = vo_ceil_div(shape->w, VO_LANES)};
    const int64_t runs = shape->h * s.runs_in_row;
    s.touched = VO_CARVE(arena, bool, runs);
    s.runs = VO_CARVE(arena, pixel_run, runs + 1);
    s.ending_at = VO_CARVE(arena, int32_t, shape->h);
    s.slab = VO_CARVE(arena, vo_vec, runs * VO_LANES * vectors);
    s.next_box = VO_CARVE(arena, int32_t, shape->rois);
    return s;
}

static void enter_boxes(const pool_job *job, int32_t first_box, int32_t end_box, sweep *s) {
    memset(s->touched, 0, (size_t)(job->shape.h * s->runs_in_row));
    for (int32_t y = 0; y < job->shape.h; y++)
        s->ending_at[y] = NO_BOX;
    s->ring_rows = 1;
    for (int32_t index = first_box; index < end_box; index++) {
        const struct roi_box box = roi_box_of(&job->shape, job->call->data[ROI_BOXES], index);
        if (box.image != s->image)
            continue;
        const roi_span rows = roi_window(&box.y), columns = roi_window(&box.x);
        for (int64_t y = rows.first; y < rows.first + rows.count; y++)
            for (int64_t run = columns.first / VO_LANES;
                 run * VO_LANES < columns.first + columns.count; run++)
                s->touched[y * s->runs_in_row + run] = true;
        int32_t *list = &s->ending_at[vo_max(rows.first + rows.count - 1, 0)];
        s->next_box[index] = *list;
        *list = index;
        s->ring_rows = (int32_t)vo_max(s->ring_rows, rows.count);
    }
}

static void list_runs(const roi_shape *shape, sweep *s) {
    const bool *touched = s->touched;
    int64_t count = 0;
    for (int32_t y = 0; y < shape->h; y++) {
        for (int32_t x = 0; x < shape->w; x += VO_LANES) {
            // A row's last run steps back over the one before, so that it is whole.
            s->runs[count] = (pixel_run){y, (int32_t)vo_clamp(shape->w - VO_LANES, 0, x)};
            count += *touched++;
        }
    }
    s->run_count = count;
}

// Lanes past the last channel load as zeros, and are never written.
VO_INLINE void transpose_run(visops_dtype dtype, const char *pixels, const char *upcoming,
                             int64_t plane_bytes, int64_t channels, int64_t width, vo_vec *slab,
                             int64_t vectors) {
    vo_vec block[VO_LANES];
    VO_UNROLL for (int lane = 0; lane < VO_LANES; lane++) {
        __builtin_prefetch(upcoming + lane * plane_bytes, 0, 2);
        block[lane] =
            vo_vec_load_some(dtype, pixels + lane * plane_bytes, 0, lane < channels ? width : 0);
    }
    vo_transpose(block);
    VO_UNROLL for (int lane = 0; lane < VO_LANES; lane++, slab += vectors) {
        *slab = block[lane];
    }
}

// The listed runs from `first` to `end`, which lie in row `y`.
VO_INLINE void transpose_runs(visops_dtype dtype, const pool_job *job, const sweep *s, int64_t y,
                              int64_t first, int64_t end) {
    const int64_t width = job->shape.w, vectors = job->vectors, size = vo_element_bytes(dtype);
    const int64_t plane_bytes = job->shape.input_channel * size, last = s->run_count - 1;
    const pixel_run *runs = s->runs;
    vo_vec *row = s->slab + y % s->ring_rows * s->runs_in_row * VO_LANES * vectors;
    for (int64_t v = 0; v < vectors; v++) {
        const int64_t channel = s->channel + v * VO_LANES, channels = job->shape.c - channel;
        const char *plane = (const char *)job->call->data[ROI_INPUT] +
                            (s->image * job->shape.c + channel) * plane_bytes;
        for (int64_t i = first; i < end; i++) {
            const pixel_run ahead = runs[vo_min(i + PREFETCH_DISTANCE, last)];
            const char *upcoming = plane + (ahead.y * width + ahead.x + VO_LANES - 1) * size;
            const char *pixels = plane + (y * width + runs[i].x) * size;
            vo_vec *slab = row + runs[i].x * vectors + v;
            if (__builtin_expect(channels >= VO_LANES && width >= VO_LANES, 1))
                transpose_run(dtype, pixels, upcoming, plane_bytes, VO_LANES, VO_LANES, slab,
                              vectors);
            else
                transpose_run(dtype, pixels, upcoming, plane_bytes, channels, width, slab, vectors);
        }
    }
}

VO_INLINE void pool_from_slab(int vectors, const pool_job *job, const sweep *s, int32_t index) {
    const int64_t channels = (int64_t)vectors * VO_LANES;
    const pool_source slab = {VO_REAL, s->slab, 0, channels, s->runs_in_row * VO_LANES * channels,
                              channels};
    pool_box(slab, vectors, job, &s->pool, index, s->channel);
}

static void pool_entered_box(const pool_job *job, sweep *s, int32_t index) {
    const struct roi_box box = roi_box_of(&job->shape, job->call->data[ROI_BOXES], index);
    tabulate(&box, &s->pool);
    // From rows of the map to rows of the ring.
    const int32_t top = roi_window(&box.y).first / s->ring_rows * s->ring_rows;
    for (struct roi_tap *tap = s->pool.taps_y; tap < s->pool.taps_y + s->pool.tap_count_y; tap++)
        tap->pixel -= tap->pixel - top < s->ring_rows ? top : top + s->ring_rows;
    if (job->vectors == 1)
        pool_from_slab(1, job, s, index);
    else if (job->vectors == 2)
        pool_from_slab(2, job, s, index);
    else
        pool_from_slab(MAX_VECTORS, job, s, index);
}

static int64_t slab_count(const roi_shape *shape, int vectors) {
    return vo_ceil_div(shape->c, (int64_t)vectors * VO_LANES);
}

static void pool_task(const void *argument, int64_t number, int worker) {
    const pool_job *job = argument;
    const roi_shape *shape = &job->shape;
    vo_arena arena = arena_of(job, worker);
    sweep s = carve(&arena, shape, job->vectors);
    const int64_t part = number % job->parts, slab = number / job->parts;
    const int64_t slabs = slab_count(shape, job->vectors);
    s.image = slab / slabs;
    s.channel = slab % slabs * job->vectors * VO_LANES;
    enter_boxes(job, (int32_t)(shape->rois * part / job->parts),
                (int32_t)(shape->rois * (part + 1) / job->parts), &s);
    list_runs(shape, &s);

    for (int64_t y = 0, first = 0, end = 0; y < shape->h; y++, first = end) {
        while (end < s.run_count && s.runs[end].y == y)
            end++;
        VO_WITH_CONSTANT_DTYPE(job->dtype, DTYPE, transpose_runs(DTYPE, job, &s, y, first, end));
        for (int32_t index = s.ending_at[y]; index != NO_BOX; index = s.next_box[index])
            pool_entered_box(job, &s, index);
    }
}

static int64_t scratch_bytes(const roi_shape *shape, int vectors) {
    vo_arena arena = {0};
    carve(&arena, shape, vectors);
    return arena.used;
}

// Pixels of two cache lines spread the cost of a box's taps. One line is better if only then the
// ring fits half of L2, and every thread should get a slab of its own.
static visops_status propose(const vo_problem *problem, const vo_device *device,
                             const visops_preference *preference, vo_proposal *proposal) {
    (void)preference;
    const roi_shape shape = vo_roi_shape(roi_desc_of(problem));
    const int64_t lines =
        device->identity.cache_bytes[1] / 2 / ((int64_t)USUAL_RING_ROWS * shape.w * VO_CACHE_LINE);
    int vectors = (int)vo_min((lines == 1 ? 1 : 2) * VO_CACHE_LINE / VO_VECTOR_BYTES, MAX_VECTORS);
    while (vectors > 1 && (shape.c <= vectors / 2 * VO_LANES ||
                           shape.n * slab_count(&shape, vectors) < device->threads ||
                           device->threads * scratch_bytes(&shape, vectors) >
                               vo_roi_workspace_budget(roi_desc_of(problem))))
        vectors /= 2;
    *proposal = (vo_proposal){{{[VECTORS] = vectors}}, 3};
    return VISOPS_OK;
}

static visops_status prepare(vo_kernel *kernel) {
    const visops_roi_align_desc *desc = roi_desc_of(kernel->problem);
    const roi_shape shape = vo_roi_shape(desc);
    VO_TRY(vo_accept_real(desc->dtype));
    VO_TRY(vo_roi_accept_tables(desc, VISOPS_NCHW));
    if (desc->h * desc->w > INT32_MAX)
        return vo_decline("it takes planes of under 2^31 pixels");
    return prepare_workers(kernel, scratch_bytes(&shape, kernel->config.values[VECTORS]));
}

static visops_status run(const vo_kernel *kernel, const vo_call *call) {
    pool_job job = {.shape = vo_roi_shape(call->desc),
                    .dtype = kernel->problem->desc.common.dtype,
                    .call = call,
                    .vectors = kernel->config.values[VECTORS]};

    const roi_shape largest = vo_roi_shape(roi_desc_of(kernel->problem));
    job.scratch_bytes = scratch_bytes(&largest, job.vectors);
    const int workers = (int)(kernel->workspace_bytes / job.scratch_bytes);
    // Image 0's tasks also write the zeros of bad boxes, so they run even without an image.
    const int64_t slabs = vo_max(job.shape.n, 1) * slab_count(&job.shape, job.vectors);
    job.parts = vo_clamp(workers / slabs, 1, job.shape.rois);
    vo_parallel(kernel->device, workers, slabs * job.parts, pool_task, &job);
    return VISOPS_OK;
}

const vo_variant VO_SIMD_NAME(vo_roi_align_slabs) = {
    .name = "slabs" VO_REAL_SUFFIX,
    .revision = 1,
    .backend = VISOPS_BACKEND_CPU,
    .isa = VO_ISA,
    .knobs = {{"vectors", 3, {1, 2, MAX_VECTORS}}},
    .propose = propose,
    .prepare = prepare,
    .run = run,
};
