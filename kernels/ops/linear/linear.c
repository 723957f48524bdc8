#include "kernels/ops/linear/linear.h"

#include "core/dtype.h"

#include <math.h>

#define EXTENT(member)                                                                             \
    VO_FIELD(visops_linear_desc, member, VO_FIELD_INTEGER), .high = INT64_C(1) << 40

static const char *const norm_names[] = {
    [VISOPS_NORM_NONE] = "none", [VISOPS_NORM_LAYER] = "layer", [VISOPS_NORM_RMS] = "rms"};

static const vo_field fields[] = {
    VO_COMMON_FIELDS(VO_FLOAT_DTYPES),
    {EXTENT(rows), .flags = VO_REQUIRED | VO_LIVE, .live_operand = LINEAR_INPUT,
     .help = "most rows in a call"},
    // cuBLASLt accepts some algorithms for weights on which they drop terms, and only tuning tells.
    {EXTENT(in), .flags = VO_REQUIRED | VO_NOT_A_SIZE, .help = "input features"},
    {EXTENT(out), .flags = VO_REQUIRED | VO_NOT_A_SIZE, .help = "output features"},
    {VO_FIELD(visops_linear_desc, bias, VO_FIELD_FLAG), .help = "1 adds a bias"},
    {VO_FIELD(visops_linear_desc, clip, VO_FIELD_FLAG), .help = "1 clips the input and the output"},
    {VO_FIELD(visops_linear_desc, act, VO_FIELD_CHOICE), VO_ACTIVATION_CHOICES,
     .help = "applied before the output's clip"},
    VO_PITCHED_FIELD(visops_linear_desc, "gaps between the rows of input, output and addend"),
    VO_WEIGHT_DTYPE_FIELD(visops_linear_desc, VO_NARROW_WEIGHTS),
    VO_ADD_FIELD(visops_linear_desc, "adds an addend before the activation, or after all else"),
    {VO_FIELD(visops_linear_desc, gain, VO_FIELD_FLAG),
     .help = "1 multiplies the result by a gain"},
    {VO_FIELD(visops_linear_desc, gate, VO_FIELD_FLAG),
     .help = "1 takes a weight of two halves, and gives act(first) times second"},
    {VO_FIELD(visops_linear_desc, input_clip, VO_FIELD_FLAG), .follows = "clip",
     .help = "0 leaves the input unclipped, and takes only the output's bounds"},
    {VO_FIELD(visops_linear_desc, norm, VO_FIELD_CHOICE), .names = norm_names,
     .high = VISOPS_NORM_RMS, .help = "of each row of the input, without gamma and beta"},
    {VO_FIELD(visops_linear_desc, eps, VO_FIELD_POSITIVE), .flags = VO_OR_ZERO | VO_NOT_IN_KEY,
     .help = "added under that norm's root"},
    {0},
};

static visops_status settle(void *untyped) {
    const visops_linear_desc *desc = untyped;
    if (desc->add == VISOPS_ADD_BEFORE && (desc->gain || desc->gate))
        return vo_invalid("%s=1 takes add=after, not add=before", desc->gain ? "gain" : "gate");
    if (desc->input_clip && (!desc->clip || desc->norm))
        return vo_invalid(desc->clip ? "a norm needs input_clip=0" : "input_clip=1 needs clip=1");
    if (desc->eps > 1e30)
        return vo_invalid("eps=%g: must be at most 1e30", desc->eps);
    return vo_accept_narrow_weights(desc->dtype, desc->weight_dtype);
}

static visops_tensor vector_if(bool is_used, visops_dtype dtype, int64_t count) {
    return visops_vector(NULL, dtype, is_used ? count : 0);
}

static void describe(const void *untyped, visops_tensor *tensors) {
    const visops_linear_desc *desc = untyped;
    const int64_t sums = linear_sums(desc);
    tensors[LINEAR_INPUT] = visops_matrix(NULL, desc->dtype, desc->rows, desc->in);
    tensors[LINEAR_WEIGHT] = visops_matrix(NULL, desc->weight_dtype, sums, desc->in);
    tensors[LINEAR_BIAS] = vector_if(desc->bias, desc->weight_dtype, sums);
    tensors[LINEAR_INPUT_MIN] = tensors[LINEAR_INPUT_MAX] =
        vector_if(desc->input_clip, desc->dtype, desc->in);
    tensors[LINEAR_OUTPUT_MIN] = tensors[LINEAR_OUTPUT_MAX] =
        vector_if(desc->clip, desc->dtype, sums);
    tensors[LINEAR_OUTPUT] = visops_matrix(NULL, desc->dtype, desc->rows, desc->out);
    tensors[LINEAR_ADDEND] =
        visops_matrix(NULL, desc->dtype, desc->add ? desc->rows : 0, desc->out);
    tensors[LINEAR_GAIN] = vector_if(desc->gain, desc->dtype, desc->out);
}

static void classify(const void *untyped, visops_sku *sku) {
    sku->epilogue = vo_activation_names[((const visops_linear_desc *)untyped)->act];
}

vo_clip vo_linear_input_clip(const vo_call *call) {
    return (vo_clip){vo_call_bound(call, LINEAR_INPUT_MIN), vo_call_bound(call, LINEAR_INPUT_MAX)};
}

