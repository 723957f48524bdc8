/* A convolution, as PyTorch's conv2d: input [n, c, h, w], weight [out, c / groups, kh, kw],
 * bias [out] -> output [n, out, oh, ow], where
 *
 *     oh = (h + padding + padding_end - dilation * (kh - 1) - 1) / stride + 1,
 *
 * rounded down, and ow likewise. Pairs are height first. The weight is in this order for both
 * layouts. Sums are in f32, and the result is rounded once. With `upsample`, a kernel may also add
 * up the weights that meet one pixel, and round their sum; its error bound includes that. */
#ifndef VISOPS_CONV2D_H
#define VISOPS_CONV2D_H

#include "visops/activation.h"
#include "visops/addend.h"
#include "visops/checkpoint.h"
#include "visops/plan.h"

typedef struct visops_conv2d_desc {
    uint64_t struct_size;
    visops_dtype dtype; /* f32, f16 or bf16 */
    int32_t align;      /* of the tensors' data, in bytes */
    int64_t n;          /* the most images in a call */
    int64_t c, h, w;    /* of the input */
    int64_t out;        /* channels of the output */
    int64_t kernel[2];
    int64_t stride[2];
    int64_t padding[2];     /* zeros above and on the left */
    int64_t padding_end[2]; /* below and on the right; {-1, -1} means as padding */
    int64_t dilation[2];
    int64_t groups; /* divides c and out */
    visops_layout layout;
    int32_t bias; /* 1 takes `bias` */
    visops_activation act;
    visops_add add;   /* takes `addend`, before or after the activation */
    int32_t upsample; /* 1 convolves the input's nearest 2x enlargement, without storing it */
    int32_t pitched;  /* 1 takes channel slices of wider images, in NHWC */
    visops_dtype weight_dtype; /* by default `dtype`; with f32, also f16 or bf16 */
    int32_t reserved;          /* 0 */
} visops_conv2d_desc;

/* The fields up to `packed`, and `threads`, are those of visops_args. */
typedef struct visops_conv2d_args {
    uint64_t struct_size;
    void *workspace;
    uint64_t workspace_size;
    void *stream;
    const visops_packed *packed; /* in place of `weight` and `bias` */
    const visops_tensor *input, *weight;
    const visops_tensor *bias;   /* NULL without `bias` */
    const visops_tensor *addend; /* NULL without `add`; it may be the output */
    const visops_tensor *output;
    const visops_threads *threads;
} visops_conv2d_args;

/* clang-format off */
#define VISOPS_CONV2D_DESC_INIT \
    {sizeof(visops_conv2d_desc), VISOPS_F32, 16, 0, 0, 0, 0, 0, {0, 0}, {1, 1}, {0, 0}, \
     {-1, -1}, {1, 1}, 1, VISOPS_NCHW, 0, VISOPS_ACT_NONE, VISOPS_ADD_NONE, 0, 0, 0, 0}
#define VISOPS_CONV2D_ARGS_INIT {sizeof(visops_conv2d_args), 0, 0, 0, 0, 0, 0, 0, 0, 0, 0}
/* clang-format on */

VISOPS_API visops_status visops_conv2d_select(visops_context *context,
                                              const visops_conv2d_desc *desc,
                                              const visops_preference *preference,
                                              visops_plan **plan);
VISOPS_API visops_status visops_conv2d_select_range(visops_context *context,
                                                    const visops_conv2d_desc *least,
                                                    const visops_conv2d_desc *most,
                                                    const visops_preference *preference,
                                                    visops_plan **plan);
VISOPS_API visops_status visops_conv2d_can_implement(const visops_plan *plan,
                                                     const visops_conv2d_args *args);
VISOPS_API visops_status visops_conv2d_run(const visops_plan *plan, const visops_conv2d_args *args);
/* visops_bind into `args`, from PREFIX.weight and PREFIX.bias. */
VISOPS_API visops_status visops_conv2d_bind(const visops_plan *plan,
                                            const visops_checkpoint *checkpoint, const char *prefix,
                                            visops_conv2d_args *args);
/* visops_pack for `args`' weight and bias. */
VISOPS_API visops_status visops_conv2d_pack(const visops_plan *plan, const visops_conv2d_args *args,
                                            void *memory, uint64_t size, visops_packed *packed);

#endif
