// RoIAlign's backward with channels across the SIMD lanes. A task sums a few channels of a band of
// rows, which stays in cache, and writes it once. Each row of a box's bins is spread across into a
// line, and the line is spread down over the band. Stores to the cache and memory limit it.
#include "core/dtype.h"
#include "kernels/ops/roi_align/cpu/table.h"
#include "kernels/ops/roi_align/cpu/tile.h"
#include "kernels/ops/roi_align_backward/geometry.h"

enum { VECTORS, KILOBYTES }; // knobs

// A kernel's state, which each run copies and completes.
typedef struct job {
    visops_dtype dtype;
    int vectors, workers;
    int64_t band_rows, scratch_bytes;
    roi_gradients g;
    void *workspace;
} job;

typedef struct band {
    pool_scratch table;
    vo_vec *sums;
    roi_span rows;
    int64_t channel, channels;
} band;

static band carve(vo_arena *arena, const roi_shape *shape, const job *work) {
    band b = {.table = carve_pool_scratch(arena, shape, work->vectors)};
    b.sums = VO_CARVE(arena, vo_vec, vo_max(work->band_rows * shape->w, VO_LANES) * work->vectors);
    return b;
}

VO_INLINE void spread_across(int vectors, const pool_scratch *table, int bins, real factor,
                             const vo_vec *restrict row) {
    vo_vec *restrict line = table->line;
    memset(line, 0, (size_t)table->column_count * (size_t)vectors * sizeof *line);
    for (const roi_span *span = table->spans_x; span < table->spans_x + bins;
         span++, row += vectors) {
        for (int t = span->first; t < span->first + span->count; t++) {
            const struct roi_tap tap = table->taps_x[t];
            vo_vec *sums = line + (int64_t)tap.pixel * vectors;
            VO_UNROLL for (int v = 0; v < vectors; v++) {
                sums[v] = vo_fma(vo_splat(factor * tap.weight), row[v], sums[v]);
            }
        }
    }
}

VO_INLINE void spread_down(int vectors, const pool_scratch *table, real weight,
                           vo_vec *restrict row) {
    const vo_vec *restrict line = table->line;
    for (int32_t column = 0; column < table->column_count; column++, line += vectors) {
        vo_vec *sums = row + (int64_t)table->columns[column] * vectors;
        VO_UNROLL for (int v = 0; v < vectors; v++) {
            sums[v] = vo_fma(vo_splat(weight), line[v], sums[v]);
        }
    }
}

// The table's tile holds these rows of bins. With `by_taps`, each tap down has a line of its own,
// whose terms already have that weight.
VO_INLINE void spread(int vectors, bool by_taps, const roi_shape *shape, const band *b,
                      roi_span bins) {
    // A copy stays in registers, where the stores might otherwise change it.
    const pool_scratch table = b->table;
    for (int64_t y = 0; y < bins.count; y++) {
        const vo_vec *values = table.tile + y * shape->bins_x * vectors;
        if (!by_taps)
            spread_across(vectors, &table, shape->bins_x, 1, values);
        const roi_span span = table.spans_y[bins.first + y];
        for (int t = span.first; t < span.first + span.count; t++) {
            const struct roi_tap tap = table.taps_y[t];
            const int64_t row = tap.pixel - b->rows.first;
            if (row < 0 || row >= b->rows.count)
                continue;
            if (by_taps)
                spread_across(vectors, &table, shape->bins_x, tap.weight, values);
            spread_down(vectors, &table, by_taps ? 1 : tap.weight,
                        b->sums + row * shape->w * vectors);
        }
    }
}

// A line could overflow where its product with the weight down would not.
static bool has_huge_values(const job *work, const band *b, int64_t bins) {
    const real huge = (real)(vo_dtypes[VO_REAL].largest / 2 / work->g.shape.bins_x);
    vo_vec_i32 found = {0};
    for (int64_t i = 0; i < bins * work->vectors; i++)
        found |= (vo_vec_i32)(b->table.tile[i] > huge) | (vo_vec_i32)(b->table.tile[i] < -huge);
    return vo_lane_bits(found);
}

static void add_box(const job *work, band *b, const struct roi_box *box, int64_t index) {
    const roi_shape *shape = &work->g.shape;
    const roi_span bins = roi_bins_on(&box->y, b->rows);
    const tile_view view = {(int64_t)bins.count * shape->bins_x, b->channels, shape->output_bin,
                            shape->output_channel};
    const int64_t size = vo_element_bytes(work->dtype);
    const char *first = (const char *)work->g.grad_output +
                        (index * shape->output_box + b->channel * shape->output_channel +
                         (int64_t)bins.first * shape->bins_x * shape->output_bin) *
                            size;
    prefetch_view(view, size, first);
    tabulate(box, 1, &b->table);
    read_tile(work->dtype, b->table.tile, work->vectors, view, first);
    if (has_huge_values(work, b, (int64_t)bins.count * shape->bins_x))
        spread(work->vectors, true, shape, b, bins);
    else if (work->vectors == 1)
        spread(1, false, shape, b, bins);
    else if (work->vectors == 2)
        spread(2, false, shape, b, bins);
    else if (work->vectors == 4)
        spread(4, false, shape, b, bins);
    else
        spread(MAX_VECTORS, false, shape, b, bins);
}

