// The direct convolution's loops around its tiles. While a panel is multiplied, the next one is
// prefetched with the places of its results, and so is the input of the next block.
#include "arch/shares.h"
#include "kernels/cpu/arena.h"
#include "kernels/cpu/gemm.h"
#include "kernels/ops/conv/cpu/product.h"

typedef struct scratch {
    float *stage;
    int64_t *line_starts;
    float *panel; // unless the weights are packed in f32
    float *sums;  // [panel][pixel][NR]
} scratch;

// A last tile may read past its pixels. An odd count spreads the slices over the cache's sets.
static int64_t slice_stride_for(int64_t staged_pixels) {
    return ((staged_pixels + MR) | 1) * VO_LANES;
}

static scratch carve(vo_arena *arena, const conv_product *p, const conv_room *room) {
    scratch buffers;
    buffers.stage = VO_CARVE(arena, float, slice_stride_for(room->staged_pixels) * room->slices);
    buffers.line_starts = VO_CARVE(arena, int64_t, p->block_rows * p->block_columns);
    buffers.panel = VO_CARVE(arena, float, most_k(p) * NR);
    buffers.sums = VO_CARVE(arena, float, room->sums);
    return buffers;
}

int64_t vo_conv_scratch_bytes(const conv_product *product, const conv_room *room) {
    vo_arena arena = {0};
    carve(&arena, product, room);
    return arena.used;
}

typedef struct schedule {
    const conv_job *work;
    conv_block block;
    int64_t blocks, blocks_each; // in all, and of a task
} schedule;

// One block of K of one block of the output.
typedef struct step {
    int64_t image;
    span rows, columns, outputs;
    conv_panel panel; // the one that is multiplied, and at the start the first
    bool is_first, is_last;
} step;

static step step_at(const schedule *s, int64_t number) {
    const conv_product *p = s->work->product;
    const int64_t k_block = take_digit(&number, p->k_blocks);
    step t = {.is_first = k_block == 0, .is_last = k_block == p->k_blocks - 1};
    t.outputs = take_piece(&number, p->outputs, s->block.outputs);
    t.panel.outputs = (span){t.outputs.first, vo_min(t.outputs.count, NR)};
    t.panel.block = vo_conv_k_block(p, k_block);
    t.panel.phase = take_digit(&number, phases_of(p));
    t.panel.group = take_digit(&number, p->groups);
    t.columns = take_piece(&number, s->work->axes[1].output, s->block.columns);
    t.rows = take_piece(&number, s->work->axes[0].output, s->block.rows);
    t.image = number;
    return t;
}

// ---- The input

static walk under_first_tap(const conv2d_axis *a, span outputs, span taps, int64_t parity) {
    return (walk){outputs.first * a->stride - a->padding + parity + taps.first * a->dilation,
                  outputs.count, a->stride};
}

static conv_patch patch_of(const conv_job *work, const step *t) {
    const conv_k_block *k = &t->panel.block;
    return (conv_patch){
        t->image,
        {t->panel.group * work->product->channels + k->channels.first, k->channels.count},
        under_first_tap(&work->axes[0], t->rows, k->rows, t->panel.phase / 2),
        under_first_tap(&work->axes[1], t->columns, k->columns, t->panel.phase % 2),
        k->columns.count,
        work->axes[1].dilation};
}

// All positions under some taps, if they leave no holes; else still those under the first.
static walk under_all_taps(walk w, const conv2d_axis *a, int64_t taps) {
    const bool is_dense = taps > 1 && a->dilation == 1 && taps >= a->stride;
    return is_dense ? (walk){w.first, (w.count - 1) * a->stride + taps, 1} : w;
}

static prefetcher expect_input(const conv_job *work, const step *t, int64_t turns) {
    conv_patch patch = patch_of(work, t);
    patch.rows = under_all_taps(patch.rows, &work->axes[0], t->panel.block.rows.count);
    patch.columns = under_all_taps(patch.columns, &work->axes[1], patch.taps);
    return input_prefetcher(&work->input, patch, turns);
}

