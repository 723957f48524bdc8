// Vectors lie along the channels, and a batch of them goes through a window in registers. A task
// takes a run of the output's pixels. Memory limits it, or in 16 bits a maximum's comparisons.
#include "kernels/ops/pool/cpu/pooling.h"

enum { VECTORS = 4, BATCH_ELEMENTS = VECTORS * VO_LANES };

// `start` is the element of the window's first tap.
VO_INLINE void pool_vectors(visops_dtype dtype, bool is_mean, int vectors, const pool_job *job,
                            int64_t start, int64_t ahead, int rows, int columns, float *results) {
    vo_vec pooled[VECTORS], x[VECTORS];
    VO_UNROLL for (int i = 0; i < vectors; i++) {
        pooled[i] = pool_neutral(is_mean);
    }
    for (int y = 0; y < rows; y++, start += job->shape.x.input * job->input_pitch) {
        for (int64_t column = 0; column < columns; column++) {
            const int64_t tap = start + column * job->input_pitch, size = vo_element_bytes(dtype);
            for (int64_t at = 0; at < size * vectors * VO_LANES; at += VO_CACHE_LINE)
                vo_prefetch(job->source.data, (tap + ahead) * size + at);
            vo_read_rows(dtype, job->source, tap, VO_LANES, vectors, x, vectors);
            VO_UNROLL for (int i = 0; i < vectors; i++) {
                pooled[i] = pool_take(is_mean, &job->shape, pooled[i], x[i]);
            }
        }
    }
    VO_UNROLL for (int64_t i = 0; i < vectors; i++) {
        vo_vec_store(VISOPS_F32, results, i * VO_LANES,
                     pool_finish(is_mean, &job->shape, pooled[i]));
    }
}

// The elements from a tap to the same one of a window that is needed soon.
static int64_t lookahead_of(visops_dtype dtype, const pool_job *job) {
    const pool_shape *s = &job->shape;
    const int64_t pixels = s->x.output > 1   ? s->x.stride
                           : s->y.output > 1 ? s->y.stride * s->x.input
                                             : s->y.input * s->x.input;
    return vo_slice_lookahead(pixels * s->depth * vo_element_bytes(dtype),
                              pixels * job->input_pitch);
}

VO_INLINE void pool_pixels(visops_dtype dtype, bool is_mean, const pool_job *job, int64_t first,
                           int64_t end, vo_slice_writer *writer) {
    const pool_shape *s = &job->shape;
    int64_t x = first % s->x.output, y = first / s->x.output % s->y.output,
            image = first / s->x.output / s->y.output;
    const int64_t ahead = lookahead_of(dtype, job);
    for (int64_t pixel = first; pixel < end; pixel++) {
        const pool_span rows = pool_span_at(&s->y, y), columns = pool_span_at(&s->x, x);
        const int64_t start =
            ((image * s->y.input + rows.first) * s->x.input + columns.first) * job->input_pitch;
        int64_t channel = 0;
        for (; channel + BATCH_ELEMENTS <= s->depth; channel += BATCH_ELEMENTS) {
            pool_vectors(dtype, is_mean, VECTORS, job, start + channel, ahead, rows.count,
                         columns.count, vo_slices_cursor(writer));
            vo_slices_advance(writer, BATCH_ELEMENTS);
        }
        for (; channel < s->depth; channel += VO_LANES) {
            pool_vectors(dtype, is_mean, 1, job, start + channel, ahead, rows.count, columns.count,
                         vo_slices_cursor(writer));
            vo_slices_advance(writer, vo_min(s->depth - channel, VO_LANES));
        }
        if (++x == s->x.output)
            x = 0, y++;
        if (y == s->y.output)
            y = 0, image++;
    }
}

static void pool_task(const void *argument, int64_t task, int worker) {
    (void)worker;
    const pool_job job = *(const pool_job *)argument;
    const int64_t first = task * job.items_in_task,
                  end = vo_min(first + job.items_in_task, job.items);
    vo_slice_writer writer;
    vo_slices_open(&writer, &job.outlet, job.shape.depth, job.output_pitch);
    vo_slices_seek(&writer, first * job.output_pitch);
    POOL_WITH_CONSTANTS(&job, pool_pixels(DTYPE, IS_MEAN, &job, first, end, &writer));
    vo_slices_close(&writer);
}

static visops_status prepare(vo_kernel *kernel) {
    kernel->guarantee.error_bound = vo_pool_error_bound(kernel->problem);
    return VISOPS_OK;
}

static visops_status run(const vo_kernel *kernel, const vo_call *call) {
    return pool_run(kernel, call, 1, pool_task);
}

const vo_variant VO_SIMD_NAME(vo_pool_pixels) = {
    .name = "pixels",
    .revision = 1,
    .backend = VISOPS_BACKEND_CPU,
    .isa = VO_ISA,
    .takes_pitches = true,
    .knobs = {VO_STREAM_KNOB},
    .propose = pool_propose,
    .prepare = prepare,
    .run = run,
};
