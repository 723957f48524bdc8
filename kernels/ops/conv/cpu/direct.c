// Any convolution, on the shared microkernel. A block is a rectangle of output pixels and some of
// their channels. For each block of K, a worker stages the input under it in L2, where the taps
// share it, and passes every panel of weights over that. The FMA units limit it.
#include "kernels/cpu/arena.h"
#include "kernels/ops/conv/cpu/product.h"

typedef struct blocking {
    conv_product product;
    conv_room room;
    int workers;
} blocking;

typedef struct packing {
    char *panels, *bias, *unfolded;
} packing;

static int64_t bias_bytes(const visops_conv2d_desc *d) {
    return d->bias * d->out * vo_element_bytes(d->weight_dtype);
}

static int64_t unfolded_bytes(const visops_conv2d_desc *d, const conv_product *p) {
    return p->folds * d->out * conv2d_depth(d) * vo_element_bytes(d->weight_dtype);
}

static packing carve_packing(vo_arena *arena, const visops_conv2d_desc *d, const conv_product *p) {
    const int64_t panels_bytes = panel_offset(p, &(conv_panel){.group = p->groups});
    packing parts;
    parts.panels = vo_carve(arena, panels_bytes + VO_VECTOR_BYTES); // widened in whole vectors
    parts.bias = vo_carve(arena, bias_bytes(d));
    parts.unfolded = vo_carve(arena, unfolded_bytes(d, p));
    return parts;
}

static visops_status prepare(vo_kernel *kernel) {
    const visops_conv2d_desc *d = conv2d_desc_of(kernel->problem);
    blocking *b = (blocking *)kernel->state;
    b->product = vo_conv_product(d);
    b->room = vo_conv_room(&b->product, kernel->device);
    const int64_t scratch_bytes = vo_conv_scratch_bytes(&b->product, &b->room);
    b->workers = (int)vo_clamp(MOST_WORKSPACE / scratch_bytes, 1, kernel->device->threads);
    kernel->workspace_bytes = b->workers * scratch_bytes;
    vo_arena packed = {0};
    carve_packing(&packed, d, &b->product);
    kernel->packed_bytes = packed.used;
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

// Where each pixel stands alone, those that are evenly spaced make one row.
static void set_images(const visops_conv2d_desc *d, conv_job *work) {
    bool is_pointwise = !d->upsample;
    for (int i = 0; i < 2; i++) {
        const conv2d_axis a = vo_conv2d_axis(d, i);
        work->axes[i] = work->product->folds ? (conv2d_axis){a.input, a.input, 2, 1, 1, 1} : a;
        is_pointwise &= a.kernel == 1 && a.stride == 1 && a.output == a.input;
    }
    work->input.upsample &= !work->product->folds;
    work->images = is_pointwise && d->layout == VISOPS_NHWC ? 1 : d->n;
    if (!is_pointwise)
        return;
    work->axes[0].input = work->axes[0].output = work->input.h = 1;
    work->axes[1].input = work->axes[1].output = work->input.w = work->output.w =
        d->n / work->images * d->h * d->w;
}

static visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const visops_conv2d_desc *d = call->desc;
    const blocking *b = (const blocking *)kernel->state;
    const conv_product *p = &b->product;
    conv_job work = {.product = p,
                     .room = &b->room,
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
    set_images(d, &work);
    vo_conv_run(&work, kernel->device, b->workers);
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
