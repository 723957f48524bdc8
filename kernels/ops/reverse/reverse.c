#include "kernels/ops/reverse/reverse.h"

#include "core/dtype.h"

#include <inttypes.h>

enum { WIDEST_UNIT = 8 };

static const vo_field fields[] = {
    VO_COMMON_FIELDS((1U << VO_DTYPE_COUNT) - (1U << VISOPS_F32)),
    {VO_LIST_FIELD(visops_reverse_desc, shape, rank), .separator = "x", .high = VO_MAX_TENSOR_BYTES,
     .flags = VO_REQUIRED | VO_LIVE, .live_operand = REVERSE_INPUT,
     .help = "extents; the first is the most in a call"},
    {VO_LIST_FIELD(visops_reverse_desc, axes, axis_count), .separator = ",",
     .low = -VISOPS_MAX_RANK, .high = VISOPS_MAX_RANK - 1, .flags = VO_REQUIRED | VO_NOT_A_SIZE,
     .help = "the axes to flip; -1 is the last"},
    {0},
};

// Leaves the axes counted from the front and in rising order, and zeros in unused entries.
static visops_status settle(void *untyped) {
    visops_reverse_desc *desc = untyped;
    bool flipped[VISOPS_MAX_RANK] = {false};
    for (int i = 0; i < desc->axis_count; i++) {
        const int64_t given = desc->axes[i], axis = given < 0 ? given + desc->rank : given;
        if (axis < 0 || axis >= desc->rank)
            return vo_invalid("axes: %" PRId64 " is out of range for a shape of rank %" PRId64,
                              given, desc->rank);
        if (flipped[axis])
            return vo_invalid("axes: axis %" PRId64 " is repeated", axis);
        flipped[axis] = true;
    }
    memset(desc->axes, 0, sizeof desc->axes);
    for (int axis = 0, count = 0; axis < VISOPS_MAX_RANK; axis++) {
        if (flipped[axis])
            desc->axes[count++] = axis;
        if (axis >= desc->rank)
            desc->shape[axis] = 0;
    }
    return VISOPS_OK;
}

static bool flips(const visops_reverse_desc *desc, int axis) {
    for (int i = 0; i < desc->axis_count; i++)
        if (desc->axes[i] == axis)
            return true;
    return false;
}

static void describe(const void *untyped, visops_tensor *tensors) {
    const visops_reverse_desc *desc = untyped;
    tensors[REVERSE_INPUT] = tensors[REVERSE_OUTPUT] =
        visops_dense(NULL, desc->dtype, (int32_t)desc->rank, desc->shape);
}

static void reference(const void *untyped, const visops_tensor *tensors, int operand,
                      vo_expected *elements, int64_t count) {
    (void)operand;
    const visops_tensor *input = &tensors[REVERSE_INPUT];
    for (vo_expected *element = elements; element < elements + count; element++) {
        int64_t at[VISOPS_MAX_RANK], source = 0;
        vo_tensor_position(input, element->offset, at);
        for (int axis = 0; axis < input->rank; axis++)
            source += input->strides[axis] *
                      (flips(untyped, axis) ? input->shape[axis] - 1 - at[axis] : at[axis]);
        element->value = vo_load(input->dtype, input->data, source);
        element->scale = 1;
    }
}

static void append_axis(reverse_shape *shape, int64_t extent, bool flipped) {
    if (extent == 1)
        return;
    if (!shape->rank)
        shape->flips_innermost = flipped;
    if (!shape->rank || flipped != reverse_flips(shape, shape->rank - 1))
        shape->extents[shape->rank++] = 1;
    shape->extents[shape->rank - 1] *= extent;
    shape->bytes *= extent;
}

reverse_shape vo_reverse_shape(const void *untyped) {
    const visops_reverse_desc *desc = untyped;
    int axis = (int)desc->rank - 1;
    int64_t together = vo_dtypes[desc->dtype].size;
    for (; axis > 0 && (!flips(desc, axis) || desc->shape[axis] == 1); axis--)
        together *= desc->shape[axis];
    const int64_t limits =
        together | WIDEST_UNIT | vo_max(desc->align, vo_dtypes[desc->dtype].size);
    const int unit = (int)(limits & -limits);

    reverse_shape shape = {.extents = {1}, .bytes = unit, .unit = unit};
    append_axis(&shape, together / unit, false);
    for (; axis >= 0; axis--)
        append_axis(&shape, desc->shape[axis], flips(desc, axis));
    shape.rank = (int)vo_max(shape.rank, 1);
    return shape;
}

static const vo_variant *const variants[] = {
#ifdef VO_WITH_CUDA
    &vo_reverse_packs_cuda,
    &vo_reverse_tiles_cuda,
#endif
    VO_CPU_VARIANT(vo_reverse_windows),
    NULL,
};

const vo_operator vo_reverse = {
    .name = "reverse",
    .category = "movement",
    .summary = "flips a tensor along some of its axes",
    .defaults = &(const visops_reverse_desc)VISOPS_REVERSE_DESC_INIT,
    .first_desc_size = VO_SIZE_THROUGH(visops_reverse_desc, axis_count),
    .fields = fields,
    .operands = {{"input", .role = VISOPS_INPUT, .sizes = "shape"},
                 {"output", .role = VISOPS_OUTPUT}},
    .variants = variants,
    .settle = settle,
    .describe = describe,
    .reference = reference,
};
