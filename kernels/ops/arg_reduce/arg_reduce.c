#include "kernels/ops/arg_reduce/arg_reduce.h"

#include "core/dtype.h"

#include <inttypes.h>
#include <math.h>

#define EXTENT(member) VO_EXTENT(visops_arg_reduce_desc, member)

static const char *const mode_names[] = {"max", "min"};

static const vo_field fields[] = {
    VO_COMMON_FIELDS(VO_FLOAT_DTYPES),
    {EXTENT(outer), .flags = VO_REQUIRED | VO_LIVE, .live_operand = ARG_INPUT,
     .help = "most slices before the reduced axis"},
    {EXTENT(reduced), .flags = VO_REQUIRED,
     .help = "extent of the axis that is searched; 1 or more"},
    {EXTENT(inner), .flags = VO_REQUIRED, .help = "elements after the reduced axis"},
    {VO_FIELD(visops_arg_reduce_desc, mode, VO_FIELD_CHOICE), .names = mode_names,
     .high = VISOPS_ARG_MIN, .help = "the value to look for"},
    {VO_FIELD(visops_arg_reduce_desc, index, VO_FIELD_DTYPE),
     .allowed = 1U << VISOPS_I64 | 1U << VISOPS_I32 | 1U << VISOPS_F32,
     .help = "type of the output"},
    {0},
};

static visops_status settle(void *untyped) {
    const visops_arg_reduce_desc *desc = untyped;
    if (!desc->reduced)
        return vo_invalid("reduced=0: an empty axis has no %s",
                          desc->mode == VISOPS_ARG_MAX ? "maximum" : "minimum");
    const int bits = desc->index == VISOPS_F32 ? 24 : 31;
    if (desc->index != VISOPS_I64 && desc->reduced > INT64_C(1) << bits)
        return vo_invalid("index=%s cannot hold every position of reduced=%" PRId64
                          ", which is above 2^%d",
                          vo_dtypes[desc->index].name, desc->reduced, bits);
    return VISOPS_OK;
}

static void describe(const void *untyped, visops_tensor *tensors) {
    const visops_arg_reduce_desc *d = untyped;
    tensors[ARG_INPUT] =
        visops_dense(NULL, d->dtype, 3, (const int64_t[]){d->outer, d->reduced, d->inner});
    tensors[ARG_OUTPUT] = visops_matrix(NULL, d->index, d->outer, d->inner);
}

static void classify(const void *untyped, visops_sku *sku) {
    const visops_arg_reduce_desc *desc = untyped;
    sku->auxiliary_dtype = desc->index;
}

// Only sizes with few outputs split their axis, and keep partial results.
static vo_headroom headroom(const vo_problem *largest, const vo_device *device) {
    const visops_arg_reduce_desc *d = arg_desc_of(largest);
    const int64_t input = d->outer * d->reduced * d->inner * vo_dtypes[d->dtype].size;
    return (vo_headroom){VO_MIB + (device->identity.kind == VISOPS_DEVICE_CPU ? 0 : input / 100),
                         0};
}

static void reference(const void *untyped, const visops_tensor *tensors, int operand,
                      vo_expected *elements, int64_t count) {
    (void)operand;
    const visops_arg_reduce_desc *d = untyped;
    for (vo_expected *element = elements; element < elements + count; element++) {
        const int64_t first =
            element->offset / d->inner * d->reduced * d->inner + element->offset % d->inner;
        double best = 0;
        for (int64_t k = 0; k < d->reduced && !isnan(best); k++) {
            const double x = vo_load(d->dtype, tensors[ARG_INPUT].data, first + k * d->inner);
            if (!k || isnan(x) || (d->mode == VISOPS_ARG_MAX ? x > best : x < best)) {
                best = x;
                element->value = (double)k;
            }
        }
        element->scale = 1;
    }
}

static const vo_variant *const variants[] = {
#ifdef VO_WITH_CUDA
    &vo_arg_reduce_rows_cuda,
    &vo_arg_reduce_cluster_cuda,
    &vo_arg_reduce_parts_cuda,
    &vo_arg_reduce_columns_cuda,
    &vo_arg_reduce_elements_cuda,
#endif
    VO_CPU_VARIANT(vo_arg_reduce_rows),
    VO_CPU_VARIANT(vo_arg_reduce_short_rows),
    VO_CPU_VARIANT(vo_arg_reduce_columns),
    NULL,
};

const vo_operator vo_arg_reduce = {
    .name = "arg_reduce",
    .category = "reduction",
    .summary = "finds the position of the largest or smallest value along an axis",
    .defaults = &(const visops_arg_reduce_desc)VISOPS_ARG_REDUCE_DESC_INIT,
    .first_desc_size = VO_SIZE_THROUGH(visops_arg_reduce_desc, index),
    .fields = fields,
    .operands = {{"input", .role = VISOPS_INPUT, .sizes = "outer reduced inner"},
                 {"output", .role = VISOPS_OUTPUT}},
    .variants = variants,
    .default_order = vo_arg_reduce_default_order,
    .settle = settle,
    .describe = describe,
    .classify = classify,
    .headroom = headroom,
    .reference = reference,
};
