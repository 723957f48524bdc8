#include "kernels/ops/rope/rope.h"

#include "core/dtype.h"
#include "kernels/variance.h"

#include <inttypes.h>

static const char *const pairing_names[] = {[VISOPS_PAIR_HALVES] = "halves",
                                            [VISOPS_PAIR_QUARTERS] = "quarters",
                                            [VISOPS_PAIR_ADJACENT] = "adjacent"};

#define COUNT_OF_PARTS(member)                                                                     \
    VO_FIELD(visops_rope_desc, member, VO_FIELD_INTEGER), .flags = VO_NOT_A_SIZE, .low = 1,        \
                                                          .high = 1024

static const vo_field fields[] = {
    VO_COMMON_FIELDS(VO_FLOAT_DTYPES),
    {VO_EXTENT(visops_rope_desc, rows), .flags = VO_REQUIRED | VO_LIVE, .live_operand = ROPE_INPUT,
     .help = "most tokens in a call"},
    {VO_EXTENT(visops_rope_desc, heads), .flags = VO_REQUIRED, .help = "heads of a token"},
    {VO_EXTENT(visops_rope_desc, width), .flags = VO_REQUIRED, .help = "elements of a head"},
    {COUNT_OF_PARTS(parts), .help = "equal groups of heads, such as q, k and v"},
    {COUNT_OF_PARTS(turned), .follows = "parts",
     .help = "the first parts, which turn and each have a gamma"},
    {VO_FIELD(visops_rope_desc, pairing, VO_FIELD_CHOICE), .names = pairing_names,
     .high = VISOPS_PAIR_ADJACENT, .help = "which elements turn together"},
    {VO_FIELD(visops_rope_desc, norm, VO_FIELD_FLAG),
     .help = "1 first divides each head by its root mean square"},
    {VO_FIELD(visops_rope_desc, eps, VO_FIELD_POSITIVE), .flags = VO_OR_ZERO | VO_NOT_IN_KEY,
     .help = "added to the mean square"},
    VO_WEIGHT_DTYPE_FIELD(visops_rope_desc, "type of gamma"),
    {0},
};

static visops_status settle(void *untyped) {
    visops_rope_desc *d = untyped;
    d->weight_dtype = d->norm ? d->weight_dtype : d->dtype;
    const int multiple = d->pairing == VISOPS_PAIR_QUARTERS ? 4 : 2;
    if (d->width % multiple)
        return vo_invalid("width=%" PRId64 ": must be a multiple of %d with pairing=%s", d->width,
                          multiple, pairing_names[d->pairing]);
    if (d->heads % d->parts)
        return vo_invalid("parts=%" PRId64 ": must divide heads=%" PRId64, d->parts, d->heads);
    if (d->turned > d->parts)
        return vo_invalid("turned=%" PRId64 ": must be at most parts=%" PRId64, d->turned,
                          d->parts);
    return VISOPS_OK;
}

static void describe(const void *untyped, visops_tensor *tensors) {
    const visops_rope_desc *d = untyped;
    tensors[ROPE_INPUT] = tensors[ROPE_OUTPUT] =
        visops_dense(NULL, d->dtype, 3, (const int64_t[]){d->rows, d->heads, d->width});
    tensors[ROPE_COS] = tensors[ROPE_SIN] = visops_matrix(NULL, VISOPS_F32, d->rows, d->width / 2);
    tensors[ROPE_GAMMA] = visops_vector(NULL, d->weight_dtype, d->norm ? d->turned * d->width : 0);
}

static rope_heads heads_of(const vo_call *call, int operand) {
    return (rope_heads){call->data[operand], call->tensors[operand].strides[0],
                        call->tensors[operand].strides[1]};
}

rope_call vo_rope_call(const vo_call *call) {
    const visops_rope_desc *d = call->desc;
    return (rope_call){.rows = d->rows,
                       .heads = d->heads,
                       .width = d->width,
                       .parts = d->parts,
                       .turned = d->turned,
                       .part_heads = d->heads / d->parts,
                       .span = rope_span(d),
                       .input = heads_of(call, ROPE_INPUT),
                       .output = heads_of(call, ROPE_OUTPUT),
                       .cos = vo_call_rows(call, ROPE_COS),
                       .sin = vo_call_rows(call, ROPE_SIN),
                       .gamma = call->data[ROPE_GAMMA],
                       .eps = d->eps,
                       .dtype = d->dtype,
                       .gamma_dtype = vo_affine_dtype(d->dtype, d->weight_dtype),
                       .normalises = d->norm};
}

void vo_rope_prepare(vo_kernel *kernel, int64_t lanes) {
    const visops_rope_desc *d = (const visops_rope_desc *)&kernel->problem->desc;
    kernel->weight_dtypes[ROPE_GAMMA] = vo_affine_dtype(d->dtype, d->weight_dtype);
    kernel->guarantee.error_bound =
        vo_error_bound(d->dtype, 3 + (d->norm ? d->width / lanes + 16 : 0));
}

