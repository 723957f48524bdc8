// Arg-reduce along contiguous rows. Four searches run side by side: four rows, or the quarters of a
// long one. Each lane keeps its own running maximum, and one horizontal reduction ends the row.
// Memory limits long rows, and that reduction limits short ones.
#include "kernels/ops/arg_reduce/cpu/search.h"

typedef struct rows_job {
    search_job search;
    int64_t task_rows;
} rows_job;

VO_INLINE candidate winner_of(bool narrow, running_max l) {
    const int32_t key = vo_ints_largest(narrow, l.key);
    const vo_ints loses = vo_ints_greater(narrow, vo_ints_splat(narrow, key), l.key);
    // Counted down from the top, the lowest position is the largest, and a loser's is negative.
    const vo_ints from_top = vo_ints_subtract(narrow, vo_ints_splat(narrow, SEGMENT), l.position);
    const vo_ints ranks = vo_ints_subtract(narrow, from_top, vo_ints_numbers(narrow)) | loses;
    return (candidate){SEGMENT - vo_ints_largest(narrow, ranks), key};
}

// Searches `length` elements, at most SEGMENT, from each of the starts.
VO_INLINE void search(bool narrow, const key_maker *maker, vo_source input,
                      const int64_t starts[STREAMS], int64_t length, int64_t ahead,
                      candidate winners[STREAMS]) {
    const int lanes = vo_ints_count(narrow);
    const int64_t last = (length - 1) & -lanes;
    running_max l[STREAMS];
    VO_UNROLL for (int i = 0; i < STREAMS; i++) {
        l[i] = empty_max(narrow);
    }
    for (int64_t at = 0; at < last; at += lanes) {
        VO_UNROLL for (int i = 0; i < STREAMS; i++) {
            update_max(narrow, &l[i], read_keys(narrow, maker, input, starts[i] + at, ahead),
                       vo_ints_splat(narrow, (int32_t)at));
        }
    }
    // Lanes beyond the end get the lowest key, and so lose even a tie.
    const vo_ints inside = vo_ints_greater(narrow, vo_ints_splat(narrow, (int32_t)(length - last)),
                                           vo_ints_numbers(narrow));
    const vo_ints ceiling = inside ^ empty_max(narrow).key;
    VO_UNROLL for (int i = 0; i < STREAMS; i++) {
        const vo_ints keys = read_keys(narrow, maker, input, starts[i] + last, ahead);
        update_max(narrow, &l[i], vo_ints_min(narrow, keys, ceiling),
                   vo_ints_splat(narrow, (int32_t)last));
        winners[i] = winner_of(narrow, l[i]);
    }
}

// Each stream takes a quarter of the rows. Where they do not divide evenly, the last one repeats.
VO_INLINE void search_short_rows(bool narrow, const search_job *job, int64_t first, int64_t end) {
    const key_maker maker = job->maker;
    const int64_t quarter = vo_ceil_div(end - first, STREAMS), length = job->desc.reduced;
    for (int64_t step = 0; step < quarter; step++) {
        int64_t rows[STREAMS], starts[STREAMS];
        candidate winners[STREAMS];
        VO_UNROLL for (int i = 0; i < STREAMS; i++) {
            rows[i] = vo_min(first + i * quarter + step, end - 1);
            starts[i] = rows[i] * length;
        }
        search(narrow, &maker, job->input, starts, length, VO_LOOKAHEAD / 2, winners);
        VO_UNROLL for (int i = 0; i < STREAMS; i++) {
            arg_store(job->desc.index, job->output, rows[i], winners[i].index);
        }
    }
}

// Where the quarters do not divide evenly, the last ones overlap.
VO_INLINE void search_long_row(bool narrow, const search_job *job, int64_t row, int64_t chunk) {
    const key_maker maker = job->maker;
    const int64_t first = chunk * job->chunk_length, base = row * job->desc.reduced;
    const int64_t length = vo_min(job->chunk_length, job->desc.reduced - first);
    const int64_t quarter = vo_ceil_div(length, STREAMS);
    candidate winner = NO_CANDIDATE;
    for (int64_t done = 0; done < quarter; done += SEGMENT) {
        int64_t starts[STREAMS];
        candidate winners[STREAMS];
        for (int i = 0; i < STREAMS; i++)
            starts[i] = base + first + vo_min(i * quarter, length - quarter) + done;
        search(narrow, &maker, job->input, starts, vo_min(SEGMENT, quarter - done),
               VO_LOOKAHEAD / 2, winners);
        for (int i = 0; i < STREAMS; i++)
            winner =
                better(winner, (candidate){starts[i] - base + winners[i].index, winners[i].key});
    }
    store_winner(job, row, chunk, winner);
}

VO_INLINE void search_rows(bool narrow, const search_job *job, int64_t first, int64_t end,
                           int64_t chunk) {
    if (job->desc.reduced <= SEGMENT)
        search_short_rows(narrow, job, first, end);
    else
        for (int64_t row = first; row < end; row++)
            search_long_row(narrow, job, row, chunk);
}

static void rows_task(const void *argument, int64_t task, int worker) {
    (void)worker;
    const rows_job *job = argument;
    const search_job *search = &job->search;
    const int64_t first = task / search->chunks * job->task_rows, chunk = task % search->chunks;
    const int64_t end = vo_min(first + job->task_rows, search->desc.outer);
    if (search->desc.dtype == VISOPS_F32)
        search_rows(false, search, first, end, chunk);
    else
        search_rows(true, search, first, end, chunk);
}

static visops_status prepare(vo_kernel *kernel) {
    if (arg_desc_of(kernel->problem)->inner != 1)
        return vo_decline("it needs inner=1");
    reserve_partials(kernel, 1);
    return VISOPS_OK;
}

static visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const visops_arg_reduce_desc *desc = call->desc;
    const int64_t rows = vo_items_per_task(desc->reduced * vo_element_bytes(desc->dtype));
    const int64_t task_rows = desc->reduced <= SEGMENT ? STREAMS * rows : rows;
    const int64_t tasks = vo_ceil_div(desc->outer, task_rows);
    const rows_job job = {search_job_of(kernel, call, tasks, 1), task_rows};
    vo_parallel(kernel->device, kernel->device->threads, tasks * job.search.chunks, rows_task,
                &job);
    merge_partials(&job.search);
    return VISOPS_OK;
}

const vo_variant VO_SIMD_NAME(vo_arg_reduce_rows) = {
    .name = "rows",
    .revision = 1,
    .backend = VISOPS_BACKEND_CPU,
    .isa = VO_ISA,
    .prepare = prepare,
    .run = run,
};
