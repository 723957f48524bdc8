// RoIAlign from planar maps. A task takes a few channels of one image and sweeps down a level. It
// transposes the pixels that boxes touch into a channels-last slab, and pools each box as soon as
// its last row is there. The input is read at most once. The slab is a ring that holds only touched
// pixels, of as many rows as the tallest box has, so it stays in cache. Memory and instructions
// limit it about equally.
#include "kernels/ops/roi_align/cpu/pool.h"

enum { VECTORS };               // knobs
enum { PREFETCH_DISTANCE = 5 }; // in runs
enum { NO_BOX = -1 };

// A run is VO_LANES pixels from a multiple of that in a row. A row's last one may spill into the
// next.
typedef struct sweep {
    int64_t image, channel;
    const roi_level *level;
    pool_scratch pool;
    int32_t *ending_at, *next_box; // for each row, a linked list of the boxes that end there
    int32_t tallest;
    int32_t runs_in_row;
    int32_t *slots;      // for each run of the map: first whether it is touched, then where it goes
    int32_t *runs;       // the first pixels of those that are touched, in memory order
    int32_t *row_starts; // in `runs`, for each row and the end
    int32_t *row_slots;  // where each row's runs start in the slab
    vo_vec *slab;
} sweep;

static sweep carve(vo_arena *arena, const roi_shape *shape, const roi_level *level, int vectors) {
    sweep s = {.level = level,
               .pool = carve_pool_scratch(arena, shape, vectors),
               .runs_in_row = (int32_t)vo_ceil_div(level->w, VO_LANES)};
    const int64_t runs = (int64_t)level->h * s.runs_in_row;
    s.ending_at = VO_CARVE(arena, int32_t, level->h);
    s.slots = VO_CARVE(arena, int32_t, runs);
    s.runs = VO_CARVE(arena, int32_t, runs + 1);
    s.row_starts = VO_CARVE(arena, int32_t, level->h + 1);
    s.row_slots = VO_CARVE(arena, int32_t, level->h);
    s.slab = VO_CARVE(arena, vo_vec, runs * VO_LANES * vectors);
    s.next_box = VO_CARVE(arena, int32_t, shape->rois);
    return s;
}

static void enter_boxes(const pool_job *job, int32_t first_box, int32_t end_box, sweep *s) {
    memset(s->slots, 0, (size_t)s->level->h * (size_t)s->runs_in_row * sizeof *s->slots);
    for (int32_t y = 0; y < s->level->h; y++)
        s->ending_at[y] = NO_BOX;
    s->tallest = 1;
    for (int32_t index = first_box; index < end_box; index++) {
        const struct roi_box box = roi_box_of(&job->shape, job->shape.boxes, index);
        if (box.image != s->image || &job->shape.levels[box.level] != s->level)
            continue;
        const roi_span rows = roi_window(&box.y), columns = roi_window(&box.x);
        const int64_t end = vo_ceil_div(columns.first + columns.count, VO_LANES);
        for (int64_t y = rows.first; y < rows.first + rows.count; y++)
            for (int64_t run = columns.first / VO_LANES; run < end; run++)
                s->slots[y * s->runs_in_row + run] = true;
        int32_t *list = &s->ending_at[vo_max(rows.first + rows.count - 1, 0)];
        s->next_box[index] = *list;
        *list = index;
        s->tallest = (int32_t)vo_max(s->tallest, rows.count);
    }
}

// Leaves in each slot the run's place in the list.
static void list_runs(const sweep *s) {
    int32_t *slot = s->slots, count = 0;
    for (int32_t y = 0; y < s->level->h; y++) {
        s->row_starts[y] = count;
        for (int32_t x = 0, width = s->level->w; x < width; x += VO_LANES, slot++) {
            const int32_t is_touched = *slot;
            s->runs[count] = y * width + x;
            *slot = count;
            count += is_touched;
        }
    }
    s->row_starts[s->level->h] = count;
}

