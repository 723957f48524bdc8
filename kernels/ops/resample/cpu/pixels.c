// Resampling pixel by pixel without workspace, for any size, with channels across the SIMD lanes
// where there are enough. Memory limits it then, and otherwise its scalar loads.
#include "kernels/cpu/mean.h"
#include "kernels/cpu/slices.h"
#include "kernels/ops/resample/cpu/output.h"

enum { COLUMNS = 128, VECTORS = 4, WIDE = VECTORS * VO_LANES };
enum { MOST_SCALAR = 3 };                   // channels
enum { HELD_TAPS = 4, HELD_FLOATS = 4096 }; // with their weights, and of summed columns

typedef struct job {
    resample_job r;
    int64_t tiles, band_rows, bands;
    int64_t ahead; // bytes from a pixel of the input to one that is needed soon
    int held;      // the columns that are summed down once, and held; or 0
    vo_outlet outlet;
} job;

typedef struct filter {
    resample_taps taps;
    float weights[HELD_TAPS];
} filter;

static filter filter_of(resample_axis axis, int64_t output, float share) {
    filter f = {resample_taps_of(axis, (int32_t)output), {0}};
    f.taps.share *= share;
    for (int32_t tap = 0; tap < vo_min(f.taps.count, HELD_TAPS); tap++)
        f.weights[tap] = resample_weight(axis, f.taps, tap);
    return f;
}

// Keeps the rare case out of the loops.
__attribute__((noinline, pure)) static float far_weight(const resample_axis *axis, const filter *f,
                                                        int32_t tap) {
    return resample_weight(*axis, f->taps, tap);
}

// With `is_short`, the filter has at most HELD_TAPS.
VO_INLINE float weight_of(bool is_short, const resample_axis *axis, const filter *f, int32_t tap) {
    if (is_short || tap < HELD_TAPS)
        return f->weights[tap];
    return axis->filter == RESAMPLE_TRIANGLE ? triangle_weight(*axis, f->taps, tap)
                                             : far_weight(axis, f, tap);
}

// `first` is the offset of the first channel in the first tap. `taps` are those across, or 0 if
// they or those down may be many.
VO_INLINE void sum_vectors(visops_dtype dtype, int vectors, int taps, int64_t channels,
                           const resample_job *r, int64_t first, const filter *y, const filter *x,
                           float *to) {
    vo_vec sums[VECTORS] = {{0}};
    for (int32_t i = 0; i < y->taps.count; i++, first += r->input_row) {
        vo_vec across[VECTORS] = {{0}};
        for (int32_t j = 0; j < (taps ? taps : x->taps.count); j++) {
            const vo_vec weight = vo_splat(weight_of(taps, &r->x, x, j));
            const int64_t at = first + j * r->input_pixel;
            VO_UNROLL for (int64_t v = 0; v < vectors; v++) {
                across[v] =
                    vo_fma(weight, vo_vec_load_some(dtype, r->input, at + v * VO_LANES, channels),
                           across[v]);
            }
        }
        const vo_vec weight = vo_splat(weight_of(taps, &r->y, y, i));
        VO_UNROLL for (int v = 0; v < vectors; v++) {
            sums[v] = vo_fma(weight, across[v], sums[v]);
        }
    }
    VO_UNROLL for (int64_t v = 0; v < vectors; v++) {
        vo_vec_store(VISOPS_F32, to, v * VO_LANES, vo_whole_mean(dtype, sums[v]));
    }
}

VO_INLINE int64_t first_tap(const resample_job *r, int64_t image, const filter *y,
                            const filter *x) {
    return image * r->input_image + y->taps.first * r->input_row + x->taps.first * r->input_pixel;
}

// The hardware's prefetcher loses its way at gaps, so this asks for the taps of a later pixel.
VO_INLINE void prefetch_past_gaps(visops_dtype dtype, const job *work, int64_t first, int32_t rows,
                                  int32_t columns) {
    const resample_job *r = &work->r;
    if (r->input_pixel == r->channels)
        return;
    const int64_t size = vo_element_bytes(dtype);
    for (int64_t row = 0; row < rows; row++) {
        for (int64_t column = 0; column < columns; column++) {
            const int64_t pixel = first + row * r->input_row + column * r->input_pixel;
            for (int64_t at = 0; at < r->channels * size; at += VO_CACHE_LINE)
                vo_prefetch(r->input, pixel * size + work->ahead + at);
        }
    }
}

