#include "kernels/ops/attention/shared.h"

#include "core/dtype.h"

#include <float.h>
#include <math.h>

visops_status vo_attention_accept_scale(double scale) {
    if (scale != 0 && (scale < FLT_MIN || scale > FLT_MAX))
        return vo_invalid("scale=%g: must be a normal number of f32, or 0", scale);
    return VISOPS_OK;
}

double vo_attention_scale(double given, int64_t width) {
    return given > 0 ? given : 1 / sqrt((double)width);
}

attention_tokens vo_attention_tokens(const visops_tensor *tensors, void *const *given,
                                     int operand) {
    const visops_tensor *tensor = &tensors[operand];
    void *data = attention_data(tensors, given, operand);
    int64_t strides[VISOPS_MAX_RANK] = {0};
    for (int axis = 0; axis < tensor->rank; axis++)
        strides[axis] = tensor->shape[axis] > 1 ? tensor->strides[axis] : 0;
    if (tensor->rank == 4)
        return (attention_tokens){data, strides[0], 0, strides[1], strides[2]};
    return (attention_tokens){data, strides[0], strides[1], strides[2], strides[3]};
}

attention_shape vo_attention_shape(const vo_problem *problem) {
    return (problem->op == &vo_attention ? vo_sequence_shape : vo_window_shape)(&problem->desc);
}

attention_call vo_attention_call(const vo_kernel *kernel, const vo_call *call) {
    return (kernel->problem->op == &vo_attention ? vo_sequence_call : vo_window_call)(
        call->desc, call->tensors, call->data);
}

// A score takes `width` roundings, and the two sums each a block's. Each block then rescales them.
double vo_attention_error_bound(const attention_shape *shape, int64_t keys_in_block) {
    const int64_t keys = attention_most_keys(shape);
    return vo_error_bound(shape->dtype, shape->width + 2 * vo_min(keys, keys_in_block) +
                                            8 * vo_ceil_div(keys, keys_in_block) + 16);
}

// A truncation counts as two roundings. In 16 bits the weights are rounded too, and the sums stay
// on the tensor cores for all keys.
double vo_attention_tensor_core_error_bound(const attention_shape *shape) {
    const int64_t keys = attention_most_keys(shape);
    const int64_t weights = (int64_t)(vo_dtypes[shape->dtype].roundoff / VO_ROUNDING);
    return vo_error_bound(shape->dtype,
                          2 * shape->width + 160 +
                              (shape->dtype == VISOPS_F32 ? keys / 4 : 2 * keys + weights));
}

int64_t vo_attention_most_partials(const vo_device *device) {
    return 128 * (int64_t)device->identity.units;
}

int64_t vo_attention_partial_bytes(const attention_shape *shape) {
    return 4 * (shape->width + 2);
}

// Fewer queries may split their keys.
static vo_headroom headroom_on_cuda(const attention_shape *s, const vo_device *device) {
    const double partials =
        fmin((double)s->batch * (double)s->query_columns * (double)s->heads * ATTENTION_MOST_SPLITS,
             (double)vo_attention_most_partials(device));
    const double bytes = partials * (double)vo_attention_partial_bytes(s);
    return (vo_headroom){attention_can_split(s) ? (int64_t)fmin(bytes, VO_MAX_TENSOR_BYTES) : 0,
                         vo_attention_tensor_core_error_bound(s)};
}

// Smaller sizes may give a task more queries, each with a row of q, of sums and of relative biases.
vo_headroom vo_attention_headroom(const vo_problem *largest, const vo_device *device) {
    const attention_shape s = vo_attention_shape(largest);
    if (device->identity.kind != VISOPS_DEVICE_CPU)
        return headroom_on_cuda(&s, device);
    const int64_t queries =
        vo_min(vo_round_up(attention_most_queries(&s), 48), ATTENTION_TASK_QUERIES);
    const int64_t floats =
        2 * (s.width + 32) + (s.is_relative ? s.window_rows + s.window_columns : 0);
    const double bytes = 4.0 * device->threads *
                         (double)(queries + 2 * (int64_t)ATTENTION_CPU_KEYS) * (double)floats;
    return (vo_headroom){(int64_t)fmin(bytes, VO_MAX_TENSOR_BYTES),
                         vo_attention_error_bound(&s, ATTENTION_CPU_KEYS)};
}
