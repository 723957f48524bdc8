// For the tests in a record's `typed`, which run on the CPU with f32 arrays of their own.
#pragma once

#include "tests/support.h"

#include "visops/visops.h"

enum { TYPED_WORKSPACE_BYTES = 1 << 21 };
extern char typed_workspace[TYPED_WORKSPACE_BYTES];

// The initialiser gives the size.
#define ARGS(op, OP, ...)                                                                          \
    ((visops_##op##_args){.struct_size =                                                           \
                              ((visops_##op##_args)VISOPS_##OP##_ARGS_INIT).struct_size,           \
                          .workspace = typed_workspace,                                            \
                          .workspace_size = sizeof typed_workspace,                                \
                          __VA_ARGS__})

// A rank and its extents or strides, as two arguments.
#define SHAPE(...) VO_COUNT(((const int64_t[]){__VA_ARGS__})), ((const int64_t[]){__VA_ARGS__})

static inline visops_tensor strided(visops_tensor tensor, int count, const int64_t *strides) {
    memcpy(tensor.strides, strides, (size_t)count * sizeof *strides);
    return tensor;
}

static inline visops_tensor f32_vector(const void *data, int64_t count) {
    return visops_vector(data, VISOPS_F32, count);
}

static inline visops_tensor f32_box(const void *data, int64_t outer, int64_t middle,
                                    int64_t inner) {
    return visops_dense(data, VISOPS_F32, 3, (const int64_t[]){outer, middle, inner});
}

void assert_floats(const float *got, const float *wanted, int count);
#define ASSERT_FLOATS(got, ...)                                                                    \
    assert_floats(got, (const float[VO_COUNT(got)]){__VA_ARGS__}, VO_COUNT(got))
