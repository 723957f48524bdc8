/* A linear layer: input [rows, in], weight [out, in] -> output [rows, out], summed in f32 and
 * rounded once. A contiguous weight [out, ...] whose other extents multiply to `in` serves too. */
#ifndef VISOPS_LINEAR_H
#define VISOPS_LINEAR_H

#include "visops/plan.h"

typedef struct visops_linear_desc {
    uint64_t struct_size;
    visops_dtype dtype; /* f32, f16 or bf16 */
    int32_t align;      /* bytes that every pointer is aligned to, besides its element */
    int64_t rows;       /* the most rows in a call */
    int64_t in, out;
} visops_linear_desc;

typedef struct visops_linear_args {
    uint64_t struct_size;
    void *workspace;
    uint64_t workspace_size;
    void *stream;
    const visops_packed *packed; /* in place of `weight` */
    const visops_tensor *input, *weight, *output;
} visops_linear_args;

/* clang-format off */
#define VISOPS_LINEAR_DESC_INIT {sizeof(visops_linear_desc), VISOPS_F32, 16, 0, 0, 0}
#define VISOPS_LINEAR_ARGS_INIT {sizeof(visops_linear_args), 0, 0, 0, 0, 0, 0, 0}
/* clang-format on */

VISOPS_API visops_status visops_linear_select(visops_context *context,
                                              const visops_linear_desc *desc,
                                              const visops_preference *preference,
                                              visops_plan **plan);
VISOPS_API visops_status visops_linear_can_implement(const visops_plan *plan,
                                                     const visops_linear_args *args);
VISOPS_API visops_status visops_linear_run(const visops_plan *plan, const visops_linear_args *args);
/* visops_pack for `args`' weight. */
VISOPS_API visops_status visops_linear_pack(const visops_plan *plan, const visops_linear_args *args,
                                            void *memory, uint64_t size, visops_packed *packed);

#endif
