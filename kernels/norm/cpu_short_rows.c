// The norms over short contiguous sets, such as a pixel's channels in NHWC. A task takes a set for
// each lane and transposes them on the way in, so that no sum has to cross lanes and one square
// root serves them all. The second pass reads from L1. Memory limits f32, and arithmetic the rest.
#include "kernels/norm/cpu_norm.h"

#include <inttypes.h>

VO_INLINE lane_scaling measure_sets(visops_dtype dtype, const norm_job *job, int64_t first,
                                    int64_t sets, int64_t size) {
    const vo_source input = job->input;
    moments m = {{0}, {0}, {0}};
    for (int64_t seen = 0; seen < size; seen += VO_LANES) {
        vo_vec x[VO_LANES];
        VO_UNROLL for (int set = 0; set < VO_LANES; set++) {
            x[set] = vo_read(dtype, input, first + vo_min(set, sets - 1) * size + seen);
        }
        vo_transpose(x);
        m = size - seen >= VO_LANES ? moments_add(&m, seen, x, VO_LANES)
                                    : moments_add(&m, seen, x, (int)(size % VO_LANES));
    }
    return moments_finish(m, size, job->shape.eps);
}

VO_INLINE void normalise_sets(visops_dtype dtype, const norm_job *job, int64_t set, int64_t end,
                              vo_writer *writer) {
    const int64_t width = job->shape.width, size = width * job->shape.pixels;
    const int64_t channels = job->shape.groups * width;
    const int64_t ahead = vo_max(VO_LANES * size * vo_element_bytes(dtype), VO_LOOKAHEAD);
    for (int64_t channel = set * width % channels; set < end; set += VO_LANES) {
        const int64_t sets = vo_min(VO_LANES, end - set);
        const lane_scaling s = measure_sets(dtype, job, set * size, sets, size);
        for (int64_t i = 0; i < sets; i++) {
            write_set(dtype, job, (norm_span){(set + i) * size, size, ahead}, channel, 0,
                      (scaling){s.centre[i], s.gain[i], s.shift[i]}, writer);
            channel = channel + width < channels ? channel + width : 0;
        }
    }
}

static int64_t sets_per_task(const norm_job *job) {
    const int64_t bytes = job->shape.width * job->shape.pixels * (int64_t)sizeof(float);
    return vo_round_up(vo_items_per_task(bytes), VO_LANES);
}

static void short_task(const void *argument, int64_t task, int worker) {
    (void)worker;
    const norm_job *job = argument;
    const norm_shape *shape = &job->shape;
    const int64_t first = task * sets_per_task(job);
    const int64_t end = vo_min(first + sets_per_task(job), shape->images * shape->groups);
    vo_writer writer;
    vo_writer_open(&writer, &job->outlet, first * shape->width * shape->pixels);
    VO_WITH_CONSTANT_DTYPE(job->dtype, normalise_sets(DTYPE, job, first, end, &writer));
    vo_writer_close(&writer);
}

static visops_status propose(const vo_problem *problem, const vo_device *device,
                             const visops_preference *preference, vo_proposal *proposal) {
    (void)preference;
    *proposal = (vo_proposal){{{[VO_STREAM] = norm_should_stream(problem, device)}}, 1.2};
    return VISOPS_OK;
}

static visops_status prepare(vo_kernel *kernel) {
    const norm_shape shape = vo_norm_shape(kernel->problem, NULL);
    const int64_t size = shape.width * shape.pixels;
    VO_TRY(vo_norm_accept(&shape, NORM_ROWS));
    if (size > SHORT_SET)
        return vo_decline("it takes sets of up to %d elements, not %" PRId64, SHORT_SET, size);
    kernel->guarantee.error_bound =
        vo_norm_error_bound(kernel->problem, vo_ceil_div(size, VO_LANES) + 2 * (int64_t)VO_LANES);
    return VISOPS_OK;
}

static visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const norm_job job = norm_job_of(kernel, call);
    vo_parallel(kernel->device, kernel->device->threads,
                vo_ceil_div(job.shape.images * job.shape.groups, sets_per_task(&job)), short_task,
                &job);
    return VISOPS_OK;
}

const vo_variant VO_SIMD_NAME(vo_norm_short_rows) = {
    .name = "short_rows",
    .revision = 1,
    .backend = VISOPS_BACKEND_CPU,
    .isa = VO_ISA,
    .knobs = {VO_STREAM_KNOB},
    .propose = propose,
    .prepare = prepare,
    .run = run,
};
