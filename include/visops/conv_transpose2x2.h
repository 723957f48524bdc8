/* A transposed convolution with a 2x2 kernel and stride 2: input [n, c, h, w], weight
 * [c, out, 2, 2], bias [out] -> output [n, out, 2h, 2w], where output[o, 2y + i, 2x + j] is
 * act(bias[o] + the sum over c of input[c, y, x] * weight[c, o, i, j]).
 *
 * With `pitched`, the input and the output may each be some channels of a wider NHWC image, such as
 * one half of a concatenation. The other channels stay as they are. */
#ifndef VISOPS_CONV_TRANSPOSE2X2_H
#define VISOPS_CONV_TRANSPOSE2X2_H

#include "visops/activation.h"
#include "visops/checkpoint.h"
#include "visops/plan.h"

typedef struct visops_conv_transpose2x2_desc {
    uint64_t struct_size;
    visops_dtype dtype; /* f32, f16 or bf16 */
    int32_t align;      /* of the tensors' data, in bytes */
    visops_layout layout;
    visops_activation act;
    int64_t n;                 /* the most images in a call */
    int64_t c, h, w;           /* of the input */
    int64_t out;               /* channels of the output */
    int32_t pitched;           /* 1 takes channel slices of wider images, in NHWC */
    visops_dtype weight_dtype; /* by default `dtype`; with f32, also f16 or bf16 */
} visops_conv_transpose2x2_desc;

/* The fields up to `packed`, and `threads`, are those of visops_args. */
typedef struct visops_conv_transpose2x2_args {
    uint64_t struct_size;
    void *workspace;
    uint64_t workspace_size;
    void *stream;
    const visops_packed *packed;                         /* in place of `weight` and `bias` */
    const visops_tensor *input, *weight, *bias, *output; /* bias may be NULL */
    const visops_threads *threads;
} visops_conv_transpose2x2_args;

/* clang-format off */
#define VISOPS_CONV_TRANSPOSE2X2_DESC_INIT \
    {sizeof(visops_conv_transpose2x2_desc), VISOPS_F32, 16, VISOPS_NCHW, VISOPS_ACT_NONE, \
     0, 0, 0, 0, 0, 0, 0}
#define VISOPS_CONV_TRANSPOSE2X2_ARGS_INIT \
    {sizeof(visops_conv_transpose2x2_args), 0, 0, 0, 0, 0, 0, 0, 0, 0}
/* clang-format on */

VISOPS_API visops_status visops_conv_transpose2x2_select(visops_context *context,
                                                         const visops_conv_transpose2x2_desc *desc,
                                                         const visops_preference *preference,
                                                         visops_plan **plan);
VISOPS_API visops_status visops_conv_transpose2x2_select_range(
    visops_context *context, const visops_conv_transpose2x2_desc *least,
    const visops_conv_transpose2x2_desc *most, const visops_preference *preference,
    visops_plan **plan);
VISOPS_API visops_status visops_conv_transpose2x2_can_implement(
    const visops_plan *plan, const visops_conv_transpose2x2_args *args);
VISOPS_API visops_status visops_conv_transpose2x2_run(const visops_plan *plan,
                                                      const visops_conv_transpose2x2_args *args);
/* visops_bind into `args`, from PREFIX.weight and PREFIX.bias. */
VISOPS_API visops_status visops_conv_transpose2x2_bind(const visops_plan *plan,
                                                       const visops_checkpoint *checkpoint,
                                                       const char *prefix,
                                                       visops_conv_transpose2x2_args *args);
/* visops_pack for `args`' weight and bias. */
VISOPS_API visops_status visops_conv_transpose2x2_pack(const visops_plan *plan,
                                                       const visops_conv_transpose2x2_args *args,
                                                       void *memory, uint64_t size,
                                                       visops_packed *packed);

#endif