VO_INLINE void write_wide_row(visops_dtype dtype, const job *work, int64_t image, const filter *y,
                              const filter *columns, int64_t count, vo_slice_writer *writer) {
    const resample_job *r = &work->r;
    for (const filter *x = columns; x < columns + count; x++) {
        const int64_t first = first_tap(r, image, y, x);
        const int32_t taps = y->taps.count <= HELD_TAPS ? x->taps.count : 0;
        prefetch_past_gaps(dtype, work, first, y->taps.count, x->taps.count);
        for (int64_t c = 0, step; c < r->channels; c += step) {
            float *to = vo_slices_cursor(writer);
            step = r->channels - c >= WIDE ? WIDE : vo_min(r->channels - c, VO_LANES);
            if (step < WIDE)
                sum_vectors(dtype, 1, 0, step, r, first + c, y, x, to);
            else if (taps == 2)
                sum_vectors(dtype, VECTORS, 2, WIDE, r, first + c, y, x, to);
            else if (taps == 4)
                sum_vectors(dtype, VECTORS, 4, WIDE, r, first + c, y, x, to);
            else
                sum_vectors(dtype, VECTORS, 0, WIDE, r, first + c, y, x, to);
            vo_slices_advance(writer, step);
        }
    }
}

VO_INLINE void sum_down(visops_dtype dtype, int vectors, int64_t channels, const resample_job *r,
                        int64_t first, const filter *y, float *to) {
    vo_vec sums[VECTORS] = {{0}};
    for (int32_t i = 0; i < y->taps.count; i++, first += r->input_row) {
        const vo_vec weight = vo_splat(y->weights[i]);
        VO_UNROLL for (int64_t v = 0; v < vectors; v++) {
            sums[v] = vo_fma(
                weight, vo_vec_load_some(dtype, r->input, first + v * VO_LANES, channels), sums[v]);
        }
    }
    VO_UNROLL for (int64_t v = 0; v < vectors; v++) {
        vo_vec_store(VISOPS_F32, to, v * VO_LANES, sums[v]);
    }
}

// The last tap is split in halves until there are `taps`.
static void split_last_tap(filter *f, int taps) {
    for (int tap = f->taps.count; tap < taps; tap++)
        f->weights[tap] = f->weights[tap - 1] /= 2;
}

VO_INLINE void write_blend(visops_dtype dtype, int taps, int64_t channels, const float *held,
                           const filter *x, vo_slice_writer *writer) {
    for (int64_t c = 0; c < channels; c += VO_PIECE) {
        const int64_t step = vo_min(VO_PIECE, channels - c);
        const float *from[HELD_TAPS];
        vo_vec weights[HELD_TAPS]; // those that outlived a drain would be kept on the stack
        VO_UNROLL for (int tap = 0; tap < HELD_TAPS; tap++) {
            const int64_t column = x->taps.first + vo_min(tap, x->taps.count - 1);
            from[tap] = held + (column & (taps - 1)) * (HELD_FLOATS / taps) + c;
            weights[tap] = vo_splat(x->weights[tap]);
        }
        float *to = vo_slices_cursor(writer);
#pragma GCC unroll 4
        for (int64_t i = 0; i < step; i += VO_LANES) {
            vo_vec sum = weights[0] * vo_vec_load(VISOPS_F32, from[0], i);
            VO_UNROLL for (int tap = 1; tap < taps; tap++) {
                sum = vo_fma(weights[tap], vo_vec_load(VISOPS_F32, from[tap], i), sum);
            }
            vo_vec_store(VISOPS_F32, to, i, vo_whole_mean(dtype, sum));
        }
        vo_slices_advance(writer, step);
    }
}

// `next` is the first column of the window.
VO_INLINE void write_held_row(visops_dtype dtype, int taps, const job *work, int64_t image,
                              const filter *y, const filter *columns, int64_t count, int64_t next,
                              float *held, vo_slice_writer *writer) {
    const resample_job *r = &work->r;
    const int64_t row = image * r->input_image + y->taps.first * r->input_row;
    for (const filter *x = columns; x < columns + count; x++) {
        for (; next < x->taps.first + x->taps.count; next++) {
            const int64_t first = row + next * r->input_pixel;
            float *to = held + (next & (taps - 1)) * (HELD_FLOATS / taps);
            prefetch_past_gaps(dtype, work, first, y->taps.count, 1);
            int64_t c = 0;
            for (; c + WIDE <= r->channels; c += WIDE)
                sum_down(dtype, VECTORS, WIDE, r, first + c, y, to + c);
            for (; c < r->channels; c += VO_LANES)
                sum_down(dtype, 1, r->channels - c, r, first + c, y, to + c);
        }
        write_blend(dtype, taps, r->channels, held, x, writer);
    }
}

VO_INLINE void write_row(visops_dtype dtype, const job *work, int64_t image, const filter *y,
                         const filter *columns, int64_t count, int64_t first,
                         vo_slice_writer *writer) {
    _Alignas(VO_CACHE_LINE) float held[HELD_FLOATS];
    if (work->held == 2)
        write_held_row(dtype, 2, work, image, y, columns, count, first, held, writer);
    else if (work->held)
        write_held_row(dtype, HELD_TAPS, work, image, y, columns, count, first, held, writer);
    else
        write_wide_row(dtype, work, image, y, columns, count, writer);
}

