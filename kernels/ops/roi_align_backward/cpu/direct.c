// RoIAlign's backward without tables or workspace, for any layout and size. A task sums one vector
// of channels of a tile on its stack, and walks the taps afresh for each bin, which limits it.
#include "kernels/ops/roi_align_backward/geometry.h"

enum { TILE_ROWS = 4, TILE_COLUMNS = 64 };

typedef struct job {
    roi_gradients g;
    visops_dtype dtype;
    int64_t tiles_down, tiles_across, groups;
} job;

typedef struct tile {
    int64_t image, channel, channels;
    roi_span rows, columns;
    vo_vec sums[TILE_ROWS][TILE_COLUMNS];
} tile;

static vo_vec load_channels(const job *work, const tile *t, int64_t box, int64_t bin) {
    const roi_shape *shape = &work->g.shape;
    vo_vec values = {0};
    for (int i = 0; i < t->channels; i++)
        values[i] = vo_scalar_load(work->dtype, work->g.grad_output,
                                   box * shape->output_box + bin * shape->output_bin +
                                       (t->channel + i) * shape->output_channel);
    return values;
}

// Both weights come first, since the line could overflow without the one down.
static void add_row(const job *work, const struct roi_box *box, int64_t index, int32_t y,
                    struct roi_tap down, tile *t) {
    const roi_span across = roi_bins_on(&box->x, t->columns);
    vo_vec line[TILE_COLUMNS] = {{0}};
    int32_t first = TILE_COLUMNS, end = 0;
    struct roi_tap tap;
    for (int32_t x = across.first; x < across.first + across.count; x++) {
        const vo_vec values = load_channels(work, t, index, (int64_t)y * box->x.bins + x);
        for (struct roi_walk walk = roi_walk_onto(&box->x, x, t->columns);
             roi_next_tap_on(&walk, t->columns, &tap);) {
            line[tap.pixel] = vo_fma(vo_splat(down.weight * tap.weight), values, line[tap.pixel]);
            first = (int32_t)vo_min(first, tap.pixel);
            end = (int32_t)vo_max(end, tap.pixel + 1);
        }
    }
    for (int32_t x = first; x < end; x++)
        t->sums[down.pixel][x] += line[x];
}

static void add_box(const job *work, const struct roi_box *box, int64_t index, tile *t) {
    const roi_span bins = roi_bins_on(&box->y, t->rows);
    struct roi_tap down;
    for (int32_t y = bins.first; y < bins.first + bins.count; y++)
        for (struct roi_walk walk = roi_walk_onto(&box->y, y, t->rows);
             roi_next_tap_on(&walk, t->rows, &down);)
            add_row(work, box, index, y, down, t);
}

static void store_tile(const job *work, const tile *t) {
    const roi_shape *shape = &work->g.shape;
    const roi_strides strides = roi_strides_of(shape, shape->levels);
    for (int64_t i = 0; i < t->channels; i++) {
        const int64_t plane = t->image * strides.image + (t->channel + i) * strides.channel;
        for (int64_t y = 0; y < t->rows.count; y++) {
            const int64_t pixel = (t->rows.first + y) * shape->w + t->columns.first;
            for (int64_t x = 0; x < t->columns.count; x++)
                vo_scalar_store(work->dtype, work->g.grad_input,
                                plane + (pixel + x) * strides.pixel, t->sums[y][x][i]);
        }
    }
}

static roi_span tile_span(int32_t size, int32_t most, int64_t index) {
    return (roi_span){(int32_t)(index * most), (int32_t)vo_min(most, size - index * most)};
}

static void gather_task(const void *argument, int64_t task, int worker) {
    (void)worker;
    const job *work = argument;
    const roi_shape *shape = &work->g.shape;
    const int64_t row = task / work->tiles_across, group = row / work->tiles_down;
    tile t = {.image = group / work->groups,
              .channel = group % work->groups * VO_LANES,
              .rows = tile_span(shape->h, TILE_ROWS, row % work->tiles_down),
              .columns = tile_span(shape->w, TILE_COLUMNS, task % work->tiles_across)};
    t.channels = vo_min(VO_LANES, shape->c - t.channel);
    for (int64_t index = 0; index < shape->rois; index++) {
        const struct roi_box box = roi_box_of(shape, shape->boxes, index);
        if (box.image == t.image && roi_spans_meet(roi_window(&box.y), t.rows) &&
            roi_spans_meet(roi_window(&box.x), t.columns))
            add_box(work, &box, index, &t);
    }
    store_tile(work, &t);
}

static visops_status prepare(vo_kernel *kernel) {
    const visops_roi_align_desc *desc = roi_desc_of(kernel->problem);
    kernel->guarantee.error_bound = vo_roi_backward_error_bound(desc);
    return vo_accept_real(desc->dtype);
}

static visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const visops_roi_align_desc *d = call->desc;
    const job work = {vo_roi_gradients(kernel, call), d->dtype, vo_ceil_div(d->h, TILE_ROWS),
                      vo_ceil_div(d->w, TILE_COLUMNS), vo_ceil_div(d->c, VO_LANES)};
    vo_parallel(kernel->device, kernel->device->threads,
                d->n * work.groups * work.tiles_down * work.tiles_across, gather_task, &work);
    return VISOPS_OK;
}

const vo_variant VO_SIMD_NAME(vo_roi_backward_direct) = {
    .name = "direct" VO_REAL_SUFFIX,
    .revision = 2,
    .backend = VISOPS_BACKEND_CPU,
    .isa = VO_ISA,
    .takes_pitches = true,
    .prepare = prepare,
    .run = run,
};
