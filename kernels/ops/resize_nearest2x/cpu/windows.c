// Upscaling as a copy with two strides of 0, in windows of 16 shuffled bytes. A row's second
// reading comes from the cache, and writing to memory limits it.
#include "kernels/cpu/remap.h"
#include "kernels/ops/resize_nearest2x/resize_nearest2x.h"

static visops_status propose(const vo_problem *problem, const vo_device *device,
                             const visops_preference *preference, vo_proposal *proposal) {
    (void)preference;
    proposal->config =
        (vo_config){{[VO_STREAM] = vo_should_stream(device, vo_nearest_output_bytes(problem))}};
    return VISOPS_OK;
}

static visops_status prepare(vo_kernel *kernel) {
    kernel->guarantee.error_bound = 0;
    return VISOPS_OK;
}

static visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const nearest_shape shape = vo_nearest_shape(call->desc);
    const int64_t pixel = shape.depth * vo_element_bytes(kernel->problem->desc.common.dtype);
    const int64_t row = shape.width * pixel;
    const char *input = call->data[NEAREST_INPUT];
    const vo_remap remap = {
        .input = {input, input + shape.rows * row, false},
        .rank = 5,
        .axes = {{pixel, 1}, {2, 0}, {shape.width, pixel}, {2, 0}, {shape.rows, row}}};
    vo_remap_run(&remap, kernel->device, call->data[NEAREST_OUTPUT],
                 kernel->config.values[VO_STREAM]);
    return VISOPS_OK;
}

const vo_variant VO_SIMD_NAME(vo_resize_nearest2x_windows) = {
    .name = "windows",
    .revision = 1,
    .backend = VISOPS_BACKEND_CPU,
    .isa = VO_ISA,
    .knobs = {VO_STREAM_KNOB},
    .propose = propose,
    .prepare = prepare,
    .run = run,
};
