/* The upscaling of Segment Anything's mask decoder, from input [n, c, h, w]:
 *   1. conv_transpose2x2 to c/4 channels, plus skip1 [1 or n, c/4, 2h, 2w]
 *   2. layer_norm2d, then GELU
 *   3. conv_transpose2x2 to c/8 channels, plus skip0 [1 or n, c/8, 4h, 4w], then GELU
 * That is output [n, c/8, 4h, 4w]. With `masks`, the output is instead its product with hyper
 * [n, masks, c/8]: the logits [n, masks, 4h, 4w], planar in either layout. */
#ifndef VISOPS_MASK_UPSCALE_H
#define VISOPS_MASK_UPSCALE_H

#include "visops/checkpoint.h"
#include "visops/plan.h"

typedef struct visops_mask_upscale_desc {
    uint64_t struct_size;
    visops_dtype dtype; /* f32, f16 or bf16 */
    int32_t align;      /* of the tensors' data, in bytes */
    visops_layout layout;
    int32_t skips;             /* 1 takes `skip1` and `skip0`, as SAM 2 does */
    int64_t n;                 /* the most images in a call */
    int64_t c;                 /* a multiple of 8, from 8 to 8192 */
    int64_t h, w;              /* of the input */
    int64_t masks;             /* up to 2^20; 0 writes the features */
    double eps;                /* 0 or more; by default 1e-6 */
    visops_dtype weight_dtype; /* by default `dtype`; with f32, also f16 or bf16 */
    int32_t reserved;          /* 0 */
} visops_mask_upscale_desc;

/* The fields up to `packed`, and `threads`, are those of visops_args. */
typedef struct visops_mask_upscale_args {
    uint64_t struct_size;
    void *workspace;
    uint64_t workspace_size;
    void *stream;
    const visops_packed *packed; /* in place of the six weights */
    const visops_tensor *input;
    const visops_tensor *conv1_weight, *conv1_bias; /* [c, c/4, 2, 2], [c/4] */
    const visops_tensor *ln_gamma, *ln_beta;        /* [c/4] */
    const visops_tensor *conv2_weight, *conv2_bias; /* [c/4, c/8, 2, 2], [c/8] */
    const visops_tensor *skip1, *skip0;             /* NULL without `skips` */
    const visops_tensor *hyper;                     /* NULL without `masks` */
    const visops_tensor *output;
    const visops_threads *threads;
} visops_mask_upscale_args;

/* clang-format off */
#define VISOPS_MASK_UPSCALE_DESC_INIT \
    {sizeof(visops_mask_upscale_desc), VISOPS_F32, 16, VISOPS_NCHW, 0, 0, 0, 0, 0, 0, 1e-6, 0, 0}
#define VISOPS_MASK_UPSCALE_ARGS_INIT \
    {sizeof(visops_mask_upscale_args), 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0}
/* clang-format on */

VISOPS_API visops_status visops_mask_upscale_select(visops_context *context,
                                                    const visops_mask_upscale_desc *desc,
                                                    const visops_preference *preference,
                                                    visops_plan **plan);
VISOPS_API visops_status visops_mask_upscale_select_range(visops_context *context,
                                                          const visops_mask_upscale_desc *least,
                                                          const visops_mask_upscale_desc *most,
                                                          const visops_preference *preference,
                                                          visops_plan **plan);
VISOPS_API visops_status visops_mask_upscale_can_implement(const visops_plan *plan,
                                                           const visops_mask_upscale_args *args);
VISOPS_API visops_status visops_mask_upscale_run(const visops_plan *plan,
                                                 const visops_mask_upscale_args *args);
/* visops_bind into `args`, from the .weight and .bias of PREFIX.output_upscaling.0, .1 and .3, or
 * of PREFIX.upscale_conv1, .upscale_layer_norm and .upscale_conv2. */
VISOPS_API visops_status visops_mask_upscale_bind(const visops_plan *plan,
                                                  const visops_checkpoint *checkpoint,
                                                  const char *prefix,
                                                  visops_mask_upscale_args *args);
/* visops_pack for `args`' six weights. */
VISOPS_API visops_status visops_mask_upscale_pack(const visops_plan *plan,
                                                  const visops_mask_upscale_args *args,
                                                  void *memory, uint64_t size,
                                                  visops_packed *packed);

#endif
