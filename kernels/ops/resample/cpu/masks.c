// From logits to masks in one pass. A task walks down a band of a strip of columns. It resizes each
// row of logits across once, by permutations within a vector, and keeps the last few as lines. Each
// 64 pixels become a word of bits, which gives the bytes, the area and the box. Arithmetic limits
// it.
#include "kernels/ops/resample/masks.h"
#include "arch/simd_bytes.h"
#include "kernels/cpu/arena.h"
#include "kernels/cpu/stream.h"

enum { WORD = 64, MOST_COLUMNS = 2048, TASKS_FOR_WORKER = 8, NONE = -1 };

// A kernel's state, which each run copies and completes.
typedef struct job {
    mask_job m;
    visops_dtype dtype;
    int taps_across, workers;
    int64_t columns, strips; // of a strip, in whole words; and in a row
    int64_t scratch_bytes, band_rows, bands;
    char *workspace;
    vo_outlet outlet;
} job;

// One tap of a vector of columns, whose pixels count from the vector's base.
typedef struct tap {
    vo_vec_i32 pixels;
    vo_vec weights;
} tap;

typedef struct base {
    int32_t pixel;
    bool is_near; // whether one load from there holds all the taps
} base;

// A worker keeps the table from task to task.
typedef struct strip {
    int64_t *number;
    base *bases;
    tap *taps;
    vo_vec *lines[MASK_MOST_TAPS];
    int64_t held[MASK_MOST_TAPS]; // the row in each
    int64_t left, length, vectors;
} strip;

static strip carve(vo_arena *arena, const job *work) {
    const int64_t vectors = work->columns / VO_LANES;
    strip s = {.number = VO_CARVE(arena, int64_t, 1)};
    s.bases = VO_CARVE(arena, base, vectors);
    s.taps = VO_CARVE(arena, tap, vectors * work->taps_across);
    for (int i = 0; i < MASK_MOST_TAPS; i++) {
        s.lines[i] = VO_CARVE(arena, vo_vec, vectors);
        s.held[i] = NONE;
    }
    return s;
}

// Columns past the mask's edge get NaN, which is above nothing.
static void tabulate(const job *work, const strip *s) {
    const int64_t width = work->m.x.to_canvas.in;
    for (int64_t x = 0; x < s->vectors * VO_LANES; x++) {
        const mask_taps taps = mask_taps_of(
            work->m.x, (int32_t)(s->left + vo_min(x, s->length - 1)), work->taps_across);
        const int64_t vector = x / VO_LANES, lane = x % VO_LANES;
        base *b = &s->bases[vector];
        if (!lane)
            b->pixel = (int32_t)vo_clamp(width - VO_LANES, 0, taps.pixels[0]);
        b->is_near = width >= VO_LANES && taps.pixels[MASK_MOST_TAPS - 1] < b->pixel + VO_LANES;
        for (int t = 0; t < work->taps_across; t++) {
            s->taps[vector * work->taps_across + t].pixels[lane] = taps.pixels[t] - b->pixel;
            s->taps[vector * work->taps_across + t].weights[lane] =
                x < s->length ? taps.weights[t] : NAN;
        }
    }
}

VO_INLINE void resize_across(visops_dtype dtype, const job *work, const strip *s, int64_t row,
                             vo_vec *restrict line) {
    const void *input = work->m.input;
    const tap *t = s->taps;
    for (int64_t v = 0, vectors = s->vectors, count = work->taps_across; v < vectors; v++) {
        const int64_t first = row + s->bases[v].pixel;
        vo_vec sum = vo_splat(0), values = sum;
        if (__builtin_expect(s->bases[v].is_near, 1)) {
            values = vo_vec_load(dtype, input, first);
            for (const tap *end = t + count; t < end; t++)
                sum = vo_fma(t->weights, vo_permute(values, t->pixels), sum);
        } else {
            for (const tap *end = t + count; t < end; t++) {
                VO_UNROLL for (int lane = 0; lane < VO_LANES; lane++) {
                    values[lane] = vo_scalar_load(dtype, input, first + t->pixels[lane]);
                }
                sum = vo_fma(t->weights, values, sum);
            }
        }
        line[v] = sum;
    }
}