// Tiles run on from one row to the next only if each column of taps has its own copy of the input.
// Where none has to, the columns share one, and each tap is a line. Gives the stage's row pitch.
static int64_t stage_input(const conv_job *work, const step *t, const scratch *buffers,
                           conv_tile *tile) {
    const conv2d_axis *y = &work->axes[0], *x = &work->axes[1];
    const conv_k_block *k = &t->panel.block;
    conv_patch patch = patch_of(work, t);
    const bool shares = t->columns.count % MR == 0 && k->channels.count % VO_LANES == 0 &&
                        x->stride == 1 && x->dilation < t->columns.count;
    const int64_t lines_in_row = shares ? patch.taps : 1;
    patch.columns.count += (lines_in_row - 1) * x->dilation;
    patch.taps /= lines_in_row;

    const conv_planes planes = vo_conv_planes(y, k->rows.count, t->rows.count);
    const int64_t pitch = patch.columns.count * VO_LANES;
    *tile = (conv_tile){.takes_dots = work->product->takes_dots,
                        .line_starts = buffers->line_starts,
                        .lines = k->rows.count * lines_in_row,
                        .line_length = patch.taps * k->channels.count,
                        .slice_stride =
                            slice_stride_for(planes.count * planes.rows * patch.columns.count)};
    patch.rows.count = planes.rows;
    for (int64_t i = 0; i < planes.count; i++, patch.rows.first += y->dilation)
        vo_conv_stage(&work->input, &patch, buffers->stage + i * planes.rows * pitch,
                      tile->slice_stride);
    for (int64_t i = 0; i < k->rows.count; i++)
        for (int64_t j = 0; j < lines_in_row; j++)
            buffers->line_starts[i * lines_in_row + j] =
                (i % planes.count * planes.rows + i / planes.count * planes.lag) * pitch +
                j * x->dilation * VO_LANES;
    return pitch;
}

// ---- The weights

static int64_t panel_elements(const conv_product *p, const conv_panel *panel) {
    return panel->block.k.count * padded_outputs(p, panel->outputs.count);
}

static const float *fetch_panel(const conv_job *work, const conv_panel *panel, float *buffer) {
    const conv_product *p = work->product;
    if (!work->panels) {
        vo_conv_pack_panel(p, work->weight, panel, VISOPS_F32, buffer);
        return buffer;
    }
    const void *packed = work->panels + panel_offset(p, panel);
    if (p->panel_dtype == VISOPS_F32)
        return packed;
    vo_widen_vectors(p->panel_dtype, packed, vo_round_up(panel_elements(p, panel), VO_LANES),
                     buffer);
    return buffer;
}

static prefetcher expect_panel(const conv_job *work, const conv_panel *panel, int64_t turns) {
    const conv_product *p = work->product;
    const int64_t bytes = panel_elements(p, panel) * vo_element_bytes(p->panel_dtype);
    return prefetcher_of(work->panels, (walk){panel_offset(p, panel), 1, 0}, (walk){0, 1, 0}, bytes,
                         turns);
}

// ---- The results

// Where the results of a step's panel go.
static conv_patch results_of(const conv_product *p, const step *t) {
    const int64_t gap = p->folds ? 2 : 1;
    return (conv_patch){
        t->image,
        {t->panel.group * p->outputs + t->panel.outputs.first, t->panel.outputs.count},
        .rows = {t->rows.first * gap + t->panel.phase / 2, t->rows.count, gap},
        .columns = {t->columns.first * gap + t->panel.phase % 2, t->columns.count, gap}};
}

// Writes `count` pixels from that row and column of the patch on, in the longest runs.
static void write_results(const conv_job *work, const conv_patch *to, int64_t row, int64_t column,
                          int64_t count, const float *bias, float *sums) {
    const bool wraps = to->columns.count == work->output.w;
    for (; count > 0; row++, column = 0) {
        const int64_t y = to->rows.first + row * to->rows.step;
        const int64_t x = to->columns.first + column * to->columns.step;
        const int64_t run = wraps ? count : vo_min(count, to->columns.count - column);
        const conv_results results = {
            to->image, to->channels, {y * work->output.w + x, run, to->columns.step}};
        if (work->product->folds)
            vo_conv_mend(work->product, &work->input, work->weight, bias, &results, sums);
        vo_conv_write(&work->output, &results, sums, NR);
        count -= run;
        sums += run * NR;
    }
}

// ---- The loops

