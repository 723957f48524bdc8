// combine and gather, a batch of vectors at a time. A task takes some rows, or a stretch of a long
// one. Memory limits it, or in 16 bits the activation.
#include "kernels/cpu/activation.h"
#include "kernels/cpu/stream.h"
#include "kernels/ops/combine/combine.h"

enum { STRETCH = VO_TASK_BYTES / sizeof(float), BATCH_ELEMENTS = VO_BATCH * VO_LANES };

// Where each operand's part of a row starts. A negative source stands for zeros.
typedef struct starts {
    int64_t source, other, output;
} starts;

// Of up to `count` elements.
VO_INLINE void combine_batch(visops_dtype dtype, const combine_call *call, starts at,
                             int64_t column, int64_t count) {
    vo_vec x[VO_BATCH];
    VO_UNROLL for (int64_t i = 0; i < VO_BATCH; i++) {
        x[i] = at.source < 0
                   ? vo_splat(0)
                   : vo_vec_load_some(dtype, call->input.data, at.source + column + i * VO_LANES,
                                      count - i * VO_LANES);
    }
    vo_activate(call->act, x);
    VO_UNROLL for (int64_t i = 0; i < VO_BATCH; i++) {
        const int64_t first = column + i * VO_LANES, left = count - i * VO_LANES;
        if (call->other.data) {
            const vo_vec y = vo_vec_load_some(dtype, call->other.data, at.other + first, left);
            x[i] = call->multiplies ? x[i] * y : x[i] + y;
        }
        vo_vec_store_some(dtype, call->output.data, at.output + first, x[i], left);
    }
}

VO_INLINE void combine_stretch(visops_dtype dtype, const combine_call *call, int64_t row,
                               int64_t column, int64_t end) {
    const starts at = {combine_source(call, row),
                       call->other.data ? vo_row_start(&call->other, row) : 0,
                       row * call->output.pitch};
    for (; column + BATCH_ELEMENTS <= end; column += BATCH_ELEMENTS)
        combine_batch(dtype, call, at, column, BATCH_ELEMENTS);
    if (column < end)
        combine_batch(dtype, call, at, column, end - column);
}

static int64_t rows_in_task(const combine_call *call) {
    return vo_max(STRETCH / call->columns, 1);
}

static void combine_task(const void *argument, int64_t task, int worker) {
    (void)worker;
    const combine_call call = *(const combine_call *)argument;
    const int64_t stretches = vo_ceil_div(call.columns, STRETCH),
                  column = task % stretches * STRETCH;
    const int64_t first = task / stretches * rows_in_task(&call),
                  end = vo_min(first + rows_in_task(&call), call.rows);
    for (int64_t row = first; row < end; row++)
        VO_WITH_CONSTANT_DTYPE(call.dtype, combine_stretch(DTYPE, &call, row, column,
                                                           vo_min(column + STRETCH, call.columns)));
}

static visops_status prepare(vo_kernel *kernel) {
    kernel->guarantee.error_bound = vo_combine_error_bound(kernel->problem);
    return VISOPS_OK;
}

static visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const combine_call own = vo_combine_call(kernel, call);
    vo_parallel(kernel->device, kernel->device->threads,
                vo_ceil_div(own.rows, rows_in_task(&own)) * vo_ceil_div(own.columns, STRETCH),
                combine_task, &own);
    return VISOPS_OK;
}

const vo_variant VO_SIMD_NAME(vo_combine_rows) = {
    .name = "rows",
    .revision = 1,
    .backend = VISOPS_BACKEND_CPU,
    .isa = VO_ISA,
    .takes_pitches = true,
    .prepare = prepare,
    .run = run,
};
