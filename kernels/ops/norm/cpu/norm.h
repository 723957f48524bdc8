// What the norms' CPU variants share: the job, and the second pass for each order of memory.
#pragma once

#include "kernels/ops/norm/cpu/moments.h"
#include "kernels/ops/norm/cpu/writer.h"
#include "kernels/ops/norm/norm.h"

typedef struct norm_job {
    norm_shape shape;
    visops_dtype dtype;
    vo_source input, gamma, beta; // the weights' data may be NULL
    norm_outlet outlet;
} norm_job;

static inline int32_t norm_should_stream(const vo_problem *problem, const vo_device *device) {
    const norm_shape shape = vo_norm_shape(problem, NULL);
    return vo_should_stream(device,
                            norm_extent(&shape, 0) * vo_element_bytes(problem->desc.common.dtype));
}

static inline vo_source norm_weights_of(const norm_shape *shape, const void *data) {
    return data ? vo_source_of(shape->weight_dtype, data, shape->groups * shape->width)
                : (vo_source){0};
}

// `in_whole_pixels`: the kernel writes each pixel's channels in one go.
static inline norm_job norm_job_of(const vo_kernel *kernel, const vo_call *call,
                                   bool in_whole_pixels) {
    const norm_shape shape = vo_norm_shape(kernel->problem, call);
    const visops_dtype dtype = kernel->problem->desc.common.dtype;
    void *input = call->data[NORM_INPUT], *output = call->data[norm_output(kernel->problem)];
    norm_job job = {
        .shape = shape,
        .dtype = dtype,
        .input = vo_source_of(dtype, input, norm_extent(&shape, shape.input_gap)),
        .gamma = norm_weights_of(&shape, call->data[NORM_GAMMA]),
        .beta = norm_weights_of(&shape, call->data[NORM_BETA]),
        .outlet = {vo_outlet_of(output, dtype, shape.act, vo_streams(kernel, input, output)),
                   shape.groups * shape.width, in_whole_pixels ? shape.output_gap : 0}};
    // An output in the input's gaps is as near as one in its place.
    const vo_source written = vo_source_of(dtype, output, norm_extent(&shape, shape.output_gap));
    job.input.is_output =
        (uintptr_t)output < (uintptr_t)job.input.end && (uintptr_t)input < (uintptr_t)written.end;
    return job;
}

// `dtype` is the data's.
VO_INLINE float weight_of(visops_dtype dtype, const norm_job *job, vo_source weights,
                          int64_t channel, float absent) {
    if (!weights.data)
        return absent;
    return job->shape.weight_dtype == VISOPS_F32 ? vo_scalar_load(VISOPS_F32, weights.data, channel)
                                                 : vo_scalar_load(dtype, weights.data, channel);
}

VO_INLINE vo_vec weights_of(visops_dtype weight_dtype, vo_source weights, int64_t channel,
                            float absent) {
    return weights.data ? vo_read(weight_dtype, weights, channel) : vo_splat(absent);
}

// Where a contiguous set starts, in a tensor with this gap.
VO_INLINE int64_t set_start(const norm_shape *shape, int64_t set, int64_t gap) {
    return set * shape->width * shape->pixels + (gap ? set / shape->groups * gap : 0);
}

// The bytes from an element of the input to one that is read at least `bytes` later.
VO_INLINE int64_t ahead_by(const norm_job *job, int64_t bytes) {
    const int64_t channels = job->shape.groups * job->shape.width, gap = job->shape.input_gap;
    const int64_t size = vo_element_bytes(job->dtype);
    return gap ? vo_ceil_div(bytes, channels * size) * (channels + gap) * size : bytes;
}

VO_INLINE measured_grid measured_in(const norm_job *job, column_grid grid) {
    return (measured_grid){job->dtype, job->input, grid, job->shape.eps};
}

// Elements that are adjacent in memory, and the bytes from each to what will be read later.
typedef struct norm_span {
    int64_t first, count, ahead;
} norm_span;

// How many of the elements from the span's first on start a vector that ends within the source.
VO_INLINE int64_t safe_starts(visops_dtype dtype, vo_source input, norm_span span) {
    return (int64_t)((size_t)(input.end - input.data) / (size_t)vo_element_bytes(dtype)) -
           span.first - VO_LANES + 1;
}

// As vo_read_ahead, for such a vector. Without the guard's call, a loop keeps its vectors in
// registers.
VO_INLINE vo_vec read_within(visops_dtype dtype, vo_source input, norm_span span, int64_t at) {
    vo_prefetch(input.data, (span.first + at) * vo_element_bytes(dtype) + span.ahead);
    return vo_vec_load(dtype, input.data, span.first + at);
}

