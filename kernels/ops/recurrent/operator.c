#include "kernels/ops/recurrent/reference.h"

#include "core/dtype.h"

#include <math.h>

// A length is an i32. The other limits keep w_ih's length below 2^54, so that it can be worked out
// before it is checked. All steps' gates in f32 take at most 6 times the bytes of the output.
#define MAX_COUNT INT32_MAX
#define MAX_INPUT (INT64_C(1) << 30)
#define MAX_HIDDEN (INT64_C(1) << 20)
#define MAX_LAYERS 1024

// clang-format off
#define SIZE(type, member) VO_FIELD(type, member, VO_FIELD_INTEGER)
#define SHAPE_FIELDS(type)                                                                         \
    VO_COMMON_FIELDS(VO_FLOAT_DTYPES),                                                             \
    {SIZE(type, batch), .high = MAX_COUNT, .flags = VO_REQUIRED | VO_LIVE,                         \
     .live_operand = RECURRENT_INPUT, .help = "most sequences in a call"},                         \
    {SIZE(type, seq), .high = MAX_COUNT, .flags = VO_REQUIRED | VO_LIVE,                           \
     .live_operand = RECURRENT_INPUT, .live_axis = 1, .help = "most steps in a call"},             \
    {SIZE(type, input), .high = MAX_INPUT, .flags = VO_REQUIRED, .help = "input features"},        \
    {SIZE(type, hidden), .high = MAX_HIDDEN, .flags = VO_REQUIRED,                                 \
     .help = "hidden units in each direction"},                                                    \
    {SIZE(type, layers), .low = 1, .high = MAX_LAYERS, .help = "stacked layers"},                  \
    {VO_FIELD(type, bidirectional, VO_FIELD_FLAG), .help = "1 adds the backward direction"}
#define OPERANDS                                                                                   \
    {{"input", .role = VISOPS_INPUT},                                                              \
     {"w_ih", .role = VISOPS_WEIGHT},                                                              \
     {"w_hh", .role = VISOPS_WEIGHT},                                                              \
     {"b_ih", .role = VISOPS_WEIGHT, .optional = true},                                            \
     {"b_hh", .role = VISOPS_WEIGHT, .optional = true},                                            \
     {"h0", .role = VISOPS_INPUT, .optional = true},                                               \
     {"lengths", .role = VISOPS_INPUT, .optional = true},                                          \
     {"output", .role = VISOPS_OUTPUT},                                                            \
     {"hn", .role = VISOPS_OUTPUT, .in_place_of = "h0"}}
#define SHAPE(desc, its_cell, its_gates)                                                           \
    (recurrent_shape){(desc)->dtype, (desc)->align, its_cell, its_gates,                           \
                      1 + (desc)->bidirectional, (desc)->batch, (desc)->seq, (desc)->input,        \
                      (desc)->hidden, (desc)->layers}
// clang-format on

static const char *const activation_names[] = {"tanh", "relu"};

static const vo_field gru_fields[] = {SHAPE_FIELDS(visops_gru_desc), {0}};

static const vo_field rnn_fields[] = {
    SHAPE_FIELDS(visops_rnn_desc),
    {VO_FIELD(visops_rnn_desc, act, VO_FIELD_CHOICE), .names = activation_names,
     .high = VISOPS_RNN_RELU, .help = "the cell's activation"},
    {0},
};

static recurrent_shape gru_shape(const visops_gru_desc *desc) {
    return SHAPE(desc, RECURRENT_GRU, 3);
}

static recurrent_shape rnn_shape(const visops_rnn_desc *desc) {
    return SHAPE(desc, desc->act == VISOPS_RNN_RELU ? RECURRENT_RELU : RECURRENT_TANH, 1);
}

recurrent_shape vo_recurrent_shape(const vo_problem *problem, const void *desc) {
    return problem->op == &vo_gru ? gru_shape(desc) : rnn_shape(desc);
}

static void describe(recurrent_shape s, visops_tensor *tensors) {
    const int64_t cells = s.layers * s.directions, sums = s.gates * s.hidden;
    tensors[RECURRENT_INPUT] =
        visops_dense(NULL, s.dtype, 3, (const int64_t[]){s.batch, s.seq, s.input});
    tensors[RECURRENT_W_IH] = visops_vector(NULL, s.dtype, recurrent_w_ih_offset(&s, s.layers));
    tensors[RECURRENT_W_HH] =
        visops_dense(NULL, s.dtype, 3, (const int64_t[]){cells, sums, s.hidden});
    tensors[RECURRENT_B_IH] = tensors[RECURRENT_B_HH] = visops_matrix(NULL, s.dtype, cells, sums);
    tensors[RECURRENT_H0] = tensors[RECURRENT_HN] =
        visops_dense(NULL, s.dtype, 3, (const int64_t[]){cells, s.batch, s.hidden});
    tensors[RECURRENT_LENGTHS] = visops_vector(NULL, VISOPS_I32, s.batch);
    tensors[RECURRENT_OUTPUT] =
        visops_dense(NULL, s.dtype, 3, (const int64_t[]){s.batch, s.seq, s.directions * s.hidden});
}

