#include "kernels/ops/copy/copy.h"

#include "core/dtype.h"

#include <float.h>
#include <math.h>

static const vo_field fields[] = {
    VO_COMMON_FIELDS(VO_FLOAT_DTYPES),
    {VO_LIST_FIELD(visops_copy_desc, shape, rank), .separator = "x", .high = VO_MAX_TENSOR_BYTES,
     .flags = VO_REQUIRED | VO_LIVE, .live_operand = COPY_INPUT,
     .help = "extents; the first is the most in a call"},
    {VO_FIELD(visops_copy_desc, scale, VO_FIELD_REAL), .flags = VO_NOT_IN_KEY,
     .help = "factor of the input"},
    {VO_FIELD(visops_copy_desc, shift, VO_FIELD_REAL), .flags = VO_NOT_IN_KEY,
     .help = "added to the product"},
    {VO_FIELD(visops_copy_desc, from, VO_FIELD_DTYPE), .allowed = VO_FLOAT_DTYPES,
     .follows = "dtype", .help = "type of the input"},
    {0},
};

static visops_status accept_in_f32(const char *key, double value) {
    return fabs(value) <= FLT_MAX ? VISOPS_OK
                                  : vo_invalid("%s=%g: must be finite in f32", key, value);
}

static visops_status settle(void *untyped) {
    visops_copy_desc *d = untyped;
    for (int64_t axis = d->rank; axis < VISOPS_MAX_RANK; axis++)
        d->shape[axis] = 0;
    VO_TRY(accept_in_f32("scale", d->scale));
    return accept_in_f32("shift", d->shift);
}

static void describe(const void *untyped, visops_tensor *tensors) {
    const visops_copy_desc *d = untyped;
    tensors[COPY_INPUT] = visops_dense(NULL, d->from, (int32_t)d->rank, d->shape);
    tensors[COPY_OUTPUT] = visops_dense(NULL, d->dtype, (int32_t)d->rank, d->shape);
}

static void classify(const void *untyped, visops_sku *sku) {
    const visops_copy_desc *d = untyped;
    if (d->from != d->dtype)
        sku->auxiliary_dtype = d->from;
}

// Adding -0 changes nothing, whereas adding 0 would turn -0 into 0.
static float shift_of(const visops_copy_desc *d) {
    return d->shift == 0 ? -0.0F : (float)d->shift;
}

static bool keeps_values(const visops_copy_desc *d) {
    return d->scale == 1 && d->shift == 0;
}

static void reference(const void *untyped, const visops_tensor *tensors, int operand,
                      vo_expected *elements, int64_t count) {
    (void)operand;
    const visops_copy_desc *d = untyped;
    const double scale = (float)d->scale, shift = shift_of(d);
    for (vo_expected *element = elements; element < elements + count; element++) {
        const double product = scale * vo_load(d->from, tensors[COPY_INPUT].data, element->offset);
        element->value = product + shift;
        element->scale = fabs(product) + fabs(shift);
    }
}

// The outer axes that have more than one element, by their stride in the output.
static int sort_outer_axes(const visops_tensor *input, const visops_tensor *output,
                           copy_axis *sorted) {
    int count = 0;
    for (int axis = output->rank - 2; axis >= 0; axis--) {
        if (output->shape[axis] == 1)
            continue;
        int at = count++;
        for (; at > 0 && sorted[at - 1].output > output->strides[axis]; at--)
            sorted[at] = sorted[at - 1];
        sorted[at] = (copy_axis){output->shape[axis], input->strides[axis], output->strides[axis]};
    }
    return count;
}

copy_call vo_copy_call(const vo_call *call) {
    const visops_copy_desc *d = call->desc;
    copy_call own = {.axes = {{d->shape[d->rank - 1], 1, 1}},
                     .rank = 1,
                     .input = call->data[COPY_INPUT],
                     .output = call->data[COPY_OUTPUT],
                     .scale = (float)d->scale,
                     .shift = shift_of(d),
                     .moves_bits = d->from == d->dtype && keeps_values(d)};
    copy_axis outer[VISOPS_MAX_RANK];
    const int count =
        sort_outer_axes(&call->tensors[COPY_INPUT], &call->tensors[COPY_OUTPUT], outer);
    for (const copy_axis *next = outer; next < outer + count; next++) {
        copy_axis *last = &own.axes[own.rank - 1];
        if (next->input == last->extent * last->input &&
            next->output == last->extent * last->output)
            last->extent *= next->extent;
        else
            own.axes[own.rank++] = *next;
    }
    return own;
}

int64_t vo_copy_elements(const vo_problem *problem) {
    visops_tensor tensors[2];
    describe(&problem->desc, tensors);
    return vo_tensor_elements(&tensors[COPY_OUTPUT]);
}

double vo_copy_error_bound(const vo_problem *problem) {
    const visops_copy_desc *d = (const visops_copy_desc *)&problem->desc;
    if (!keeps_values(d))
        return vo_error_bound(d->dtype, 2);
    return d->dtype == d->from || d->dtype == VISOPS_F32 ? 0 : vo_error_bound(d->dtype, 0);
}

static const vo_variant *const variants[] = {
#ifdef VO_WITH_CUDA
    &vo_copy_packs_cuda,
#endif
    VO_CPU_VARIANT(vo_copy_rows),
    NULL,
};

const vo_operator vo_copy = {
    .name = "copy",
    .category = "movement",
    .summary = "copies between strided views, with a change of type, a scale and a shift",
    .defaults = &(const visops_copy_desc)VISOPS_COPY_DESC_INIT,
    .first_desc_size = VO_SIZE_THROUGH(visops_copy_desc, reserved),
    .fields = fields,
    .operands = {{"input", .role = VISOPS_INPUT, .sizes = "shape", .view = VO_STRIDED},
                 {"output", .role = VISOPS_OUTPUT, .view = VO_STRIDED}},
    .variants = variants,
    .settle = settle,
    .describe = describe,
    .classify = classify,
    .reference = reference,
};
