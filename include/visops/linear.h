/* A linear layer with clips: input [rows, in], weight [out, in], bias [out] -> output [rows, out],
 * where output = clip(act(clip(input) * weight^T + bias)), summed in f32 and rounded once.
 * That result may be multiplied by gain [out], and addend [rows, out] added.
 * The rows may have any axes, as in [batch, tokens, in].
 * A contiguous weight [out, ...] whose other extents multiply to `in` serves too. */
#ifndef VISOPS_LINEAR_H
#define VISOPS_LINEAR_H

#include "visops/activation.h"
#include "visops/addend.h"
#include "visops/checkpoint.h"
#include "visops/plan.h"

typedef int32_t visops_norm;
enum { VISOPS_NORM_NONE = 0, VISOPS_NORM_LAYER = 1, VISOPS_NORM_RMS = 2 };

typedef struct visops_linear_desc {
    uint64_t struct_size;
    visops_dtype dtype; /* f32, f16 or bf16 */
    int32_t align;      /* of the tensors' data, in bytes; the bounds need none */
    int64_t rows;       /* the most rows in a call */
    int64_t in, out;    /* features; all three are up to 2^40 */
    int32_t bias;       /* 1 takes `bias` */
    int32_t clip;       /* 1 takes the four bounds */
    visops_activation act;
    int32_t pitched;           /* 1 takes gaps between the rows of input, output and addend */
    visops_dtype weight_dtype; /* by default `dtype`; with f32, also f16 or bf16 */
    visops_add add;            /* takes `addend`: before the activation, or after all else */
    int32_t gain;              /* 1 takes `gain`, which multiplies the result */
    /* With 1, the weight, the bias and the output's bounds have 2 * out rows. Each half of the sums
     * is clipped, and the result is act(first half) * second half. */
    int32_t gate;
    int32_t input_clip; /* by default `clip`; with 0, only the output is clipped */
    /* Normalises each row of the input, without gamma and beta: fold those into the weight and the
     * bias. It excludes the input's clip. */
    visops_norm norm;
    double eps; /* of that norm, up to 1e30; by default 1e-5 */
} visops_linear_desc;

/* The fields up to `packed`, and `threads`, are those of visops_args. */
typedef struct visops_linear_args {
    uint64_t struct_size;
    void *workspace;
    uint64_t workspace_size;
    void *stream;
    const visops_packed *packed; /* in place of `weight` and `bias` */
    const visops_tensor *input, *weight;
    const visops_tensor *bias; /* NULL without `bias` */
    /* NULL without `clip`. Each holds one value or one for each column, in `dtype` or f32. Every
     * run reads them. */
    const visops_tensor *input_min, *input_max, *output_min, *output_max;
    const visops_tensor *output;
    const visops_threads *threads;
    const visops_tensor *addend; /* NULL without `add`; it may be the output */
    const visops_tensor *gain;   /* NULL without `gain`; in `dtype`, and never packed */
} visops_linear_args;

/* clang-format off */
#define VISOPS_LINEAR_DESC_INIT \
    {sizeof(visops_linear_desc), VISOPS_F32, 16, 0, 0, 0, 0, 0, VISOPS_ACT_NONE, 0, 0, \
     VISOPS_ADD_NONE, 0, 0, -1, VISOPS_NORM_NONE, 1e-5}
#define VISOPS_LINEAR_ARGS_INIT \
    {sizeof(visops_linear_args), 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0}
/* clang-format on */

/* Sets `dtype`, `in`, `out`, `bias` and `clip` from what the checkpoint holds under `prefix`, by
 * the names of visops_linear_bind. With `gate`, `out` is half of the weight's rows. The other
 * fields stay, and on a failure all do. */
VISOPS_API visops_status visops_linear_look_up(const visops_checkpoint *checkpoint,
                                               const char *prefix, visops_linear_desc *desc);
VISOPS_API visops_status visops_linear_select(visops_context *context,
                                              const visops_linear_desc *desc,
                                              const visops_preference *preference,
                                              visops_plan **plan);
VISOPS_API visops_status visops_linear_select_range(visops_context *context,
                                                    const visops_linear_desc *least,
                                                    const visops_linear_desc *most,
                                                    const visops_preference *preference,
                                                    visops_plan **plan);
VISOPS_API visops_status visops_linear_can_implement(const visops_plan *plan,
                                                     const visops_linear_args *args);
VISOPS_API visops_status visops_linear_run(const visops_plan *plan, const visops_linear_args *args);
/* visops_bind into `args`, from PREFIX.linear.weight and PREFIX.linear.bias, or else PREFIX.weight
 * and PREFIX.bias, and from PREFIX.input_min and so on. */
VISOPS_API visops_status visops_linear_bind(const visops_plan *plan,
                                            const visops_checkpoint *checkpoint, const char *prefix,
                                            visops_linear_args *args);
/* visops_pack for `args`' weight and bias. */
VISOPS_API visops_status visops_linear_pack(const visops_plan *plan, const visops_linear_args *args,
                                            void *memory, uint64_t size, visops_packed *packed);

#endif
