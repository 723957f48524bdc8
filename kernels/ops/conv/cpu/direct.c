// Any convolution, on the shared microkernel. A task owns a rectangle of output pixels and some of
// their channels. For each block of K it stages the input under them, once for each column of taps
// while the rows of taps share it, and passes every panel of weights over that. The FMA units
// limit it.
#include "kernels/cpu/arena.h"
#include "kernels/cpu/gemm.h"
#include "kernels/ops/conv/cpu/product.h"

#define MOST_WORKSPACE (31 * VO_MIB)

typedef struct blocking {
    conv_product product;
    conv_room room;
    int64_t scratch_bytes;
    int workers;
} blocking;

// ---- Memory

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

static scratch carve(vo_arena *arena, const blocking *b) {
    scratch buffers;
    buffers.stage =
        VO_CARVE(arena, float, slice_stride_for(b->room.staged_pixels) * b->room.slices);
    buffers.line_starts = VO_CARVE(arena, int64_t, b->product.block_rows);
    buffers.panel = VO_CARVE(arena, float, most_k(&b->product) * NR);
    buffers.sums = VO_CARVE(arena, float, b->room.sums);
    return buffers;
}

typedef struct packing {
    char *panels; // [group][phase][block of K][panel]
    char *bias, *unfolded;
} packing;

static int64_t depth_of(const conv_product *p) {
    return p->channels * p->kernel[0] * p->kernel[1];
}

static int64_t panels_bytes(const conv_product *p) {
    return p->groups * phases_of(p) * depth_of(p) * padded_outputs(p, p->outputs) *
           vo_element_bytes(p->panel_dtype);
}

static int64_t bias_bytes(const visops_conv2d_desc *d) {
    return d->bias * d->out * vo_element_bytes(d->weight_dtype);
}

static int64_t unfolded_bytes(const visops_conv2d_desc *d, const conv_product *p) {
    return p->folds * d->out * conv2d_depth(d) * vo_element_bytes(d->weight_dtype);
}

static packing carve_packing(vo_arena *arena, const visops_conv2d_desc *d, const conv_product *p) {
    packing parts;
    parts.panels = vo_carve(arena, panels_bytes(p));
    vo_carve(arena, VO_VECTOR_BYTES); // as panels are widened in whole vectors
    parts.bias = vo_carve(arena, bias_bytes(d));
    parts.unfolded = vo_carve(arena, unfolded_bytes(d, p));
    return parts;
}

static int64_t panel_offset(const conv_product *p, const conv_panel *panel) {
    const span k = panel->block.k;
    const int64_t row = (panel->group * phases_of(p) + panel->phase) * depth_of(p) + k.first;
    return (row * padded_outputs(p, p->outputs) + panel->outputs.first * k.count) *
           vo_element_bytes(p->panel_dtype);
}

// ---- Tasks

typedef struct job {
    const blocking *blocking;
    conv2d_axis axes[2]; // of one phase, with the padding of the first
    conv_block block;
    conv_input input;
    conv_output output;
    const char *panels; // or NULL
    const void *weight, *bias;
    char *workspace;
} job;

typedef struct task {
    const job *work;
    const conv_product *product;
    scratch buffers;
    int64_t image, group, phase;
    span rows, columns, outputs;
} task;

// Gives a tile with all that it needs of the stage.
static conv_tile stage_block(const task *t, const conv_k_block *k) {
    const conv2d_axis *y = &t->work->axes[0], *x = &t->work->axes[1];
    const conv_planes planes = vo_conv_planes(y, k->rows.count, t->rows.count);
    const int64_t row_floats = t->columns.count * VO_LANES;
    const int64_t slice_stride = slice_stride_for(planes.count * planes.rows * t->columns.count);
    const int64_t top = t->rows.first * y->stride - y->padding + t->phase / 2;
    conv_patch patch = {
        .image = t->image,
        .channels = {t->group * t->product->channels + k->channels.first, k->channels.count},
        .columns = {t->columns.first * x->stride - x->padding + t->phase % 2, t->columns.count,
                    x->stride},
        .taps = {k->columns.first * x->dilation, k->columns.count, x->dilation}};
    for (int64_t i = 0; i < planes.count; i++) {
        patch.rows = (walk){top + (k->rows.first + i) * y->dilation, planes.rows, y->stride};
        vo_conv_stage(&t->work->input, &patch, t->buffers.stage + i * planes.rows * row_floats,
                      slice_stride);
    }
    for (int64_t i = 0; i < k->rows.count; i++)
        t->buffers.line_starts[i] =
            (i % planes.count * planes.rows + i / planes.count * planes.lag) * row_floats;
    return (conv_tile){.takes_dots = t->product->takes_dots,
                       .line_starts = t->buffers.line_starts,
                       .lines = k->rows.count,
                       .line_length = k->columns.count * k->channels.count,
                       .slice_stride = slice_stride};
}

