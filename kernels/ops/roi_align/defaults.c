// Which variant of roi_align and roi_align_fpn runs when nothing is tuned.
#include "kernels/ops/roi_align/roi_align.h"

#include "core/dtype.h"

// Measured against `separable`, in the bytes that DRAM moves meanwhile: what pooling from a
// channels-last map saves for each box and channel, and what one more launch costs.
static const double saved_bytes = 450, launch_bytes = 9e6;

// Repacking reads and writes each level once, in a launch of its own.
static bool repacking_pays(const vo_problem *problem) {
    const roi_shape shape = vo_roi_shape(problem);
    double pixels = 0;
    for (int i = 0; i < shape.level_count; i++)
        pixels += (double)shape.n * shape.levels[i].h * shape.levels[i].w;
    const double input_bytes = pixels * shape.c * vo_dtypes[problem->desc.common.dtype].size;
    return 2 * input_bytes + shape.level_count * launch_bytes < saved_bytes * shape.rois * shape.c;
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
