// The innermost axes that fit in 16 bytes make a cell, and the next axis makes a run of cells. One
// byte shuffle, from a table made for the call, puts as many cells as fit into the output's order.
// So 3-byte pixels cost what floats do. A task is a stretch of the output, and memory limits it.
#include "kernels/cpu/remap.h"

#include "arch/simd_bytes.h"

#include <stdlib.h>

enum { BOX_RANK = 3, PIECE_WINDOWS = VO_PIECE_BYTES / VO_WINDOW, LONG_RUN = 4 * VO_LOOKAHEAD };

typedef struct remap_job {
    vo_source input;
    vo_outlet outlet;
    int64_t start; // of the first window in the input
    int64_t cells, cell_bytes, task_cells;
    int64_t window_cells;
    int64_t ahead; // from a window to what the copy will need soon
    vo_window picks;
    int grain;
    int rank;
    vo_remap_axis axes[VO_REMAP_MAX_RANK]; // from the run's on; at least BOX_RANK
    int64_t most[BOX_RANK];                // that a box can count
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

// Whole or partial runs, by their counts along the first three axes. They fit the stage.
typedef struct box {
    int64_t counts[BOX_RANK];
    int partial_axis; // those before it are whole, and those after it count 1
} box;

static box next_box(const remap_job *job, const int64_t *at, int64_t cells_left) {
    box b = {{1, 1, 1}, 0};
    for (int64_t cells = 1;; cells *= b.counts[b.partial_axis++]) {
        const int axis = b.partial_axis;
        const int64_t count = vo_min(job->axes[axis].extent - at[axis], job->most[axis]);
        b.counts[axis] = count * cells <= cells_left ? count : cells_left / cells;
        if (b.counts[axis] < job->axes[axis].extent || axis == BOX_RANK - 1)
            return b;
    }
}

static bool is_inside(const remap_job *job, int64_t from, const box *b) {
    int64_t low = from, high = from + VO_WINDOW;
    for (int axis = 0; axis < BOX_RANK; axis++) {
        const int64_t reach = (b->counts[axis] - 1) * job->axes[axis].stride;
        low += vo_min(reach, 0), high += vo_max(reach, 0);
    }
    return low >= 0 && high <= job->input.end - job->input.data;
}

// If any window reaches outside the input, the bytes go one by one.
VO_INLINE void copy_box(bool inside, const remap_job *job, char *to, int64_t from, box b) {
    const int64_t bytes = b.counts[0] * job->cell_bytes,
                  to_step = job->window_cells * job->cell_bytes;
    const int64_t from_step = job->window_cells * job->axes[0].stride, ahead = job->ahead;
    const int64_t row_step = job->axes[1].stride, plane_step = job->axes[2].stride;
    const char *input = job->input.data;
    const vo_window picks = job->picks;
    const int grain = job->grain;
    for (int64_t plane = 0; plane < b.counts[2]; plane++, from += plane_step) {
        for (int64_t row = 0; row < b.counts[1]; row++, to += bytes) {
            int64_t done = 0, at = from + row * row_step;
            do {
                vo_prefetch(input, at + ahead);
                if (inside)
                    vo_shuffle_window(to + done, input + at, picks, grain);
                else
                    for (int64_t i = 0; i < vo_min(to_step, bytes - done); i++)
                        to[done + i] = input[at + job->picks[i]];
                at += from_step;
            } while ((done += to_step) < bytes);
        }
    }
}

static void remap_task(const void *argument, int64_t task, int worker) {
    (void)worker;
    const remap_job *job = argument;
    const vo_remap_axis *axes = job->axes;
    const int64_t first = task * job->task_cells;
    int64_t at[VO_COUNT(job->axes)] = {0};
    int64_t from = job->start + offset_of(axes, job->rank, first, at);
    vo_writer writer;
    vo_writer_open(&writer, &job->outlet, first * job->cell_bytes);

    for (int64_t left = vo_min(job->task_cells, job->cells - first); left;) {
        const box b = next_box(job, at, left);
        if (is_inside(job, from, &b))
            copy_box(true, job, vo_writer_cursor(&writer), from, b);
        else
            copy_box(false, job, vo_writer_cursor(&writer), from, b);
        const int64_t cells = b.counts[0] * b.counts[1] * b.counts[2];
        vo_writer_advance(&writer, cells * job->cell_bytes);
        left -= cells;

        int64_t steps = b.counts[b.partial_axis];
        for (int axis = b.partial_axis; axis < job->rank; axis++, steps = 1) {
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
    const int64_t together = remap->axes[0].extent;
    job->grain = together >= VO_WINDOW ? VO_WINDOW : (int)(together & -together);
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
    while (job.rank < BOX_RANK)
        job.axes[job.rank++] = (vo_remap_axis){1, 0};
    job.window_cells = vo_min(VO_WINDOW / job.cell_bytes, job.axes[0].extent);
    job.most[0] = PIECE_WINDOWS * job.window_cells;
    for (int axis = 1; axis < BOX_RANK; axis++)
        job.most[axis] = job.most[axis - 1] / job.axes[axis - 1].extent;
    job.task_cells = vo_items_per_task(job.cell_bytes);
    job.ahead = lookahead(&job);
    tabulate(remap, &job);
    vo_parallel(device, device->threads, vo_ceil_div(job.cells, job.task_cells), remap_task, &job);
}