static int64_t panel_elements(const conv_product *p, const conv_panel *panel) {
    return panel->block.k.count * padded_outputs(p, panel->outputs.count);
}

static const float *fetch_panel(const task *t, const conv_panel *panel) {
    const conv_product *p = t->product;
    if (!t->work->panels) {
        vo_conv_pack_panel(p, t->work->weight, panel, VISOPS_F32, t->buffers.panel);
        return t->buffers.panel;
    }
    const void *packed = t->work->panels + panel_offset(p, panel);
    if (p->panel_dtype == VISOPS_F32)
        return packed;
    vo_widen_vectors(p->panel_dtype, packed, vo_round_up(panel_elements(p, panel), VO_LANES),
                     t->buffers.panel);
    return t->buffers.panel;
}

// Spreads the prefetches of the task's next panel over the slices that this one multiplies.
static void look_ahead(const task *t, conv_panel next, int64_t next_block, conv_tile *tile) {
    const conv_product *p = t->product;
    const int64_t tiles = vo_ceil_div(t->rows.count * t->columns.count, MR);
    const int64_t slices = tiles * tile->lines * (tile->line_length / VO_LANES);
    next.outputs.first += NR;
    if (next.outputs.first >= t->outputs.first + t->outputs.count) {
        next.outputs.first = t->outputs.first;
        next.block = vo_conv_k_block(p, next_block % p->k_blocks);
    }
    const int64_t bytes = panel_elements(p, &next) * vo_element_bytes(p->panel_dtype);
    tile->ahead = t->work->panels ? t->work->panels + panel_offset(p, &next) : NULL;
    tile->ahead_lines = tile->ahead && slices ? vo_ceil_div(bytes, slices * VO_CACHE_LINE) : 0;
}

// The longest run from pixel `first` of the task's rectangle that ends by `end`.
static conv_results results_from(const task *t, const conv_panel *panel, int64_t first,
                                 int64_t end) {
    const int64_t step = t->product->folds ? 2 : 1, width = t->work->axes[1].output;
    const int64_t row = first / t->columns.count, column = first % t->columns.count;
    const int64_t y = (t->rows.first + row) * step + t->phase / 2;
    const int64_t x = (t->columns.first + column) * step + t->phase % 2;
    const bool wraps = step == 1 && t->columns.count == width;
    return (conv_results){
        t->image,
        {t->group * t->product->outputs + panel->outputs.first, panel->outputs.count},
        {y * width * step + x, wraps ? end - first : vo_min(end - first, t->columns.count - column),
         step}};
}

static void expect_results(const task *t, const conv_panel *panel, int64_t first, int64_t end) {
    while (first < end) {
        const conv_results results = results_from(t, panel, first, end);
        vo_conv_expect(&t->work->output, &results);
        first += results.pixels.count;
    }
}

static void write_results(const task *t, const conv_panel *panel, int64_t first, int64_t end,
                          const float *bias, float *sums) {
    while (first < end) {
        const conv_results results = results_from(t, panel, first, end);
        if (t->product->folds)
            vo_conv_mend(t->product, &t->work->input, t->work->weight, bias, &results, sums);
        vo_conv_write(&t->work->output, &results, sums, NR);
        first += results.pixels.count;
        sums += results.pixels.count * NR;
    }
}

