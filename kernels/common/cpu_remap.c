// The innermost axes that fit in 16 bytes make a cell, and the next axis makes a run of cells. One
// byte shuffle, from a table made for the call, puts as many cells as fit into the output's order.
// So 3-byte pixels cost what floats do. A task is a stretch of the output, and memory limits it.
#include "kernels/common/cpu_remap.h"

#include "arch/simd_bytes.h"

#include <stdlib.h>

enum { PIECE_WINDOWS = VO_PIECE_BYTES / VO_WINDOW, LONG_RUN = 4 * VO_LOOKAHEAD };

typedef struct remap_job {
    vo_source input;
    vo_outlet outlet;
    int64_t start; // of the first window in the input
    int64_t cells, cell_bytes, task_cells;
    int64_t window_cells;
    int64_t ahead; // from a window to what the copy will need soon
    vo_window picks;
    int rank;
    vo_remap_axis axes[VO_REMAP_MAX_RANK + 2]; // from the run's on; at least two
} remap_job;

// Where the item with this number in the output lies in the input.
static int64_t offset_of(const vo_remap_axis *axes, int rank, int64_t item, int64_t *position) {
    int64_t offset = 0;
    for (int axis = 0; axis < rank; axis++) {
        position[axis] = item % axes[axis].extent;
        item /= axes[axis].extent;
        offset += position[axis] * axes[axis].stride;
    }
    return offset;
}

// For windows that reach outside the input.
__attribute__((cold, noinline)) static void shuffle_at_edge(const remap_job *job, char *to,
                                                            int64_t from, int64_t bytes) {
    const int64_t window_bytes = job->window_cells * job->cell_bytes;
    for (; bytes > 0; bytes -= window_bytes, from += job->window_cells * job->axes[0].stride)
        for (int64_t i = 0; i < vo_min(window_bytes, bytes); i++)
            *to++ = job->input.data[from + job->picks[i]];
}

// Copies `rows` runs of `cells` cells, which together fit the stage.
VO_INLINE void shuffle_runs(const remap_job *job, char *to, int64_t from, int64_t cells,
                            int64_t rows) {
    const int64_t bytes = cells * job->cell_bytes, to_step = job->window_cells * job->cell_bytes;
    const int64_t from_step = job->window_cells * job->axes[0].stride, ahead = job->ahead;
    const int64_t row_step = job->axes[1].stride;
    const int64_t along = cells * job->axes[0].stride, across = (rows - 1) * row_step;
    const char *input = job->input.data;
    if (from + vo_min(along, 0) + vo_min(across, 0) < 0 ||
        from + vo_max(along, 0) + vo_max(across, 0) + VO_WINDOW > job->input.end - input) {
        for (int64_t row = 0; row < rows; row++)
            shuffle_at_edge(job, to + row * bytes, from + row * row_step, bytes);
        return;
    }
    const vo_window picks = job->picks;
    for (; rows; rows--, to += bytes, from += row_step) {
        for (int64_t done = 0, at = from; done < bytes; done += to_step, at += from_step) {
            vo_prefetch(input, at + ahead);
            vo_shuffle_window(to + done, input + at, picks);
        }
    }
}

static void remap_task(const void *argument, int64_t task, int worker) {
    (void)worker;
    const remap_job *job = argument;
    const vo_remap_axis *axes = job->axes;
    const int64_t first = task * job->task_cells, piece = PIECE_WINDOWS * job->window_cells;
    const int64_t piece_rows = piece / axes[0].extent;
    int64_t at[VO_COUNT(job->axes)] = {0};
    int64_t from = job->start + offset_of(axes, job->rank, first, at);
    vo_writer writer;
    vo_writer_open(&writer, &job->outlet, first * job->cell_bytes);

    for (int64_t left = vo_min(job->task_cells, job->cells - first); left;) {
        // Several short runs, or a piece of a long one.
        const int64_t cells = vo_min(vo_min(axes[0].extent - at[0], piece), left);
        int64_t rows = 1;
        int axis = cells == axes[0].extent;
        if (axis && piece_rows * cells <= left)
            rows = vo_min(piece_rows, axes[1].extent - at[1]);
        shuffle_runs(job, vo_writer_cursor(&writer), from, cells, rows);
        vo_writer_advance(&writer, rows * cells * job->cell_bytes);
        left -= rows * cells;

        for (int64_t steps = axis ? rows : cells; axis < job->rank; axis++, steps = 1) {
            from += steps * axes[axis].stride;
            if ((at[axis] += steps) < axes[axis].extent)
                break;
            from -= axes[axis].extent * axes[axis].stride;
            at[axis] = 0;
        }
    }
    vo_writer_close(&writer);
}

// Fills in the table from the output's first window, and moves the start to its lowest byte.
static void tabulate(const vo_remap *remap, remap_job *job) {
    const int64_t bytes = vo_min(job->window_cells * job->cell_bytes, VO_WINDOW);
    int64_t offsets[VO_WINDOW], position[VO_REMAP_MAX_RANK], lowest = 0;
    for (int64_t i = 0; i < bytes; i++) {
        offsets[i] = offset_of(remap->axes, remap->rank, i, position);
        lowest = vo_min(lowest, offsets[i]);
    }
    for (int64_t i = 0; i < bytes; i++)
        job->picks[i] = (uint8_t)(offsets[i] - lowest);
    job->start = remap->start + lowest;
}

// Follows the first axis that leads to new memory, unless the next one comes round soon.
static int64_t lookahead(const remap_job *job) {
    int64_t ahead = 0;
    for (const vo_remap_axis *axis = job->axes; axis < job->axes + job->rank; axis++) {
        if (!axis->stride)
            continue;
        ahead = vo_ceil_div(VO_LOOKAHEAD, llabs(axis->stride)) * axis->stride;
        if (axis->extent * llabs(axis->stride) > LONG_RUN)
            break;
    }
    return ahead;
}

void vo_remap_run(const vo_remap *remap, const vo_device *device, void *output, bool streams) {
    remap_job job = {.input = remap->input,
                     .outlet = vo_byte_outlet(output, streams),
                     .cells = 1,
                     .cell_bytes = 1};
    for (const vo_remap_axis *axis = remap->axes; axis < remap->axes + remap->rank; axis++) {
        if (!job.rank && job.cell_bytes * axis->extent <= VO_WINDOW) {
            job.cell_bytes *= axis->extent;
        } else if (axis->extent > 1) {
            job.axes[job.rank++] = *axis;
            job.cells *= axis->extent;
        }
    }
    while (job.rank < 2)
        job.axes[job.rank++] = (vo_remap_axis){1, 0};
    job.window_cells = vo_min(VO_WINDOW / job.cell_bytes, job.axes[0].extent);
    job.task_cells = vo_items_per_task(job.cell_bytes);
    job.ahead = lookahead(&job);
    tabulate(remap, &job);
    vo_parallel(device, device->threads, vo_ceil_div(job.cells, job.task_cells), remap_task, &job);
}
