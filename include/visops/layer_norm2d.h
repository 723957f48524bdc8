/* LayerNorm over each pixel's channels: input [n, c, h, w], gamma [c], beta [c] -> output
 * [n, c, h, w], which is act((x - mean) / sqrt(variance + eps) * gamma + beta) with the biased
 * variance. `output` may be `input`.
 *
 * With `pitched`, input and output may each be some adjacent channels of a wider NHWC image, whose
 * other channels are left alone. gamma and beta are never rounded to `dtype`. */
#ifndef VISOPS_LAYER_NORM2D_H
#define VISOPS_LAYER_NORM2D_H

#include "visops/activation.h"
#include "visops/checkpoint.h"
#include "visops/plan.h"

typedef struct visops_layer_norm2d_desc {
    uint64_t struct_size;
    visops_dtype dtype; /* f32, f16 or bf16 */
    int32_t align;      /* of the tensors' data, in bytes */
    visops_layout layout;
    visops_activation act;
    int64_t n; /* the most images in a call */
    int64_t c, h, w;
    double eps;                /* 0 or more; by default 1e-6 */
    int32_t pitched;           /* 1 takes channel slices of wider images, in NHWC */
    visops_dtype weight_dtype; /* of gamma and beta; by default `dtype` */
} visops_layer_norm2d_desc;

/* The fields up to `packed`, and `threads`, are those of visops_args. */
typedef struct visops_layer_norm2d_args {
    uint64_t struct_size;
    void *workspace;
    uint64_t workspace_size;
    void *stream;
    const visops_packed *packed;                        /* in place of `gamma` and `beta` */
    const visops_tensor *input, *gamma, *beta, *output; /* gamma and beta may be NULL */
    const visops_threads *threads;
} visops_layer_norm2d_args;

/* clang-format off */
#define VISOPS_LAYER_NORM2D_DESC_INIT \
    {sizeof(visops_layer_norm2d_desc), VISOPS_F32, 16, VISOPS_NCHW, VISOPS_ACT_NONE, \
     0, 0, 0, 0, 1e-6, 0, 0}
#define VISOPS_LAYER_NORM2D_ARGS_INIT {sizeof(visops_layer_norm2d_args), 0, 0, 0, 0, 0, 0, 0, 0, 0}
/* clang-format on */

VISOPS_API visops_status visops_layer_norm2d_select(visops_context *context,
                                                    const visops_layer_norm2d_desc *desc,
                                                    const visops_preference *preference,
                                                    visops_plan **plan);
VISOPS_API visops_status visops_layer_norm2d_select_range(visops_context *context,
                                                          const visops_layer_norm2d_desc *least,
                                                          const visops_layer_norm2d_desc *most,
                                                          const visops_preference *preference,
                                                          visops_plan **plan);
VISOPS_API visops_status visops_layer_norm2d_can_implement(const visops_plan *plan,
                                                           const visops_layer_norm2d_args *args);
VISOPS_API visops_status visops_layer_norm2d_run(const visops_plan *plan,
                                                 const visops_layer_norm2d_args *args);
/* visops_bind into `args`, from PREFIX.weight and PREFIX.bias. */
VISOPS_API visops_status visops_layer_norm2d_bind(const visops_plan *plan,
                                                  const visops_checkpoint *checkpoint,
                                                  const char *prefix,
                                                  visops_layer_norm2d_args *args);
/* visops_pack for `args`' gamma and beta. */
VISOPS_API visops_status visops_layer_norm2d_pack(const visops_plan *plan,
                                                  const visops_layer_norm2d_args *args,
                                                  void *memory, uint64_t size,
                                                  visops_packed *packed);

#endif
