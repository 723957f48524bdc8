/* Rows of a table: table [table, c], index [rows] -> output [rows, c], plus any addend. An index
 * outside the table gives a row of zeros. The rows may have any axes. */
#ifndef VISOPS_GATHER_H
#define VISOPS_GATHER_H

#include "visops/addend.h"
#include "visops/plan.h"

typedef struct visops_gather_desc {
    uint64_t struct_size;
    visops_dtype dtype; /* f32, f16 or bf16 */
    int32_t align;      /* of the tensors' data, in bytes */
    int64_t rows;       /* the most rows in a call */
    int64_t table;      /* its rows */
    int64_t c;
    visops_add add;  /* before and after mean the same */
    int32_t pitched; /* 1 takes gaps between the rows of the table, the addend and the output */
} visops_gather_desc;

/* The fields up to `packed`, and `threads`, are those of visops_args. */
typedef struct visops_gather_args {
    uint64_t struct_size;
    void *workspace;
    uint64_t workspace_size;
    void *stream;
    const visops_packed *packed; /* NULL: there are no weights */
    const visops_tensor *table;
    const visops_tensor *index;  /* i32 or i64 */
    const visops_tensor *addend; /* NULL without `add`; `output` may be it */
    const visops_tensor *output;
    const visops_threads *threads;
} visops_gather_args;

/* clang-format off */
#define VISOPS_GATHER_DESC_INIT \
    {sizeof(visops_gather_desc), VISOPS_F32, 16, 0, 0, 0, VISOPS_ADD_NONE, 0}
#define VISOPS_GATHER_ARGS_INIT \
    {sizeof(visops_gather_args), 0, 0, 0, 0, 0, 0, 0, 0, 0}
/* clang-format on */

VISOPS_API visops_status visops_gather_select(visops_context *context,
                                              const visops_gather_desc *desc,
                                              const visops_preference *preference,
                                              visops_plan **plan);
VISOPS_API visops_status visops_gather_select_range(visops_context *context,
                                                    const visops_gather_desc *least,
                                                    const visops_gather_desc *most,
                                                    const visops_preference *preference,
                                                    visops_plan **plan);
VISOPS_API visops_status visops_gather_can_implement(const visops_plan *plan,
                                                     const visops_gather_args *args);
VISOPS_API visops_status visops_gather_run(const visops_plan *plan, const visops_gather_args *args);

#endif
