/* RoIAlign from a feature pyramid: level i [n, c, h_i, w_i], rois [k, 5] -> output [k, c, ph, pw].
 * Each box is pooled as by visops_roi_align_run from the level nearest to the stride 2^j, where
 * j = floor(canonical_level + log2(sqrt(area) / canonical_size) + 1e-6). */
#ifndef VISOPS_ROI_ALIGN_FPN_H
#define VISOPS_ROI_ALIGN_FPN_H

#include "visops/plan.h"

#define VISOPS_MAX_LEVELS 8

typedef struct visops_roi_align_fpn_desc {
    uint64_t struct_size;
    visops_dtype dtype; /* f32, f16, bf16 or f64 */
    int32_t align;      /* of the tensors' data, in bytes; `rois` needs only its element's */
    visops_layout layout;
    visops_layout out_layout; /* the default VISOPS_LAYOUT_NONE follows `layout` */
    int64_t n;                /* the most images in a call */
    int64_t c, h, w;          /* of the finest level; h and w are 1 or more */
    int64_t rois;             /* the most boxes in a call; all five are up to 2^30 */
    int64_t pooled[2];        /* ph, pw: from 1 to 2^24; by default 7 */
    double scale;             /* as roi_align's, for the finest level; each next one has half */
    int32_t sampling; /* samples along each side of a bin, up to 2^16; 0 is its size rounded up */
    int32_t aligned;  /* 1 moves boxes by half a pixel */
    int32_t levels;   /* from 1 to VISOPS_MAX_LEVELS */
    int32_t canonical_level; /* from -64 to 64; by default 4 */
    double canonical_size;   /* in box coordinates; above 0, by default 224 */
    /* Height and width of each level, with or without the finest, and then zeros. With zeros
     * alone, each level has half the size of the one before, rounded up. */
    int64_t level_sizes[VISOPS_MAX_LEVELS][2];
    int32_t pitched;  /* 1 takes `rois` as columns of a wider array */
    int32_t reserved; /* 0 */
} visops_roi_align_fpn_desc;

/* The fields up to `packed`, and `threads`, are those of visops_args. */
typedef struct visops_roi_align_fpn_args {
    uint64_t struct_size;
    void *workspace;
    uint64_t workspace_size;
    void *stream;
    const visops_packed *packed;                    /* NULL: there are no weights */
    const visops_tensor *levels[VISOPS_MAX_LEVELS]; /* the finest first; NULL after the last */
    const visops_tensor *rois, *output;
    const visops_threads *threads;
} visops_roi_align_fpn_args;

/* clang-format off */
#define VISOPS_ROI_ALIGN_FPN_DESC_INIT \
    {sizeof(visops_roi_align_fpn_desc), VISOPS_F32, 16, VISOPS_NCHW, VISOPS_LAYOUT_NONE, \
     0, 0, 0, 0, 0, {7, 7}, 1.0, 0, 0, 0, 4, 224.0, {{0, 0}}, 0, 0}
#define VISOPS_ROI_ALIGN_FPN_ARGS_INIT {sizeof(visops_roi_align_fpn_args), 0, 0, 0, 0, {0}, 0, 0, 0}
/* clang-format on */

VISOPS_API visops_status visops_roi_align_fpn_select(visops_context *context,
                                                     const visops_roi_align_fpn_desc *desc,
                                                     const visops_preference *preference,
                                                     visops_plan **plan);
VISOPS_API visops_status visops_roi_align_fpn_select_range(visops_context *context,
                                                           const visops_roi_align_fpn_desc *least,
                                                           const visops_roi_align_fpn_desc *most,
                                                           const visops_preference *preference,
                                                           visops_plan **plan);
VISOPS_API visops_status visops_roi_align_fpn_can_implement(const visops_plan *plan,
                                                            const visops_roi_align_fpn_args *args);
VISOPS_API visops_status visops_roi_align_fpn_run(const visops_plan *plan,
                                                  const visops_roi_align_fpn_args *args);

#endif