// NHWC is written tile by tile. NCHW waits for all of them, which gives it longer runs.
static void multiply_panel(const task *t, const conv_panel *panel, int64_t k_block,
                           conv_tile *tile) {
    const conv_product *p = t->product;
    const int64_t pixels = t->rows.count * t->columns.count;
    const bool is_last = k_block == p->k_blocks - 1;
    const bool is_planar = t->work->output.strides.channel != 1;
    const int64_t kept = p->k_blocks > 1 ? panel->outputs.first - t->outputs.first : 0;
    float *sums = t->buffers.sums + kept * vo_round_up(pixels, MR);
    _Alignas(VO_VECTOR_BYTES) float bias[NR] = {0};
    for (int64_t j = 0; j < panel->outputs.count && t->work->bias; j += VO_LANES)
        vo_vec_store(VISOPS_F32, bias, j,
                     vo_vec_load_some(p->weight_dtype, t->work->bias,
                                      t->group * p->outputs + panel->outputs.first + j,
                                      panel->outputs.count - j));
    tile->outputs = panel->outputs.count;
    tile->panel = fetch_panel(t, panel);
    tile->bias = k_block ? NULL : bias;
    look_ahead(t, *panel, k_block + 1, tile);
    for (int64_t pixel = 0; pixel < pixels; pixel += MR) {
        tile->pixels = vo_min(pixels - pixel, MR);
        tile->stage = t->buffers.stage + pixel * VO_LANES;
        tile->sums = p->k_blocks > 1 || is_planar ? sums + pixel * NR : sums;
        if (is_last)
            expect_results(t, panel, pixel, pixel + tile->pixels);
        vo_conv_multiply(tile);
        if (is_last && !is_planar)
            write_results(t, panel, pixel, pixel + tile->pixels, bias, tile->sums);
    }
    if (is_last && is_planar)
        write_results(t, panel, 0, pixels, bias, sums);
    tile->bias = NULL;
}

static span take_piece(int64_t *number, int64_t total, int64_t size) {
    return piece_of(total, size, take_digit(number, vo_ceil_div(total, size)));
}

static void convolve_block(const void *argument, int64_t number, int worker) {
    const job *work = argument;
    const conv_product *p = &work->blocking->product;
    vo_arena arena = vo_worker_arena(work->workspace, worker, work->blocking->scratch_bytes);
    task t = {.work = work, .product = p, .buffers = carve(&arena, work->blocking)};
    t.outputs = take_piece(&number, p->outputs, work->block.outputs);
    t.phase = take_digit(&number, phases_of(p));
    t.group = take_digit(&number, p->groups);
    t.columns = take_piece(&number, work->axes[1].output, work->block.columns);
    t.rows = take_piece(&number, work->axes[0].output, work->block.rows);
    t.image = number;
    for (int64_t k_block = 0; k_block < p->k_blocks; k_block++) {
        conv_panel panel = {t.group, t.phase, .block = vo_conv_k_block(p, k_block)};
        conv_tile tile = stage_block(&t, &panel.block);
        for (int64_t j = 0; j < t.outputs.count; j += NR) {
            panel.outputs = (span){t.outputs.first + j, vo_min(t.outputs.count - j, NR)};
            multiply_panel(&t, &panel, k_block, &tile);
        }
    }
}

// ---- The variant

static visops_status prepare(vo_kernel *kernel) {
    const visops_conv2d_desc *d = conv2d_desc_of(kernel->problem);
    blocking *b = (blocking *)kernel->state;
    b->product = vo_conv_product(d);
    b->room = vo_conv_room(&b->product, kernel->device);
    vo_arena scratch_arena = {0}, packed_arena = {0};
    carve(&scratch_arena, b);
    carve_packing(&packed_arena, d, &b->product);
    b->scratch_bytes = scratch_arena.used;
    b->workers = (int)vo_clamp(MOST_WORKSPACE / b->scratch_bytes, 1, kernel->device->threads);
    kernel->workspace_bytes = b->workers * b->scratch_bytes;
    kernel->packed_bytes = packed_arena.used;
    kernel->weight_dtypes[CONV2D_WEIGHT] = kernel->weight_dtypes[CONV2D_BIAS] = d->weight_dtype;
    // Folding adds up to four weights, and a sum across lanes takes up to four steps.
    const int64_t roundings = most_k(&b->product) + b->product.k_blocks + 8;
    kernel->guarantee.error_bound = vo_conv2d_error_bound(d, (double)roundings * VO_ROUNDING);
    vo_text layout = VO_TEXT(kernel->packed_layout);
    vo_append(&layout, "%s %s/%d", vo_isa_names[VO_ISA], b->product.folds ? "folded" : "panels",
              (int)d->groups);
    return VISOPS_OK;
}

