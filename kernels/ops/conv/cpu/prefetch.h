// What a convolution will touch next, which its inner loop prefetches into L2 a few lines at a
// time. There the bookkeeping hides behind the FMAs, while a burst would fill the core's miss
// buffers and stall it like the loads themselves.
#pragma once

#include "kernels/ops/conv/cpu/images.h"

// Rows of runs of bytes, and how far the prefetches have come.
typedef struct prefetcher {
    uintptr_t line, run_end; // the next line, and the end of its run
    int64_t runs_left, rows_left;
    int64_t run_bytes, runs, run_stride, row_stride;
    int64_t pace; // lines at a time
} prefetcher;

enum { NEXT_INPUT, NEXT_WEIGHTS, NEXT_OUTPUT, NEXT_ADDEND, PREFETCHERS };

// Taking a task costs a cache miss, so where blocks are many, a task is several.
static inline int64_t blocks_of_a_task(int64_t blocks, int workers) {
    enum { TASKS_EACH = 32 };
    return workers == 1 ? blocks : vo_max(blocks / TASKS_EACH / workers, 1);
}

// Both walks count bytes. Runs that touch are joined. It ends within `turns` turns.
static inline prefetcher prefetcher_of(const void *start, walk rows, walk runs, int64_t run_bytes,
                                       int64_t turns) {
    if (!start || rows.count <= 0 || runs.count <= 0 || run_bytes <= 0)
        return (prefetcher){0};
    if (runs.step <= vo_max(run_bytes, VO_CACHE_LINE))
        run_bytes += (runs.count - 1) * runs.step, runs.count = 1;
    const uintptr_t first = (uintptr_t)start + (uintptr_t)(rows.first + runs.first);
    const bool is_aligned = (first | (uintptr_t)(rows.step | runs.step)) % VO_CACHE_LINE == 0;
    const int64_t lines = vo_ceil_div(run_bytes, VO_CACHE_LINE) + !is_aligned;
    return (prefetcher){.line = first,
                        .run_end = first + (uintptr_t)run_bytes,
                        .runs_left = runs.count,
                        .rows_left = rows.count,
                        .run_bytes = run_bytes,
                        .runs = runs.count,
                        .run_stride = runs.step,
                        .row_stride = rows.step,
                        .pace = vo_ceil_div(rows.count * runs.count * lines, vo_max(turns, 1))};
}

VO_INLINE void prefetch_some(prefetcher *p) {
    if (!p->pace)
        return;
    uintptr_t line = p->line;
    _Pragma("GCC unroll 1") for (int64_t i = 0; i < p->pace; i++) {
        __builtin_prefetch((const void *)line, 0, 2); // NOLINT(performance-no-int-to-ptr)
        line = (line | (VO_CACHE_LINE - 1)) + 1;
        if (line < p->run_end)
            continue;
        p->run_end += (uintptr_t)p->run_stride;
        if (!--p->runs_left) {
            p->run_end += (uintptr_t)(p->row_stride - p->runs * p->run_stride);
            p->runs_left = p->runs;
            p->pace = --p->rows_left ? p->pace : 0;
        }
        line = p->run_end - (uintptr_t)p->run_bytes;
    }
    p->line = line;
}

VO_INLINE void take_turn(prefetcher all[PREFETCHERS]) {
    VO_UNROLL for (int i = 0; i < PREFETCHERS; i++) {
        prefetch_some(&all[i]);
    }
}

// For some channels of a grid of pixels, whose rows are `width` long.
static inline prefetcher image_prefetcher(const void *data, int64_t size, conv2d_strides s,
                                          int64_t width, const conv_patch *at, int64_t turns) {
    const int64_t pixel = s.pixel * size, row = width * pixel, channel = s.channel * size;
    const int64_t first = at->image * s.image * size + at->channels.first * channel +
                          at->rows.first * row + at->columns.first * pixel;
    const walk rows = {first, at->rows.count, at->rows.step * row};
    const walk columns = {0, at->columns.count, at->columns.step * pixel};
    if (s.channel == 1)
        return prefetcher_of(data, rows, columns, at->channels.count * size, turns);
    return prefetcher_of(data, (walk){0, at->channels.count, channel}, rows,
                         (columns.count - 1) * columns.step + size, turns);
}

// The input's own positions under a walk through its padded enlargement.
static inline walk within(walk w, int64_t extent, int upsample) {
    const int64_t skipped = vo_ceil_div(vo_max(-w.first, 0), w.step);
    const int64_t first = (w.first + skipped * w.step) >> upsample;
    const int64_t last = vo_min((w.first + (w.count - 1) * w.step) >> upsample, extent - 1);
    const int64_t step = vo_max(w.step >> upsample, 1);
    return (walk){first, last < first ? 0 : (last - first) / step + 1, step};
}

// What staging the patch reads for its first tap.
static inline prefetcher input_prefetcher(const conv_input *in, conv_patch patch, int64_t turns) {
    patch.rows = within(patch.rows, in->h, in->upsample);
    patch.columns = within(patch.columns, in->w, in->upsample);
    return image_prefetcher(in->data, vo_element_bytes(in->dtype), in->strides, in->w, &patch,
                            turns);
}

static inline void expect_results(const conv_output *o, const conv_patch *results, int64_t turns,
                                  prefetcher all[PREFETCHERS]) {
    const int64_t size = vo_element_bytes(o->dtype);
    all[NEXT_OUTPUT] = image_prefetcher(o->data, size, o->strides, o->w, results, turns);
    if (o->add && o->addend != o->data)
        all[NEXT_ADDEND] =
            image_prefetcher(o->addend, size, o->addend_strides, o->w, results, turns);
}
