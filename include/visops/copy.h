/* Copies between strided views: input [shape] -> output [shape], which is input * scale + shift in
 * f32, rounded once. All strides but the last are free, and those of the input may be 0. With
 * equal types, a scale of 1 and a shift of 0, it copies bits. */
#ifndef VISOPS_COPY_H
#define VISOPS_COPY_H

#include "visops/plan.h"

typedef struct visops_copy_desc {
    uint64_t struct_size;
    visops_dtype dtype;             /* of the output: f32, f16 or bf16 */
    int32_t align;                  /* of the tensors' data, in bytes */
    int64_t shape[VISOPS_MAX_RANK]; /* shape[0] is the most in a call */
    int64_t rank;                   /* entries of `shape`, 1 or more */
    double scale, shift;            /* each is rounded to f32 */
    visops_dtype from;              /* of the input; 0 means as dtype */
    int32_t reserved;               /* 0 */
} visops_copy_desc;

/* The fields up to `packed`, and `threads`, are those of visops_args. */
typedef struct visops_copy_args {
    uint64_t struct_size;
    void *workspace;
    uint64_t workspace_size;
    void *stream;
    const visops_packed *packed; /* NULL: there are no weights */
    const visops_tensor *input, *output;
    const visops_threads *threads;
} visops_copy_args;

/* clang-format off */
#define VISOPS_COPY_DESC_INIT {sizeof(visops_copy_desc), VISOPS_F32, 16, {0}, 0, 1, 0, 0, 0}
#define VISOPS_COPY_ARGS_INIT {sizeof(visops_copy_args), 0, 0, 0, 0, 0, 0, 0}
/* clang-format on */

VISOPS_API visops_status visops_copy_select(visops_context *context, const visops_copy_desc *desc,
                                            const visops_preference *preference,
                                            visops_plan **plan);
VISOPS_API visops_status visops_copy_select_range(visops_context *context,
                                                  const visops_copy_desc *least,
                                                  const visops_copy_desc *most,
                                                  const visops_preference *preference,
                                                  visops_plan **plan);
VISOPS_API visops_status visops_copy_can_implement(const visops_plan *plan,
                                                   const visops_copy_args *args);
VISOPS_API visops_status visops_copy_run(const visops_plan *plan, const visops_copy_args *args);

#endif