// Rows come in rising order, so the lowest of those that are held is no longer needed.
static const vo_vec *line_for(const job *work, strip *s, int64_t mask, int64_t row) {
    int lowest = 0;
    for (int i = 0; i < MASK_MOST_TAPS; i++) {
        if (s->held[i] == row)
            return s->lines[i];
        lowest = s->held[i] < s->held[lowest] ? i : lowest;
    }
    const int64_t first = (mask * work->m.y.to_canvas.in + row) * work->m.x.to_canvas.in;
    VO_WITH_CONSTANT_DTYPE(work->dtype, resize_across(DTYPE, work, s, first, s->lines[lowest]));
    s->held[lowest] = row;
    return s->lines[lowest];
}

// Fills a word with a bit for each pixel, the first one lowest, and adds to the counts.
VO_INLINE void threshold_row(int taps, const mask_job *m, const vo_vec *const *lines,
                             const float *weights, int64_t vectors, uint64_t *restrict words,
                             mask_stats *stats) {
    const vo_vec level = vo_splat(m->threshold), high = vo_splat(m->threshold + m->margin),
                 low = vo_splat(m->threshold - m->margin);
    vo_vec_i32 above_high = {0}, above_low = {0};
    for (int64_t v = 0; v < vectors; words++) {
        uint64_t word = 0;
        VO_UNROLL for (int bit = 0; bit < WORD; bit += VO_LANES, v++) {
            vo_vec logits = weights[0] * lines[0][v];
            VO_UNROLL for (int t = 1; t < taps; t++) {
                logits = vo_fma(vo_splat(weights[t]), lines[t][v], logits);
            }
            word |= (uint64_t)vo_lane_bits(logits > level) << bit;
            above_high -= logits > high;
            above_low -= logits > low;
        }
        *words = word;
        stats->counts[0] += __builtin_popcountll(word);
    }
    for (int lane = 0; lane < VO_LANES; lane++) {
        stats->counts[1] += above_high[lane];
        stats->counts[2] += above_low[lane];
    }
}

static void extend_box(const strip *s, const uint64_t *words, int64_t y, mask_stats *stats) {
    int64_t first = 0, last = s->vectors * VO_LANES / WORD - 1;
    while (first <= last && !words[first])
        first++;
    if (first > last)
        return;
    while (!words[last])
        last--;
    const int64_t box[4] = {
        mask_mirrored((int32_t)(s->left + first * WORD + __builtin_ctzll(words[first]))),
        mask_mirrored((int32_t)y), s->left + last * WORD + WORD - 1 - __builtin_clzll(words[last]),
        y};
    for (int i = 0; i < 4; i++)
        stats->box[i] = (int32_t)vo_max(stats->box[i], box[i]);
}

static uint64_t mirror_each_byte(uint64_t bits) {
    bits = (bits & 0x5555555555555555) << 1 | (bits >> 1 & 0x5555555555555555);
    bits = (bits & 0x3333333333333333) << 2 | (bits >> 2 & 0x3333333333333333);
    return (bits & 0x0f0f0f0f0f0f0f0f) << 4 | (bits >> 4 & 0x0f0f0f0f0f0f0f0f);
}

// Both forms are little-endian.
static void write_row(const mask_job *m, const strip *s, const uint64_t *words, vo_writer *writer) {
    char *to = vo_writer_cursor(writer);
    for (int64_t i = 0; i * WORD < s->length; i++) {
        if (m->in_bits)
            memcpy(to + i * WORD / 8, &(uint64_t){mirror_each_byte(words[i])}, sizeof *words);
        else
            vo_spread_bits(to + i * WORD, words[i]);
    }
    vo_writer_advance(writer, m->in_bits ? vo_ceil_div(s->length, 8) : s->length);
}

static void mask_row(const job *work, strip *s, int64_t mask, int64_t y, mask_stats *stats,
                     vo_writer *writer) {
    const mask_job *m = &work->m;
    const mask_taps taps = mask_taps_of(m->y, (int32_t)y, 2);
    const vo_vec *lines[MASK_MOST_TAPS];
    for (int t = 0; t < MASK_MOST_TAPS; t++)
        lines[t] = line_for(work, s, mask, taps.pixels[t]);
    uint64_t words[MOST_COLUMNS / WORD] = {0};
    if (taps.weights[2] == 0)
        threshold_row(2, m, lines, taps.weights, s->vectors, words, stats);
    else if (taps.weights[3] == 0)
        threshold_row(3, m, lines, taps.weights, s->vectors, words, stats);
    else
        threshold_row(MASK_MOST_TAPS, m, lines, taps.weights, s->vectors, words, stats);
    extend_box(s, words, y, stats);
    vo_writer_seek(writer, (mask * m->y.to_size.out + y) * m->row_bytes +
                               (m->in_bits ? s->left / 8 : s->left));
    write_row(m, s, words, writer);
}

