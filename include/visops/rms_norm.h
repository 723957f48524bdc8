/* A norm of rows: input [rows, c] -> output [rows, c], which is act(z * gamma + beta), where z is
 * x / sqrt(mean square + eps) over each row. The rows may have any axes. Each output may be the
 * input or the addend. */
#ifndef VISOPS_RMS_NORM_H
#define VISOPS_RMS_NORM_H

#include "visops/activation.h"
#include "visops/addend.h"
#include "visops/checkpoint.h"
#include "visops/plan.h"

typedef struct visops_rms_norm_desc {
    uint64_t struct_size;
    visops_dtype dtype; /* f32, f16 or bf16 */
    int32_t align;      /* of the tensors' data, in bytes */
    int64_t rows;       /* the most rows in a call */
    int64_t c;
    double eps; /* by default 1e-6 */
    visops_activation act;
    visops_add add; /* before the norm, or after the activation */
    int32_t sum; /* 1, with VISOPS_ADD_BEFORE, writes input + addend, and normalises that as it is
                    rounded */
    int32_t sandwich; /* 1, with `sum`, takes addend + (the input's z) * branch_gamma as the sum */
    int32_t clip;     /* 1 clips `output`, last of all */
    int32_t pitched;  /* 1 takes gaps between the rows of every operand */
    visops_dtype weight_dtype; /* of gamma and beta; by default `dtype` */
    int32_t reserved;          /* 0 */
} visops_rms_norm_desc;

/* The fields up to `packed`, and `threads`, are those of visops_args. */
typedef struct visops_rms_norm_args {
    uint64_t struct_size;
    void *workspace;
    uint64_t workspace_size;
    void *stream;
    const visops_packed *packed; /* in place of `gamma` and `beta` */
    const visops_tensor *input;
    const visops_tensor *gamma, *beta; /* [c]; each is optional */
    const visops_tensor *addend;       /* NULL without `add` */
    /* [c], in `dtype` if `weight_dtype` is that, and else f32; optional, and NULL without
     * `sandwich` */
    const visops_tensor *branch_gamma;
    /* One value or [c], in `dtype` or f32, at any address; NULL without `clip`. */
    const visops_tensor *output_min, *output_max;
    const visops_tensor *output;
    const visops_tensor *sum; /* NULL without `sum` */
    const visops_threads *threads;
} visops_rms_norm_args;

/* clang-format off */
#define VISOPS_RMS_NORM_DESC_INIT \
    {sizeof(visops_rms_norm_desc), VISOPS_F32, 16, 0, 0, 1e-6, VISOPS_ACT_NONE, \
     VISOPS_ADD_NONE, 0, 0, 0, 0, 0, 0}
#define VISOPS_RMS_NORM_ARGS_INIT \
    {sizeof(visops_rms_norm_args), 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0}
/* clang-format on */

VISOPS_API visops_status visops_rms_norm_select(visops_context *context,
                                                const visops_rms_norm_desc *desc,
                                                const visops_preference *preference,
                                                visops_plan **plan);
VISOPS_API visops_status visops_rms_norm_select_range(visops_context *context,
                                                      const visops_rms_norm_desc *least,
                                                      const visops_rms_norm_desc *most,
                                                      const visops_preference *preference,
                                                      visops_plan **plan);
VISOPS_API visops_status visops_rms_norm_can_implement(const visops_plan *plan,
                                                       const visops_rms_norm_args *args);
VISOPS_API visops_status visops_rms_norm_run(const visops_plan *plan,
                                             const visops_rms_norm_args *args);
/* visops_bind into `args`, from PREFIX.weight and PREFIX.bias. */
VISOPS_API visops_status visops_rms_norm_bind(const visops_plan *plan,
                                              const visops_checkpoint *checkpoint,
                                              const char *prefix, visops_rms_norm_args *args);
/* visops_pack for `args`' gamma and beta. */
VISOPS_API visops_status visops_rms_norm_pack(const visops_plan *plan,
                                              const visops_rms_norm_args *args, void *memory,
                                              uint64_t size, visops_packed *packed);

#endif