static void gather_task(const void *argument, int64_t task, int worker) {
    const job *work = argument;
    const roi_shape *shape = &work->g.shape;
    vo_arena arena = vo_worker_arena(work->workspace, worker, work->scratch_bytes);
    band b = carve(&arena, shape, work);
    const int64_t bands = vo_ceil_div(shape->h, work->band_rows),
                  slabs = slab_count(shape, work->vectors);
    const int64_t top = task % bands * work->band_rows, image = task / bands / slabs;
    b.rows = (roi_span){(int32_t)top, (int32_t)vo_min(work->band_rows, shape->h - top)};
    b.channel = task / bands % slabs * work->vectors * VO_LANES;
    b.channels = vo_min((int64_t)work->vectors * VO_LANES, shape->c - b.channel);
    const int64_t pixels = (int64_t)b.rows.count * shape->w;
    memset(b.sums, 0, (size_t)(pixels * work->vectors) * sizeof *b.sums);
    // Vectors past the last channel are summed too, and subnormal leftovers would slow that.
    memset(b.table.tile, 0,
           (size_t)shape->bins_y * (size_t)shape->bins_x * (size_t)work->vectors * sizeof *b.sums);

    for (int64_t index = 0; index < shape->rois; index++) {
        if (roi_image_of(shape, (const real *)shape->boxes + index * shape->box_pitch) != image)
            continue;
        const struct roi_box box = roi_box_of(shape, shape->boxes, index);
        if (roi_spans_meet(roi_window(&box.y), b.rows))
            add_box(work, &b, &box, index);
    }
    const roi_strides strides = roi_strides_of(shape, shape->levels);
    const int64_t first =
        image * strides.image + b.channel * strides.channel + top * shape->w * strides.pixel;
    write_tile(work->dtype, b.sums, work->vectors,
               (tile_view){pixels, b.channels, strides.pixel, strides.channel},
               (char *)work->g.grad_input + first * vo_element_bytes(work->dtype));
}

// Two cache lines of channels spread the cost of a box's taps, and so do bands that few boxes
// cross. An NHWC pixel that fits is taken whole.
static visops_status propose(const vo_problem *problem, const vo_device *device,
                             const visops_preference *preference, vo_proposal *proposal) {
    (void)device, (void)preference;
    const visops_roi_align_desc *d = roi_desc_of(problem);
    const bool takes_pixels = d->layout == VISOPS_NHWC && d->c <= 64;
    const int64_t channels = takes_pixels ? 64 : VO_CACHE_LINE / vo_element_bytes(d->dtype) * 2;
    int vectors = (int)vo_min(channels / VO_LANES, MAX_VECTORS);
    while (vectors > 1 && d->c <= (int64_t)vectors / 2 * VO_LANES)
        vectors /= 2;
    proposal->config = (vo_config){{[VECTORS] = vectors, [KILOBYTES] = 1024}};
    return VISOPS_OK;
}

static visops_status prepare(vo_kernel *kernel) {
    const visops_roi_align_desc *desc = roi_desc_of(kernel->problem);
    VO_TRY(vo_accept_real(desc->dtype));
    VO_TRY(vo_roi_accept_tables(desc, VISOPS_LAYOUT_NONE));
    const roi_shape shape = vo_roi_shape(kernel->problem);
    job work = {.dtype = desc->dtype, .vectors = kernel->config.values[VECTORS]};
    const int64_t threads = kernel->device->threads, budget = vo_roi_backward_budget(desc);
    const int64_t row_bytes = desc->w * work.vectors * VO_VECTOR_BYTES;
    const int64_t band_bytes =
        vo_min(kernel->config.values[KILOBYTES] * INT64_C(1024), budget / 2 / threads);
    const int64_t bands =
        vo_max(vo_ceil_div(desc->h, vo_max(band_bytes / row_bytes, 1)),
               vo_ceil_div(threads, vo_max(desc->n * slab_count(&shape, work.vectors), 1)));
    work.band_rows = vo_ceil_div(desc->h, bands);
    vo_arena arena = {0};
    carve(&arena, &shape, &work);
    work.scratch_bytes = arena.used;
    work.workers = (int)vo_min(threads, budget / work.scratch_bytes);
    if (!work.workers)
        return vo_decline("its scratch would exceed both gradients' size in f32");
    *(job *)kernel->state = work;
    kernel->workspace_bytes = work.workers * work.scratch_bytes;
    kernel->guarantee.error_bound = vo_roi_backward_error_bound(desc);
    return VISOPS_OK;
}

static visops_status run(const vo_kernel *kernel, const vo_call *call) {
    job work = *(const job *)kernel->state;
    work.g = vo_roi_gradients(kernel, call);
    work.workspace = call->workspace;
    const roi_shape *shape = &work.g.shape;
    vo_parallel(kernel->device, work.workers,
                shape->n * slab_count(shape, work.vectors) * vo_ceil_div(shape->h, work.band_rows),
                gather_task, &work);
    return VISOPS_OK;
}

const vo_variant VO_SIMD_NAME(vo_roi_backward_bands) = {
    .name = "bands" VO_REAL_SUFFIX,
    .revision = 2,
    .backend = VISOPS_BACKEND_CPU,
    .isa = VO_ISA,
    .takes_pitches = true,
    .knobs = {{"vectors", 4, .values = {1, 2, 4, MAX_VECTORS}},
              {"kilobytes", 3, .values = {256, 1024, 4096}}},
    .propose = propose,
    .prepare = prepare,
    .run = run,
};
