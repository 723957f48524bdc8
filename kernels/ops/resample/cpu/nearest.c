// resize_nearest by rows. A task takes a tile of columns, picks each source row's pixels once, and
// copies them to every output row that has that source. Memory limits it, or the picking of small
// pixels.
#include "kernels/ops/resample/nearest.h"
#include "kernels/cpu/stream.h"

enum { COLUMNS = 1024 };

typedef struct job {
    nearest_job n;
    int64_t pixel_bytes, columns, tiles; // the last two of a tile, and in a row
    int64_t rows, band_rows;             // of all images, and of a task
    vo_outlet outlet;
} job;

// A pixel that is no power of two moves as the next one, and its neighbour replaces the rubbish.
VO_INLINE void pick_as(size_t move, int64_t bytes, char *restrict to, const char *restrict row,
                       const int32_t *sources, int64_t count) {
#pragma GCC unroll 4
    for (int64_t x = 0; x < count; x++)
        memcpy(to + x * bytes, row + sources[x] * bytes, move);
}

// Where it can see the buffer, gcc 12 takes these stores to be aligned.
__attribute__((noinline)) static void pick(int64_t bytes, char *to, const char *row,
                                           const int32_t *sources, int64_t count, int32_t width) {
    int64_t done = count;
    while (bytes & (bytes - 1) && done && sources[done - 1] == width - 1)
        done--; // nothing may be read beyond the row
    if (bytes == 1)
        pick_as(1, 1, to, row, sources, done);
    else if (bytes == 2)
        pick_as(2, 2, to, row, sources, done);
    else if (bytes <= 4)
        pick_as(4, bytes, to, row, sources, done);
    else if (bytes <= 8)
        pick_as(8, bytes, to, row, sources, done);
    else if (bytes <= 16)
        pick_as(16, bytes, to, row, sources, done);
    else if (bytes <= 32)
        pick_as(32, bytes, to, row, sources, done);
    else
        done = 0;
    pick_as((size_t)bytes, bytes, to + done * bytes, row, sources + done, count - done);
}

static void write_bytes(vo_writer *writer, const char *from, int64_t bytes) {
    for (int64_t done = 0, piece; done < bytes; done += piece) {
        piece = vo_min(bytes - done, VO_STAGE_ROOM);
        memcpy(vo_writer_cursor(writer), from + done, (size_t)piece);
        vo_writer_advance(writer, piece);
    }
}

static void nearest_task(const void *argument, int64_t task, int worker) {
    (void)worker;
    const job *work = argument;
    const nearest_job *n = &work->n;
    const int64_t bytes = work->pixel_bytes, left = task % work->tiles * work->columns;
    const int64_t count = vo_min(work->columns, n->x.out - left);
    const int64_t top = task / work->tiles * work->band_rows;
    int32_t sources[COLUMNS];
    for (int64_t x = 0; x < count; x++)
        sources[x] = nearest_pixel(n->x, (int32_t)(left + x));

    _Alignas(VO_CACHE_LINE) char picked[VO_STAGE_ROOM + VO_CACHE_LINE];
    const char *held = NULL;
    vo_writer writer;
    vo_writer_open(&writer, &work->outlet, 0);
    int64_t image = top / n->y.out;
    int32_t y = (int32_t)(top % n->y.out);
    for (int64_t row = top; row < vo_min(top + work->band_rows, work->rows); row++) {
        const char *source =
            (const char *)n->input + (image * n->y.in + nearest_pixel(n->y, y)) * n->x.in * bytes;
        vo_writer_seek(&writer, (row * n->x.out + left) * bytes);
        if (bytes >= VO_PIECE_BYTES / 4) {
            for (int64_t x = 0; x < count; x++)
                write_bytes(&writer, source + sources[x] * bytes, bytes);
        } else {
            if (source != held)
                pick(bytes, picked, held = source, sources, count, n->x.in);
            write_bytes(&writer, picked, count * bytes);
        }
        if (++y == n->y.out)
            y = 0, image++;
    }
    vo_writer_close(&writer);
}

static visops_status propose(const vo_problem *problem, const vo_device *device,
                             const visops_preference *preference, vo_proposal *proposal) {
    (void)preference;
    const nearest_job n = vo_nearest_job(problem, NULL);
    const int64_t bytes = n.images * n.y.out * n.x.out * n.channels * n.element_bytes;
    proposal->config = (vo_config){{[VO_STREAM] = vo_should_stream(device, bytes)}};
    return VISOPS_OK;
}

static visops_status prepare(vo_kernel *kernel) {
    kernel->guarantee.error_bound = 0;
    return VISOPS_OK;
}

static visops_status run(const vo_kernel *kernel, const vo_call *call) {
    job work = {.n = vo_nearest_job(kernel->problem, call)};
    const nearest_job *n = &work.n;
    work.outlet = vo_byte_outlet(n->output, kernel->config.values[VO_STREAM]);
    work.pixel_bytes = n->channels * n->element_bytes;
    const int64_t most = work.pixel_bytes >= VO_PIECE_BYTES / 4
                             ? COLUMNS
                             : vo_min(VO_STAGE_ROOM / work.pixel_bytes, COLUMNS);
    work.columns = vo_min(n->x.out, most);
    work.tiles = vo_ceil_div(n->x.out, work.columns);
    work.rows = n->images * n->y.out;
    work.band_rows = vo_items_per_task(work.columns * work.pixel_bytes);
    vo_parallel(kernel->device, kernel->device->threads,
                vo_ceil_div(work.rows, work.band_rows) * work.tiles, nearest_task, &work);
    return VISOPS_OK;
}

const vo_variant VO_SIMD_NAME(vo_nearest_rows) = {
    .name = "rows",
    .revision = 1,
    .backend = VISOPS_BACKEND_CPU,
    .isa = VO_ISA,
    .knobs = {VO_STREAM_KNOB},
    .propose = propose,
    .prepare = prepare,
    .run = run,
};
