// The norms of rows with an addend or a clip, and rms_norm. A row is summed into a buffer, which
// stays in the cache while it is measured and written. Memory limits f32, and an activation limits
// 16-bit types.
#include "kernels/cpu/activation.h"
#include "kernels/cpu/arena.h"
#include "kernels/cpu/clip.h"
#include "kernels/cpu/reduce.h"
#include "kernels/cpu/weights.h"
#include "kernels/ops/norm/cpu/moments.h"
#include "kernels/ops/norm/norm.h"

enum { CHAINS = 4, STEP = CHAINS * VO_LANES, RUN = 64 * STEP }; // a run's sums are kept in f32
enum { BATCH_ELEMENTS = VO_BATCH * VO_LANES };

typedef struct fused_job {
    row_norm_call call;
    void *workspace;
} fused_job;

// A worker's memory.
typedef struct scratch {
    float *buffer;
    limits *clip;      // NULL without one
    int64_t clip_step; // from one vector's bounds to the next's: 0 if all columns have the same
} scratch;

static scratch carve(vo_arena *arena, int64_t width, bool clips) {
    float *buffer = VO_CARVE(arena, float, vo_round_up(width, 64));
    return (scratch){buffer,
                     clips ? VO_CARVE(arena, limits, vo_round_up(width, 64) / VO_LANES) : NULL, 0};
}

static int64_t scratch_bytes(int64_t width, bool clips) {
    vo_arena arena = {0};
    carve(&arena, width, clips);
    return arena.used;
}

// Where a row starts in each operand.
typedef struct row_starts {
    int64_t input, addend, output, sum;
} row_starts;

VO_INLINE vo_vec take(visops_dtype dtype, const row_norm_call *call, row_starts at, bool adds,
                      int64_t column, int64_t count) {
    vo_prefetch(call->input.data, (at.input + column) * vo_element_bytes(dtype) + VO_LOOKAHEAD);
    vo_vec x = vo_vec_load_some(dtype, call->input.data, at.input + column, count);
    if (!adds)
        return x;
    x += vo_vec_load_some(dtype, call->addend.data, at.addend + column, count);
    if (!call->sum.data)
        return x;
    vo_vec_store_some(dtype, call->sum.data, at.sum + column, x, count);
    return dtype == VISOPS_F32 ? x
                               : vo_vec_load_some(dtype, call->sum.data, at.sum + column, count);
}

// Gives the row's mean, roughly: it only keeps the distances small.
VO_INLINE float fill_buffer(visops_dtype dtype, const row_norm_call *call, row_starts at, bool adds,
                            float *buffer) {
    vo_vec sums[CHAINS] = {{0}};
    int64_t column = 0;
    for (; column + STEP <= call->width; column += STEP) {
        VO_UNROLL for (int64_t i = 0; i < CHAINS; i++) {
            const vo_vec x = take(dtype, call, at, adds, column + i * VO_LANES, VO_LANES);
            vo_vec_store(VISOPS_F32, buffer, column + i * VO_LANES, x);
            sums[i] += x;
        }
    }
    for (; column < call->width; column += VO_LANES) {
        const vo_vec x = take(dtype, call, at, adds, column, call->width - column);
        vo_vec_store(VISOPS_F32, buffer, column, x);
        sums[0] += x;
    }
    return vo_sum_of_lanes(sums[0] + sums[1] + sums[2] + sums[3]) / (float)call->width;
}

