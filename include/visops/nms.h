/* Non-maximum suppression: boxes [k, 4], scores [k], classes [k] -> keep [max_keep], count [1].
 * A box is (x1, y1, x2, y2). In order of falling score, and of rising index on ties, a box is kept
 * unless a kept one of its class has an IoU above `iou` with it. `keep` holds the indices of the
 * first that are kept, and then -1; `count` says how many. Both are i32, and stay on the device.
 * In any call, scores may be in `dtype` or f32, and classes i32 or i64. IoUs are computed in f32.
 */
#ifndef VISOPS_NMS_H
#define VISOPS_NMS_H

#include "visops/plan.h"

typedef struct visops_nms_desc {
    uint64_t struct_size;
    visops_dtype dtype; /* of the boxes: f32, f16 or bf16 */
    int32_t align;      /* no tensor needs more than its element's */
    int64_t boxes;      /* the most in a call, up to 2^24 */
    int64_t max_keep; /* the longest `keep` in a call, up to 2^24; the default -1 follows `boxes` */
    double iou;       /* from 0 to 1, rounded to f32; by default 0.5 */
    double min_score; /* rounded to f32, by default -inf; lower scores and NaN are dropped */
    int32_t classes;  /* 1 takes a class for each box; 0 puts all in one */
    int32_t pitched;  /* 1 takes boxes, scores and classes as columns of wider arrays */
} visops_nms_desc;

/* The fields up to `packed`, and `threads`, are those of visops_args. */
typedef struct visops_nms_args {
    uint64_t struct_size;
    void *workspace;
    uint64_t workspace_size;
    void *stream;
    const visops_packed *packed; /* NULL: there are no weights */
    const visops_tensor *boxes, *scores;
    const visops_tensor *classes; /* NULL without `classes` */
    const visops_tensor *keep, *count;
    const visops_threads *threads;
} visops_nms_args;

/* clang-format off */
#define VISOPS_NMS_DESC_INIT \
    {sizeof(visops_nms_desc), VISOPS_F32, 16, 0, -1, 0.5, -__builtin_inf(), 0, 0}
#define VISOPS_NMS_ARGS_INIT {sizeof(visops_nms_args), 0, 0, 0, 0, 0, 0, 0, 0, 0, 0}
/* clang-format on */

VISOPS_API visops_status visops_nms_select(visops_context *context, const visops_nms_desc *desc,
                                           const visops_preference *preference, visops_plan **plan);
VISOPS_API visops_status visops_nms_select_range(visops_context *context,
                                                 const visops_nms_desc *least,
                                                 const visops_nms_desc *most,
                                                 const visops_preference *preference,
                                                 visops_plan **plan);
VISOPS_API visops_status visops_nms_can_implement(const visops_plan *plan,
                                                  const visops_nms_args *args);
VISOPS_API visops_status visops_nms_run(const visops_plan *plan, const visops_nms_args *args);

#endif
