#include "kernels/ops/gelu/gelu.h"

#include "core/dtype.h"

#include <math.h>

static const char *const form_names[] = {[VISOPS_GELU_ERF] = "erf", [VISOPS_GELU_TANH] = "tanh"};

static const vo_field fields[] = {
    VO_COMMON_FIELDS(VO_FLOAT_DTYPES),
    {VO_EXTENT(visops_gelu_desc, count), .flags = VO_REQUIRED | VO_LIVE, .live_operand = GELU_INPUT,
     .help = "most elements in a call"},
    {VO_FIELD(visops_gelu_desc, form, VO_FIELD_CHOICE), .names = form_names, .low = VISOPS_GELU_ERF,
     .high = VISOPS_GELU_TANH, .help = "the exact function, or its tanh approximation"},
    {0},
};

static void describe(const void *untyped, visops_tensor *tensors) {
    const visops_gelu_desc *desc = untyped;
    tensors[GELU_INPUT] = tensors[GELU_OUTPUT] = visops_vector(NULL, desc->dtype, desc->count);
}

static void classify(const void *desc, visops_sku *sku) {
    sku->epilogue = vo_activation_names[((const visops_gelu_desc *)desc)->form];
}

static void reference(const void *untyped, const visops_tensor *tensors, int operand,
                      vo_expected *elements, int64_t count) {
    (void)operand;
    const visops_gelu_desc *desc = untyped;
    for (vo_expected *element = elements; element < elements + count; element++) {
        const double x = vo_load(desc->dtype, tensors[GELU_INPUT].data, element->offset);
        element->value = vo_activation_reference(desc->form, x);
        element->scale = fabs(x);
    }
}

double vo_gelu_error_bound(const visops_gelu_desc *desc) {
    return vo_error_bound(desc->dtype, VO_ACTIVATION_ROUNDINGS);
}

static const vo_variant *const variants[] = {
#ifdef VO_WITH_CUDA
    &vo_gelu_packs_cuda,
#endif
    VO_CPU_VARIANT(vo_gelu_polynomial),
    VO_CPU_VARIANT(vo_gelu_table),
    NULL,
};

const vo_operator vo_gelu = {
    .name = "gelu",
    .category = "activation",
    .summary = "applies the Gaussian error linear unit",
    .defaults = &(const visops_gelu_desc)VISOPS_GELU_DESC_INIT,
    .first_desc_size = VO_SIZE_THROUGH(visops_gelu_desc, reserved),
    .fields = fields,
    .operands = {{"input", .role = VISOPS_INPUT, .sizes = "count", .folds = true},
                 {"output", .role = VISOPS_OUTPUT, .folds = true, .in_place_of = "input"}},
    .variants = variants,
    .is_elementwise = true,
    .default_order = vo_gelu_default_order,
    .describe = describe,
    .classify = classify,
    .reference = reference,
};
