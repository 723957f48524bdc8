/* Flips a row-major tensor along some axes: input [shape] -> output [shape]. Exact. */
#ifndef VISOPS_REVERSE_H
#define VISOPS_REVERSE_H

#include "visops/plan.h"

typedef struct visops_reverse_desc {
    uint64_t struct_size;
    visops_dtype dtype;             /* any */
    int32_t align;                  /* of the tensors' data, in bytes */
    int64_t shape[VISOPS_MAX_RANK]; /* shape[0] is the most in a call */
    int64_t rank;                   /* entries of `shape`, 1 or more */
    int64_t axes[VISOPS_MAX_RANK];  /* distinct; -1 is the last */
    int64_t axis_count;             /* entries of `axes`, 1 or more */
} visops_reverse_desc;

/* The fields up to `packed`, and `threads`, are those of visops_args. */
typedef struct visops_reverse_args {
    uint64_t struct_size;
    void *workspace;
    uint64_t workspace_size;
    void *stream;
    const visops_packed *packed; /* NULL: there are no weights */
    const visops_tensor *input, *output;
    const visops_threads *threads;
} visops_reverse_args;

/* clang-format off */
#define VISOPS_REVERSE_DESC_INIT \
    {sizeof(visops_reverse_desc), VISOPS_F32, 16, {0}, 0, {0}, 0}
#define VISOPS_REVERSE_ARGS_INIT {sizeof(visops_reverse_args), 0, 0, 0, 0, 0, 0, 0}
/* clang-format on */

VISOPS_API visops_status visops_reverse_select(visops_context *context,
                                               const visops_reverse_desc *desc,
                                               const visops_preference *preference,
                                               visops_plan **plan);
VISOPS_API visops_status visops_reverse_select_range(visops_context *context,
                                                     const visops_reverse_desc *least,
                                                     const visops_reverse_desc *most,
                                                     const visops_preference *preference,
                                                     visops_plan **plan);
VISOPS_API visops_status visops_reverse_can_implement(const visops_plan *plan,
                                                      const visops_reverse_args *args);
VISOPS_API visops_status visops_reverse_run(const visops_plan *plan,
                                            const visops_reverse_args *args);

#endif
