/* The position of the largest or smallest value: input [outer, reduced, inner] -> output
 * [outer, inner]. The lowest index wins ties, and the first NaN wins over any number. */
#ifndef VISOPS_ARG_REDUCE_H
#define VISOPS_ARG_REDUCE_H

#include "visops/plan.h"

typedef int32_t visops_arg_mode;
enum { VISOPS_ARG_MAX = 0, VISOPS_ARG_MIN = 1 };

typedef struct visops_arg_reduce_desc {
    uint64_t struct_size;
    visops_dtype dtype; /* f32, f16 or bf16 */
    int32_t align;      /* of the tensors' data, in bytes */
    int64_t outer;      /* the most in a call */
    int64_t reduced;    /* 1 or more */
    int64_t inner;
    visops_arg_mode mode;
    visops_dtype index; /* by default i64; i32 for `reduced` up to 2^31; f32 up to 2^24 */
} visops_arg_reduce_desc;

/* The fields up to `packed`, and `threads`, are those of visops_args. */
typedef struct visops_arg_reduce_args {
    uint64_t struct_size;
    void *workspace;
    uint64_t workspace_size;
    void *stream;
    const visops_packed *packed; /* NULL: there are no weights */
    const visops_tensor *input, *output;
    const visops_threads *threads;
} visops_arg_reduce_args;

/* clang-format off */
#define VISOPS_ARG_REDUCE_DESC_INIT \
    {sizeof(visops_arg_reduce_desc), VISOPS_F32, 16, 0, 0, 0, VISOPS_ARG_MAX, VISOPS_I64}
#define VISOPS_ARG_REDUCE_ARGS_INIT {sizeof(visops_arg_reduce_args), 0, 0, 0, 0, 0, 0, 0}
/* clang-format on */

VISOPS_API visops_status visops_arg_reduce_select(visops_context *context,
                                                  const visops_arg_reduce_desc *desc,
                                                  const visops_preference *preference,
                                                  visops_plan **plan);
VISOPS_API visops_status visops_arg_reduce_select_range(visops_context *context,
                                                        const visops_arg_reduce_desc *least,
                                                        const visops_arg_reduce_desc *most,
                                                        const visops_preference *preference,
                                                        visops_plan **plan);
VISOPS_API visops_status visops_arg_reduce_can_implement(const visops_plan *plan,
                                                         const visops_arg_reduce_args *args);
VISOPS_API visops_status visops_arg_reduce_run(const visops_plan *plan,
                                               const visops_arg_reduce_args *args);

#endif
