// rope, a head at a time, which stays in L1 between its norm and its turn. Memory limits it.
#include "kernels/cpu/reduce.h"
#include "kernels/cpu/stream.h"
#include "kernels/cpu/weights.h"
#include "kernels/ops/rope/rope.h"
#include "kernels/variance.h"

// Where one head lies in each operand.
typedef struct head {
    int64_t input, output;
    const float *cos, *sin;
    const void *gamma;
    float gain;
} head;

typedef struct turned {
    vo_vec first, second;
} turned;

static double squares_in_f64(const rope_call *call, int64_t first) {
    double squares = 0;
    for (int64_t i = first; i < first + call->width; i++) {
        const double x = vo_scalar_load(call->dtype, call->input.data, i);
        squares += x * x + (x - x); // an infinity makes NaN
    }
    return squares;
}

VO_INLINE float gain_of(visops_dtype dtype, const rope_call *call, int64_t first) {
    vo_vec lanes = {0};
    for (int64_t i = 0; i < call->width; i += VO_LANES) {
        const vo_vec x = vo_vec_load_some(dtype, call->input.data, first + i, call->width - i);
        lanes = vo_fma(x, x, lanes);
    }
    const float squares = vo_sum_of_lanes(lanes);
    const bool fits = squares >= vo_least_squares(call->eps) && squares <= VO_MOST_SQUARES;
    return (float)vo_norm_gain((fits ? squares : squares_in_f64(call, first)) / (double)call->width,
                               call->eps);
}

VO_INLINE vo_vec read_normalised(visops_dtype dtype, const rope_call *call, const head *h,
                                 int64_t column, int64_t count) {
    const vo_vec x = vo_vec_load_some(dtype, call->input.data, h->input + column, count) * h->gain;
    return x * vo_weights_or(dtype, h->gamma, call->gamma_dtype, column, count, 1);
}

// Pair `pair` starts at `column`.
VO_INLINE turned turn(visops_dtype dtype, const rope_call *call, const head *h, int64_t column,
                      int64_t pair, int64_t count) {
    const vo_vec a = read_normalised(dtype, call, h, column, count),
                 b = read_normalised(dtype, call, h, column + call->span, count);
    const vo_vec cos = vo_vec_load_some(VISOPS_F32, h->cos, pair, count),
                 sin = vo_vec_load_some(VISOPS_F32, h->sin, pair, count);
    return (turned){vo_fma(a, cos, -(b * sin)), vo_fma(b, cos, a * sin)};
}

VO_INLINE void put(visops_dtype dtype, const rope_call *call, const head *h, int64_t column,
                   int64_t count, turned t) {
    vo_vec_store_some(dtype, call->output.data, h->output + column, t.first, count);
    vo_vec_store_some(dtype, call->output.data, h->output + column + call->span, t.second, count);
}

// A span's last vector overlaps the one before. It is read first, as the call may work in place.
VO_INLINE void turn_spans(visops_dtype dtype, const rope_call *call, const head *h) {
    const int64_t span = call->span, last = vo_max(span - VO_LANES, 0);
    for (int64_t pair = 0; 2 * pair < call->width; pair += span) {
        const turned end = turn(dtype, call, h, 2 * pair + last, pair + last, span);
        for (int64_t i = 0; i < last; i += VO_LANES)
            put(dtype, call, h, 2 * pair + i, VO_LANES,
                turn(dtype, call, h, 2 * pair + i, pair + i, VO_LANES));
        put(dtype, call, h, 2 * pair + last, span, end);
    }
}

// A vector of each table serves two of the head.
VO_INLINE void turn_neighbours(visops_dtype dtype, const rope_call *call, const head *h) {
    const vo_vec_i32 lanes = vo_lane_numbers();
    const vo_vec signs = vo_select((lanes & 1) != 0, vo_splat(1), vo_splat(-1));
    for (int64_t pair = 0; 2 * pair < call->width; pair += VO_LANES) {
        const vo_vec cos = vo_vec_load_some(VISOPS_F32, h->cos, pair, call->width / 2 - pair),
                     sin = vo_vec_load_some(VISOPS_F32, h->sin, pair, call->width / 2 - pair);
        VO_UNROLL for (int first = 0; first < 2 * VO_LANES; first += VO_LANES) {
            const int64_t column = 2 * pair + first, count = call->width - column;
            const vo_vec_i32 own = (lanes + first) >> 1;
            const vo_vec x = read_normalised(dtype, call, h, column, count);
            vo_vec_store_some(dtype, call->output.data, h->output + column,
                              vo_fma(x, vo_permute(cos, own),
                                     vo_permute(x, lanes ^ 1) * vo_permute(sin, own) * signs),
                              count);
        }
    }
}

VO_INLINE void leave_unturned(visops_dtype dtype, const rope_call *call, const head *h) {
    for (int64_t column = 0, count = call->width; count > 0; column += VO_LANES, count -= VO_LANES)
        vo_vec_store_some(dtype, call->output.data, h->output + column,
                          read_normalised(dtype, call, h, column, count), count);
}

VO_INLINE const void *gamma_of(const rope_call *call, int64_t part) {
    if (!call->gamma || part >= call->turned)
        return NULL;
    return (const char *)call->gamma + part * call->width * vo_element_bytes(call->gamma_dtype);
}

VO_INLINE void turn_row(visops_dtype dtype, const rope_call *call, int64_t row) {
    head h = {row * call->input.row,
              row * call->output.row,
              (const float *)call->cos.data + vo_row_start(&call->cos, row),
              (const float *)call->sin.data + vo_row_start(&call->sin, row),
              NULL,
              1};
    for (int64_t part = 0; part < call->parts; part++) {
        h.gamma = gamma_of(call, part);
        for (int64_t i = 0; i < call->part_heads;
             i++, h.input += call->input.head, h.output += call->output.head) {
            if (call->normalises)
                h.gain = gain_of(dtype, call, h.input);
            if (part >= call->turned)
                leave_unturned(dtype, call, &h);
            else if (call->span == 1)
                turn_neighbours(dtype, call, &h);
            else
                turn_spans(dtype, call, &h);
        }
    }
}

static int64_t rows_in_task(const rope_call *call) {
    return vo_items_per_task(call->heads * call->width * (int64_t)sizeof(float));
}

static void rope_task(const void *argument, int64_t task, int worker) {
    (void)worker;
    const rope_call call = *(const rope_call *)argument;
    const int64_t first = task * rows_in_task(&call),
                  end = vo_min(first + rows_in_task(&call), call.rows);
    for (int64_t row = first; row < end; row++)
        VO_WITH_CONSTANT_DTYPE(call.dtype, turn_row(DTYPE, &call, row));
}

static visops_status prepare(vo_kernel *kernel) {
    vo_rope_prepare(kernel, VO_LANES);
    return VISOPS_OK;
}

static visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const rope_call own = vo_rope_call(call);
    vo_parallel(kernel->device, kernel->device->threads, vo_ceil_div(own.rows, rows_in_task(&own)),
                rope_task, &own);
    return VISOPS_OK;
}

const vo_variant VO_SIMD_NAME(vo_rope_heads) = {
    .name = "heads",
    .revision = 1,
    .backend = VISOPS_BACKEND_CPU,
    .isa = VO_ISA,
    .prepare = prepare,
    .run = run,
};