typedef struct pack_job {
    const conv_product *product;
    const void *weight;
    char *panels;
} pack_job;

static void pack_panel(const void *argument, int64_t number, int worker) {
    (void)worker;
    const pack_job *work = argument;
    const conv_product *p = work->product;
    conv_panel panel;
    panel.outputs = take_piece(&number, p->outputs, NR);
    panel.block = vo_conv_k_block(p, take_digit(&number, p->k_blocks));
    panel.phase = take_digit(&number, phases_of(p));
    panel.group = number;
    vo_conv_pack_panel(p, work->weight, &panel, p->panel_dtype,
                       work->panels + panel_offset(p, &panel));
}

static visops_status pack(const vo_kernel *kernel, const vo_call *call, void *packed) {
    const visops_conv2d_desc *d = call->desc;
    const conv_product *p = &((const blocking *)kernel->state)->product;
    vo_arena arena = vo_arena_at(packed);
    const packing parts = carve_packing(&arena, d, p);
    const pack_job work = {p, call->data[CONV2D_WEIGHT], parts.panels};
    vo_parallel(kernel->device, kernel->device->threads,
                p->groups * phases_of(p) * p->k_blocks * vo_ceil_div(p->outputs, NR), pack_panel,
                &work);
    if (bias_bytes(d))
        memcpy(parts.bias, call->data[CONV2D_BIAS], (size_t)bias_bytes(d));
    if (unfolded_bytes(d, p))
        memcpy(parts.unfolded, call->data[CONV2D_WEIGHT], (size_t)unfolded_bytes(d, p));
    return VISOPS_OK;
}

// Sets the axes, and gives the count of images. Where each pixel stands alone, those that are
// evenly spaced make one row.
static int64_t set_axes(const visops_conv2d_desc *d, job *work) {
    bool is_pointwise = !d->upsample;
    for (int i = 0; i < 2; i++) {
        const conv2d_axis a = vo_conv2d_axis(d, i);
        work->axes[i] =
            work->blocking->product.folds ? (conv2d_axis){a.input, a.input, 2, 1, 1, 1} : a;
        is_pointwise &= a.kernel == 1 && a.stride == 1 && a.output == a.input;
    }
    work->input.upsample &= !work->blocking->product.folds;
    if (!is_pointwise)
        return d->n;
    const int64_t images = d->layout == VISOPS_NHWC ? 1 : d->n;
    work->axes[0].input = work->axes[0].output = work->input.h = 1;
    work->axes[1].input = work->axes[1].output = work->input.w = d->n / images * d->h * d->w;
    return images;
}

static visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const visops_conv2d_desc *d = call->desc;
    const blocking *b = (const blocking *)kernel->state;
    const conv_product *p = &b->product;
    job work = {.blocking = b,
                .input = conv_input_of(call),
                .output = conv_output_of(call),
                .weight = call->data[CONV2D_WEIGHT],
                .bias = call->data[CONV2D_BIAS],
                .workspace = call->workspace};
    if (call->packed) {
        vo_arena arena = vo_arena_at((void *)call->packed);
        const packing parts = carve_packing(&arena, d, p);
        work.panels = parts.panels;
        work.weight = parts.unfolded;
        work.bias = d->bias ? parts.bias : NULL;
    }
    const int64_t images = set_axes(d, &work);
    work.block = vo_conv_block(p, &b->room, work.axes, images, b->workers);
    vo_parallel(kernel->device, b->workers, count_tasks(p, work.axes, work.block, images),
                convolve_block, &work);
    return VISOPS_OK;
}

const vo_variant VO_SIMD_NAME(vo_conv2d_direct) = {
    .name = "direct",
    .revision = 2,
    .backend = VISOPS_BACKEND_CPU,
    .isa = VO_ISA,
    .takes_pitches = true,
    .prepare = prepare,
    .pack = pack,
    .run = run,
};