// NHWC is written tile by tile. NCHW waits for all of them, which gives it longer runs.
static void multiply_panel(const conv_job *work, const step *t, const scratch *buffers,
                           int64_t pitch, conv_tile tile) {
    const conv_product *p = work->product;
    const conv_patch results = results_of(p, t);
    const int64_t pixels = t->rows.count * t->columns.count;
    const bool is_planar = work->output.strides.channel != 1, keeps_sums = p->k_blocks > 1;
    const int64_t kept_before = keeps_sums ? t->panel.outputs.first - t->outputs.first : 0;
    float *sums = buffers->sums + kept_before * vo_round_up(pixels, MR);
    _Alignas(VO_VECTOR_BYTES) float bias[NR];
    for (int64_t j = 0; j < NR; j += VO_LANES)
        vo_vec_store(VISOPS_F32, bias, j,
                     vo_vec_load_some(p->weight_dtype, work->bias, results.channels.first + j,
                                      work->bias ? results.channels.count - j : 0));
    tile.outputs = results.channels.count;
    tile.panel = fetch_panel(work, &t->panel, buffers->panel);
    tile.bias = t->is_first ? bias : NULL;
    for (int64_t pixel = 0, row = 0, column = 0; pixel < pixels; pixel += MR) {
        tile.pixels = vo_min(pixels - pixel, MR);
        tile.stage = buffers->stage + row * pitch + column * VO_LANES;
        tile.sums = keeps_sums || is_planar ? sums + pixel * NR : sums;
        vo_conv_multiply(&tile);
        if (t->is_last && !is_planar)
            write_results(work, &results, row, column, tile.pixels, bias, tile.sums);
        for (column += MR; column >= t->columns.count; column -= t->columns.count)
            row++;
    }
    if (t->is_last && is_planar)
        write_results(work, &results, 0, 0, pixels, bias, sums);
}

static void take_step(const conv_job *work, step t, const step *next, const scratch *buffers) {
    conv_tile tile;
    const int64_t pitch = stage_input(work, &t, buffers, &tile);
    const int64_t panels = vo_ceil_div(t.outputs.count, NR);
    const int64_t turns = vo_ceil_div(t.rows.count * t.columns.count, MR) * tile.lines *
                          (tile.line_length / VO_LANES); // of a panel
    prefetcher prefetchers[PREFETCHERS] = {[NEXT_INPUT] = expect_input(work, next, panels * turns)};
    tile.prefetchers = prefetchers;
    for (int64_t i = 1; i <= panels; i++) {
        step following = i < panels ? t : *next;
        if (i < panels)
            following.panel.outputs =
                (span){t.outputs.first + i * NR, vo_min(t.outputs.count - i * NR, NR)};
        prefetchers[NEXT_WEIGHTS] = expect_panel(work, &following.panel, turns);
        if (following.is_last) {
            const conv_patch results = results_of(work->product, &following);
            expect_results(&work->output, &results, turns, prefetchers);
        }
        multiply_panel(work, &t, buffers, pitch, tile);
        t = following;
    }
}

// The step after a task's last is this worker's too, until its share ends.
static void convolve_blocks(const void *argument, int64_t task, int worker) {
    const schedule *s = argument;
    const conv_job *work = s->work;
    const conv_product *p = work->product;
    vo_arena arena = vo_worker_arena(work->workspace, worker, vo_conv_scratch_bytes(p, work->room));
    const scratch buffers = carve(&arena, p, work->room);
    const span blocks = piece_of(s->blocks, s->blocks_each, task);
    const int64_t first = blocks.first * p->k_blocks, last = s->blocks * p->k_blocks - 1;
    step t = step_at(s, first);
    for (int64_t number = first; number < first + blocks.count * p->k_blocks; number++) {
        const step next = step_at(s, vo_min(number + 1, last));
        take_step(work, t, &next, &buffers);
        t = next;
    }
}

void vo_conv_run(const conv_job *work, const vo_device *device, int workers) {
    schedule s = {
        work, .block = vo_conv_block(work->product, work->room, work->axes, work->images, workers)};
    s.blocks = count_blocks(work->product, work->axes, s.block, work->images);
    s.blocks_each = blocks_of_a_task(s.blocks, workers);
    vo_parallel_in_shares(device, workers, vo_ceil_div(s.blocks, s.blocks_each), convolve_blocks,
                          &s);
}