static void classify_gru(const void *desc, visops_sku *sku) {
    (void)desc;
    sku->auxiliary_dtype = VISOPS_I32;
}

static void classify_rnn(const void *desc, visops_sku *sku) {
    sku->auxiliary_dtype = VISOPS_I32;
    sku->epilogue = activation_names[((const visops_rnn_desc *)desc)->act];
}

static void fill_uniform(const visops_tensor *tensor, double limit, vo_random *random) {
    const int64_t count = vo_tensor_elements(tensor);
    for (int64_t i = 0; i < count; i++)
        vo_store(tensor->dtype, tensor->data, i, limit * (2 * vo_random_uniform(random) - 1));
}

// PyTorch's initial weights, except that a small w_hh is smaller still: by chance it could make a
// ReLU's state grow without end. Three sequences in four have the full length, as these are timed.
static void generate(recurrent_shape s, visops_tensor *tensors, vo_random *random) {
    for (int i = RECURRENT_W_IH; i <= RECURRENT_B_HH; i++) {
        const int64_t units = vo_max(s.hidden, i == RECURRENT_W_HH ? 16 : 1);
        fill_uniform(&tensors[i], 1 / sqrt((double)units), random);
    }
    fill_uniform(&tensors[RECURRENT_H0], 0.99, random);
    int32_t *lengths = tensors[RECURRENT_LENGTHS].data;
    for (int64_t b = 0; b < s.batch; b++)
        lengths[b] = (int32_t)(s.seq - (b % 4 == 2 ? vo_random_below(random, s.seq / 2 + 1) : 0));
}

static double flops(recurrent_shape s) {
    const int64_t weights =
        recurrent_w_ih_offset(&s, s.layers) + s.layers * recurrent_rows(&s) * s.hidden;
    return 2.0 * (double)s.batch * (double)s.seq * (double)weights;
}

// The functions above, for one operator's descriptor.
#define ADAPT(op)                                                                                  \
    static void op##_describe(const void *desc, visops_tensor *tensors) {                          \
        describe(op##_shape(desc), tensors);                                                       \
    }                                                                                              \
    static void op##_generate(const void *desc, visops_tensor *tensors, vo_random *random) {       \
        generate(op##_shape(desc), tensors, random);                                               \
    }                                                                                              \
    static void op##_reference(const void *desc, const visops_tensor *tensors, int operand,        \
                               vo_expected *elements, int64_t count) {                             \
        const recurrent_shape shape = op##_shape(desc);                                            \
        vo_recurrent_reference(&shape, tensors, operand, elements, count);                         \
    }                                                                                              \
    static int64_t op##_cohort(const void *desc, int operand, int64_t offset) {                    \
        const recurrent_shape shape = op##_shape(desc);                                            \
        return vo_recurrent_cohort(&shape, operand, offset);                                       \
    }                                                                                              \
    static double op##_flops(const void *desc) {                                                   \
        return flops(op##_shape(desc));                                                            \
    }

ADAPT(gru)
ADAPT(rnn)

static const vo_variant *const variants[] = {
#ifdef VO_WITH_CUDA
    &vo_recurrent_block_cuda,
    &vo_recurrent_cluster_cuda,
    &vo_recurrent_grid_cuda,
    &vo_recurrent_steps_cuda,
    &vo_recurrent_tiled_cuda,
#endif
    VO_CPU_VARIANT(vo_recurrent_panels),
    NULL,
};

// Neither borrows: the default counts the teams of blocks that fit the device, which a neighbour's
// choice would not.
const vo_operator vo_gru = {
    .name = "gru",
    .category = "recurrent",
    .summary = "runs stacked GRU layers over a batch of sequences",
    .defaults = &(const visops_gru_desc)VISOPS_GRU_DESC_INIT,
    .first_desc_size = VO_SIZE_THROUGH(visops_gru_desc, reserved),
    .fields = gru_fields,
    .operands = OPERANDS,
    .variants = variants,
    .default_order = vo_recurrent_default_order,
    .never_borrows = true,
    .describe = gru_describe,
    .classify = classify_gru,
    .generate = gru_generate,
    .reference = gru_reference,
    .cohort = gru_cohort,
    .flops = gru_flops,
};

const vo_operator vo_rnn = {
    .name = "rnn",
    .category = "recurrent",
    .summary = "runs stacked Elman layers over a batch of sequences",
    .defaults = &(const visops_rnn_desc)VISOPS_RNN_DESC_INIT,
    .first_desc_size = VO_SIZE_THROUGH(visops_rnn_desc, act),
    .fields = rnn_fields,
    .operands = OPERANDS,
    .variants = variants,
    .default_order = vo_recurrent_default_order,
    .never_borrows = true,
    .describe = rnn_describe,
    .classify = classify_rnn,
    .generate = rnn_generate,
    .reference = rnn_reference,
    .cohort = rnn_cohort,
    .flops = rnn_flops,
};
