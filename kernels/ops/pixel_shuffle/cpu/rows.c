// A task takes some woven rows, or a stretch of a long one. With the usual counts of strands as
// constants, the compiler weaves them by vector shuffles, into a stage in L1 that leaves as slices.
// Memory limits that. Short strands go element by element, which instructions limit.
#include "arch/shares.h"
#include "kernels/cpu/slices.h"
#include "kernels/ops/pixel_shuffle/pixel_shuffle.h"

enum { MOST_STRANDS = 16, STAGE_BYTES = VO_PIECE_BYTES, SHORT_STRAND = 16 };

typedef struct job {
    weave weave; // with its strides in bytes
    char *woven, *strands;
    int64_t size, count;          // of an element; of the strands in a row
    int64_t places[MOST_STRANDS]; // of the first strands, from the very first
    int64_t rows, rows_in_task;
    int64_t stretch, stretches; // the elements of a strand in a task, and the tasks in a row
    bool streams;
} job;

typedef struct row {
    char *woven, *strands;
    int64_t length; // of each strand
} row;

static inline int64_t place_of(const weave *w, int64_t strand) {
    return strand % w->axes[0].extent * w->axes[0].strands +
           strand / w->axes[0].extent * w->axes[1].strands;
}

VO_INLINE void move_element(int64_t size, bool weaves, char *woven, char *strand) {
    memcpy(weaves ? woven : strand, weaves ? strand : woven, (size_t)size);
}

VO_INLINE void move_any_count(int64_t size, bool weaves, const job *j, row r) {
    for (int64_t k = 0; k < j->count; k++) {
        char *strand = r.strands + place_of(&j->weave, k);
        for (int64_t i = 0; i < r.length; i++)
            move_element(size, weaves, r.woven + (i * j->count + k) * size, strand + i * size);
    }
}

VO_INLINE void prefetch_bytes(const char *from, int64_t bytes, int64_t ahead) {
    for (int64_t at = 0; at < bytes; at += VO_CACHE_LINE)
        vo_prefetch(from, ahead + at);
}

// The elements of each strand that the stage takes, in whole cache lines.
VO_INLINE int64_t stage_length(int64_t size, int64_t count) {
    return (STAGE_BYTES / count & -VO_CACHE_LINE) / size;
}

VO_INLINE void weave_piece(int64_t size, int64_t count, const job *j, row r) {
    _Alignas(VO_CACHE_LINE) char stage[STAGE_BYTES];
    for (int64_t k = 0; k < count; k++)
        prefetch_bytes(r.strands + j->places[k], r.length * size, VO_LOOKAHEAD);
    for (int64_t i = 0; i < r.length; i++)
        VO_UNROLL for (int64_t k = 0; k < count; k++) {
            memcpy(stage + (i * count + k) * size, r.strands + j->places[k] + i * size,
                   (size_t)size);
        }
    vo_put_slice(VISOPS_F32, r.woven, stage, r.length * count * size, VO_LOOKAHEAD, j->streams);
}

VO_INLINE void unweave_piece(int64_t size, int64_t count, const job *j, row r) {
    _Alignas(VO_CACHE_LINE) char stage[STAGE_BYTES];
    const int64_t room = stage_length(size, count);
    prefetch_bytes(r.woven, r.length * count * size, VO_LOOKAHEAD);
    for (int64_t i = 0; i < r.length; i++)
        VO_UNROLL for (int64_t k = 0; k < count; k++) {
            memcpy(stage + (k * room + i) * size, r.woven + (i * count + k) * size, (size_t)size);
        }
    for (int64_t k = 0; k < count; k++)
        vo_put_slice(VISOPS_F32, r.strands + j->places[k], stage + k * room * size, r.length * size,
                     VO_LOOKAHEAD, j->streams);
}

// The longest piece that ends where a woven cache line does, if any, so that the next are whole
// lines.
VO_INLINE int64_t first_piece(int64_t size, int64_t count, const char *woven) {
    const int64_t room = stage_length(size, count);
    for (int64_t length = room; length > room - VO_CACHE_LINE / size; length--)
        if (((uintptr_t)woven + (uintptr_t)(length * count * size)) % VO_CACHE_LINE == 0)
            return length;
    return room;
}

VO_INLINE void move_strands(int64_t size, int64_t count, bool weaves, const job *j, row r) {
    if (r.length < SHORT_STRAND) {
        for (int64_t i = 0; i < r.length; i++)
            VO_UNROLL for (int64_t k = 0; k < count; k++) {
                move_element(size, weaves, r.woven + (i * count + k) * size,
                             r.strands + j->places[k] + i * size);
            }
        return;
    }
    const int64_t room = stage_length(size, count);
    int64_t length = weaves && r.length > 2 * room ? first_piece(size, count, r.woven) : room;
    for (int64_t i = 0; i < r.length; i += length, length = room) {
        const row piece = {r.woven + i * count * size, r.strands + i * size,
                           vo_min(length, r.length - i)};
        if (weaves)
            weave_piece(size, count, j, piece);
        else
            unweave_piece(size, count, j, piece);
    }
}