static float resample_element(const resample_job *r, int64_t first, const filter *y,
                              const filter *x) {
    float sum = 0;
    for (int32_t i = 0; i < y->taps.count; i++, first += r->input_row) {
        float across = 0;
        for (int32_t j = 0; j < x->taps.count; j++)
            across += weight_of(false, &r->x, x, j) *
                      vo_scalar_load(r->dtype, r->input, first + j * r->input_pixel);
        sum += weight_of(false, &r->y, y, i) * across;
    }
    return vo_whole_mean(r->dtype, vo_splat(sum))[0];
}

static void resample_task(const void *argument, int64_t task, int worker) {
    (void)worker;
    const job *work = argument;
    const resample_job *r = &work->r;
    const int64_t left = task % work->tiles * COLUMNS, count = vo_min(COLUMNS, r->width - left);
    const int64_t top = task / work->tiles % work->bands * work->band_rows,
                  image = task / work->tiles / work->bands;
    const float first_share = vo_mean_share(r->dtype) * resample_first_share(r),
                second_share = 1 / resample_first_share(r);
    filter columns[COLUMNS];
    for (int64_t x = 0; x < count; x++) {
        columns[x] = filter_of(r->x, left + x, work->held ? second_share : first_share);
        split_last_tap(&columns[x], work->held);
    }
    const int64_t first = resample_window_of(r->x, (int32_t)left, (int32_t)left).first;
    vo_slice_writer writer;
    vo_slices_open(&writer, &work->outlet, r->channels, r->output_pixel);
    for (int64_t row = top; row < vo_min(top + work->band_rows, r->height); row++) {
        const filter y = filter_of(r->y, row, work->held ? first_share : second_share);
        vo_slices_seek(&writer,
                       image * r->output_image + row * r->output_row + left * r->output_pixel);
        if (r->channels > MOST_SCALAR) {
            VO_WITH_CONSTANT_DTYPE(
                r->dtype, write_row(DTYPE, work, image, &y, columns, count, first, &writer));
            continue;
        }
        float *to = vo_slices_cursor(&writer);
        for (const filter *x = columns; x < columns + count; x++)
            for (int64_t c = 0; c < r->channels; c++)
                *to++ = resample_element(r, first_tap(r, image, &y, x) + c, &y, x);
        vo_slices_advance(&writer, count * r->channels);
    }
    vo_slices_close(&writer);
}

static visops_status prepare(vo_kernel *kernel) {
    const resample_job r = vo_resample_job(kernel->problem, NULL);
    kernel->guarantee.error_bound = vo_resample_error_bound(&r);
    return VISOPS_OK;
}

// Holding pays where the columns are taps of several outputs. Splitting a lone tap could round.
static int count_held(const resample_job *r) {
    const int64_t taps = resample_most_taps(r->x), held = taps <= 2 ? 2 : HELD_TAPS;
    const bool fits = r->channels > MOST_SCALAR && r->channels <= HELD_FLOATS / held &&
                      vo_max(taps, resample_most_taps(r->y)) <= HELD_TAPS;
    return fits && r->x.in != r->x.out && 2 * held * r->x.out >= 3 * (int64_t)r->x.in ? (int)held
                                                                                      : 0;
}

static visops_status run(const vo_kernel *kernel, const vo_call *call) {
    job work = {.r = vo_resample_job(kernel->problem, call)};
    const resample_job *r = &work.r;
    work.outlet = outlet_for(kernel, r);
    work.held = count_held(r);
    const int64_t size = vo_dtypes[r->dtype].size;
    work.ahead = vo_slice_lookahead(r->channels * size, r->input_pixel * size);
    work.tiles = vo_ceil_div(r->width, COLUMNS);
    work.band_rows = vo_max(
        vo_items_per_task(vo_min(COLUMNS, r->width) * r->channels * (int64_t)sizeof(float)), 8);
    work.bands = vo_ceil_div(r->height, work.band_rows);
    vo_parallel(kernel->device, kernel->device->threads, r->images * work.bands * work.tiles,
                resample_task, &work);
    return VISOPS_OK;
}

const vo_variant VO_SIMD_NAME(vo_resample_pixels) = {
    .name = "pixels",
    .revision = 3,
    .backend = VISOPS_BACKEND_CPU,
    .isa = VO_ISA,
    .takes_pitches = true,
    .knobs = {VO_STREAM_KNOB},
    .propose = propose_streaming,
    .prepare = prepare,
    .run = run,
};
