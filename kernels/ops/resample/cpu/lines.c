// Resampling with rows across the SIMD lanes. A task takes a tile of columns, and goes down it a
// vector's worth of rows at a time: it sums each row down, transposes them so that a tap across is
// one FMA for all, and transposes the results back. Memory and the transpositions limit it.
#include "arch/simd_bytes.h"
#include "kernels/cpu/arena.h"
#include "kernels/cpu/mean.h"
#include "kernels/cpu/slices.h"
#include "kernels/ops/resample/cpu/output.h"

enum { ELEMENTS = VO_STREAM + 1 }; // knobs: the most in a row of a tile, or of its window
enum { TASKS_FOR_WORKER = 8, HELD_TAPS = 4, LEAST_ELEMENTS = 128, NO_TILE = -1 };

// A kernel's state, which each run copies and completes.
typedef struct job {
    resample_job r;
    int64_t columns, tiles; // of a tile, and in a row
    int64_t window;         // room for elements, in whole vectors; a vector of zeros follows
    int taps, workers;      // across, for each output
    int weights;            // down, for an input that may have gaps
    int64_t scratch_bytes, band_rows, bands;
    char *workspace;
    vo_outlet outlet;
} job;

typedef struct tap {
    int32_t element;
    float weight;
} tap;

// A worker keeps it from task to task. Its outputs are in the order of memory.
typedef struct tile {
    int64_t number;
    int64_t left, columns, outputs;
    int64_t first, length; // of the window: a pixel, and elements without gaps
} tile;

typedef struct scratch {
    tile *tile;
    tap *taps;
    float *biases, *fills, *weights;
    float *rows; // VO_LANES of the window, and then of the results
    vo_vec *line;
    int64_t pitch;
} scratch;

static scratch carve(vo_arena *arena, const job *work) {
    const int64_t outputs = vo_round_up(work->columns * work->r.channels, VO_LANES);
    // An odd number of cache lines keeps the rows out of each other's cache sets.
    scratch s = {.pitch = vo_round_up(vo_max(work->window, outputs), 32) + 16};
    s.tile = VO_CARVE(arena, tile, 1);
    s.taps = VO_CARVE(arena, tap, outputs * work->taps);
    s.biases = VO_CARVE(arena, float, outputs);
    s.fills = VO_CARVE(arena, float, work->r.input_dtype == VISOPS_U8 ? outputs + VO_LANES : 0);
    s.weights = VO_CARVE(arena, float, work->weights);
    s.rows = VO_CARVE(arena, float, VO_LANES *s.pitch);
    s.line = VO_CARVE(arena, vo_vec, work->window + 1);
    return s;
}

static void tabulate_column(const job *work, const scratch *s, int64_t x) {
    const resample_job *r = &work->r;
    const resample_taps taps = resample_taps_at(r->x, (int32_t)(s->tile->left + x - r->left));
    const bool is_frame = r->input_dtype == VISOPS_U8;
    for (int64_t c = 0; c < r->channels; c++) {
        const int64_t output =
            r->output_channel == 1 ? x * r->channels + c : c * s->tile->columns + x;
        const int64_t first =
            (taps.first - s->tile->first) * r->channels + (r->reverses ? r->channels - 1 - c : c);
        s->biases[output] = !is_frame ? 0 : taps.count ? r->bias[c] : r->fill[c];
        if (is_frame)
            s->fills[output] = r->fill[c];
        for (int32_t t = 0; t < taps.count; t++)
            s->taps[output * work->taps + t] =
                (tap){(int32_t)(first + t * r->channels),
                      resample_weight(r->x, taps, t) *
                          (is_frame ? r->gain[c] : 1 / resample_first_share(r))};
    }
}

static void tabulate(const job *work, const scratch *s, int64_t number) {
    const resample_job *r = &work->r;
    const int64_t left = number * work->columns, columns = vo_min(work->columns, r->width - left);
    const resample_window window =
        resample_window_of(r->x, (int32_t)vo_clamp(left - r->left, 0, r->x.out - 1),
                           (int32_t)vo_clamp(left + columns - 1 - r->left, 0, r->x.out - 1));
    *s->tile = (tile){number,       left,
                      columns,      columns * r->channels,
                      window.first, (window.end - window.first) * r->channels};
    const int64_t outputs = vo_round_up(s->tile->outputs, VO_LANES);
    for (int64_t i = 0; i < outputs * work->taps; i++)
        s->taps[i] = (tap){(int32_t)work->window, 0};
    memset(s->biases, 0, (size_t)outputs * sizeof *s->biases);
    memset(s->rows, 0, (size_t)(VO_LANES * s->pitch) * sizeof *s->rows);
    s->line[work->window] = vo_splat(0);
    for (int64_t x = 0; x < columns; x++)
        tabulate_column(work, s, x);
}