// Replaces a sandwich's input in the buffer by its sum as stored, and gives that mean likewise.
VO_INLINE float add_branch(visops_dtype dtype, const row_norm_call *call, row_starts at,
                           float *buffer, lane_scaling s) {
    vo_vec sums = {0};
    for (int64_t column = 0, count = call->width; count > 0;
         column += VO_LANES, count -= VO_LANES) {
        const vo_vec sum =
            vo_fma(normalise(vo_vec_load(VISOPS_F32, buffer, column), s),
                   vo_weights_or(dtype, call->branch_gamma, call->weight_dtype, column, count, 1),
                   vo_vec_load_some(dtype, call->addend.data, at.addend + column, count));
        vo_vec_store_some(dtype, call->sum.data, at.sum + column, sum, count);
        const vo_vec stored = vo_vec_load_some(dtype, call->sum.data, at.sum + column, count);
        vo_vec_store(VISOPS_F32, buffer, column, stored);
        sums += stored;
    }
    return vo_sum_of_lanes(sums) / (float)call->width;
}

VO_INLINE totals measure_about(const float *buffer, int64_t width, float centre) {
    totals t = {(double)width, centre, 0, 0};
    for (int64_t first = 0; first < width; first += RUN) {
        vo_vec sums[CHAINS] = {{0}}, squares[CHAINS] = {{0}};
        for (int64_t column = first; column < vo_min(first + RUN, width); column += STEP) {
            VO_UNROLL for (int64_t i = 0; i < CHAINS; i++) {
                const vo_vec distance =
                    vo_vec_load(VISOPS_F32, buffer, column + i * VO_LANES) - centre;
                sums[i] += distance;
                squares[i] = vo_fma(distance, distance, squares[i]);
            }
        }
        t.sum += vo_sum_of_lanes(sums[0] + sums[1] + sums[2] + sums[3]);
        t.squares += vo_sum_of_lanes(squares[0] + squares[1] + squares[2] + squares[3]);
    }
    return t;
}

static totals measure_in_f64(const float *buffer, int64_t width, bool centres) {
    totals t = {centres ? 0 : (double)width, 0, 0, 0};
    for (int64_t i = 0; i < width; i++) {
        const double x = buffer[i];
        if (centres)
            totals_add(&t, x);
        else
            t.squares += x * x + (x - x); // an infinity makes NaN
    }
    return t;
}

// A centre that is further from the mean than the deviation would let the variance cancel.
VO_INLINE scaling measure(const row_norm_call *call, float *buffer, float mean) {
    const float centre = call->centres ? mean : 0;
    for (int64_t i = call->width; i % STEP; i++)
        buffer[i] = centre;
    totals t = measure_about(buffer, call->width, centre);
    t.sum = call->centres ? t.sum : 0;
    if (!(t.squares >= vo_least_squares(call->eps) && t.squares <= VO_MOST_SQUARES &&
          2 * t.sum * t.sum <= t.squares * t.count))
        t = measure_in_f64(buffer, call->width, call->centres);
    return totals_finish(t, call->eps);
}

VO_INLINE void write_batch(visops_dtype dtype, const row_norm_call *call, row_starts at,
                           scratch own, lane_scaling s, int64_t column, int64_t count) {
    vo_vec y[VO_BATCH];
    VO_UNROLL for (int64_t i = 0; i < VO_BATCH; i++) {
        const int64_t first = column + i * VO_LANES, left = count - i * VO_LANES;
        y[i] = left <= 0
                   ? vo_splat(0)
                   : vo_fma(normalise(vo_vec_load(VISOPS_F32, own.buffer, first), s),
                            vo_weights_or(dtype, call->gamma, call->weight_dtype, first, left, 1),
                            vo_weights_or(dtype, call->beta, call->weight_dtype, first, left, 0));
    }
    vo_activate(call->act, y);
    VO_UNROLL for (int64_t i = 0; i < VO_BATCH; i++) {
        const int64_t first = column + i * VO_LANES, left = count - i * VO_LANES;
        if (call->add == VISOPS_ADD_AFTER)
            y[i] += vo_vec_load_some(dtype, call->addend.data, at.addend + first, left);
        if (own.clip && left > 0)
            y[i] = clip_to(own.clip[first / VO_LANES * own.clip_step], y[i]);
        vo_vec_store_some(dtype, call->output.data, at.output + first, y[i], left);
    }
}

