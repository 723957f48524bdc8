// The norms over short contiguous sets, such as a pixel's channels in NHWC. A task takes a set for
// each lane and transposes them on the way in, so that no sum has to cross lanes and one square
// root serves them all. The second pass reads from the cache. Memory limits f32, and arithmetic the
// rest.
#include "kernels/ops/norm/cpu/norm.h"

#include <inttypes.h>

enum { SHORT_SET = 4096 };    // the most elements
enum { MOST_WIDENED = 2048 }; // channels, as the stack may be small

// gamma and beta as floats, where they are few enough.
typedef struct wide_weights {
    bool present;
    float gamma[MOST_WIDENED + VO_LANES], beta[MOST_WIDENED + VO_LANES];
} wide_weights;

VO_INLINE void widen_weights(visops_dtype dtype, const norm_job *job, wide_weights *weights) {
    const int64_t channels = job->shape.groups * job->shape.width;
    weights->present = channels <= MOST_WIDENED;
    int64_t i = 0;
    for (; weights->present && i < channels; i += VO_LANES) {
        vo_vec_store(VISOPS_F32, weights->gamma, i, weights_of(dtype, job->gamma, i, 1));
        vo_vec_store(VISOPS_F32, weights->beta, i, weights_of(dtype, job->beta, i, 0));
    }
    vo_vec_store(VISOPS_F32, weights->gamma, i, vo_splat(0));
    vo_vec_store(VISOPS_F32, weights->beta, i, vo_splat(0));
}

VO_INLINE lane_scaling measure_sets(visops_dtype dtype, const norm_job *job, int64_t first,
                                    int64_t sets, int64_t size, int64_t stride) {
    const vo_source input = job->input;
    moments m = {{0}, {0}, {0}};
    for (int64_t seen = 0; seen < size; seen += VO_LANES) {
        vo_vec x[VO_LANES];
        if (__builtin_expect(sets == VO_LANES, 1))
            vo_read_rows(dtype, input, first + seen, stride, VO_LANES, x, VO_LANES);
        else
            vo_read_rows(dtype, input, first + seen, stride, (int)sets, x, VO_LANES);
        vo_transpose(x);
        m = size - seen >= VO_LANES ? moments_add(&m, seen, x, VO_LANES, VO_LANES)
                                    : moments_add(&m, seen, x, (int)(size - seen), VO_LANES);
    }
    const measured_grid rows = measured_in(job, column_matrix(first, size, 1, 1));
    return moments_finish(&rows, m, 0, stride, sets);
}

// As write_channels, with the wide weights.
VO_INLINE void write_widened(visops_dtype dtype, vo_source input, norm_span span,
                             const float *gamma, const float *beta, lane_scaling s,
                             norm_writer *writer) {
    for (int64_t done = 0; done < span.count; done += VO_PIECE) {
        const int64_t end = vo_min(done + VO_PIECE, span.count);
        float *to = norm_cursor(writer);
        for (int64_t i = done; i < end; i += VO_LANES) {
            const vo_vec x = vo_read_ahead(dtype, input, span.first + i, span.ahead);
            vo_vec_store(VISOPS_F32, to, i - done,
                         vo_fma(normalise(x, s), vo_vec_load(VISOPS_F32, gamma, i),
                                vo_vec_load(VISOPS_F32, beta, i)));
        }
        norm_advance(writer, end - done);
    }
}

// For sets that are evenly spaced in the input and, but for the gaps that the writer skips,
// adjacent in the output.
// With `weights`, each set is one pixel.
VO_INLINE void normalise_sets(visops_dtype dtype, const norm_job *job, const wide_weights *weights,
                              int64_t set, int64_t end, norm_writer *writer) {
    const int64_t width = job->shape.width, size = width * job->shape.pixels;
    const int64_t channels = job->shape.groups * width;
    const int64_t ahead =
        ahead_by(job, vo_max(VO_LANES * size * vo_element_bytes(dtype), VO_LOOKAHEAD));
    const int64_t stride = size + (job->shape.groups == 1 ? job->shape.input_gap : 0);
    norm_span span = {set_start(&job->shape, set, job->shape.input_gap), size, ahead};
    for (int64_t channel = set * width % channels; set < end; set += VO_LANES) {
        const int64_t sets = vo_min(VO_LANES, end - set);
        const lane_scaling lanes = measure_sets(dtype, job, span.first, sets, size, stride);
        for (int64_t i = 0; i < sets; i++, span.first += stride) {
            const scaling s = {lanes.centre[i], lanes.gain[i], lanes.shift[i]};
            if (weights)
                write_widened(dtype, job->input, span, weights->gamma + channel,
                              weights->beta + channel, spread(s), writer);
            else
                write_set(dtype, job, span, channel, 0, s, writer);
            channel = channel + width < channels ? channel + width : 0;
        }
    }
}