// Integers merge to the same result in any order.
static void merge_stats(const mask_stats *partial, mask_stats *whole) {
    for (int i = 0; i < VO_COUNT(partial->counts); i++)
        __atomic_fetch_add(&whole->counts[i], partial->counts[i], __ATOMIC_RELAXED);
    for (int i = 0; i < VO_COUNT(partial->box); i++) {
        int32_t seen = 0;
        while (seen < partial->box[i] &&
               !__atomic_compare_exchange_n(&whole->box[i], &seen, partial->box[i], false,
                                            __ATOMIC_RELAXED, __ATOMIC_RELAXED))
            continue;
    }
}

static void mask_task(const void *argument, int64_t task, int worker) {
    const job *work = argument;
    const mask_job *m = &work->m;
    vo_arena arena = vo_worker_arena(work->workspace, worker, work->scratch_bytes);
    strip s = carve(&arena, work);
    const int64_t number = task / work->bands / m->n, mask = task / work->bands % m->n;
    s.left = number * work->columns;
    s.length = vo_min(work->columns, m->x.to_size.out - s.left);
    s.vectors = vo_round_up(s.length, WORD) / VO_LANES;
    if (*s.number != number)
        tabulate(work, &s);
    *s.number = number;

    mask_stats stats = {{0}, {0}};
    vo_writer writer;
    vo_writer_open(&writer, &work->outlet, 0);
    const int64_t top = task % work->bands * work->band_rows;
    for (int64_t y = top; y < vo_min(top + work->band_rows, m->y.to_size.out); y++)
        mask_row(work, &s, mask, y, &stats, &writer);
    vo_writer_close(&writer);
    merge_stats(&stats, &m->stats[mask]);
}

static visops_status propose(const vo_problem *problem, const vo_device *device,
                             const visops_preference *preference, vo_proposal *proposal) {
    (void)preference;
    const mask_job m = mask_job_of(&problem->desc);
    proposal->config =
        (vo_config){{[VO_STREAM] = vo_should_stream(device, m.n * m.y.to_size.out * m.row_bytes)}};
    return VISOPS_OK;
}

static visops_status prepare(vo_kernel *kernel) {
    job work = {.m = mask_job_of(&kernel->problem->desc),
                .dtype = kernel->problem->desc.common.dtype};
    const int64_t width = work.m.x.to_size.out;
    work.taps_across = mask_most_taps(work.m.x);
    work.columns = vo_round_up(vo_ceil_div(width, vo_ceil_div(width, MOST_COLUMNS)), WORD);
    work.strips = vo_ceil_div(width, work.columns);
    vo_arena arena = {0};
    carve(&arena, &work);
    work.scratch_bytes = arena.used;
    work.workers =
        (int)vo_min(kernel->device->threads, vo_resample_budget(kernel->problem) / arena.used);
    *(job *)kernel->state = work;
    kernel->workspace_bytes = work.workers * work.scratch_bytes;
    kernel->guarantee.error_bound = vo_logit_error_bound();
    return VISOPS_OK;
}

static visops_status run(const vo_kernel *kernel, const vo_call *call) {
    job work = *(const job *)kernel->state;
    const mask_job *m = &work.m;
    work.m = mask_job_for(call);
    work.workspace = call->workspace;
    work.outlet = vo_byte_outlet(m->masks, kernel->config.values[VO_STREAM]);
    const int64_t bands = vo_ceil_div((int64_t)TASKS_FOR_WORKER * work.workers, m->n * work.strips);
    work.band_rows = vo_max(vo_ceil_div(m->y.to_size.out, bands), 32);
    work.bands = vo_ceil_div(m->y.to_size.out, work.band_rows);
    for (int worker = 0; worker < work.workers; worker++) {
        vo_arena arena = vo_worker_arena(work.workspace, worker, work.scratch_bytes);
        *carve(&arena, &work).number = NONE;
    }
    memset(m->stats, 0, (size_t)m->n * sizeof *m->stats);
    vo_parallel(kernel->device, work.workers, work.strips * m->n * work.bands, mask_task, &work);
    for (int64_t mask = 0; mask < m->n; mask++)
        mask_finish(&m->stats[mask]);
    return VISOPS_OK;
}

const vo_variant VO_SIMD_NAME(vo_postprocess_strips) = {
    .name = "strips",
    .revision = 1,
    .backend = VISOPS_BACKEND_CPU,
    .isa = VO_ISA,
    .knobs = {VO_STREAM_KNOB},
    .propose = propose,
    .prepare = prepare,
    .run = run,
};
