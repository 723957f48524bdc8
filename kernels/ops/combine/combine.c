#include "kernels/ops/combine/combine.h"

#include "core/dtype.h"

#include <float.h>
#include <math.h>

static const char *const op_names[] = {
    [VISOPS_COMBINE_ADD] = "add", [VISOPS_COMBINE_MULTIPLY] = "multiply"};

static const vo_field fields[] = {
    VO_COMMON_FIELDS(VO_FLOAT_DTYPES),
    {VO_EXTENT(visops_combine_desc, rows), .flags = VO_REQUIRED | VO_LIVE,
     .live_operand = COMBINE_INPUT, .help = "most rows in a call"},
    {VO_EXTENT(visops_combine_desc, c), .flags = VO_REQUIRED, .help = "elements of a row"},
    {VO_FIELD(visops_combine_desc, op, VO_FIELD_CHOICE), .names = op_names,
     .high = VISOPS_COMBINE_MULTIPLY, .help = "how the two are combined"},
    {VO_FIELD(visops_combine_desc, act, VO_FIELD_CHOICE), VO_ACTIVATION_CHOICES,
     .help = "applied to the input first"},
    VO_PITCHED_FIELD(visops_combine_desc, "gaps between the rows of every operand"),
    {0},
};

static void describe(const void *untyped, visops_tensor *tensors) {
    const visops_combine_desc *d = untyped;
    tensors[COMBINE_INPUT] = tensors[COMBINE_OTHER] = tensors[COMBINE_OUTPUT] =
        visops_matrix(NULL, d->dtype, d->rows, d->c);
}

static void classify(const void *desc, visops_sku *sku) {
    sku->epilogue = vo_activation_names[((const visops_combine_desc *)desc)->act];
}

static void reference(const void *untyped, const visops_tensor *tensors, int operand,
                      vo_expected *elements, int64_t count) {
    (void)operand;
    const visops_combine_desc *d = untyped;
    const int64_t period = vo_tensor_elements(&tensors[COMBINE_OTHER]);
    for (vo_expected *element = elements; element < elements + count; element++) {
        const double x = vo_load(d->dtype, tensors[COMBINE_INPUT].data, element->offset);
        const double y = vo_load(d->dtype, tensors[COMBINE_OTHER].data, element->offset % period);
        const double activated = vo_activation_reference(d->act, x);
        const bool multiplies = d->op == VISOPS_COMBINE_MULTIPLY;
        element->value = multiplies ? activated * y : activated + y;
        const double scale = vo_activated_scale(d->act, x, fabs(x));
        element->scale = multiplies ? (scale + FLT_MIN) * fabs(y) : scale + fabs(y);
        if (multiplies && isinf(y) && vo_sign_is_in_doubt(VISOPS_F32, activated, scale + FLT_MIN))
            element->scale = VO_SCALE_UNBOUNDED;
    }
}

#define ROWS .view = VO_ROWS, .folds = true

const vo_operator vo_combine = {
    .name = "combine",
    .category = "elementwise",
    .summary = "adds or multiplies two matrices, after an activation of the first",
    .defaults = &(const visops_combine_desc)VISOPS_COMBINE_DESC_INIT,
    .first_desc_size = VO_SIZE_THROUGH(visops_combine_desc, reserved),
    .fields = fields,
    .operands = {{"input", .role = VISOPS_INPUT, .sizes = "rows c", ROWS},
                 {"other", .role = VISOPS_INPUT, ROWS, .repeats = true},
                 {"output", .role = VISOPS_OUTPUT, ROWS, .in_place_of = "input other"}},
    .variants = vo_combine_variants,
    .describe = describe,
    .classify = classify,
    .reference = reference,
};
