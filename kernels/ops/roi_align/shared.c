// What roi_align and roi_align_fpn share.
#include "kernels/ops/roi_align/roi_align.h"

#include "core/dtype.h"

#include <math.h>

void vo_roi_describe(const void *untyped, visops_tensor *tensors) {
    const visops_roi_align_desc *d = untyped;
    tensors[ROI_INPUT] = visops_image(NULL, d->dtype, d->layout, d->n, d->c, d->h, d->w);
    tensors[ROI_BOXES] = visops_matrix(NULL, roi_real_dtype(d->dtype), d->rois, ROI_BOX_VALUES);
    tensors[ROI_OUTPUT] =
        visops_image(NULL, d->dtype, d->out_layout, d->rois, d->c, d->pooled[0], d->pooled[1]);
}

void vo_roi_classify(const void *untyped, visops_sku *sku) {
    const visops_roi_align_desc *desc = untyped;
    sku->auxiliary_dtype = roi_real_dtype(desc->dtype);
    sku->layout = desc->layout;
}

static int level_at(const visops_roi_align_fpn_desc *desc, uint64_t area_bits) {
    return vo_fpn_level_for(desc,
                            vo_load(roi_real_dtype(desc->dtype), &area_bits, 0)); // little-endian
}

// The formula rises with the area, and positive numbers rise with their bits. Kernels compare with
// what this finds, and so need no logarithm, which each backend would round its own way.
static double least_area(const visops_roi_align_fpn_desc *desc, int level) {
    const visops_dtype dtype = roi_real_dtype(desc->dtype);
    uint64_t low = 0, high = vo_dtypes[dtype].exponent_bits; // of infinity
    // Unless a step overflows, it lies close to where the exact formula puts it.
    const double side =
        desc->canonical_size * exp2(level + round(-log2(desc->scale)) - desc->canonical_level);
    uint64_t near[2] = {0, 0};
    for (int i = 0; i < 2; i++)
        vo_store(dtype, &near[i], 0, side * side * (i ? 1 + 1e-5 : 1 - 1e-5));
    if (level_at(desc, near[0]) < level && level_at(desc, near[1]) >= level) {
        low = near[0];
        high = near[1];
    }
    while (low < high) {
        const uint64_t middle = low + (high - low) / 2;
        if (level_at(desc, middle) < level)
            low = middle + 1;
        else
            high = middle;
    }
    return vo_load(dtype, &low, 0);
}

static roi_level level_of(const visops_roi_align_desc *desc) {
    return (roi_level){.h = (int32_t)desc->h, .w = (int32_t)desc->w, .scale = desc->scale};
}

roi_shape vo_roi_sizes(const vo_problem *problem) {
    const visops_roi_align_desc *d = roi_desc_of(problem);
    const visops_roi_align_fpn_desc *pyramid = (const void *)d;
    const int64_t bins = d->pooled[0] * d->pooled[1];
    roi_shape shape = {
        .n = (int32_t)d->n,
        .c = (int32_t)d->c,
        .h = (int32_t)d->h,
        .w = (int32_t)d->w,
        .rois = (int32_t)d->rois,
        .bins_y = (int32_t)d->pooled[0],
        .bins_x = (int32_t)d->pooled[1],
        .sampling = d->sampling,
        .aligned = d->aligned,
        .is_planar = d->layout == VISOPS_NCHW,
        .output_in_vectors = d->align >= 16 && d->c * vo_dtypes[d->dtype].size % 16 == 0,
        .level_count = problem->op == &vo_roi_align_fpn ? pyramid->levels : 1,
        .output_channel = d->out_layout == VISOPS_NCHW ? bins : 1,
        .output_bin = d->out_layout == VISOPS_NCHW ? 1 : d->c,
        .output_box = d->c * bins,
        .levels = {level_of(d)},
    };
    for (int i = 1; i < shape.level_count; i++) {
        const visops_roi_align_desc coarser = vo_fpn_level_desc(pyramid, i);
        shape.levels[i] = level_of(&coarser);
    }
    return shape;
}

roi_shape vo_roi_shape(const vo_problem *problem) {
    roi_shape shape = vo_roi_sizes(problem);
    for (int i = 1; i < shape.level_count; i++)
        shape.levels[i].least_area = least_area((const void *)roi_desc_of(problem), i);
    return shape;
}

void vo_roi_bind(roi_shape *shape, const vo_kernel *kernel, const vo_call *call) {
    const visops_roi_align_desc *live = call->desc;
    const bool is_pyramid = kernel->problem->op == &vo_roi_align_fpn;
    const int boxes = is_pyramid ? FPN_BOXES : ROI_BOXES;
    shape->n = (int32_t)live->n;
    shape->rois = (int32_t)live->rois;
    shape->boxes = call->data[boxes];
    shape->box_pitch = (int32_t)vo_pitch(call, boxes);
    shape->output = call->data[is_pyramid ? FPN_OUTPUT : ROI_OUTPUT];
    for (int i = 0; i < shape->level_count; i++)
        shape->levels[i].data = call->data[i];
}

// One rounding for each tap of a bin, one for each sample merged into a tap, and a few to make the
// weight. Adaptive samples are over half a pixel apart, so few of them meet at a pixel.
static int64_t roundings_along(int64_t size, int64_t sampling) {
    return (sampling ? vo_min(2 * sampling, size) + sampling : size + 6) + 5;
}

double vo_roi_error_bound(const visops_roi_align_desc *d) {
    const double sums =
        (double)(roundings_along(d->h, d->sampling) + roundings_along(d->w, d->sampling)) *
        vo_dtypes[roi_real_dtype(d->dtype)].roundoff;
    return sums + (1 + sums) * vo_dtypes[d->dtype].roundoff;
}

int64_t vo_roi_workspace_budget(const roi_shape *shape, visops_dtype dtype) {
    int64_t elements = 0;
    for (int i = 0; i < shape->level_count; i++)
        elements += shape->n * roi_strides_of(shape, &shape->levels[i]).image;
    return elements * vo_dtypes[dtype].size + 32 * VO_MIB - VO_BUFFER_ALIGNMENT;
}

visops_status vo_roi_accept_tables(const visops_roi_align_desc *d, visops_layout layout) {
    if (layout != VISOPS_LAYOUT_NONE && d->layout != layout)
        return vo_decline("it needs layout=%s", vo_layout_names[layout]);
    if (vo_max(d->h, d->w) > ROI_MAX_TABLE_SIZE)
        return vo_decline("it takes maps of up to %d pixels a side", ROI_MAX_TABLE_SIZE);
    if (d->pooled[0] * d->pooled[1] > ROI_MAX_TABLE_BINS)
        return vo_decline("it takes up to %d bins", ROI_MAX_TABLE_BINS);
    return VISOPS_OK;
}

const vo_variant *const vo_roi_variants[] = {
#ifdef VO_WITH_CUDA
    &vo_roi_align_separable_cuda,
    &vo_roi_align_pixels_cuda,
    &vo_roi_align_repacked_cuda,
    &vo_roi_align_direct_cuda,
#endif
    VO_CPU_VARIANT(vo_roi_align_slabs),
    VO_CPU_VARIANT(vo_roi_align_slabs_f64),
    VO_CPU_VARIANT(vo_roi_align_pixels),
    VO_CPU_VARIANT(vo_roi_align_pixels_f64),
    VO_CPU_VARIANT(vo_roi_align_direct),
    VO_CPU_VARIANT(vo_roi_align_direct_f64),
    NULL,
};
