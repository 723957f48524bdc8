// Reverse as a copy with negative strides, in windows of 16 shuffled bytes. Memory limits it.
#include "kernels/cpu/remap.h"
#include "kernels/ops/reverse/reverse.h"

static visops_status propose(const vo_problem *problem, const vo_device *device,
                             const visops_preference *preference, vo_proposal *proposal) {
    (void)preference;
    const int64_t bytes = vo_reverse_shape(&problem->desc).bytes;
    proposal->config = (vo_config){{[VO_STREAM] = vo_should_stream(device, bytes)}};
    return VISOPS_OK;
}

static visops_status prepare(vo_kernel *kernel) {
    kernel->guarantee.error_bound = 0;
    return VISOPS_OK;
}

static visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const reverse_shape shape = vo_reverse_shape(call->desc);
    const char *input = call->data[REVERSE_INPUT];
    vo_remap remap = {
        .input = {input, input + shape.bytes, false}, .rank = 1, .axes = {{shape.unit, 1}}};
    int64_t stride = shape.unit;
    for (int axis = 0; axis < shape.rank; stride *= shape.extents[axis++]) {
        const int64_t extent = shape.extents[axis];
        if (reverse_flips(&shape, axis)) {
            remap.start += (extent - 1) * stride;
            remap.axes[remap.rank++] = (vo_remap_axis){extent, -stride};
        } else if (axis) {
            remap.axes[remap.rank++] = (vo_remap_axis){extent, stride};
        } else {
            remap.axes[0].extent *= extent;
        }
    }
    vo_remap_run(&remap, kernel->device, call->data[REVERSE_OUTPUT],
                 kernel->config.values[VO_STREAM]);
    return VISOPS_OK;
}

const vo_variant VO_SIMD_NAME(vo_reverse_windows) = {
    .name = "windows",
    .revision = 1,
    .backend = VISOPS_BACKEND_CPU,
    .isa = VO_ISA,
    .knobs = {VO_STREAM_KNOB},
    .propose = propose,
    .prepare = prepare,
    .run = run,
};