VO_INLINE vo_vec load_elements(visops_dtype dtype, const void *row, int64_t index, int64_t count) {
    if (dtype != VISOPS_U8)
        return vo_vec_load_some(dtype, row, index, count);
    if (__builtin_expect(count >= VO_LANES, 1))
        return vo_widen_bytes((const uint8_t *)row + index);
    uint8_t last[VO_LANES] = {0};
    memcpy(last, (const uint8_t *)row + index, (size_t)count);
    return vo_widen_bytes(last);
}

// Adds `count` rows to `sums`, or to zeros. It prefetches the lines `ahead` bytes after the last
// two.
VO_INLINE void add_rows(visops_dtype dtype, int count, const char *row, int64_t pitch,
                        const float *weights, int64_t length, int64_t ahead, bool goes_on,
                        float *restrict sums) {
    const int64_t size = dtype == VISOPS_U8 ? 1 : vo_element_bytes(dtype);
    for (int64_t i = 0; i < length; i += VO_LANES) {
        vo_vec sum = goes_on ? vo_vec_load(VISOPS_F32, sums, i) : vo_splat(0);
        VO_UNROLL for (int t = 0; t < count; t++) {
            if (t + 2 >= count)
                vo_prefetch(row, t * pitch + i * size + ahead);
            sum = vo_fma(vo_splat(weights[t]), load_elements(dtype, row + t * pitch, i, length - i),
                         sum);
        }
        vo_vec_store(VISOPS_F32, sums, i, sum);
    }
}

// The same for pixels with gaps, which `sums` leaves out. A pixel's last vector may run on into the
// gap, and the next pixel's sums then replace its rubbish, so all taps go in one round.
VO_INLINE void add_slices(visops_dtype dtype, int count, const resample_job *r, const char *row,
                          const float *weights, int64_t pixels, int64_t ahead,
                          float *restrict sums) {
    const int64_t size = vo_element_bytes(dtype), pitch = r->input_row * size;
    const int64_t channels = r->channels, step = r->input_pixel,
                  end = (pixels - 1) * step + channels;
    for (int64_t first = 0; first < end; first += step, sums += channels) {
        for (int64_t c = 0, i = first; c < channels; c += VO_LANES, i += VO_LANES) {
            vo_vec sum = vo_splat(0);
            for (int t = 0; t < count; t++) {
                vo_prefetch(row, t * pitch + i * size + ahead);
                sum = vo_fma(vo_splat(weights[t]),
                             vo_vec_load_some(dtype, row + t * pitch, i, end - i), sum);
            }
            vo_vec_store(VISOPS_F32, sums, c, sum);
        }
    }
}

VO_INLINE void sum_down(visops_dtype dtype, const resample_job *r, const scratch *s, int64_t image,
                        int32_t y, float *sums) {
    const tile *t = s->tile;
    resample_taps taps = resample_taps_of(r->y, y);
    taps.share *= resample_first_share(r);
    const int64_t size = vo_dtypes[dtype].size, pitch = r->input_row * size;
    const int64_t ahead =
        vo_max(resample_reach_of(r->y, (int32_t)vo_min(y + 1, r->y.out - 1)).first - taps.first,
               1) *
        pitch;
    const char *row = (const char *)r->input +
                      (image * r->input_image + t->first * r->input_pixel) * size +
                      taps.first * pitch;
    if (dtype != VISOPS_U8 && r->input_pixel != r->channels) {
        for (int32_t k = 0; k < taps.count; k++)
            s->weights[k] = resample_weight(r->y, taps, k) * vo_mean_share(dtype);
        if (taps.count == 2)
            add_slices(dtype, 2, r, row, s->weights, t->length / r->channels, ahead, sums);
        else
            add_slices(dtype, taps.count, r, row, s->weights, t->length / r->channels, ahead, sums);
        return;
    }
    for (int32_t done = 0; done < taps.count; done += HELD_TAPS) {
        const int count = (int)vo_min(HELD_TAPS, taps.count - done);
        float weights[HELD_TAPS] = {0};
        for (int k = 0; k < count; k++)
            weights[k] = resample_weight(r->y, taps, done + k) * vo_mean_share(dtype);
        const char *first = row + done * pitch;
        if (count == 1)
            add_rows(dtype, 1, first, pitch, weights, t->length, ahead, done, sums);
        else if (count == 2)
            add_rows(dtype, 2, first, pitch, weights, t->length, ahead, done, sums);
        else if (count == 3)
            add_rows(dtype, 3, first, pitch, weights, t->length, ahead, done, sums);
        else
            add_rows(dtype, HELD_TAPS, first, pitch, weights, t->length, ahead, done, sums);
    }
}

