/* Tensors: views of memory that the caller owns, on the plan's device. */
#ifndef VISOPS_TENSOR_H
#define VISOPS_TENSOR_H

#include "visops/status.h"

#define VISOPS_MAX_RANK 8

typedef int32_t visops_dtype;
enum {
    VISOPS_DTYPE_NONE = 0,
    VISOPS_F32 = 1,
    VISOPS_F16 = 2,
    VISOPS_BF16 = 3,
    VISOPS_F64 = 4,
    VISOPS_U8 = 5,
    VISOPS_I32 = 6,
    VISOPS_I64 = 7
};

/* The memory order of an image. Its shape is [n, c, h, w] in both. */
typedef int32_t visops_layout;
enum { VISOPS_LAYOUT_NONE = 0, VISOPS_NCHW = 1, VISOPS_NHWC = 2 };

/* This struct alone never grows, so arrays may hold it, and the library's own may be copied. */
typedef struct visops_tensor {
    uint64_t struct_size;
    void *data;
    visops_dtype dtype;
    int32_t rank;
    int64_t shape[VISOPS_MAX_RANK];
    int64_t strides[VISOPS_MAX_RANK]; /* in elements */
} visops_tensor;

/* clang-format off */
#define VISOPS_TENSOR_INIT {sizeof(visops_tensor), 0, VISOPS_DTYPE_NONE, 0, {0}, {0}}
/* clang-format on */

/* "f32" and so on; NULL for a value that is no dtype. */
VISOPS_API const char *visops_dtype_name(visops_dtype dtype);
/* Bytes in an element; 0 for a value that is no dtype. */
VISOPS_API uint64_t visops_dtype_size(visops_dtype dtype);

/* For a function that only keeps its first argument. GCC would otherwise warn of an output that is
 * uninitialised, and it drops `access` from the copies that it makes in place of inlining. */
#if __GNUC__ >= 11 && !defined(__clang__)
#define VISOPS_VIEW __attribute__((access(none, 1), always_inline)) static inline
#else
#define VISOPS_VIEW static inline
#endif

/* A row-major tensor. */
VISOPS_VIEW visops_tensor visops_dense(const void *data, visops_dtype dtype, int32_t rank,
                                       const int64_t *shape) {
    visops_tensor tensor = VISOPS_TENSOR_INIT;
    uint64_t stride = 1;
    tensor.data = (void *)data;
    tensor.dtype = dtype;
    tensor.rank = rank;
    for (int32_t axis = rank <= VISOPS_MAX_RANK ? rank : 0; axis-- > 0;) {
        tensor.shape[axis] = shape[axis];
        tensor.strides[axis] = (int64_t)stride;
        stride *= (uint64_t)shape[axis];
    }
    return tensor;
}

VISOPS_VIEW visops_tensor visops_vector(const void *data, visops_dtype dtype, int64_t length) {
    return visops_dense(data, dtype, 1, &length);
}

VISOPS_VIEW visops_tensor visops_matrix(const void *data, visops_dtype dtype, int64_t rows,
                                        int64_t columns) {
    const int64_t shape[2] = {rows, columns};
    return visops_dense(data, dtype, 2, shape);
}

VISOPS_VIEW visops_tensor visops_image(const void *data, visops_dtype dtype, visops_layout layout,
                                       int64_t n, int64_t c, int64_t h, int64_t w) {
    const int64_t shape[4] = {n, c, h, w};
    visops_tensor tensor = visops_dense(data, dtype, 4, shape);
    if (layout == VISOPS_NHWC) {
        tensor.strides[1] = 1;
        tensor.strides[2] = (int64_t)((uint64_t)w * (uint64_t)c);
        tensor.strides[3] = c;
    }
    return tensor;
}

#endif
