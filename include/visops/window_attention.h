/* Attention within the windows of a grid: q, k and v [n, h, w, heads, width] -> output as q. The
 * windows start at the top left. All strides but the last are free. */
#ifndef VISOPS_WINDOW_ATTENTION_H
#define VISOPS_WINDOW_ATTENTION_H

#include "visops/checkpoint.h"
#include "visops/plan.h"

typedef int32_t visops_window_edge;
enum {
    VISOPS_EDGE_CUT = 0, /* the last windows are smaller */
    VISOPS_EDGE_FILL =
        1 /* they are whole, and a token outside the grid is a key of `pad_k` and `pad_v` */
};

typedef struct visops_window_attention_desc {
    uint64_t struct_size;
    visops_dtype dtype; /* f32, f16 or bf16 */
    int32_t align;      /* of the tensors' data, in bytes */
    int64_t n;          /* the most grids in a call */
    int64_t h, w;
    int64_t heads, width; /* the width is from 1 */
    int64_t window[2];    /* height and width, up to 65,536; 0 means the grid's */
    double scale;         /* by default 0, which means 1 / sqrt(width) */
    visops_window_edge edge;
    int32_t relative;          /* 1 takes `rel_h` and `rel_w` */
    visops_dtype weight_dtype; /* of those; by default `dtype`; with f32, also f16 or bf16 */
    int32_t reserved;          /* 0 */
} visops_window_attention_desc;

/* The fields up to `packed`, and `threads`, are those of visops_args. */
typedef struct visops_window_attention_args {
    uint64_t struct_size;
    void *workspace;
    uint64_t workspace_size;
    void *stream;
    const visops_packed *packed; /* in place of `rel_h` and `rel_w` */
    const visops_tensor *q, *k, *v;
    const visops_tensor *pad_k, *pad_v; /* [heads, width]; NULL without VISOPS_EDGE_FILL */
    /* [2 * window[0] - 1, width] and [2 * window[1] - 1, width]; NULL without `relative`. A score
     * gains the unscaled q times rel_h[qy - ky + window[0] - 1], and likewise along x. */
    const visops_tensor *rel_h, *rel_w;
    const visops_tensor *output;
    const visops_threads *threads;
} visops_window_attention_args;

/* clang-format off */
#define VISOPS_WINDOW_ATTENTION_DESC_INIT \
    {sizeof(visops_window_attention_desc), VISOPS_F32, 16, 0, 0, 0, 0, 0, {0, 0}, 0, \
     VISOPS_EDGE_CUT, 0, 0, 0}
#define VISOPS_WINDOW_ATTENTION_ARGS_INIT \
    {sizeof(visops_window_attention_args), 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0}
/* clang-format on */

VISOPS_API visops_status visops_window_attention_select(visops_context *context,
                                                        const visops_window_attention_desc *desc,
                                                        const visops_preference *preference,
                                                        visops_plan **plan);
VISOPS_API visops_status visops_window_attention_select_range(
    visops_context *context, const visops_window_attention_desc *least,
    const visops_window_attention_desc *most, const visops_preference *preference,
    visops_plan **plan);
VISOPS_API visops_status visops_window_attention_can_implement(
    const visops_plan *plan, const visops_window_attention_args *args);
VISOPS_API visops_status visops_window_attention_run(const visops_plan *plan,
                                                     const visops_window_attention_args *args);
/* visops_bind into `args`, from PREFIX.rel_pos_h and PREFIX.rel_pos_w. */
VISOPS_API visops_status visops_window_attention_bind(const visops_plan *plan,
                                                      const visops_checkpoint *checkpoint,
                                                      const char *prefix,
                                                      visops_window_attention_args *args);
/* visops_pack for `args`' rel_h and rel_w. */
VISOPS_API visops_status visops_window_attention_pack(const visops_plan *plan,
                                                      const visops_window_attention_args *args,
                                                      void *memory, uint64_t size,
                                                      visops_packed *packed);

#endif
