#include "kernels/ops/attention/shared.h"

#include "core/dtype.h"

#include <math.h>

#define EXTENT(member) VO_EXTENT(visops_window_attention_desc, member)

static const char *const edge_names[] = {[VISOPS_EDGE_CUT] = "cut", [VISOPS_EDGE_FILL] = "fill"};

static const vo_field fields[] = {
    VO_COMMON_FIELDS(VO_FLOAT_DTYPES),
    {EXTENT(n), .flags = VO_REQUIRED | VO_LIVE, .live_operand = ATTENTION_Q,
     .help = "most grids in a call"},
    {EXTENT(h), .flags = VO_REQUIRED, .help = "height, in tokens"},
    {EXTENT(w), .flags = VO_REQUIRED, .help = "width, in tokens"},
    ATTENTION_HEAD_FIELDS(visops_window_attention_desc),
    {VO_FIELD(visops_window_attention_desc, window, VO_FIELD_EXTENTS), .high = 1 << 16,
     .help = "height and width of a window; 0 means the grid's"},
    ATTENTION_SCALE_FIELD(visops_window_attention_desc),
    {VO_FIELD(visops_window_attention_desc, edge, VO_FIELD_CHOICE), .names = edge_names,
     .high = VISOPS_EDGE_FILL,
     .help = "cut the last windows short, or fill them with a padding key"},
    {VO_FIELD(visops_window_attention_desc, relative, VO_FIELD_FLAG),
     .help = "1 adds a bias by the distance from query to key"},
    VO_WEIGHT_DTYPE_FIELD(visops_window_attention_desc, VO_NARROW_WEIGHTS),
    {0},
};

static visops_status settle(void *untyped) {
    visops_window_attention_desc *d = untyped;
    d->weight_dtype = d->relative ? d->weight_dtype : d->dtype;
    VO_TRY(vo_accept_narrow_weights(d->dtype, d->weight_dtype));
    return vo_attention_accept_scale(d->scale);
}

attention_shape vo_window_shape(const void *untyped) {
    const visops_window_attention_desc *d = untyped;
    return (attention_shape){.batch = d->n,
                             .heads = d->heads,
                             .width = d->width,
                             .rows = d->h,
                             .query_columns = d->w,
                             .key_columns = d->w,
                             .window_rows = d->window[0] ? d->window[0] : vo_max(d->h, 1),
                             .window_columns = d->window[1] ? d->window[1] : vo_max(d->w, 1),
                             .scale = vo_attention_scale(d->scale, d->width),
                             .dtype = d->dtype,
                             .is_windowed = true,
                             .fills = d->edge == VISOPS_EDGE_FILL,
                             .is_relative = d->relative};
}

static void describe(const void *untyped, visops_tensor *tensors) {
    const visops_window_attention_desc *d = untyped;
    const attention_shape s = vo_window_shape(d);
    tensors[ATTENTION_Q] = tensors[ATTENTION_K] = tensors[ATTENTION_V] = tensors[WINDOW_OUTPUT] =
        visops_dense(NULL, d->dtype, 5, (const int64_t[]){d->n, d->h, d->w, d->heads, d->width});
    tensors[WINDOW_PAD_K] = tensors[WINDOW_PAD_V] =
        visops_matrix(NULL, d->dtype, s.fills ? d->heads : 0, d->width);
    tensors[WINDOW_REL_H] =
        visops_matrix(NULL, d->weight_dtype, d->relative ? 2 * s.window_rows - 1 : 0, d->width);
    tensors[WINDOW_REL_W] =
        visops_matrix(NULL, d->weight_dtype, d->relative ? 2 * s.window_columns - 1 : 0, d->width);
}

