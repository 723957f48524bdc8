// What RoIAlign's reference and variants share.
#pragma once

#include "kernels/common/operator.h"
#include "visops/roi_align.h"

enum { ROI_INPUT, ROI_BOXES, ROI_OUTPUT };
enum { ROI_BOX_VALUES = 5, ROI_MAX_GRID = 1 << 30 };

// Variants with tables of taps rely on f32 placing a sample to a small part of a pixel.
enum { ROI_MAX_TABLE_SIZE = 1 << 20, ROI_MAX_TABLE_BINS = 1 << 16 };

// A descriptor in the form that kernels take.
typedef struct roi_shape {
    int32_t n, c, h, w;
    int32_t rois, bins_y, bins_x;
    int32_t sampling, aligned;
    // Whether an output's channels can be written 16 bytes at a time.
    int32_t output_in_vectors;
    double scale;
    int64_t input_channel, input_pixel, input_image; // strides
    int64_t output_channel, output_bin, output_box;
} roi_shape;

VO_BEGIN_C
extern const vo_operator vo_roi_align;

VO_DECLARE_CPU_VARIANT(vo_roi_align_direct);
VO_DECLARE_CPU_VARIANT(vo_roi_align_direct_f64);
VO_DECLARE_CPU_VARIANT(vo_roi_align_pixels);
VO_DECLARE_CPU_VARIANT(vo_roi_align_pixels_f64);
VO_DECLARE_CPU_VARIANT(vo_roi_align_slabs);
VO_DECLARE_CPU_VARIANT(vo_roi_align_slabs_f64);
extern const vo_variant vo_roi_align_direct_cuda, vo_roi_align_separable_cuda,
    vo_roi_align_pixels_cuda, vo_roi_align_transposed_cuda;

roi_shape vo_roi_shape(const visops_roi_align_desc *desc);
// Holds for every variant, as each sums along one axis and then along the other.
double vo_roi_error_bound(const visops_roi_align_desc *desc);
// The most workspace that a variant may ask for.
int64_t vo_roi_workspace_budget(const visops_roi_align_desc *desc);
// Declines another input layout, unless `layout` is VISOPS_LAYOUT_NONE, and sizes beyond tables.
visops_status vo_roi_accept_tables(const visops_roi_align_desc *desc, visops_layout layout);

void vo_roi_align_reference(const void *desc, const visops_tensor *tensors, int operand,
                            vo_expected *elements, int64_t count);
void vo_roi_align_generate(const void *desc, visops_tensor *tensors, vo_random *random);
vo_cost vo_roi_align_cost(const void *desc, const visops_tensor *tensors);
VO_END_C

static inline const visops_roi_align_desc *roi_desc_of(const vo_problem *problem) {
    return (const visops_roi_align_desc *)&problem->desc;
}