vo_epilogue vo_linear_epilogue(const vo_call *call) {
    const visops_linear_desc *desc = call->desc;
    return (vo_epilogue){
        .bias = call->data[LINEAR_BIAS],
        .act = desc->act,
        .clip = {vo_call_bound(call, LINEAR_OUTPUT_MIN), vo_call_bound(call, LINEAR_OUTPUT_MAX)},
        .gates = desc->gate,
        .add = desc->add,
        .gain = call->data[LINEAR_GAIN],
        .addend = vo_call_rows(call, LINEAR_ADDEND)};
}

// A norm has the errors of its sums, and may round its results. Both factors of a gate have the
// sums' error. Each further step rounds once, and an addend before the activation is also stretched
// by its slope.
double vo_linear_error_bound(const visops_linear_desc *desc, double plain) {
    const double roundoff = vo_dtypes[desc->dtype].roundoff;
    const double of_norm = roundoff + (double)(desc->in + 64) * VO_ROUNDING;
    if (desc->norm)
        plain +=
            (1 + plain) * (vo_activated_error_bound(desc->dtype, desc->act, of_norm) - roundoff);
    if (!linear_combines(desc))
        return plain;
    const double error = (plain - roundoff) / (1 + roundoff);
    const double growth = (1 + error) * (desc->gate ? 1 + error : 1) * (1 + 3 * VO_ROUNDING);
    return vo_activated_error_bound(desc->dtype, VISOPS_ACT_NONE, growth - 1);
}

// Plain noise would give every row the same statistics, and so hide a kernel that mixes them up.
static void vary_rows(const visops_linear_desc *desc, void *input, vo_random *random) {
    for (int64_t first = 0; first < desc->rows * desc->in; first += desc->in) {
        const double gain = exp2(vo_random_normal(random)), shift = vo_random_normal(random) / 2;
        for (int64_t i = first; i < first + desc->in; i++)
            vo_store(desc->dtype, input, i, (vo_load(desc->dtype, input, i) + shift) * gain);
    }
}

// Each bound is one value, as in Gemma, and cuts off a few in a hundred.
static void generate(const void *untyped, visops_tensor *tensors, vo_random *random) {
    const visops_linear_desc *desc = untyped;
    if (desc->norm)
        vary_rows(desc, tensors[LINEAR_INPUT].data, random);
    const double spread = sqrt((double)desc->in);
    const double bounds[] = {-2, 2.5, -2 * spread, 2.5 * spread};
    for (int i = 0; i < VO_COUNT(bounds); i++) {
        visops_tensor *bound = &tensors[LINEAR_INPUT_MIN + i];
        bound->shape[0] = vo_min(bound->shape[0], 1);
        if (bound->shape[0])
            vo_store(bound->dtype, bound->data, 0, bounds[i]);
    }
}

static double flops(const void *untyped) {
    const visops_linear_desc *desc = untyped;
    return 2.0 * (double)desc->rows * (double)desc->in * (double)linear_sums(desc);
}

static const vo_variant *const variants[] = {
#ifdef VO_WITH_CUDA
    &vo_linear_wgmma_cuda,
    &vo_linear_pingpong_cuda,
    &vo_linear_split_cuda,
    &vo_linear_cublaslt,
    &vo_linear_padded_cublaslt,
    &vo_linear_mma_cuda,
    &vo_linear_vector_cuda,
    &vo_linear_paired_cuda,
    &vo_linear_tiled_cuda,
#endif
    VO_CPU_VARIANT(vo_linear_panels),
    NULL,
};

// clang-format off
#define BOUND(name, is_output)                                                                            \
    {name, .role = VISOPS_INPUT, .switched_by = (is_output) ? "clip" : "input_clip",            \
     .broadcasts = 1,                        \
     .other_dtypes = 1U << VISOPS_F32, .unaligned = true, .stored_as = {name, name},                \
     .joins = (is_output)}
// clang-format on

const vo_operator vo_linear = {
    .name = "linear",
    .category = "matrix",
    .summary = "multiplies rows of features by a transposed weight, between two clips",
    .defaults = &(const visops_linear_desc)VISOPS_LINEAR_DESC_INIT,
    .first_desc_size = VO_SIZE_THROUGH(visops_linear_desc, pitched),
    .operands_after_threads = 2,
    .fields = fields,
    .operands = {{"input", .role = VISOPS_INPUT, .sizes = "rows in", .view = VO_ROWS,
                  .folds = true},
                 {"weight", .role = VISOPS_WEIGHT, .sizes = "out in",
                  .stored_as = {"linear.weight", "weight"}, .joins = true},
                 {"bias", .role = VISOPS_WEIGHT, .switched_by = "bias",
                  .other_dtypes = 1U << VISOPS_F32, .stored_as = {"linear.bias", "bias"},
                  .joins = true},
                 BOUND("input_min", false),
                 BOUND("input_max", false),
                 BOUND("output_min", true),
                 BOUND("output_max", true),
                 {"output", .role = VISOPS_OUTPUT, .sizes = "- out", .view = VO_ROWS, .folds = true,
                  .in_place_of = "addend"},
                 VO_ADDEND_OPERAND,
                 {"gain", .role = VISOPS_INPUT, .switched_by = "gain"}},
    .variants = variants,
    .default_order = vo_linear_default_order,
    .settle = settle,
    .describe = describe,
    .classify = classify,
    .generate = generate,
    .reference = vo_linear_reference,
    .flops = flops,
};
