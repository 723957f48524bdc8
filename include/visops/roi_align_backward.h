/* RoIAlign's adjoint: grad_output [k, c, ph, pw], rois [k, 5] -> grad_input [n, c, h, w], all of
 * which it overwrites. Every run gives the same bits. A row that gives zeros in the forward
 * direction gives no gradient. */
#ifndef VISOPS_ROI_ALIGN_BACKWARD_H
#define VISOPS_ROI_ALIGN_BACKWARD_H

#include "visops/roi_align.h"

/* The forward's descriptor: `layout` is grad_input's, and `out_layout` is grad_output's. */
typedef visops_roi_align_desc visops_roi_align_backward_desc;

/* The fields up to `packed`, and `threads`, are those of visops_args. */
typedef struct visops_roi_align_backward_args {
    uint64_t struct_size;
    void *workspace;
    uint64_t workspace_size;
    void *stream;
    const visops_packed *packed; /* NULL: there are no weights */
    const visops_tensor *grad_output, *rois, *grad_input;
    const visops_threads *threads;
} visops_roi_align_backward_args;

/* clang-format off */
#define VISOPS_ROI_ALIGN_BACKWARD_DESC_INIT VISOPS_ROI_ALIGN_DESC_INIT
#define VISOPS_ROI_ALIGN_BACKWARD_ARGS_INIT \
    {sizeof(visops_roi_align_backward_args), 0, 0, 0, 0, 0, 0, 0, 0}
/* clang-format on */

VISOPS_API visops_status visops_roi_align_backward_select(
    visops_context *context, const visops_roi_align_backward_desc *desc,
    const visops_preference *preference, visops_plan **plan);
VISOPS_API visops_status visops_roi_align_backward_select_range(
    visops_context *context, const visops_roi_align_backward_desc *least,
    const visops_roi_align_backward_desc *most, const visops_preference *preference,
    visops_plan **plan);
VISOPS_API visops_status visops_roi_align_backward_can_implement(
    const visops_plan *plan, const visops_roi_align_backward_args *args);
VISOPS_API visops_status visops_roi_align_backward_run(const visops_plan *plan,
                                                       const visops_roi_align_backward_args *args);

#endif