VO_INLINE void normalise_row(visops_dtype dtype, const row_norm_call *call, int64_t row,
                             scratch own, bool is_sandwich) {
    const row_starts at = {row * call->input.pitch,
                           call->add ? vo_row_start(&call->addend, row) : 0,
                           row * call->output.pitch, row * call->sum.pitch};
    const bool adds = call->add == VISOPS_ADD_BEFORE && !is_sandwich;
    lane_scaling s =
        spread(measure(call, own.buffer, fill_buffer(dtype, call, at, adds, own.buffer)));
    if (is_sandwich)
        s = spread(measure(call, own.buffer, add_branch(dtype, call, at, own.buffer, s)));
    int64_t column = 0;
    for (; column + BATCH_ELEMENTS <= call->width; column += BATCH_ELEMENTS)
        write_batch(dtype, call, at, own, s, column, BATCH_ELEMENTS);
    if (column < call->width)
        write_batch(dtype, call, at, own, s, column, call->width - column);
}

static int64_t rows_in_task(int64_t width) {
    return vo_items_per_task(width * (int64_t)sizeof(float));
}

// `is_extended` is a constant, which keeps the sandwich and the clip out of the other loops.
VO_INLINE void normalise_rows(const fused_job *job, int64_t task, int worker, bool is_extended) {
    const row_norm_call call = job->call;
    const bool clips = is_extended && call.clip.low.data;
    vo_arena arena = vo_worker_arena(job->workspace, worker, scratch_bytes(call.width, clips));
    scratch own = carve(&arena, call.width, clips);
    if (clips) {
        own.clip_step = call.clip.low.by_column || call.clip.high.by_column;
        const int64_t columns = own.clip_step ? call.width : VO_LANES;
        load_limits(call.dtype, call.clip, 0, columns, own.clip, vo_ceil_div(columns, VO_LANES));
    }
    const int64_t first = task * rows_in_task(call.width),
                  end = vo_min(first + rows_in_task(call.width), call.rows);
    for (int64_t row = first; row < end; row++)
        VO_WITH_CONSTANT_DTYPE(
            call.dtype, normalise_row(DTYPE, &call, row, own, is_extended && call.is_sandwich));
}

static void plain_task(const void *job, int64_t task, int worker) {
    normalise_rows(job, task, worker, false);
}

static void extended_task(const void *job, int64_t task, int worker) {
    normalise_rows(job, task, worker, true);
}

static int worker_count(const vo_kernel *kernel, int64_t rows, int64_t width) {
    return (int)vo_min(kernel->device->threads, vo_ceil_div(rows, rows_in_task(width)));
}

static visops_status prepare(vo_kernel *kernel) {
    const norm_shape shape = vo_norm_shape(kernel->problem, NULL);
    vo_norm_ask_for_weights(kernel);
    kernel->workspace_bytes = worker_count(kernel, shape.images, shape.width) *
                              scratch_bytes(shape.width, row_norm_desc_of(kernel->problem)->clip);
    kernel->guarantee.error_bound =
        vo_norm_error_bound(kernel->problem, vo_min(shape.width, RUN) / STEP + 10);
    return VISOPS_OK;
}

static visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const fused_job job = {vo_row_norm_call(kernel, call), call->workspace};
    vo_parallel(kernel->device, worker_count(kernel, job.call.rows, job.call.width),
                vo_ceil_div(job.call.rows, rows_in_task(job.call.width)),
                row_norm_is_extended(kernel->problem) ? extended_task : plain_task, &job);
    return VISOPS_OK;
}

const vo_variant VO_SIMD_NAME(vo_norm_fused_rows) = {
    .name = "fused_rows",
    .revision = 1,
    .backend = VISOPS_BACKEND_CPU,
    .isa = VO_ISA,
    .takes_pitches = true,
    .prepare = prepare,
    .run = run,
};
