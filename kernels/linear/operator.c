#include "kernels/linear/linear.h"

#include "core/dtype.h"

#include <math.h>

#define EXTENT(member)                                                                             \
    VO_FIELD(visops_linear_desc, member, VO_FIELD_INTEGER), .high = INT64_C(1) << 40

static const vo_field fields[] = {
    VO_COMMON_FIELDS(VO_FLOAT_DTYPES),
    {EXTENT(rows), .flags = VO_REQUIRED | VO_LIVE, .live_operand = LINEAR_INPUT,
     .help = "most rows in a call"},
    // cuBLASLt accepts some algorithms for weights on which they drop terms, and only tuning tells.
    {EXTENT(in), .flags = VO_REQUIRED | VO_NOT_A_SIZE, .help = "input features"},
    {EXTENT(out), .flags = VO_REQUIRED | VO_NOT_A_SIZE, .help = "output features"},
    {0},
};

static void describe(const void *untyped, visops_tensor *tensors) {
    const visops_linear_desc *desc = untyped;
    tensors[LINEAR_INPUT] = visops_matrix(NULL, desc->dtype, desc->rows, desc->in);
    tensors[LINEAR_WEIGHT] = visops_matrix(NULL, desc->dtype, desc->out, desc->in);
    tensors[LINEAR_OUTPUT] = visops_matrix(NULL, desc->dtype, desc->rows, desc->out);
}

static void reference(const void *untyped, const visops_tensor *tensors, int operand,
                      vo_expected *elements, int64_t count) {
    (void)operand;
    const visops_linear_desc *desc = untyped;
    for (vo_expected *element = elements; element < elements + count; element++) {
        const int64_t row = element->offset / desc->out, column = element->offset % desc->out;
        element->value = element->scale = 0;
        for (int64_t k = 0; k < desc->in; k++) {
            const double term =
                vo_load(desc->dtype, tensors[LINEAR_INPUT].data, row * desc->in + k) *
                vo_load(desc->dtype, tensors[LINEAR_WEIGHT].data, column * desc->in + k);
            element->value += term;
            element->scale += fabs(term);
        }
    }
}

static double flops(const void *untyped) {
    const visops_linear_desc *desc = untyped;
    return 2.0 * (double)desc->rows * (double)desc->in * (double)desc->out;
}

static const vo_variant *const variants[] = {
#ifdef VO_WITH_CUDA
    &vo_linear_cublaslt,
    &vo_linear_tiled_cuda,
#endif
    VO_CPU_VARIANT(vo_linear_panels),
    NULL,
};

const vo_operator vo_linear = {
    .name = "linear",
    .category = "matrix",
    .summary = "multiplies rows of features by a transposed weight",
    .defaults = &(const visops_linear_desc)VISOPS_LINEAR_DESC_INIT,
    .first_desc_size = VO_SIZE_THROUGH(visops_linear_desc, out),
    .fields = fields,
    .operands = {{"input", .role = VISOPS_INPUT},
                 {"weight", .role = VISOPS_WEIGHT},
                 {"output", .role = VISOPS_OUTPUT}},
    .variants = variants,
    .describe = describe,
    .reference = reference,
    .flops = flops,
};
