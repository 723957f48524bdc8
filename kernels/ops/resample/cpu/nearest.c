// resize_nearest by rows. A task takes a tile of columns, picks each source row's pixels once, and
// copies them to every output row that has that source. Memory limits it, or the picking of small
// pixels.
#include "kernels/ops/resample/nearest.h"
#include "arch/simd_bytes.h"
#include "kernels/cpu/stream.h"

enum { COLUMNS = 2048, TASKS_FOR_THREAD = 8 };
enum { WIDE_PIXEL = 64, PIXELS_AHEAD = 8 }; // the bytes from which pixels go straight to the writer

typedef struct job {
    nearest_job n;
    int64_t pixel_bytes, columns, tiles; // the last two of a tile, and in a row
    int64_t rows, band_rows;             // of all images, and of a task
    int64_t ahead;                       // bytes from a source row to one that is needed soon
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
        pick_as(WIDE_PIXEL, bytes, to, row, sources, done);
    pick_as((size_t)bytes, bytes, to + done * bytes, row, sources + done, count - done);
}

// A tile's columns. Where each 16 bytes of them lie within 16 of the source row, a shuffle picks
// them.
typedef struct tile {
    int64_t count, windows; // the second is 0 without shuffles
    int32_t sources[COLUMNS];
    int64_t starts[VO_STAGE_ROOM / VO_WINDOW];
    vo_window picks[VO_STAGE_ROOM / VO_WINDOW];
} tile;

// Gives their count, or 0.
static int64_t plan_windows(tile *t, int64_t bytes, int64_t row_bytes) {
    const int64_t windows = vo_ceil_div(t->count * bytes, VO_WINDOW);
    for (int64_t window = 0, x = 0, byte = 0; window < windows; window++) {
        const int64_t start = vo_min(t->sources[x] * bytes, row_bytes - VO_WINDOW);
        t->starts[window] = start;
        for (int i = 0; i < VO_WINDOW; i++) {
            const int64_t at = x < t->count ? t->sources[x] * bytes + byte - start : 0;
            if (at >= VO_WINDOW)
                return 0;
            t->picks[window][i] = (uint8_t)at;
            if (++byte == bytes)
                byte = 0, x++;
        }
    }
    return windows;
}

static void start_tile(const job *work, int64_t left, tile *t) {
    const nearest_job *n = &work->n;
    const int64_t bytes = work->pixel_bytes, row_bytes = n->x.in * bytes;
    t->count = vo_min(work->columns, n->x.out - left);
    for (int64_t x = 0; x < t->count; x++)
        t->sources[x] = nearest_pixel(n->x, (int32_t)(left + x));
    const bool may_shuffle = row_bytes >= VO_WINDOW && bytes <= 4 && VO_HAS_BYTE_SHUFFLE;
    t->windows = may_shuffle ? plan_windows(t, bytes, row_bytes) : 0;
}

static void pick_row(const job *work, const tile *t, const char *row, char *to) {
    const int64_t bytes = work->pixel_bytes, end = (t->sources[t->count - 1] + 1) * bytes;
    const int64_t step = vo_max((end - t->sources[0] * bytes) / t->count, VO_CACHE_LINE);
    for (int64_t at = t->sources[0] * bytes; at < end; at += step)
        vo_prefetch(row, work->ahead + at);
    for (int64_t i = 0; i < t->windows; i++)
        vo_shuffle_window(to + i * VO_WINDOW, row + t->starts[i], t->picks[i], 1);
    if (!t->windows)
        pick(bytes, to, row, t->sources, t->count, work->n.x.in);
}

// It reads whole vectors, as far as `end` allows.
VO_INLINE void write_bytes(vo_writer *writer, const char *from, int64_t bytes, const char *end) {
    for (int64_t done = 0, piece; done < bytes; done += piece) {
        piece = vo_min(bytes - done, VO_PIECE_BYTES);
        char *to = vo_writer_cursor(writer);
        if (end - from < done + piece + VO_VECTOR_BYTES)
            memcpy(to, from + done, (size_t)piece);
        else
            for (int64_t i = 0; i < piece; i += VO_VECTOR_BYTES)
                vo_put(to + i, vo_vec_load(VISOPS_F32, from + done + i, 0), false);
        vo_writer_advance(writer, piece);
    }
}

static void nearest_task(const void *argument, int64_t task, int worker) {
    (void)worker;
    const job *work = argument;
    const nearest_job *n = &work->n;
    const int64_t bytes = work->pixel_bytes, row_bytes = n->x.in * bytes;
    const int64_t left = task % work->tiles * work->columns,
                  top = task / work->tiles * work->band_rows;
    const char *input = n->input, *end = input + n->images * n->y.in * row_bytes, *held = NULL;
    tile t = {0};
    start_tile(work, left, &t);

    _Alignas(VO_CACHE_LINE) char picked[VO_STAGE_ROOM + VO_CACHE_LINE];
    vo_writer writer;
    vo_writer_open(&writer, &work->outlet, 0);
    int64_t image = top / n->y.out;
    int32_t y = (int32_t)(top % n->y.out);
    for (int64_t row = top; row < vo_min(top + work->band_rows, work->rows); row++) {
        const char *source = input + (image * n->y.in + nearest_pixel(n->y, y)) * row_bytes;
        vo_writer_seek(&writer, (row * n->x.out + left) * bytes);
        if (bytes >= WIDE_PIXEL) {
            for (int64_t x = 0; x < t.count; x++) {
                for (int64_t at = 0; at < vo_min(bytes, VO_LOOKAHEAD); at += VO_CACHE_LINE)
                    vo_prefetch(source,
                                t.sources[vo_min(x + PIXELS_AHEAD, t.count - 1)] * bytes + at);
                write_bytes(&writer, source + t.sources[x] * bytes, bytes, end);
            }
        } else {
            if (source != held)
                pick_row(work, &t, source, picked);
            held = source;
            write_bytes(&writer, picked, t.count * bytes, picked + sizeof picked);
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
    // Between rows that are picked, streaming stores measured twice as slow.
    const bool is_wide = n.channels * n.element_bytes >= WIDE_PIXEL;
    proposal->config = (vo_config){{[VO_STREAM] = is_wide && vo_should_stream(device, bytes)}};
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
    const int64_t most = work.pixel_bytes >= WIDE_PIXEL
                             ? COLUMNS
                             : vo_min(VO_STAGE_ROOM / work.pixel_bytes, COLUMNS);
    work.columns = vo_min(n->x.out, most);
    work.tiles = vo_ceil_div(n->x.out, work.columns);
    const int64_t row_bytes = n->x.in * work.pixel_bytes;
    const int64_t outputs_ahead = vo_ceil_div(VO_LOOKAHEAD, row_bytes);
    work.ahead = vo_max(outputs_ahead * n->y.in / n->y.out, outputs_ahead) * row_bytes;
    work.rows = n->images * n->y.out;
    // Each task plans its tile anew, so they are long.
    work.band_rows =
        vo_max(vo_items_per_task(work.columns * work.pixel_bytes),
               work.rows * work.tiles / (TASKS_FOR_THREAD * (int64_t)kernel->device->threads));
    work.band_rows = vo_min(work.band_rows, work.rows);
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
