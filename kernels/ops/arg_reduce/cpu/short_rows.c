// Arg-reduce along rows so short that horizontal reductions would take most of the time. A row for
// each lane is widened to floats and transposed, and then searched like columns. The shuffles limit
// it.
#include "kernels/ops/arg_reduce/cpu/search.h"

#include <inttypes.h>

enum { LONGEST_ROW = 48 };

typedef struct short_job {
    visops_arg_reduce_desc desc;
    vo_source input;
    void *output;
    int64_t task_rows;
} short_job;

VO_INLINE vo_ints search(visops_dtype dtype, const key_maker *maker, vo_source input, int64_t first,
                         int rows, int length) {
    const int64_t ahead = VO_LOOKAHEAD / vo_element_bytes(dtype);
    running_max l = empty_max(false);
    for (int at = 0; at < length; at += VO_LANES) {
        vo_vec x[VO_LANES];
        vo_prefetch_rows(dtype, input, first + at + ahead, length, VO_LANES);
        vo_read_rows(dtype, input, first + at, length, rows, x, VO_LANES);
        vo_transpose(x);
        VO_UNROLL for (int i = 0; i < VO_LANES; i++) {
            if (at + i == length)
                break;
            update_max(false, &l, keys_of(false, maker, (vo_ints)x[i]),
                       vo_ints_splat(false, at + i));
        }
    }
    return l.position;
}

VO_INLINE void search_rows(visops_dtype dtype, const short_job *job, int64_t row, int64_t end) {
    const key_maker maker = key_maker_of(VISOPS_F32, job->desc.mode);
    const int length = (int)job->desc.reduced;
    for (; row + VO_LANES <= end; row += VO_LANES) {
        const vo_ints found = search(dtype, &maker, job->input, row * length, VO_LANES, length);
        store_positions(false, job->desc.index, job->output, row, &found, VO_LANES);
    }
    for (; row < end; row++) {
        const vo_ints found = search(dtype, &maker, job->input, row * length, 1, length);
        arg_store(job->desc.index, job->output, row, found[0]);
    }
}

static void short_task(const void *argument, int64_t task, int worker) {
    (void)worker;
    const short_job *job = argument;
    const int64_t first = task * job->task_rows,
                  end = vo_min(first + job->task_rows, job->desc.outer);
    VO_WITH_CONSTANT_DTYPE(job->desc.dtype, search_rows(DTYPE, job, first, end));
}

static visops_status prepare(vo_kernel *kernel) {
    const visops_arg_reduce_desc *desc = arg_desc_of(kernel->problem);
    if (desc->inner != 1)
        return vo_decline("it needs inner=1");
    if (desc->reduced > LONGEST_ROW)
        return vo_decline("it takes rows of up to %d, not %" PRId64, LONGEST_ROW, desc->reduced);
    return VISOPS_OK;
}

static visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const visops_arg_reduce_desc *desc = call->desc;
    const short_job job = {
        *desc, vo_source_of(desc->dtype, call->data[ARG_INPUT], desc->outer * desc->reduced),
        call->data[ARG_OUTPUT],
        vo_round_up(vo_items_per_task(desc->reduced * (int64_t)sizeof(float)), VO_LANES)};
    vo_parallel(kernel->device, kernel->device->threads, vo_ceil_div(desc->outer, job.task_rows),
                short_task, &job);
    return VISOPS_OK;
}

const vo_variant VO_SIMD_NAME(vo_arg_reduce_short_rows) = {
    .name = "short_rows",
    .revision = 1,
    .backend = VISOPS_BACKEND_CPU,
    .isa = VO_ISA,
    .prepare = prepare,
    .run = run,
};