// An infinity makes its head NaN, as in the norms.
static double gain_of(const visops_rope_desc *d, const void *input, int64_t first) {
    double squares = 0;
    for (int64_t i = first; i < first + d->width; i++)
        squares += pow(vo_load(d->dtype, input, i), 2);
    return isinf(squares) ? NAN : vo_norm_gain(squares / (double)d->width, d->eps);
}

static int64_t part_at(const visops_rope_desc *d, int64_t offset) {
    return offset / d->width % d->heads / (d->heads / d->parts);
}

// An element after the norm, with its scale.
static vo_expected normalised(const visops_rope_desc *d, const visops_tensor *tensors,
                              int64_t first, int64_t column, double gain) {
    const visops_tensor *weights = &tensors[ROPE_GAMMA];
    const double x = vo_load(d->dtype, tensors[ROPE_INPUT].data, first + column);
    if (!d->norm)
        return (vo_expected){.value = x, .scale = fabs(x)};
    const int64_t part = part_at(d, first);
    const double gamma = weights->data && part < d->turned
                             ? vo_load(weights->dtype, weights->data, part * d->width + column)
                             : 1;
    return (vo_expected){.value = x * gain * gamma,
                         .scale = (fabs(x) * (gain + FLT_MIN) + FLT_MIN) * fabs(gamma) + FLT_MIN};
}

static double table_at(const visops_tensor *table, int64_t row, int64_t pair) {
    return vo_load(VISOPS_F32, table->data, row % table->shape[0] * table->shape[1] + pair);
}

static void reference(const void *untyped, const visops_tensor *tensors, int operand,
                      vo_expected *elements, int64_t count) {
    (void)operand;
    const visops_rope_desc *d = untyped;
    const int64_t span = rope_span(d);
    double gain = 1;
    int64_t measured = -1;
    for (vo_expected *element = elements; element < elements + count; element++) {
        const int64_t column = element->offset % d->width, first = element->offset - column;
        if (d->norm && first != measured)
            gain = gain_of(d, tensors[ROPE_INPUT].data, measured = first);
        const vo_expected own = normalised(d, tensors, first, column, gain);
        if (part_at(d, first) >= d->turned) {
            *element = (vo_expected){element->offset, own.value, .scale = own.scale};
            continue;
        }
        const bool is_second = column / span % 2;
        const int64_t row = first / d->width / d->heads,
                      pair = column / span / 2 * span + column % span;
        const vo_expected other =
            normalised(d, tensors, first, column + (is_second ? -span : span), gain);
        const double cos = table_at(&tensors[ROPE_COS], row, pair),
                     sin = table_at(&tensors[ROPE_SIN], row, pair);
        element->value = own.value * cos + other.value * (is_second ? sin : -sin);
        const bool overflows =
            d->norm && !(own.scale <= FLT_MAX && other.scale <= FLT_MAX && isfinite(cos + sin));
        element->scale =
            overflows ? VO_SCALE_UNBOUNDED : own.scale * fabs(cos) + other.scale * fabs(sin);
    }
}

static int64_t cohort(const void *desc, int operand, int64_t offset) {
    (void)operand;
    return offset / ((const visops_rope_desc *)desc)->width;
}

static const vo_variant *const variants[] = {
#ifdef VO_WITH_CUDA
    &vo_rope_pairs_cuda,           &vo_rope_exchange_cuda,
    &vo_rope_warps_cuda,
#endif
    VO_CPU_VARIANT(vo_rope_heads), NULL,
};

#define TABLE .role = VISOPS_INPUT, .folds = true, .repeats = true, .unaligned = true

const vo_operator vo_rope = {
    .name = "rope",
    .category = "attention",
    .summary = "turns pairs of each head's elements by the angles of their token's position",
    .defaults = &(const visops_rope_desc)VISOPS_ROPE_DESC_INIT,
    .first_desc_size = VO_SIZE_THROUGH(visops_rope_desc, reserved),
    .fields = fields,
    .operands = {{"input", .role = VISOPS_INPUT, .sizes = "rows heads width", .view = VO_STRIDED,
                  .folds = true},
                 {"cos", TABLE},
                 {"sin", TABLE},
                 {"gamma", .role = VISOPS_WEIGHT, .optional = true, .switched_by = "norm",
                  .stored_as = {"weight"}, .joins = true},
                 {"output", .role = VISOPS_OUTPUT, .view = VO_STRIDED, .folds = true,
                  .in_place_of = "input"}},
    .variants = variants,
    .settle = settle,
    .describe = describe,
    .reference = reference,
    .cohort = cohort,
};