VO_INLINE void move_row(int64_t size, bool weaves, const job *j, row r) {
    if (j->count == 2)
        move_strands(size, 2, weaves, j, r);
    else if (j->count == 3)
        move_strands(size, 3, weaves, j, r);
    else if (j->count == 4)
        move_strands(size, 4, weaves, j, r);
    else if (j->count == 9)
        move_strands(size, 9, weaves, j, r);
    else if (j->count == MOST_STRANDS)
        move_strands(size, MOST_STRANDS, weaves, j, r);
    else
        move_any_count(size, weaves, j, r);
}

VO_INLINE void move_rows(int64_t size, bool weaves, const job *j, int64_t task) {
    const weave_axis *axes = j->weave.axes, *along = &axes[j->weave.along];
    const int64_t first = task / j->stretches * j->rows_in_task,
                  start = task % j->stretches * j->stretch;
    row r = {j->woven + start * along->woven, j->strands + start * size,
             vo_min(j->stretch, along->extent - start)};
    int64_t at[WEAVE_RANK];
    for (int64_t a = j->weave.along + 1, rest = first; a < WEAVE_RANK; rest /= axes[a++].extent) {
        at[a] = rest % axes[a].extent;
        r.woven += at[a] * axes[a].woven, r.strands += at[a] * axes[a].strands;
    }
    for (int64_t left = vo_min(j->rows - first, j->rows_in_task);;) {
        move_row(size, weaves, j, r);
        if (!--left)
            return;
        int a = j->weave.along + 1;
        for (; at[a] + 1 == axes[a].extent; at[a++] = 0)
            r.woven -= at[a] * axes[a].woven, r.strands -= at[a] * axes[a].strands;
        at[a]++, r.woven += axes[a].woven, r.strands += axes[a].strands;
    }
}

static void shuffle_task(const void *argument, int64_t task, int worker) {
    (void)worker;
    const job j = *(const job *)argument;
    const bool weaves = j.weave.woven == SHUFFLE_OUTPUT;
    if (j.size == 2)
        weaves ? move_rows(2, true, &j, task) : move_rows(2, false, &j, task);
    else
        weaves ? move_rows(4, true, &j, task) : move_rows(4, false, &j, task);
    if (j.streams)
        vo_stream_fence();
}

static visops_status propose(const vo_problem *problem, const vo_device *device,
                             const visops_preference *preference, vo_proposal *proposal) {
    (void)preference;
    proposal->config.values[VO_STREAM] = vo_should_stream(device, vo_pixel_shuffle_bytes(problem));
    return VISOPS_OK;
}

static visops_status prepare(vo_kernel *kernel) {
    kernel->guarantee.error_bound = 0;
    return VISOPS_OK;
}

static visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const weave w = vo_weave(call->desc, call);
    const int64_t length = w.axes[w.along].extent;
    job j = {.weave = w,
             .woven = call->data[w.woven],
             .strands = call->data[w.strands],
             .size = vo_element_bytes(kernel->problem->desc.common.dtype),
             .count = w.axes[w.along].woven,
             .streams = kernel->config.values[VO_STREAM]};
    for (weave_axis *axis = j.weave.axes; axis < j.weave.axes + WEAVE_RANK; axis++)
        axis->woven *= j.size, axis->strands *= j.size;
    for (int64_t k = 0; k < vo_min(j.count, MOST_STRANDS); k++)
        j.places[k] = place_of(&j.weave, k);
    j.rows = vo_tensor_elements(&call->tensors[SHUFFLE_INPUT]) / (j.count * length);
    j.rows_in_task = vo_items_per_task(j.count * length * j.size);
    j.stretch = vo_round_up(vo_items_per_task(j.count * j.size), VO_CACHE_LINE);
    j.stretches = vo_ceil_div(length, j.stretch);
    vo_parallel_in_shares(kernel->device, kernel->device->threads,
                          vo_ceil_div(j.rows, j.rows_in_task) * j.stretches, shuffle_task, &j);
    return VISOPS_OK;
}

const vo_variant VO_SIMD_NAME(vo_pixel_shuffle_rows) = {
    .name = "rows",
    .revision = 1,
    .backend = VISOPS_BACKEND_CPU,
    .isa = VO_ISA,
    .takes_pitches = true,
    .knobs = {VO_STREAM_KNOB},
    .propose = propose,
    .prepare = prepare,
    .run = run,
};
