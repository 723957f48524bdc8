// What the CPU kernels of pool2d share: the two modes on vectors, and a call's operands.
#pragma once

#include "arch/shares.h"
#include "kernels/cpu/slices.h"
#include "kernels/ops/pool/pool.h"

#include <float.h>

typedef struct pool_job {
    pool_shape shape;
    vo_source source;
    vo_outlet outlet;
    int64_t input_pitch, output_pitch;
    int64_t items, items_in_task; // pixels or rows of the output
} pool_job;

VO_INLINE vo_vec pool_neutral(bool is_mean) {
    return vo_splat(is_mean ? 0 : -INFINITY);
}

// The two orders of a maximum differ only for NaN and for zeros, where the conjunction prefers 0.
VO_INLINE vo_vec pool_join(bool is_mean, vo_vec a, vo_vec b) {
    if (is_mean)
        return a + b;
    const vo_vec_i32 larger = (vo_vec_i32)vo_vec_max(a, b) & (vo_vec_i32)vo_vec_max(b, a);
    return (vo_vec)(larger | ((vo_is_nan(a) | vo_is_nan(b)) & (vo_vec_i32)vo_splat(NAN)));
}

VO_INLINE vo_vec pool_take(bool is_mean, const pool_shape *shape, vo_vec pooled, vo_vec x) {
    return is_mean ? vo_fma(x, vo_splat(shape->share), pooled) : pool_join(false, pooled, x);
}

// A mean of finite numbers is finite, even where their sum has rounded up.
VO_INLINE vo_vec pool_finish(bool is_mean, const pool_shape *shape, vo_vec pooled) {
    if (!is_mean)
        return pooled;
    const vo_vec mean = pooled / vo_splat(shape->divisor);
    const vo_vec_i32 overflows = (vo_vec_abs(mean) > FLT_MAX) & (vo_vec_abs(pooled) <= FLT_MAX);
    return (vo_vec)((vo_vec_i32)mean + overflows); // a true comparison gives -1
}

// Runs `statement` with DTYPE and IS_MEAN as constants.
#define POOL_WITH_CONSTANTS(job, statement)                                                        \
    do {                                                                                           \
        if ((job)->shape.is_mean) {                                                                \
            enum { IS_MEAN = true };                                                               \
            VO_WITH_CONSTANT_DTYPE((job)->outlet.dtype, statement);                                \
        } else {                                                                                   \
            enum { IS_MEAN = false };                                                              \
            VO_WITH_CONSTANT_DTYPE((job)->outlet.dtype, statement);                                \
        }                                                                                          \
    } while (0)

static inline visops_status pool_propose(const vo_problem *problem, const vo_device *device,
                                         const visops_preference *preference,
                                         vo_proposal *proposal) {
    (void)preference;
    const pool_shape shape = vo_pool_shape(&problem->desc);
    proposal->config.values[VO_STREAM] =
        vo_should_stream(device, pool_output_pixels(&shape) * shape.depth *
                                     vo_element_bytes(problem->desc.common.dtype));
    return VISOPS_OK;
}

// Hands `task` the output in items of so many pixels, by the bytes of the input that they cover.
static inline visops_status pool_run(const vo_kernel *kernel, const vo_call *call,
                                     int64_t pixels_in_item,
                                     void (*task)(const void *job, int64_t task, int worker)) {
    const visops_tensor *input = &call->tensors[POOL_INPUT];
    const pool_shape shape = vo_pool_shape(call->desc);
    const int64_t items = pool_output_pixels(&shape) / pixels_in_item;
    const pool_job job = {.shape = shape,
                          .source =
                              vo_source_of(input->dtype, call->data[POOL_INPUT],
                                           vo_tensor_span(input) / vo_element_bytes(input->dtype)),
                          .outlet = vo_outlet_of(call->data[POOL_OUTPUT], input->dtype,
                                                 VISOPS_ACT_NONE, kernel->config.values[VO_STREAM]),
                          .input_pitch = vo_pool_pitch(call, POOL_INPUT),
                          .output_pitch = vo_pool_pitch(call, POOL_OUTPUT),
                          .items = items,
                          .items_in_task = vo_items_per_task(vo_tensor_bytes(input) / items)};
    vo_parallel_in_shares(kernel->device, kernel->device->threads,
                          vo_ceil_div(items, job.items_in_task), task, &job);
    return VISOPS_OK;
}
