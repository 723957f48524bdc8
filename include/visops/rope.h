/* Rotary position embedding: input [rows, heads, width] -> output as it, which may be `input`.
 * Pair j of each head, (a, b), becomes (a * cos - b * sin, b * cos + a * sin) by column j of the
 * tables. The rows may have any axes, and all strides but the last are free. The heads may be
 * several equal parts, such as a fused projection's q, k and v, of which only the first turn. */
#ifndef VISOPS_ROPE_H
#define VISOPS_ROPE_H

#include "visops/checkpoint.h"
#include "visops/plan.h"

typedef int32_t visops_pairing;
enum {
    VISOPS_PAIR_HALVES = 0,   /* element i with i + width / 2 */
    VISOPS_PAIR_QUARTERS = 1, /* the same within each half, the first taking the first columns */
    VISOPS_PAIR_ADJACENT = 2  /* 2i with 2i + 1 */
};

typedef struct visops_rope_desc {
    uint64_t struct_size;
    visops_dtype dtype; /* f32, f16 or bf16 */
    int32_t align;      /* of the tensors' data, in bytes */
    int64_t rows;       /* the most rows in a call */
    int64_t heads;
    int64_t width;  /* a multiple of 2, or with quarters of 4 */
    int64_t parts;  /* it divides `heads`; by default 1 */
    int64_t turned; /* the first parts, which turn and each have a gamma; by default all */
    visops_pairing pairing;
    int32_t norm;              /* 1 first divides each head by its root mean square */
    double eps;                /* added to the mean square; by default 1e-6 */
    visops_dtype weight_dtype; /* of gamma; by default `dtype` */
    int32_t reserved;          /* 0 */
} visops_rope_desc;

/* The fields up to `packed`, and `threads`, are those of visops_args. */
typedef struct visops_rope_args {
    uint64_t struct_size;
    void *workspace;
    uint64_t workspace_size;
    void *stream;
    const visops_packed *packed; /* in place of `gamma` */
    const visops_tensor *input;
    const visops_tensor *cos, *sin; /* f32 [rows, width / 2]; they repeat if they have fewer rows */
    const visops_tensor *gamma;     /* [turned * width]; optional, and NULL without `norm` */
    const visops_tensor *output;
    const visops_threads *threads;
} visops_rope_args;

/* clang-format off */
#define VISOPS_ROPE_DESC_INIT \
    {sizeof(visops_rope_desc), VISOPS_F32, 16, 0, 0, 0, 1, 0, VISOPS_PAIR_HALVES, 0, 1e-6, 0, 0}
#define VISOPS_ROPE_ARGS_INIT \
    {sizeof(visops_rope_args), 0, 0, 0, 0, 0, 0, 0, 0, 0, 0}
/* clang-format on */

VISOPS_API visops_status visops_rope_select(visops_context *context, const visops_rope_desc *desc,
                                            const visops_preference *preference,
                                            visops_plan **plan);
VISOPS_API visops_status visops_rope_select_range(visops_context *context,
                                                  const visops_rope_desc *least,
                                                  const visops_rope_desc *most,
                                                  const visops_preference *preference,
                                                  visops_plan **plan);
VISOPS_API visops_status visops_rope_can_implement(const visops_plan *plan,
                                                   const visops_rope_args *args);
VISOPS_API visops_status visops_rope_run(const visops_plan *plan, const visops_rope_args *args);
/* visops_bind into `args`, from PREFIX.weight. */
VISOPS_API visops_status visops_rope_bind(const visops_plan *plan,
                                          const visops_checkpoint *checkpoint, const char *prefix,
                                          visops_rope_args *args);
/* visops_pack for `args`' gamma. */
VISOPS_API visops_status visops_rope_pack(const visops_plan *plan, const visops_rope_args *args,
                                          void *memory, uint64_t size, visops_packed *packed);

#endif