attention_call vo_window_call(const void *desc, const visops_tensor *tensors, void *const *data) {
    const attention_shape shape = vo_window_shape(desc);
    return (attention_call){
        .shape = shape,
        .q = vo_attention_tokens(tensors, data, ATTENTION_Q),
        .k = vo_attention_tokens(tensors, data, ATTENTION_K),
        .v = vo_attention_tokens(tensors, data, ATTENTION_V),
        .output = vo_attention_tokens(tensors, data, WINDOW_OUTPUT),
        .pad_k = {attention_data(tensors, data, WINDOW_PAD_K), .head = shape.width},
        .pad_v = {attention_data(tensors, data, WINDOW_PAD_V), .head = shape.width},
        .rel_h = attention_data(tensors, data, WINDOW_REL_H),
        .rel_w = attention_data(tensors, data, WINDOW_REL_W)};
}

// The tables meet the unscaled q, so noise in them would leave each query a single key.
static void generate(const void *untyped, visops_tensor *tensors, vo_random *random) {
    (void)random;
    const double gain = 0.5 / sqrt((double)((const visops_window_attention_desc *)untyped)->width);
    for (const visops_tensor *t = &tensors[WINDOW_REL_H]; t <= &tensors[WINDOW_REL_W]; t++)
        for (int64_t i = 0; i < vo_tensor_elements(t); i++)
            vo_store(t->dtype, t->data, i, gain * vo_load(t->dtype, t->data, i));
}

static void reference(const void *desc, const visops_tensor *tensors, int operand,
                      vo_expected *elements, int64_t count) {
    (void)operand;
    const attention_call call = vo_window_call(desc, tensors, NULL);
    vo_attention_reference(&call, tensors[WINDOW_REL_H].dtype, elements, count);
}

static int64_t cohort(const void *desc, int operand, int64_t offset) {
    (void)operand;
    return offset / ((const visops_window_attention_desc *)desc)->width;
}

// The pairs of a query and a key along one axis.
static double pairs_along(int64_t extent, int64_t window, bool fills) {
    const int64_t rest = fills ? 0 : extent % window;
    return (double)(extent - rest) * (double)window + (double)rest * (double)rest;
}

static double flops(const void *desc) {
    const attention_shape s = vo_window_shape(desc);
    return 4.0 * (double)s.batch * (double)s.heads * (double)s.width *
           pairs_along(s.rows, s.window_rows, s.fills) *
           pairs_along(s.query_columns, s.window_columns, s.fills);
}

static const vo_variant *const variants[] = {
#ifdef VO_WITH_CUDA
    &vo_attention_wgmma_cuda,
    &vo_attention_windows_cuda,
    &vo_attention_mma_cuda,
    &vo_attention_wide_cuda,
    &vo_attention_direct_cuda,
#endif
    VO_CPU_VARIANT(vo_attention_panels),
    NULL,
};

const vo_operator vo_window_attention = {
    .name = "window_attention",
    .category = "attention",
    .summary = "attends within the windows of a grid of tokens, with a relative bias",
    .defaults = &(const visops_window_attention_desc)VISOPS_WINDOW_ATTENTION_DESC_INIT,
    .first_desc_size = VO_SIZE_THROUGH(visops_window_attention_desc, reserved),
    .fields = fields,
    .operands = {{"q", .role = VISOPS_INPUT, .sizes = "n h w heads width", .view = VO_STRIDED},
                 {"k", .role = VISOPS_INPUT, .view = VO_STRIDED},
                 {"v", .role = VISOPS_INPUT, .view = VO_STRIDED},
                 {"pad_k", .role = VISOPS_INPUT, .switched_by = "edge"},
                 {"pad_v", .role = VISOPS_INPUT, .switched_by = "edge"},
                 {"rel_h", .role = VISOPS_WEIGHT, .switched_by = "relative",
                  .stored_as = {"rel_pos_h"}},
                 {"rel_w", .role = VISOPS_WEIGHT, .switched_by = "relative",
                  .stored_as = {"rel_pos_w"}},
                 {"output", .role = VISOPS_OUTPUT, .view = VO_STRIDED}},
    .variants = variants,
    .default_order = vo_attention_default_order,
    .settle = settle,
    .describe = describe,
    .headroom = vo_attention_headroom,
    .generate = generate,
    .reference = reference,
    .cohort = cohort,
    .flops = flops,
};