static void transpose_window(scratch s) {
    for (int64_t i = 0, length = s.tile->length; i < length; i += VO_LANES) {
        vo_vec block[VO_LANES];
        VO_UNROLL for (int row = 0; row < VO_LANES; row++) {
            block[row] = vo_vec_load(VISOPS_F32, s.rows, row * s.pitch + i);
        }
        vo_transpose(block);
        VO_UNROLL for (int k = 0; k < VO_LANES; k++) {
            s.line[i + k] = block[k];
        }
    }
}

VO_INLINE void sum_across(visops_dtype input_dtype, int64_t taps, scratch s) {
    for (int64_t i = 0, outputs = s.tile->outputs; i < outputs; i += VO_LANES) {
        vo_vec block[VO_LANES];
        VO_UNROLL for (int k = 0; k < VO_LANES; k++) {
            block[k] = vo_splat(s.biases[i + k]);
        }
        for (const tap *first = s.taps + i * taps, *t = first; t < first + taps; t++) {
            VO_UNROLL for (int k = 0; k < VO_LANES; k++) {
                block[k] =
                    vo_fma(vo_splat(t[k * taps].weight), s.line[t[k * taps].element], block[k]);
            }
        }
        vo_transpose(block);
        VO_UNROLL for (int row = 0; row < VO_LANES; row++) {
            vo_vec_store(VISOPS_F32, s.rows, row * s.pitch + i,
                         vo_whole_mean(input_dtype, block[row]));
        }
    }
}

// `count` of the image's rows, from `y` on.
static void resample_rows(const job *work, const scratch *s, int64_t image, int64_t y,
                          int64_t count) {
    const resample_job *r = &work->r;
    for (int64_t i = 0; i < count; i++) {
        float *sums = s->rows + i * s->pitch;
        if (r->input_dtype == VISOPS_U8)
            sum_down(VISOPS_U8, r, s, image, (int32_t)(y + i), sums);
        else
            VO_WITH_CONSTANT_DTYPE(r->dtype, sum_down(DTYPE, r, s, image, (int32_t)(y + i), sums));
    }
    transpose_window(*s);
    if (work->taps == 2)
        sum_across(r->input_dtype, 2, *s);
    else if (work->taps == 4)
        sum_across(r->input_dtype, 4, *s);
    else
        sum_across(r->input_dtype, work->taps, *s);
}

// Rows of the canvas from the results, or of `fill` if there are none.
static void write_rows(const resample_job *r, const scratch *s, int64_t image, int64_t y,
                       int64_t count, const float *results, vo_slice_writer *writer) {
    const int64_t planes = r->output_channel == 1 ? 1 : r->channels,
                  length = s->tile->outputs / planes;
    for (int64_t run = 0; run < planes * count; run++) {
        const int64_t plane = run / count, row = run % count;
        vo_slices_seek(writer, image * r->output_image + plane * r->output_channel +
                                   (y + row) * r->output_row + s->tile->left * r->output_pixel);
        for (int64_t done = 0; done < length; done += VO_PIECE) {
            const int64_t piece = vo_min(VO_PIECE, length - done),
                          first = (results ? row * s->pitch : 0) + plane * length + done;
            float *to = vo_slices_cursor(writer);
            for (int64_t i = 0; i < piece; i += VO_LANES)
                vo_vec_store(VISOPS_F32, to, i,
                             vo_vec_load(VISOPS_F32, results ? results : s->fills, first + i));
            vo_slices_advance(writer, piece);
        }
    }
}

