/* Attention: q [batch, queries, heads, width], k and v [batch, keys, heads, width] -> output as q,
 * which is softmax(scale * q * k^T + bias) * v for each head. All strides but the last are free,
 * and an input with a batch of 1 serves all. A query without a key gives zeros. */
#ifndef VISOPS_ATTENTION_H
#define VISOPS_ATTENTION_H

#include "visops/plan.h"

typedef struct visops_attention_desc {
    uint64_t struct_size;
    visops_dtype dtype; /* f32, f16 or bf16 */
    int32_t align;      /* of the tensors' data, in bytes */
    int64_t batch;      /* the most sequences in a call; by default 1 */
    int64_t queries;
    int64_t keys;         /* by default -1, which means as many as `queries` */
    int64_t heads, width; /* the width is from 1 */
    double scale;         /* by default 0, which means 1 / sqrt(width) */
    int64_t segments;     /* above 0, it takes `starts`, and needs a batch of 1 and as many keys as
                             queries */
    int32_t bias;         /* 1 takes `bias` */
    int32_t reserved;     /* 0 */
} visops_attention_desc;

/* The fields up to `packed`, and `threads`, are those of visops_args. */
typedef struct visops_attention_args {
    uint64_t struct_size;
    void *workspace;
    uint64_t workspace_size;
    void *stream;
    const visops_packed *packed; /* NULL: there are no weights */
    const visops_tensor *q, *k, *v;
    /* i32 [segments + 1]: a token attends within its own segment. Each start is clamped to lie
     * between the one before and the end. */
    const visops_tensor *starts;
    const visops_tensor *bias; /* [1 or batch, 1 or heads, queries, keys]; -inf masks a key */
    const visops_tensor *output;
    const visops_threads *threads;
} visops_attention_args;

/* clang-format off */
#define VISOPS_ATTENTION_DESC_INIT \
    {sizeof(visops_attention_desc), VISOPS_F32, 16, 1, 0, -1, 0, 0, 0, 0, 0, 0}
#define VISOPS_ATTENTION_ARGS_INIT \
    {sizeof(visops_attention_args), 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0}
/* clang-format on */

VISOPS_API visops_status visops_attention_select(visops_context *context,
                                                 const visops_attention_desc *desc,
                                                 const visops_preference *preference,
                                                 visops_plan **plan);
VISOPS_API visops_status visops_attention_select_range(visops_context *context,
                                                       const visops_attention_desc *least,
                                                       const visops_attention_desc *most,
                                                       const visops_preference *preference,
                                                       visops_plan **plan);
VISOPS_API visops_status visops_attention_can_implement(const visops_plan *plan,
                                                        const visops_attention_args *args);
VISOPS_API visops_status visops_attention_run(const visops_plan *plan,
                                              const visops_attention_args *args);

#endif
