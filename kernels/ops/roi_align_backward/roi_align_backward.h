// What the backward's reference and variants share.
//
// Every variant gathers: each element of grad_input belongs to one thread, which adds the boxes
// over it in their order. So nothing is atomic, nothing is cleared beforehand, and bits never vary.
#pragma once

#include "kernels/ops/roi_align/roi_align.h"
#include "visops/roi_align_backward.h"

enum { GRAD_OUTPUT, GRAD_BOXES, GRAD_INPUT };

// A call. The shape's one level describes grad_input, and its output strides are grad_output's.
typedef struct roi_gradients {
    roi_shape shape;
    const void *grad_output;
    void *grad_input;
} roi_gradients;

// For each multiprocessor, the most warps whose partial sums a default of `cells` keeps.
enum { ROI_BACKWARD_SPLIT_WARPS = 24 };

VO_BEGIN_C
extern const vo_operator vo_roi_align_backward;

VO_DECLARE_CPU_VARIANT(vo_roi_backward_bands);
VO_DECLARE_CPU_VARIANT(vo_roi_backward_bands_f64);
VO_DECLARE_CPU_VARIANT(vo_roi_backward_direct);
VO_DECLARE_CPU_VARIANT(vo_roi_backward_direct_f64);
extern const vo_variant vo_roi_backward_cells_cuda, vo_roi_backward_direct_cuda;

roi_gradients vo_roi_gradients(const vo_kernel *kernel, const vo_call *call);
double vo_roi_backward_error_bound(const visops_roi_align_desc *desc);
// The most workspace that a variant may ask for: both gradients' size in f32.
int64_t vo_roi_backward_budget(const visops_roi_align_desc *desc);

void vo_roi_backward_reference(const void *desc, const visops_tensor *tensors, int operand,
                               vo_expected *elements, int64_t count);
VO_END_C
