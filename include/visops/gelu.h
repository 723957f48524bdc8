/* GELU: input [count] -> output [count]. `output` may be `input`. */
#ifndef VISOPS_GELU_H
#define VISOPS_GELU_H

#include "visops/activation.h"
#include "visops/plan.h"

/* A form and its activation have one value, so either name works in either place. */
typedef int32_t visops_gelu_form;
enum { VISOPS_GELU_ERF = VISOPS_ACT_GELU, VISOPS_GELU_TANH = VISOPS_ACT_GELU_TANH };

typedef struct visops_gelu_desc {
    uint64_t struct_size;
    visops_dtype dtype; /* f32, f16 or bf16 */
    int32_t align;      /* of the tensors' data, in bytes */
    int64_t count;      /* the most elements in a call */
    visops_gelu_form form;
    int32_t reserved; /* 0 */
} visops_gelu_desc;

/* The fields up to `packed`, and `threads`, are those of visops_args. */
typedef struct visops_gelu_args {
    uint64_t struct_size;
    void *workspace;
    uint64_t workspace_size;
    void *stream;
    const visops_packed *packed; /* NULL: there are no weights */
    const visops_tensor *input, *output;
    const visops_threads *threads;
} visops_gelu_args;

/* clang-format off */
#define VISOPS_GELU_DESC_INIT \
    {sizeof(visops_gelu_desc), VISOPS_F32, 16, 0, VISOPS_GELU_ERF, 0}
#define VISOPS_GELU_ARGS_INIT {sizeof(visops_gelu_args), 0, 0, 0, 0, 0, 0, 0}
/* clang-format on */

VISOPS_API visops_status visops_gelu_select(visops_context *context, const visops_gelu_desc *desc,
                                            const visops_preference *preference,
                                            visops_plan **plan);
VISOPS_API visops_status visops_gelu_select_range(visops_context *context,
                                                  const visops_gelu_desc *least,
                                                  const visops_gelu_desc *most,
                                                  const visops_preference *preference,
                                                  visops_plan **plan);
VISOPS_API visops_status visops_gelu_can_implement(const visops_plan *plan,
                                                   const visops_gelu_args *args);
VISOPS_API visops_status visops_gelu_run(const visops_plan *plan, const visops_gelu_args *args);

#endif
