// Arg-reduce along a strided axis, with an output in each lane. A task walks a tile of columns down
// the axis, four rows at a time, with the running maxima in L1. Rows too short to fill the vectors
// are taken several at once, as one longer row. Memory limits it.
#include "kernels/ops/arg_reduce/cpu/search.h"

enum {
    TILE_BYTES = 4096,
    MAX_WINNERS = TILE_BYTES / 4, // on the stack; a tile in 16 bits has twice as many columns
    FOLDED_ROWS = 64              // folding leaves at least these, to hide merging the folds
};

typedef struct columns_job {
    search_job search;
    int64_t tile, tiles; // in a slice
    int64_t task_tiles;
} columns_job;

// The running maximum of each column, kept apart so that they can be read as plain arrays.
typedef struct tile_max {
    vo_ints keys[TILE_BYTES / VO_VECTOR_BYTES], positions[TILE_BYTES / VO_VECTOR_BYTES];
} tile_max;

// Searches at most SEGMENT rows. Where they do not divide by four, the last one repeats.
VO_INLINE void search(bool narrow, const search_job *job, int64_t first, int64_t rows,
                      int64_t columns, int64_t stride, tile_max *tile) {
    const key_maker maker = job->maker;
    const vo_source input = job->input;
    const int lanes = vo_ints_count(narrow);
    const int64_t bytes = narrow ? 2 : 4;
    const vo_lookahead lookahead = vo_lookahead_of(bytes, columns, STREAMS * stride);
    for (int64_t row = 0; row < rows; row += STREAMS) {
        for (int64_t column = 0, v = 0; column < columns; column += lanes, v++) {
            const int64_t ahead = vo_ahead_of(lookahead, column) * bytes;
            running_max l =
                row ? (running_max){tile->keys[v], tile->positions[v]} : empty_max(narrow);
            VO_UNROLL for (int i = 0; i < STREAMS; i++) {
                const int64_t index = first + vo_min(row + i, rows - 1) * stride + column;
                update_max(narrow, &l, read_keys(narrow, &maker, input, index, ahead),
                           vo_ints_splat(narrow, (int32_t)row + i));
            }
            tile->keys[v] = l.key, tile->positions[v] = l.position;
        }
    }
}

// How many of these rows to take as one.
static int64_t fold_of(const search_job *job, int64_t rows) {
    const int64_t row_bytes = job->desc.inner * vo_element_bytes(job->desc.dtype);
    return row_bytes > TILE_BYTES / 2 || rows < 2 * (int64_t)FOLDED_ROWS
               ? 1
               : vo_min(TILE_BYTES / row_bytes, rows / FOLDED_ROWS);
}

// For an axis that one search covers, whose positions are the result.
VO_INLINE void search_at_once(bool narrow, const search_job *job, int64_t first, int64_t output,
                              int64_t columns) {
    tile_max tile;
    // The output's lines arrive during the search.
    const int64_t bytes = vo_dtypes[job->desc.index].size;
    for (int64_t at = 0; at < columns * bytes; at += VO_CACHE_LINE)
        vo_prefetch(job->output, output * bytes + at);
    search(narrow, job, first, job->desc.reduced, columns, job->desc.inner, &tile);
    store_positions(narrow, job->desc.index, job->output, output, tile.positions, columns);
}

VO_INLINE void search_in_steps(bool narrow, const search_job *job, int64_t first, int64_t output,
                               int64_t columns, int64_t chunk) {
    const int64_t inner = job->desc.inner;
    const int64_t end = vo_min((chunk + 1) * job->chunk_length, job->desc.reduced);
    tile_max tile;
    candidate winners[MAX_WINNERS];
    for (int64_t column = 0; column < columns; column++)
        winners[column] = NO_CANDIDATE;
    for (int64_t row = chunk * job->chunk_length; row < end;) {
        const int64_t fold = fold_of(job, end - row), rows = vo_min((end - row) / fold, SEGMENT);
        search(narrow, job, first + row * inner, rows, fold * columns, fold * inner, &tile);
        for (int64_t i = 0, lane = 0; i < fold; i++) {
            for (int64_t column = 0; column < columns; column++, lane++) {
                const candidate found = {row + i + fold * vo_ints_at(narrow, tile.positions, lane),
                                         vo_ints_at(narrow, tile.keys, lane)};
                winners[column] = better(winners[column], found);
            }
        }
        row += rows * fold;
    }
    for (int64_t column = 0; column < columns; column++)
        store_winner(job, output + column, chunk, winners[column]);
}

VO_INLINE void search_tiles(bool narrow, const columns_job *job, int64_t task) {
    const search_job *s = &job->search;
    const int64_t reduced = s->desc.reduced, inner = s->desc.inner, chunk = task % s->chunks;
    const int64_t first_tile = task / s->chunks * job->task_tiles;
    const bool at_once = s->chunks == 1 && reduced <= SEGMENT && fold_of(s, reduced) == 1;
    int64_t slice = first_tile / job->tiles, column = first_tile % job->tiles * job->tile;
    for (int64_t i = 0; i < job->task_tiles && slice < s->desc.outer; i++) {
        const int64_t first = slice * reduced * inner + column, output = slice * inner + column;
        const int64_t columns = vo_min(job->tile, inner - column);
        if (at_once)
            search_at_once(narrow, s, first, output, columns);
        else
            for (int64_t done = 0; done < columns; done += MAX_WINNERS)
                search_in_steps(narrow, s, first + done, output + done,
                                vo_min(columns - done, MAX_WINNERS), chunk);
        if ((column += columns) == inner)
            slice++, column = 0;
    }
}

static void columns_task(const void *argument, int64_t task, int worker) {
    (void)worker;
    const columns_job *job = argument;
    if (job->search.desc.dtype == VISOPS_F32)
        search_tiles(false, job, task);
    else
        search_tiles(true, job, task);
}

static int64_t tile_of(const visops_arg_reduce_desc *desc) {
    return vo_min(desc->inner, TILE_BYTES / vo_element_bytes(desc->dtype));
}

static visops_status prepare(vo_kernel *kernel) {
    const visops_arg_reduce_desc *desc = arg_desc_of(kernel->problem);
    if (desc->inner == 1)
        return vo_decline("it needs a strided axis, and inner is 1");
    reserve_partials(kernel, tile_of(desc));
    return VISOPS_OK;
}

static visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const visops_arg_reduce_desc *desc = call->desc;
    columns_job job = {.tile = tile_of(desc)};
    job.tiles = vo_ceil_div(desc->inner, job.tile);
    job.task_tiles = vo_items_per_task(desc->reduced * job.tile * vo_element_bytes(desc->dtype));
    const int64_t tasks = vo_ceil_div(desc->outer * job.tiles, job.task_tiles);
    job.search = search_job_of(kernel, call, tasks, job.tile);
    vo_parallel(kernel->device, kernel->device->threads, tasks * job.search.chunks, columns_task,
                &job);
    merge_partials(&job.search);
    return VISOPS_OK;
}

const vo_variant VO_SIMD_NAME(vo_arg_reduce_columns) = {
    .name = "columns",
    .revision = 1,
    .backend = VISOPS_BACKEND_CPU,
    .isa = VO_ISA,
    .prepare = prepare,
    .run = run,
};