// A row stays in one piece, so the ring wraps only after the row that fills it.
static void place_rows(const sweep *s) {
    int64_t needed = 0;
    for (int64_t y = 1; y <= s->level->h; y++)
        needed = vo_max(needed, s->row_starts[y] - s->row_starts[vo_max(y - s->tallest, 0)]);
    for (int32_t y = 0, slot = 0; y < s->level->h; y++) {
        s->row_slots[y] = slot = slot < needed ? slot : 0;
        slot += s->row_starts[y + 1] - s->row_starts[y];
    }
}

// Lanes past the last channel load as zeros, and are never written.
VO_INLINE void transpose_run(visops_dtype dtype, const char *pixels, const char *upcoming,
                             int64_t plane_bytes, int64_t channels, int64_t count, vo_vec *slab,
                             int64_t vectors) {
    vo_vec block[VO_LANES];
    VO_UNROLL for (int lane = 0; lane < VO_LANES; lane++) {
        __builtin_prefetch(upcoming + lane * plane_bytes, 0, 2);
        block[lane] =
            vo_vec_load_some(dtype, pixels + lane * plane_bytes, 0, lane < channels ? count : 0);
    }
    vo_transpose(block);
    VO_UNROLL for (int lane = 0; lane < VO_LANES; lane++, slab += vectors) {
        *slab = block[lane];
    }
}

VO_INLINE void transpose_row(visops_dtype dtype, const pool_job *job, const sweep *s, int64_t y) {
    const int64_t plane = (int64_t)s->level->h * s->level->w, vectors = job->vectors,
                  size = vo_element_bytes(dtype);
    const int32_t *runs = s->runs;
    const int64_t first = s->row_starts[y], end = s->row_starts[y + 1],
                  last = s->row_starts[s->level->h] - 1;
    for (int64_t v = 0; v < vectors && first < end; v++) {
        const int64_t channel = s->channel + v * VO_LANES, channels = job->shape.c - channel;
        const char *planes =
            (const char *)s->level->data + (s->image * job->shape.c + channel) * plane * size;
        vo_vec *slab = s->slab + s->row_slots[y] * vectors * VO_LANES + v;
        for (int64_t i = first; i < end; i++, slab += vectors * VO_LANES) {
            const char *upcoming =
                planes + (runs[vo_min(i + PREFETCH_DISTANCE, last)] + VO_LANES - 1) * size;
            const char *pixels = planes + runs[i] * size;
            if (__builtin_expect(channels >= VO_LANES && plane - runs[i] >= VO_LANES, 1))
                transpose_run(dtype, pixels, upcoming, plane * size, VO_LANES, VO_LANES, slab,
                              vectors);
            else
                transpose_run(dtype, pixels, upcoming, plane * size, channels, plane - runs[i],
                              slab, vectors);
        }
    }
}

VO_INLINE void pool_from_slab(int vectors, const pool_job *job, const sweep *s, int32_t index) {
    const int64_t channels = (int64_t)vectors * VO_LANES;
    const pool_source slab = {VO_REAL, s->slab, 0, channels, channels * VO_LANES, channels};
    pool_box(slab, vectors, job, &s->pool, index, s->channel);
}

static void pool_entered_box(const pool_job *job, sweep *s, int32_t index) {
    const struct roi_box box = roi_box_of(&job->shape, job->shape.boxes, index);
    tabulate(&box, vo_mean_share(job->dtype), &s->pool);
    // In each row, the box's runs follow each other. A tap down becomes the slot that the row's
    // first run would have if all before them were there too.
    const int32_t run = roi_window(&box.x).first / VO_LANES;
    for (struct roi_tap *tap = s->pool.taps_y; tap < s->pool.taps_y + s->pool.tap_count_y; tap++) {
        const int32_t y = tap->pixel;
        tap->pixel = s->row_slots[y] + s->slots[y * s->runs_in_row + run] - s->row_starts[y] - run;
    }
    if (job->vectors == 1)
        pool_from_slab(1, job, s, index);
    else if (job->vectors == 2)
        pool_from_slab(2, job, s, index);
    else if (job->vectors == 4)
        pool_from_slab(4, job, s, index);
    else
        pool_from_slab(MAX_VECTORS, job, s, index);
}