// Apart from the other, whose many loops would take this one's registers.
__attribute__((noinline, nonnull)) static void normalise_pixels(const norm_job *job,
                                                                const wide_weights *weights,
                                                                int64_t set, int64_t end,
                                                                norm_writer *writer) {
    const norm_job own = *job;
    VO_WITH_CONSTANT_DTYPE(own.dtype, normalise_sets(DTYPE, &own, weights, set, end, writer));
}

static int64_t sets_per_task(const norm_job *job) {
    const int64_t bytes = job->shape.width * job->shape.pixels * (int64_t)sizeof(float);
    return vo_round_up(vo_items_per_task(bytes), VO_LANES);
}

static void short_task(const void *argument, int64_t task, int worker) {
    (void)worker;
    norm_job job = *(const norm_job *)argument;
    const int64_t size = job.shape.width * job.shape.pixels, first = task * sets_per_task(&job);
    const int64_t end = vo_min(first + sets_per_task(&job), job.shape.images * job.shape.groups);
    job.input = vo_source_before(job.dtype, job.input,
                                 set_start(&job.shape, end - 1, job.shape.input_gap) + size);
    wide_weights weights;
    VO_WITH_CONSTANT_DTYPE(job.shape.weight_dtype, widen_weights(DTYPE, &job, &weights));
    if (weights.present) {
        job.shape.weight_dtype = VISOPS_F32;
        job.gamma = norm_weights_of(&job.shape, weights.gamma);
        job.beta = norm_weights_of(&job.shape, weights.beta);
    }
    norm_writer writer;
    norm_open(&writer, &job.outlet);
    // Several groups are evenly spaced only up to a gap.
    const int64_t groups = job.shape.groups;
    const bool stops = groups > 1 && (job.shape.input_gap || job.shape.output_gap);
    for (int64_t set = first, stop; set < end; set = stop) {
        stop = stops ? vo_min(vo_round_up(set + 1, groups), end) : end;
        norm_seek(&writer, set_start(&job.shape, set, job.shape.output_gap));
        if (weights.present && job.shape.pixels == 1)
            normalise_pixels(&job, &weights, set, stop, &writer);
        else
            VO_WITH_CONSTANT_DTYPE(job.dtype,
                                   normalise_sets(DTYPE, &job, NULL, set, stop, &writer));
    }
    norm_close(&writer);
}

static visops_status propose(const vo_problem *problem, const vo_device *device,
                             const visops_preference *preference, vo_proposal *proposal) {
    (void)preference;
    proposal->config = (vo_config){{[VO_STREAM] = norm_should_stream(problem, device)}};
    return VISOPS_OK;
}

static visops_status prepare(vo_kernel *kernel) {
    const norm_shape shape = vo_norm_shape(kernel->problem, NULL);
    const int64_t size = shape.width * shape.pixels;
    VO_TRY(vo_norm_accept(&shape, NORM_ROWS));
    vo_norm_ask_for_weights(kernel);
    if (size > SHORT_SET)
        return vo_decline("it takes sets of up to %d elements, not %" PRId64, SHORT_SET, size);
    kernel->guarantee.error_bound =
        vo_norm_error_bound(kernel->problem, vo_ceil_div(size, VO_LANES) + 2 * (int64_t)VO_LANES);
    return VISOPS_OK;
}

static visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const norm_job job =
        norm_job_of(kernel, call, vo_norm_shape(kernel->problem, NULL).groups == 1);
    vo_parallel(kernel->device, kernel->device->threads,
                vo_ceil_div(job.shape.images * job.shape.groups, sets_per_task(&job)), short_task,
                &job);
    return VISOPS_OK;
}

const vo_variant VO_SIMD_NAME(vo_norm_short_rows) = {
    .name = "short_rows",
    .revision = 2,
    .backend = VISOPS_BACKEND_CPU,
    .isa = VO_ISA,
    .takes_pitches = true,
    .knobs = {VO_STREAM_KNOB},
    .propose = propose,
    .prepare = prepare,
    .run = run,
};