static void resample_task(const void *argument, int64_t task, int worker) {
    const job *work = argument;
    const resample_job *r = &work->r;
    vo_arena arena = vo_worker_arena(work->workspace, worker, work->scratch_bytes);
    const scratch s = carve(&arena, work);
    const int64_t number = task / work->bands / r->images, image = task / work->bands % r->images;
    if (s.tile->number != number)
        tabulate(work, &s, number);
    vo_slice_writer writer;
    vo_slices_open(&writer, &work->outlet, resample_abreast(r), r->output_pixel);
    const int64_t top = task % work->bands * work->band_rows,
                  end = vo_min(top + work->band_rows, r->height);
    for (int64_t y = top, count; y < end; y += count) {
        const int64_t bottom = (int64_t)r->top + r->y.out;
        const bool is_inside = y >= r->top && y < bottom;
        count = vo_min(end, y < r->top  ? r->top
                            : is_inside ? vo_min(bottom, y + VO_LANES)
                                        : end) -
                y;
        if (is_inside)
            resample_rows(work, &s, image, y - r->top, count);
        write_rows(r, &s, image, y, count, is_inside ? s.rows : NULL, &writer);
    }
    vo_slices_close(&writer);
}

static visops_status propose(const vo_problem *problem, const vo_device *device,
                             const visops_preference *preference, vo_proposal *proposal) {
    proposal->config = (vo_config){{[ELEMENTS] = 8192}};
    return propose_streaming(problem, device, preference, proposal);
}

static void cut_tiles(job *work, int64_t elements) {
    const resample_job *r = &work->r;
    const int64_t pixels = vo_max(elements / vo_max(r->channels, 1), 1);
    const int64_t tiles = vo_ceil_div(r->width, vo_clamp(pixels * r->x.out / r->x.in, 1, pixels));
    work->columns = vo_ceil_div(r->width, tiles);
    work->tiles = vo_ceil_div(r->width, work->columns);
    work->window = vo_round_up(resample_most_span(r->x, work->columns) * r->channels, VO_LANES);
    vo_arena arena = {0};
    carve(&arena, work);
    work->scratch_bytes = arena.used;
}

static visops_status prepare(vo_kernel *kernel) {
    job work = {.r = vo_resample_job(kernel->problem, NULL)};
    const resample_job *r = &work.r;
    if (r->format || r->rounds || r->patch || r->dtype == VISOPS_U8)
        return vo_decline("it takes only RGB frames to images of floats, without rounding");
    work.taps = resample_most_taps(r->x);
    work.weights = vo_is_pitched(kernel->problem) ? resample_most_taps(r->y) : 0;
    if (work.taps * r->channels > 1 << 24)
        return vo_decline("it takes up to 2^24 elements under one pixel");
    // Tiles get narrower until every thread can have one.
    const int64_t threads = kernel->device->threads, budget = vo_resample_budget(kernel->problem);
    int64_t elements = kernel->config.values[ELEMENTS];
    do
        cut_tiles(&work, elements);
    while (threads * work.scratch_bytes > budget && (elements /= 2) >= LEAST_ELEMENTS);
    work.workers = (int)vo_min(threads, budget / work.scratch_bytes);
    if (!work.workers)
        return vo_decline("its scratch would exceed the input's size by over 1 MiB");
    *(job *)kernel->state = work;
    kernel->workspace_bytes = work.workers * work.scratch_bytes;
    kernel->guarantee.error_bound = vo_resample_error_bound(r);
    return VISOPS_OK;
}

static visops_status run(const vo_kernel *kernel, const vo_call *call) {
    job work = *(const job *)kernel->state;
    const resample_job *r = &work.r;
    work.r = vo_resample_job(kernel->problem, call);
    work.workspace = call->workspace;
    work.outlet = outlet_for(kernel, r);
    const int64_t bands =
        vo_ceil_div((int64_t)TASKS_FOR_WORKER * work.workers, r->images * work.tiles);
    work.band_rows = vo_round_up(vo_ceil_div(r->height, bands), VO_LANES);
    work.bands = vo_ceil_div(r->height, work.band_rows);
    for (int worker = 0; worker < work.workers; worker++) {
        vo_arena arena = vo_worker_arena(work.workspace, worker, work.scratch_bytes);
        carve(&arena, &work).tile->number = NO_TILE;
    }
    vo_parallel(kernel->device, work.workers, work.tiles * r->images * work.bands, resample_task,
                &work);
    return VISOPS_OK;
}

const vo_variant VO_SIMD_NAME(vo_resample_lines) = {
    .name = "lines",
    .revision = 2,
    .backend = VISOPS_BACKEND_CPU,
    .isa = VO_ISA,
    .takes_pitches = true,
    .knobs = {VO_STREAM_KNOB, {"elements", 3, .values = {1024, 4096, 8192}}},
    .propose = propose,
    .prepare = prepare,
    .run = run,
};