static void pool_task(const void *argument, int64_t number, int worker) {
    const pool_job *job = argument;
    const roi_shape *shape = &job->shape;
    vo_arena arena = vo_worker_arena(job->workspace, worker, job->scratch_bytes);
    const int64_t chunk = number % job->box_chunks, slab = number / job->box_chunks;
    const int64_t slabs = slab_count(shape, job->vectors), images = vo_max(shape->n, 1);
    sweep s = carve(&arena, shape, &shape->levels[slab / slabs / images], job->vectors);
    s.image = slab / slabs % images;
    s.channel = slab % slabs * job->vectors * VO_LANES;
    enter_boxes(job, (int32_t)(shape->rois * chunk / job->box_chunks),
                (int32_t)(shape->rois * (chunk + 1) / job->box_chunks), &s);
    list_runs(&s);
    place_rows(&s);

    for (int64_t y = 0; y < s.level->h; y++) {
        VO_WITH_CONSTANT_DTYPE(job->dtype, transpose_row(DTYPE, job, &s, y));
        for (int32_t index = s.ending_at[y]; index != NO_BOX; index = s.next_box[index])
            pool_entered_box(job, &s, index);
    }
}

static int64_t scratch_bytes(const roi_shape *shape, int vectors) {
    vo_arena arena = {0};
    carve(&arena, shape, shape->levels, vectors);
    return arena.used;
}

// Pixels of two cache lines spread the cost of a box's taps, as long as every thread gets a slab of
// its own.
static visops_status propose(const vo_problem *problem, const vo_device *device,
                             const visops_preference *preference, vo_proposal *proposal) {
    (void)preference;
    VO_TRY(vo_roi_accept_tables(roi_desc_of(problem), VISOPS_NCHW));
    const roi_shape shape = vo_roi_sizes(problem);
    int vectors = (int)vo_min(64 / VO_LANES, MAX_VECTORS);
    while (vectors > 1 && (shape.c <= vectors / 2 * VO_LANES ||
                           shape.n * slab_count(&shape, vectors) < device->threads ||
                           device->threads * scratch_bytes(&shape, vectors) >
                               vo_roi_workspace_budget(&shape, problem->desc.common.dtype)))
        vectors /= 2;
    proposal->config = (vo_config){{[VECTORS] = vectors}};
    return VISOPS_OK;
}

static visops_status prepare(vo_kernel *kernel) {
    const visops_roi_align_desc *desc = roi_desc_of(kernel->problem);
    const roi_shape shape = vo_roi_shape(kernel->problem);
    VO_TRY(vo_accept_real(desc->dtype));
    VO_TRY(vo_roi_accept_tables(desc, VISOPS_NCHW));
    if (desc->h * desc->w > INT32_MAX - VO_LANES)
        return vo_decline("it takes planes of under 2^31 pixels");
    const int vectors = kernel->config.values[VECTORS];
    return prepare_job(kernel, &shape, vectors, scratch_bytes(&shape, vectors));
}

static visops_status run(const vo_kernel *kernel, const vo_call *call) {
    pool_job job = job_for(kernel, call);
    // Image 0's tasks also write the zeros of bad boxes, so they run even without an image.
    const int64_t slabs = vo_max(job.shape.n, 1) * slab_count(&job.shape, job.vectors);
    job.box_chunks = vo_clamp(job.workers / slabs, 1, job.shape.rois);
    vo_parallel(kernel->device, job.workers, job.shape.level_count * slabs * job.box_chunks,
                pool_task, &job);
    return VISOPS_OK;
}

const vo_variant VO_SIMD_NAME(vo_roi_align_slabs) = {
    .name = "slabs" VO_REAL_SUFFIX,
    .revision = 2,
    .backend = VISOPS_BACKEND_CPU,
    .isa = VO_ISA,
    .takes_pitches = true,
    .knobs = {{"vectors", 4, .values = {1, 2, 4, MAX_VECTORS}}},
    .propose = propose,
    .prepare = prepare,
    .run = run,
};
