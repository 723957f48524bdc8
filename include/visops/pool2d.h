/* The largest value or the mean of each window, as PyTorch's max_pool2d and avg_pool2d:
 * input [n, c, h, w] -> output [n, c, oh, ow], where oh = (h + 2 padding - kernel) / stride + 1,
 * rounded down, and ow likewise. Pairs are height first. */
#ifndef VISOPS_POOL2D_H
#define VISOPS_POOL2D_H

#include "visops/plan.h"

typedef int32_t visops_pool_mode;
enum { VISOPS_POOL_MAX = 0, VISOPS_POOL_MEAN = 1 };

typedef struct visops_pool2d_desc {
    uint64_t struct_size;
    visops_dtype dtype; /* f32, f16 or bf16 */
    int32_t align;      /* of the tensors' data, in bytes */
    int64_t n;          /* the most images in a call */
    int64_t c, h, w;    /* of the input */
    int64_t kernel[2];
    int64_t stride[2];  /* {-1, -1} means as kernel */
    int64_t padding[2]; /* on each side, up to half the kernel; a mean counts it as zeros */
    visops_layout layout;
    visops_pool_mode mode;
    int32_t pitched; /* 1 takes channel slices of wider images, in NHWC */
    int32_t whole;   /* 1 pools each whole image, and ignores kernel, stride and padding */
} visops_pool2d_desc;

/* The fields up to `packed`, and `threads`, are those of visops_args. */
typedef struct visops_pool2d_args {
    uint64_t struct_size;
    void *workspace;
    uint64_t workspace_size;
    void *stream;
    const visops_packed *packed; /* NULL: there are no weights */
    const visops_tensor *input, *output;
    const visops_threads *threads;
} visops_pool2d_args;

/* clang-format off */
#define VISOPS_POOL2D_DESC_INIT \
    {sizeof(visops_pool2d_desc), VISOPS_F32, 16, 0, 0, 0, 0, {0, 0}, {-1, -1}, {0, 0}, \
     VISOPS_NCHW, VISOPS_POOL_MAX, 0, 0}
#define VISOPS_POOL2D_ARGS_INIT {sizeof(visops_pool2d_args), 0, 0, 0, 0, 0, 0, 0}
/* clang-format on */

VISOPS_API visops_status visops_pool2d_select(visops_context *context,
                                              const visops_pool2d_desc *desc,
                                              const visops_preference *preference,
                                              visops_plan **plan);
VISOPS_API visops_status visops_pool2d_select_range(visops_context *context,
                                                    const visops_pool2d_desc *least,
                                                    const visops_pool2d_desc *most,
                                                    const visops_preference *preference,
                                                    visops_plan **plan);
VISOPS_API visops_status visops_pool2d_can_implement(const visops_plan *plan,
                                                     const visops_pool2d_args *args);
VISOPS_API visops_status visops_pool2d_run(const visops_plan *plan, const visops_pool2d_args *args);

#endif
