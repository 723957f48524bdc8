// For images of one channel. It pools a window's rows into a padded line in L1, then pools that
// line at every position of a vector, and keeps the lanes at which a window starts. A task takes
// some of the output's rows. The second pass limits it.
#include "kernels/ops/pool/cpu/pooling.h"

enum { LINE = 2048 }; // the most columns at once, padding included

// Column `left` of the image, which may be padding, goes to the start of the line.
VO_INLINE void pool_down(visops_dtype dtype, bool is_mean, const pool_job *job, int64_t top_row,
                         int rows, int64_t left, int64_t length, float *line) {
    const int64_t width = job->shape.x.input;
    const int64_t first = vo_max(-left, 0), end = vo_min(length, width - left);
    for (int64_t i = 0; i < first; i += VO_LANES)
        vo_vec_store(VISOPS_F32, line, i, pool_neutral(is_mean));
    for (int64_t i = first; i < end; i += VO_LANES) {
        vo_vec pooled = pool_neutral(is_mean);
        for (int y = 0; y < rows; y++)
            pooled = pool_take(
                is_mean, &job->shape, pooled,
                vo_read_ahead(dtype, job->source, (top_row + y) * width + left + i, VO_LOOKAHEAD));
        vo_vec_store(VISOPS_F32, line, i, pooled);
    }
    for (int64_t i = end; i < length; i += VO_LANES)
        vo_vec_store(VISOPS_F32, line, i, pool_neutral(is_mean));
}

VO_INLINE void pool_across(bool is_mean, const pool_shape *s, const float *line, int64_t outputs,
                           vo_writer *writer) {
    const int step = (int)vo_min(s->x.stride, VO_LANES), in_vector = (VO_LANES + step - 1) / step;
    const vo_vec_i32 starts = vo_lane_numbers() * step & (VO_LANES - 1);
    for (int64_t x = 0; x < outputs; x += in_vector) {
        vo_vec pooled = vo_vec_load(VISOPS_F32, line, x * s->x.stride);
        for (int tap = 1; tap < s->x.kernel; tap++)
            pooled =
                pool_join(is_mean, pooled, vo_vec_load(VISOPS_F32, line, x * s->x.stride + tap));
        vo_vec_store(VISOPS_F32, vo_writer_cursor(writer), 0,
                     pool_finish(is_mean, s, vo_permute(pooled, starts)));
        vo_writer_advance_floats(writer, vo_min(outputs - x, in_vector));
    }
}

VO_INLINE void pool_rows(visops_dtype dtype, bool is_mean, const pool_job *job, int64_t first,
                         int64_t end, vo_writer *writer) {
    const pool_shape *s = &job->shape;
    const int64_t in_line = (LINE - s->x.kernel) / s->x.stride + 1;
    float line[LINE + VO_LANES] = {0};
    int64_t y = first % s->y.output, image = first / s->y.output;
    for (int64_t row = first; row < end; row++) {
        const pool_span rows = pool_span_at(&s->y, y);
        for (int64_t x = 0; x < s->x.output; x += in_line) {
            const int64_t outputs = vo_min(s->x.output - x, in_line);
            pool_down(dtype, is_mean, job, image * s->y.input + rows.first, rows.count,
                      x * s->x.stride - s->x.padding, (outputs - 1) * s->x.stride + s->x.kernel,
                      line);
            pool_across(is_mean, s, line, outputs, writer);
        }
        if (++y == s->y.output)
            y = 0, image++;
    }
}

static void pool_task(const void *argument, int64_t task, int worker) {
    (void)worker;
    const pool_job job = *(const pool_job *)argument;
    const int64_t first = task * job.items_in_task,
                  end = vo_min(first + job.items_in_task, job.items);
    vo_writer writer;
    vo_writer_open(&writer, &job.outlet, first * job.shape.x.output);
    POOL_WITH_CONSTANTS(&job, pool_rows(DTYPE, IS_MEAN, &job, first, end, &writer));
    vo_writer_close(&writer);
}

static visops_status prepare(vo_kernel *kernel) {
    const pool_shape shape = vo_pool_shape(&kernel->problem->desc);
    if (shape.depth != 1)
        return vo_decline("it needs NCHW, or one channel");
    if (shape.x.kernel > LINE)
        return vo_decline("it takes windows of up to %d columns", LINE);
    kernel->guarantee.error_bound = vo_pool_error_bound(kernel->problem);
    return VISOPS_OK;
}

static visops_status run(const vo_kernel *kernel, const vo_call *call) {
    return pool_run(kernel, call, call->tensors[POOL_OUTPUT].shape[3], pool_task);
}

const vo_variant VO_SIMD_NAME(vo_pool_lines) = {
    .name = "lines",
    .revision = 1,
    .backend = VISOPS_BACKEND_CPU,
    .isa = VO_ISA,
    .knobs = {VO_STREAM_KNOB},
    .propose = pool_propose,
    .prepare = prepare,
    .run = run,
};
