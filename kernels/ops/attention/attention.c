#include "kernels/ops/attention/shared.h"

#include "core/dtype.h"

#include <inttypes.h>
#include <math.h>

#define EXTENT(member) VO_EXTENT(visops_attention_desc, member)

static const vo_field fields[] = {
    VO_COMMON_FIELDS(VO_FLOAT_DTYPES),
    {EXTENT(batch), .flags = VO_LIVE, .live_operand = ATTENTION_Q,
     .help = "most sequences in a call"},
    {EXTENT(queries), .flags = VO_REQUIRED, .help = "tokens of q"},
    {EXTENT(keys), .flags = VO_VARIES_ALONE, .follows = "queries", .help = "tokens of k and v"},
    ATTENTION_HEAD_FIELDS(visops_attention_desc),
    ATTENTION_SCALE_FIELD(visops_attention_desc),
    {VO_FIELD(visops_attention_desc, segments, VO_FIELD_INTEGER), .high = INT32_MAX,
     .help = "stretches of the sequence whose tokens attend only to each other"},
    {VO_FIELD(visops_attention_desc, bias, VO_FIELD_FLAG), .help = "1 adds a bias to the scores"},
    {0},
};

static visops_status settle(void *untyped) {
    const visops_attention_desc *d = untyped;
    if (d->segments && d->batch > 1)
        return vo_invalid("segments needs a batch of 1, not %" PRId64, d->batch);
    if (d->segments && d->keys != d->queries)
        return vo_invalid("segments needs as many keys as queries, not %" PRId64 " and %" PRId64,
                          d->keys, d->queries);
    return vo_attention_accept_scale(d->scale);
}

static visops_tensor sequences(const visops_attention_desc *d, int64_t tokens) {
    return visops_dense(NULL, d->dtype, 4, (const int64_t[]){d->batch, tokens, d->heads, d->width});
}

static void describe(const void *untyped, visops_tensor *tensors) {
    const visops_attention_desc *d = untyped;
    tensors[ATTENTION_Q] = tensors[ATTENTION_OUTPUT] = sequences(d, d->queries);
    tensors[ATTENTION_K] = tensors[ATTENTION_V] = sequences(d, d->keys);
    tensors[ATTENTION_STARTS] = visops_vector(NULL, VISOPS_I32, d->segments ? d->segments + 1 : 0);
    tensors[ATTENTION_BIAS] =
        visops_dense(NULL, d->dtype, 4,
                     d->bias ? (const int64_t[]){d->batch, d->heads, d->queries, d->keys}
                             : (const int64_t[4]){0});
}

attention_shape vo_sequence_shape(const void *untyped) {
    const visops_attention_desc *d = untyped;
    return (attention_shape){.batch = d->batch,
                             .heads = d->heads,
                             .width = d->width,
                             .rows = 1,
                             .query_columns = d->queries,
                             .key_columns = d->keys,
                             .window_rows = 1,
                             .window_columns = vo_max(d->queries, 1),
                             .segments = d->segments,
                             .scale = vo_attention_scale(d->scale, d->width),
                             .dtype = d->dtype,
                             .has_bias = d->bias};
}

attention_call vo_sequence_call(const void *desc, const visops_tensor *tensors, void *const *data) {
    // It has its heads before its queries.
    const attention_tokens bias = vo_attention_tokens(tensors, data, ATTENTION_BIAS);
    return (attention_call){.shape = vo_sequence_shape(desc),
                            .q = vo_attention_tokens(tensors, data, ATTENTION_Q),
                            .k = vo_attention_tokens(tensors, data, ATTENTION_K),
                            .v = vo_attention_tokens(tensors, data, ATTENTION_V),
                            .output = vo_attention_tokens(tensors, data, ATTENTION_OUTPUT),
                            .bias = {bias.data, bias.batch, .x = bias.head, .head = bias.x},
                            .starts = attention_data(tensors, data, ATTENTION_STARTS)};
}

// Segments that cover the sequence, of one length if they can and else of about one; and a bias
// that masks one key in eight.
static void generate(const void *untyped, visops_tensor *tensors, vo_random *random) {
    const visops_attention_desc *d = untyped;
    for (int64_t i = 0; d->segments && i <= d->segments; i++) {
        const double shift =
            i % d->segments && d->queries % d->segments ? vo_random_uniform(random) / 4 : 0;
        vo_store(
            VISOPS_I32, tensors[ATTENTION_STARTS].data, i,
            fmin(floor(((double)i - shift) * (double)d->queries / (double)d->segments), INT32_MAX));
    }
    const visops_tensor *bias = &tensors[ATTENTION_BIAS];
    for (int64_t i = 0, count = vo_tensor_elements(bias); i < count;
         i += 1 + vo_random_below(random, 15))
        vo_store(d->dtype, bias->data, i, -INFINITY);
}

static void reference(const void *desc, const visops_tensor *tensors, int operand,
                      vo_expected *elements, int64_t count) {
    (void)operand;
    const attention_call call = vo_sequence_call(desc, tensors, NULL);
    vo_attention_reference(&call, call.shape.dtype, elements, count);
}

static int64_t cohort(const void *desc, int operand, int64_t offset) {
    (void)operand;
    return offset / ((const visops_attention_desc *)desc)->width;
}

static double flops(const void *untyped) {
    const visops_attention_desc *d = untyped;
    return 4.0 * (double)d->batch * (double)d->heads * (double)d->width * (double)d->queries *
           (double)d->keys / (double)vo_max(d->segments, 1);
}

static const vo_variant *const variants[] = {
#ifdef VO_WITH_CUDA
    &vo_attention_wgmma_cuda,
    &vo_attention_windows_cuda,
    &vo_attention_mma_cuda,
    &vo_attention_wide_cuda,
    &vo_attention_stream_cuda,
    &vo_attention_direct_cuda,
#endif
    VO_CPU_VARIANT(vo_attention_panels),
    NULL,
};

const vo_operator vo_attention = {
    .name = "attention",
    .category = "attention",
    .summary = "averages values by the softmax of queries times keys",
    .defaults = &(const visops_attention_desc)VISOPS_ATTENTION_DESC_INIT,
    .first_desc_size = VO_SIZE_THROUGH(visops_attention_desc, reserved),
    .fields = fields,
    .operands = {{"q", .role = VISOPS_INPUT, .sizes = "batch queries heads width",
                  .view = VO_STRIDED, .broadcasts = 1},
                 {"k", .role = VISOPS_INPUT, .sizes = "- keys", .view = VO_STRIDED,
                  .broadcasts = 1},
                 {"v", .role = VISOPS_INPUT, .view = VO_STRIDED, .broadcasts = 1},
                 {"starts", .role = VISOPS_INPUT, .sizes = "segments", .switched_by = "segments",
                  .unaligned = true},
                 {"bias", .role = VISOPS_INPUT, .view = VO_STRIDED, .switched_by = "bias",
                  .broadcasts = 2, .unaligned = true},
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
