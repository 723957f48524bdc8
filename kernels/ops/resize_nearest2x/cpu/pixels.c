// Upscaling pixel by pixel, straight from the input to the output, so either may have gaps. A task
// takes a stretch of the input's pixels, and writes each twice into two rows. Memory limits it on
// pixels of a cache line or more, and otherwise instructions.
#include "kernels/cpu/slices.h"
#include "kernels/ops/resize_nearest2x/resize_nearest2x.h"

typedef struct job {
    const char *input;
    char *output;
    int64_t pixels, width, task_pixels;       // of the input
    int64_t bytes, input_pitch, output_pitch; // of a pixel
    bool streams;
} job;

// Doubles `count` pixels into one row of the output.
VO_INLINE void double_pixels(job work, char *to, const char *from, int64_t count, bool streams) {
    const int64_t input_ahead = vo_slice_lookahead(work.bytes, work.input_pitch);
    const int64_t output_ahead = vo_slice_lookahead(work.bytes, work.output_pitch);
    for (int64_t x = 0; x < count; x++) {
        for (int64_t at = 0; at < work.bytes; at += VO_CACHE_LINE)
            vo_prefetch(from, x * work.input_pitch + input_ahead + at);
        for (int64_t copy = 2 * x; copy < 2 * x + 2; copy++)
            vo_put_slice(VISOPS_F32, to + copy * work.output_pitch, from + x * work.input_pitch,
                         work.bytes, output_ahead, streams);
    }
}

static void upscale_task(const void *argument, int64_t task, int worker) {
    (void)worker;
    const job *work = argument;
    const int64_t first = task * work->task_pixels,
                  end = vo_min(first + work->task_pixels, work->pixels);
    for (int64_t pixel = first, count; pixel < end; pixel += count) {
        const int64_t row = pixel / work->width, x = pixel % work->width;
        count = vo_min(work->width - x, end - pixel);
        for (int64_t y = 2 * row; y < 2 * row + 2; y++) {
            char *to = work->output + 2 * (y * work->width + x) * work->output_pitch;
            const char *from = work->input + pixel * work->input_pitch;
            if (work->streams)
                double_pixels(*work, to, from, count, true);
            else
                double_pixels(*work, to, from, count, false);
        }
    }
    if (work->streams)
        vo_stream_fence();
}

static visops_status propose(const vo_problem *problem, const vo_device *device,
                             const visops_preference *preference, vo_proposal *proposal) {
    (void)preference;
    proposal->config =
        (vo_config){{[VO_STREAM] = vo_should_stream(device, vo_nearest_output_bytes(problem))}};
    return VISOPS_OK;
}

static visops_status prepare(vo_kernel *kernel) {
    const visops_resize_nearest2x_desc *desc = (const void *)&kernel->problem->desc;
    if (desc->layout != VISOPS_NHWC)
        return vo_decline("it takes layout=nhwc only");
    kernel->guarantee.error_bound = 0;
    return VISOPS_OK;
}

static visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const nearest_shape shape = vo_nearest_shape(call->desc);
    const int64_t size = vo_element_bytes(kernel->problem->desc.common.dtype);
    const job work = {.input = call->data[NEAREST_INPUT],
                      .output = call->data[NEAREST_OUTPUT],
                      .pixels = shape.rows * shape.width,
                      .width = shape.width,
                      .task_pixels = vo_items_per_task(4 * shape.depth * size),
                      .bytes = shape.depth * size,
                      .input_pitch = vo_pitch(call, NEAREST_INPUT) * size,
                      .output_pitch = vo_pitch(call, NEAREST_OUTPUT) * size,
                      .streams = kernel->config.values[VO_STREAM]};
    vo_parallel(kernel->device, kernel->device->threads, vo_ceil_div(work.pixels, work.task_pixels),
                upscale_task, &work);
    return VISOPS_OK;
}

const vo_variant VO_SIMD_NAME(vo_resize_nearest2x_pixels) = {
    .name = "pixels",
    .revision = 1,
    .backend = VISOPS_BACKEND_CPU,
    .isa = VO_ISA,
    .takes_pitches = true,
    .knobs = {VO_STREAM_KNOB},
    .propose = propose,
    .prepare = prepare,
    .run = run,
};