// For a span within one channel.
VO_INLINE void write_pixels(visops_dtype dtype, vo_source input, norm_span span, lane_scaling s,
                            float gamma, float beta, norm_writer *writer) {
    for (int64_t done = 0; done < span.count; done += VO_PIECE) {
        const int64_t count = vo_min(VO_PIECE, span.count - done);
        float *to = norm_cursor(writer);
        int64_t i = 0;
        for (const int64_t safe = vo_min(count, safe_starts(dtype, input, span) - done); i < safe;
             i += VO_LANES)
            vo_vec_store(VISOPS_F32, to, i,
                         vo_fma(normalise(read_within(dtype, input, span, done + i), s),
                                vo_splat(gamma), vo_splat(beta)));
        for (; i < count; i += VO_LANES) {
            const vo_vec x = vo_read_ahead(dtype, input, span.first + done + i, span.ahead);
            vo_vec_store(VISOPS_F32, to, i,
                         vo_fma(normalise(x, s), vo_splat(gamma), vo_splat(beta)));
        }
        norm_advance(writer, count);
    }
}

VO_INLINE void write_weighted(visops_dtype dtype, visops_dtype weight_dtype, const norm_job *job,
                              norm_span span, int64_t channel, lane_scaling s,
                              norm_writer *writer) {
    const vo_source input = job->input, gamma = job->gamma, beta = job->beta;
    for (int64_t done = 0; done < span.count; done += VO_PIECE) {
        const int64_t end = vo_min(done + VO_PIECE, span.count);
        float *to = norm_cursor(writer);
        int64_t i = done;
        for (; gamma.data && beta.data && i + VO_LANES <= end; i += VO_LANES)
            vo_vec_store(VISOPS_F32, to, i - done,
                         vo_fma(normalise(read_within(dtype, input, span, i), s),
                                vo_vec_load(weight_dtype, gamma.data, channel + i),
                                vo_vec_load(weight_dtype, beta.data, channel + i)));
        for (; i < end; i += VO_LANES) {
            const vo_vec x = vo_read_ahead(dtype, input, span.first + i, span.ahead);
            vo_vec_store(VISOPS_F32, to, i - done,
                         vo_fma(normalise(x, s), weights_of(weight_dtype, gamma, channel + i, 1),
                                weights_of(weight_dtype, beta, channel + i, 0)));
        }
        norm_advance(writer, end - done);
    }
}

// For a span of one pixel's channels, from `channel` on.
VO_INLINE void write_channels(visops_dtype dtype, const norm_job *job, norm_span span,
                              int64_t channel, lane_scaling s, norm_writer *writer) {
    if (dtype == VISOPS_F32 || job->shape.weight_dtype == VISOPS_F32)
        write_weighted(dtype, VISOPS_F32, job, span, channel, s, writer);
    else
        write_weighted(dtype, dtype, job, span, channel, s, writer);
}

// For a span of a contiguous set, which starts at this pixel of this channel.
VO_INLINE void write_set(visops_dtype dtype, const norm_job *job, norm_span span, int64_t channel,
                         int64_t pixel, scaling s, norm_writer *writer) {
    const int64_t pixels = job->shape.pixels;
    if (pixels == 1) {
        write_channels(dtype, job, span, channel, spread(s), writer);
        return;
    }
    for (int64_t left = span.count; left; left -= span.count, span.first += span.count, pixel = 0) {
        span.count = vo_min(pixels - pixel, left);
        write_pixels(dtype, job->input, span, spread(s),
                     weight_of(dtype, job, job->gamma, channel, 1),
                     weight_of(dtype, job, job->beta, channel, 0), writer);
        channel++;
    }
}

// For a span whose columns each have their own scaling, and all the same gamma and beta.
VO_INLINE void write_columns(visops_dtype dtype, vo_source input, norm_span span,
                             const lane_scaling *columns, float gamma, float beta,
                             norm_writer *writer) {
    for (int64_t done = 0; done < span.count; done += VO_PIECE) {
        const int64_t count = vo_min(VO_PIECE, span.count - done);
        float *to = norm_cursor(writer);
        int64_t i = 0;
        for (; i + VO_LANES <= count; i += VO_LANES)
            vo_vec_store(VISOPS_F32, to, i,
                         vo_fma(normalise(read_within(dtype, input, span, done + i), *columns++),
                                vo_splat(gamma), vo_splat(beta)));
        if (i < count) {
            const vo_vec x = vo_read_ahead(dtype, input, span.first + done + i, span.ahead);
            vo_vec_store(VISOPS_F32, to, i,
                         vo_fma(normalise(x, *columns++), vo_splat(gamma), vo_splat(beta)));
        }
        norm_advance(writer, count);
    }
}

// For a tile of pixels, whose rows are the channels from `channel` on.
VO_INLINE void write_tile(visops_dtype dtype, const norm_job *job, const column_grid *tile,
                          int64_t channel, const lane_scaling *columns, norm_writer *writer) {
    const int64_t bytes = vo_element_bytes(dtype), stride = tile->row_stride;
    const int64_t ahead = vo_ceil_div(VO_LOOKAHEAD, tile->columns * bytes) * stride * bytes;
    for (int64_t row = 0; row < tile->rows; row++, channel++) {
        const norm_span span = {tile->first + row * stride, tile->columns, ahead};
        norm_start_run(writer, span.first, span.count, stride);
        write_columns(dtype, row_source(dtype, job->input, tile, span.first), span, columns,
                      weight_of(dtype, job, job->gamma, channel, 1),
                      weight_of(dtype, job, job->beta, channel, 0), writer);
    }
}
