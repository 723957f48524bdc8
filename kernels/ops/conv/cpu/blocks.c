// Cuts the direct convolution into blocks: K by the weights' shape alone, and the output so that a
// block's stage and sums stay in L2 and every thread has work.
#include "kernels/ops/conv/cpu/product.h"

enum { USUAL_K = 576, MOST_K = 4096, CHANNEL_STEP = 16 };
enum { FEWEST_PIXELS = 2 * MR, MOST_PIXELS = 16 * 14, KEPT_OUTPUTS = 256 };
enum { USUAL_COLUMNS = 30, WHOLE_COLUMNS = 42 }; // rows up to the second are not cut
enum { STAGE_PERCENT = 30 };                     // of L2

// Costs, in FMAs of one vector. Staging is dear, as threads that share pixels by their outputs read
// each other's caches.
enum { STAGING_COST = 24, FETCHING_COST = 4, REDUCING_COST = 8 };
#define STRAGGLING 0.25 // of a task

static bool can_fold(const visops_conv2d_desc *d) {
    bool can = d->upsample;
    for (int axis = 0; axis < 2; axis++)
        can &= d->kernel[axis] == 3 && d->stride[axis] == 1 && d->dilation[axis] == 1 &&
               d->padding[axis] == 1 && d->padding_end[axis] == 1;
    return can;
}

// Only a kernel too large for one channel of it is cut, into rows or else into parts of a row.
static void cut_k(conv_product *p) {
    const int64_t kh = p->kernel[0], kw = p->kernel[1];
    const int64_t usual = USUAL_K / (kh * kw) / CHANNEL_STEP * CHANNEL_STEP;
    const int64_t fitting = MOST_K / kh / VO_LANES * VO_LANES / kw;
    const int64_t channels = fitting >= CHANNEL_STEP ? even_piece(p->channels, usual, CHANNEL_STEP)
                                                     : even_piece(p->channels, fitting, 1);
    p->block_channels = vo_clamp(p->channels, 1, channels);
    p->block_columns = vo_min(kw, MOST_K);
    p->block_rows = vo_min(kh, MOST_K / vo_round_up(p->block_columns, VO_LANES));
    // Without channels, one block still gives the bias.
    p->k_blocks = vo_max(vo_ceil_div(p->channels, p->block_channels) *
                             vo_ceil_div(kh, p->block_rows) * vo_ceil_div(kw, p->block_columns),
                         1);
}

static int64_t slices_of(const conv_product *p) {
    return vo_ceil_div(p->block_columns * p->block_channels, VO_LANES);
}

conv_product vo_conv_product(const visops_conv2d_desc *d) {
    const bool folds = can_fold(d);
    conv_product p = {.groups = d->groups,
                      .channels = d->c / d->groups,
                      .outputs = d->out / d->groups,
                      .kernel = {folds ? 2 : d->kernel[0], folds ? 2 : d->kernel[1]},
                      .folds = folds,
                      .weight_dtype = d->weight_dtype,
                      .panel_dtype = folds ? VISOPS_F32 : d->weight_dtype};
    cut_k(&p);
    p.takes_dots = p.outputs <= VO_LANES / 2 &&
                   p.outputs * (p.block_rows * slices_of(&p) + REDUCING_COST) < most_k(&p);
    return p;
}

conv_k_block vo_conv_k_block(const conv_product *p, int64_t index) {
    const int64_t kh = p->kernel[0], kw = p->kernel[1];
    conv_k_block b;
    b.columns =
        piece_of(kw, p->block_columns, take_digit(&index, vo_ceil_div(kw, p->block_columns)));
    b.rows = piece_of(kh, p->block_rows, take_digit(&index, vo_ceil_div(kh, p->block_rows)));
    b.channels = piece_of(p->channels, p->block_channels, index);
    b.k = (span){(b.channels.first * kh + b.rows.first) * kw + b.columns.first,
                 b.channels.count * b.rows.count * b.columns.count};
    return b;
}

