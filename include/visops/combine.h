/* Two matrices, element by element: input [rows, c], other [rows, c] -> output [rows, c], which is
 * act(input) + other, or their product. The rows may have any axes. `other` repeats if it has fewer
 * rows, and `output` may be either input. */
#ifndef VISOPS_COMBINE_H
#define VISOPS_COMBINE_H

#include "visops/activation.h"
#include "visops/plan.h"

typedef int32_t visops_combination;
enum { VISOPS_COMBINE_ADD = 0, VISOPS_COMBINE_MULTIPLY = 1 };

typedef struct visops_combine_desc {
    uint64_t struct_size;
    visops_dtype dtype; /* f32, f16 or bf16 */
    int32_t align;      /* of the tensors' data, in bytes */
    int64_t rows;       /* the most rows in a call */
    int64_t c;
    visops_combination op;
    visops_activation act; /* of `input` alone */
    int32_t pitched;       /* 1 takes gaps between the rows of every operand */
    int32_t reserved;      /* 0 */
} visops_combine_desc;

/* The fields up to `packed`, and `threads`, are those of visops_args. */
typedef struct visops_combine_args {
    uint64_t struct_size;
    void *workspace;
    uint64_t workspace_size;
    void *stream;
    const visops_packed *packed; /* NULL: there are no weights */
    const visops_tensor *input, *other, *output;
    const visops_threads *threads;
} visops_combine_args;

/* clang-format off */
#define VISOPS_COMBINE_DESC_INIT \
    {sizeof(visops_combine_desc), VISOPS_F32, 16, 0, 0, VISOPS_COMBINE_ADD, VISOPS_ACT_NONE, 0, 0}
#define VISOPS_COMBINE_ARGS_INIT \
    {sizeof(visops_combine_args), 0, 0, 0, 0, 0, 0, 0, 0}
/* clang-format on */

VISOPS_API visops_status visops_combine_select(visops_context *context,
                                               const visops_combine_desc *desc,
                                               const visops_preference *preference,
                                               visops_plan **plan);
VISOPS_API visops_status visops_combine_select_range(visops_context *context,
                                                     const visops_combine_desc *least,
                                                     const visops_combine_desc *most,
                                                     const visops_preference *preference,
                                                     visops_plan **plan);
VISOPS_API visops_status visops_combine_can_implement(const visops_plan *plan,
                                                      const visops_combine_args *args);
VISOPS_API visops_status visops_combine_run(const visops_plan *plan,
                                            const visops_combine_args *args);

#endif
