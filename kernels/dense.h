// Copying a weight into the form that a kernel reads: dense, aligned, and perhaps widened to f32.
#pragma once

#include "kernels/operator.h"

// The element at a row-major position.
VO_INLINE int64_t vo_strided_offset(const visops_tensor *tensor, int64_t position) {
    int64_t offset = 0;
    for (int axis = tensor->rank - 1; axis > 0; axis--) {
        offset += position % tensor->shape[axis] * tensor->strides[axis];
        position /= tensor->shape[axis];
    }
    return offset + position * tensor->strides[0];
}

VO_BEGIN_C
// `from` has floats, at any strides, and `dtype` is its own or f32. An empty one only loads the
// code.
visops_status vo_make_dense(const vo_device *device, const visops_tensor *from, visops_dtype dtype,
                            void *to, void *stream);
visops_status vo_make_dense_cuda(const vo_device *device, const visops_tensor *from,
                                 visops_dtype dtype, void *to, void *stream);
VO_END_C