// Many threads take less each, which keeps the workspace small.
conv_room vo_conv_room(const conv_product *p, const vo_device *device) {
    const int64_t l2 = vo_max(device->identity.cache_bytes[1], 512 * VO_KIB);
    const int64_t floats = vo_min(l2, 24 * VO_MIB / device->threads) / (int64_t)sizeof(float);
    const int64_t slices = slices_of(p);
    const int64_t fitting = floats * STAGE_PERCENT / 100 / (slices * VO_LANES);
    const int64_t kept = vo_min(vo_round_up(p->outputs, NR), KEPT_OUTPUTS) * MOST_PIXELS;
    const int64_t passing = (int64_t)(MOST_PIXELS + MR) * NR;
    return (conv_room){
        .slices = slices,
        .staged_pixels = vo_clamp(fitting, p->block_rows * MR, p->block_rows * MOST_PIXELS),
        .sums = p->k_blocks > 1 ? vo_max(vo_min(kept, floats / 4), passing) : passing};
}

static conv_planes shared_planes(const conv2d_axis *y, int64_t tap_rows, int64_t output_rows) {
    int64_t count = 1;
    while (count < tap_rows && count * y->dilation % y->stride)
        count++;
    const int64_t lag = count * y->dilation / y->stride;
    return (conv_planes){count, lag, output_rows + (tap_rows - 1) / count * lag};
}

conv_planes vo_conv_planes(const conv2d_axis *y, int64_t tap_rows, int64_t output_rows) {
    const conv_planes shared = shared_planes(y, tap_rows, output_rows);
    return shared.count * shared.rows < tap_rows * output_rows
               ? shared
               : (conv_planes){tap_rows, 0, output_rows};
}

// The largest rectangle of pixels that the stage holds.
static conv_block largest_block(const conv_product *p, const conv_room *room,
                                const conv2d_axis axes[2]) {
    const int64_t width = axes[1].output, fitting = room->staged_pixels / p->block_rows;
    const int64_t most = vo_min(vo_max(USUAL_COLUMNS, MOST_PIXELS / axes[0].output), fitting);
    const int64_t columns = width <= vo_min(vo_max(most, WHOLE_COLUMNS), fitting)
                                ? width
                                : even_piece(width, most / MR * MR, MR);
    const int64_t staged_rows = room->staged_pixels / columns;
    const conv_planes halo = shared_planes(&axes[0], p->block_rows, 0);
    const int64_t rows = vo_max(staged_rows / halo.count - halo.rows, staged_rows / p->block_rows);
    return (conv_block){vo_min(rows, MOST_PIXELS / columns), columns, 0};
}

// For each step of K. A task stages its pixels and fetches its weights anew, and the last thread to
// end is some way into a task when the others have none left.
static double time_of(const conv_product *p, const conv2d_axis axes[2], conv_block b,
                      int64_t images, int threads) {
    const conv_planes planes = vo_conv_planes(&axes[0], p->block_rows, b.rows);
    const int64_t vectors = vo_ceil_div(vo_min(b.outputs, p->outputs), VO_LANES);
    const double staged =
        (double)(planes.count * planes.rows * b.columns) / (double)(p->block_rows * VO_LANES);
    const double task =
        (double)((vo_round_up(b.rows * b.columns, MR / 3) + FETCHING_COST) * vectors) +
        STAGING_COST * staged;
    const int64_t tasks = count_blocks(p, axes, b, images);
    return ((double)vo_ceil_div(tasks, threads) + (threads > 1 ? STRAGGLING : 0)) * task;
}

conv_block vo_conv_block(const conv_product *p, const conv_room *room, const conv2d_axis axes[2],
                         int64_t images, int threads) {
    conv_block b = largest_block(p, room, axes), best = b;
    double soonest = INFINITY;
    for (;;) {
        b.rows = even_piece(axes[0].output, b.rows, 1);
        const int64_t kept = room->sums / vo_round_up(b.rows * b.columns, MR) / NR * NR;
        for (int64_t limit = p->k_blocks > 1 ? kept : p->outputs; limit;
             limit = b.outputs * 2 / 3 / NR * NR) {
            b.outputs = even_piece(p->outputs, limit, NR);
            const double time = time_of(p, axes, b, images, threads);
            if (time < soonest)
                soonest = time, best = b;
        }
        if (b.rows * b.columns <= FEWEST_PIXELS)
            return best;
        if (b.rows > 1)
            b.rows = b.rows * 3 / 4;
        else
            b.columns = even_piece(axes[1].output, b.columns * 2 / 3 / MR * MR, MR);
    }
}
