/* RoIAlign with torchvision's results: input [n, c, h, w], rois [k, 5] -> output [k, c, ph, pw].
 * A row of `rois` is (image index, x1, y1, x2, y2) in f32, or in f64 with VISOPS_F64. A row with an
 * index out of range or a corner that is not finite gives zeros. */
#ifndef VISOPS_ROI_ALIGN_H
#define VISOPS_ROI_ALIGN_H

#include "visops/plan.h"

typedef struct visops_roi_align_desc {
    uint64_t struct_size;
    visops_dtype dtype; /* f32, f16, bf16 or f64 */
    int32_t align;      /* of the tensors' data, in bytes; `rois` needs only its element's */
    visops_layout layout;
    visops_layout out_layout; /* the default VISOPS_LAYOUT_NONE follows `layout` */
    int64_t n;                /* the most images in a call */
    int64_t c, h, w;          /* h and w are 1 or more */
    int64_t rois;             /* the most boxes in a call; all five are up to 2^30 */
    int64_t pooled[2];        /* ph, pw: from 1 to 2^24; by default 7 */
    double scale;             /* from box coordinates to the map's; above 0, by default 1 */
    int32_t sampling; /* samples along each side of a bin, up to 2^16; 0 is its size rounded up */
    int32_t aligned;  /* 1 moves boxes by half a pixel */
    int32_t pitched;  /* 1 takes `rois` as columns of a wider array */
    int32_t reserved; /* 0 */
} visops_roi_align_desc;

/* The fields up to `packed`, and `threads`, are those of visops_args. */
typedef struct visops_roi_align_args {
    uint64_t struct_size;
    void *workspace;
    uint64_t workspace_size;
    void *stream;
    const visops_packed *packed; /* NULL: there are no weights */
    const visops_tensor *input, *rois, *output;
    const visops_threads *threads;
} visops_roi_align_args;

/* clang-format off */
#define VISOPS_ROI_ALIGN_DESC_INIT \
    {sizeof(visops_roi_align_desc), VISOPS_F32, 16, VISOPS_NCHW, VISOPS_LAYOUT_NONE, \
     0, 0, 0, 0, 0, {7, 7}, 1.0, 0, 0, 0, 0}
#define VISOPS_ROI_ALIGN_ARGS_INIT {sizeof(visops_roi_align_args), 0, 0, 0, 0, 0, 0, 0, 0}
/* clang-format on */

VISOPS_API visops_status visops_roi_align_select(visops_context *context,
                                                 const visops_roi_align_desc *desc,
                                                 const visops_preference *preference,
                                                 visops_plan **plan);
VISOPS_API visops_status visops_roi_align_select_range(visops_context *context,
                                                       const visops_roi_align_desc *least,
                                                       const visops_roi_align_desc *most,
                                                       const visops_preference *preference,
                                                       visops_plan **plan);
VISOPS_API visops_status visops_roi_align_can_implement(const visops_plan *plan,
                                                        const visops_roi_align_args *args);
VISOPS_API visops_status visops_roi_align_run(const visops_plan *plan,
                                              const visops_roi_align_args *args);

#endif
