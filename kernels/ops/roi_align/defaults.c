// Which variant of roi_align and roi_align_fpn runs when nothing is tuned.
#include "kernels/ops/roi_align/roi_align.h"

#include "core/dtype.h"

// Measured against `separable`, in the bytes that DRAM moves meanwhile: what pooling from a
// channels-last map saves for each box, channel and row of bins, and what one more launch costs.
static const double saved_bytes = 55, saved_bytes_in_16_bits = 95, launch_bytes = 9e6;

static double input_bytes(const vo_problem *problem) {
    const roi_shape shape = vo_roi_sizes(problem);
    double pixels = 0;
    for (int i = 0; i < shape.level_count; i++)
        pixels += (double)shape.n * shape.levels[i].h * shape.levels[i].w;
    return pixels * shape.c * vo_dtypes[problem->desc.common.dtype].size;
}

// Repacking reads and writes each level once, in a launch of its own.
static double most_bytes_worth_repacking(const vo_problem *problem) {
    const roi_shape shape = vo_roi_sizes(problem);
    const bool is_narrow = vo_dtypes[problem->desc.common.dtype].size == 2;
    const double saved = (is_narrow ? saved_bytes_in_16_bits : saved_bytes) * shape.bins_y;
    return (saved * shape.rois * shape.c - shape.level_count * launch_bytes) / 2;
}

static bool repacking_pays(const vo_problem *problem) {
    return input_bytes(problem) < most_bytes_worth_repacking(problem);
}

// If the largest maps are not repacked, smaller ones may still be.
vo_headroom vo_roi_headroom(const vo_problem *largest, const vo_device *device) {
    const bool may_repack =
        device->identity.kind == VISOPS_DEVICE_CUDA && vo_roi_sizes(largest).is_planar;
    if (!may_repack || repacking_pays(largest))
        return (vo_headroom){0, 0};
    return (vo_headroom){vo_max((int64_t)most_bytes_worth_repacking(largest), 0), 0};
}

// `pixels` takes channels-last maps alone, where the channels of a tap are whole vectors.
void vo_roi_default_order(const vo_problem *problem, const vo_device *device,
                          const visops_preference *preference, vo_order *order) {
    (void)preference;
    if (device->identity.kind == VISOPS_DEVICE_CPU) {
        VO_PREFER(order, "pixels", "pixels_f64");
        return;
    }
    if (repacking_pays(problem))
        VO_PREFER(order, "repacked");
    VO_PREFER(order, "pixels", "separable", "direct");
}
