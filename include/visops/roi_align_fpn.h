/* RoIAlign from a feature pyramid: level i [n, c, h_i, w_i], rois [k, 5] -> output [k, c, ph, pw].
 * Each box is pooled as by visops_roi_align_run from the level with the stride 2^k, where
 * k = floor(canonical_level + log2(sqrt(area) / canonical_size) + 1e-6), or from the nearest one.
 */
#ifndef VISOPS_ROI_ALIGN_FPN_H
#define VISOPS_ROI_ALIGN_FPN_H

#include "visops/plan.h"

#define VISOPS_MAX_LEVELS 8

typedef struct visops_roi_align_fpn_desc {
    uint64_t struct_size;
    visops_dtype dtype; /* f32, f16, bf16 or f64 */
    int32_t align;      /* bytes that every pointer is aligned to, besides its element */
    visops_layout layout;
    visops_layout out_layout; /* VISOPS_LAYOUT_NONE follows `layout` */
    int64_t n;                /* the most images in a call */
    int64_t c, h, w;          /* of the finest level */
    int64_t rois;             /* the most boxes in a call */
    int64_t pooled[2];        /* height, width */
    double scale;     /* from box coordinates to the finest level's; each next one has half */
    int32_t sampling; /* samples along each axis of a bin; 0 is the bin's size rounded up */
    int32_t aligned;  /* 1 moves boxes by half a pixel */
    int32_t levels;
    int32_t canonical_level; /* k for a square box of canonical_size */
    double canonical_size;
    /* Height and width of each level, with or without the finest, and then zeros. With zeros
     * alone, each level has half the size of the one before, rounded up. */
    int64_t level_sizes[VISOPS_MAX_LEVELS][2];
} visops_roi_align_fpn_desc;

typedef struct visops_roi_align_fpn_args {
    uint64_t struct_size;
    void *workspace;
    uint64_t workspace_size;
    void *stream;
    const visops_packed *packed;                    /* NULL: there are no weights */
    const visops_tensor *levels[VISOPS_MAX_LEVELS]; /* the finest first; NULL after the last */
    const visops_tensor *rois, *output;
} visops_roi_align_fpn_args;

/* clang-format off */
#define VISOPS_ROI_ALIGN_FPN_DESC_INIT \
    {sizeof(visops_roi_align_fpn_desc), VISOPS_F32, 16, VISOPS_NCHW, VISOPS_LAYOUT_NONE, \
     0, 0, 0, 0, 0, {7, 7}, 1.0, 0, 0, 0, 4, 224.0, {{0, 0}}}
#define VISOPS_ROI_ALIGN_FPN_ARGS_INIT {sizeof(visops_roi_align_fpn_args), 0, 0, 0, 0, {0}, 0, 0}
/* clang-format on */

VISOPS_API visops_status visops_roi_align_fpn_select(visops_context *context,
                                                     const visops_roi_align_fpn_desc *desc,
                                                     const visops_preference *preference,
                                                     visops_plan **plan);
VISOPS_API visops_status visops_roi_align_fpn_can_implement(const visops_plan *plan,
                                                            const visops_roi_align_fpn_args *args);
VISOPS_API visops_status visops_roi_align_fpn_run(const visops_plan *plan,
                                                  const visops_roi_align_fpn_args *args);

#endif
