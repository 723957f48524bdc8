/* GroupNorm: input [n, c, h, w], gamma [c], beta [c] -> output [n, c, h, w], which is
 * act((x - mean) / sqrt(variance + eps) * gamma + beta). The mean and the biased variance are taken
 * over each image's group of c / groups channels. `output` may be `input`.
 *
 * With `pitched`, input and output may each be some adjacent channels of a wider NHWC image, whose
 * other channels are left alone. gamma and beta are never rounded to `dtype`. */
#ifndef VISOPS_GROUP_NORM_H
#define VISOPS_GROUP_NORM_H

#include "visops/activation.h"
#include "visops/checkpoint.h"
#include "visops/plan.h"

typedef struct visops_group_norm_desc {
    uint64_t struct_size;
    visops_dtype dtype; /* f32, f16 or bf16 */
    int32_t align;      /* of the tensors' data, in bytes */
    visops_layout layout;
    visops_activation act;
    int64_t n; /* the most images in a call */
    int64_t c, h, w;
    double eps;                /* 0 or more; by default 1e-5 */
    int64_t groups;            /* 1 or more; divides c */
    int32_t pitched;           /* 1 takes channel slices of wider images, in NHWC */
    visops_dtype weight_dtype; /* of gamma and beta; by default `dtype` */
} visops_group_norm_desc;

/* The fields up to `packed`, and `threads`, are those of visops_args. */
typedef struct visops_group_norm_args {
    uint64_t struct_size;
    void *workspace;
    uint64_t workspace_size;
    void *stream;
    const visops_packed *packed;                        /* in place of `gamma` and `beta` */
    const visops_tensor *input, *gamma, *beta, *output; /* gamma and beta may be NULL */
    const visops_threads *threads;
} visops_group_norm_args;

/* clang-format off */
#define VISOPS_GROUP_NORM_DESC_INIT \
    {sizeof(visops_group_norm_desc), VISOPS_F32, 16, VISOPS_NCHW, VISOPS_ACT_NONE, \
     0, 0, 0, 0, 1e-5, 0, 0, 0}
#define VISOPS_GROUP_NORM_ARGS_INIT {sizeof(visops_group_norm_args), 0, 0, 0, 0, 0, 0, 0, 0, 0}
/* clang-format on */

VISOPS_API visops_status visops_group_norm_select(visops_context *context,
                                                  const visops_group_norm_desc *desc,
                                                  const visops_preference *preference,
                                                  visops_plan **plan);
VISOPS_API visops_status visops_group_norm_select_range(visops_context *context,
                                                        const visops_group_norm_desc *least,
                                                        const visops_group_norm_desc *most,
                                                        const visops_preference *preference,
                                                        visops_plan **plan);
VISOPS_API visops_status visops_group_norm_can_implement(const visops_plan *plan,
                                                         const visops_group_norm_args *args);
VISOPS_API visops_status visops_group_norm_run(const visops_plan *plan,
                                               const visops_group_norm_args *args);
/* visops_bind into `args`, from PREFIX.weight and PREFIX.bias. */
VISOPS_API visops_status visops_group_norm_bind(const visops_plan *plan,
                                                const visops_checkpoint *checkpoint,
                                                const char *prefix, visops_group_norm_args *args);
/* visops_pack for `args`' gamma and beta. */
VISOPS_API visops_status visops_group_norm_pack(const visops_plan *plan,
                                                const visops_group_norm_args *args, void *memory,
                                                uint64_t size, visops_packed *packed);

#endif
