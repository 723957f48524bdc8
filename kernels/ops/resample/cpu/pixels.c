// Resampling pixel by pixel without workspace, for any size, with channels across the SIMD lanes
// where there are enough. Memory limits it then, and otherwise its scalar loads.
#include "kernels/cpu/mean.h"
#include "kernels/cpu/slices.h"
#include "kernels/ops/resample/resample.h"

enum { COLUMNS = 128, VECTORS = 4, WIDE = VECTORS * VO_LANES, MOST_HELD = 2048 };
enum { MOST_SCALAR = 3 }; // channels

typedef struct job {
    resample_job r;
    int64_t tiles, band_rows, bands;
    int64_t ahead; // bytes from a pixel of the input to one that is needed soon
    vo_outlet outlet;
} job;

// `first` is the offset of the first channel in the image's first pixel.
VO_INLINE void sum_vectors(visops_dtype dtype, int vectors, int64_t channels, const resample_job *r,
                           int64_t first, resample_taps y, resample_taps x, float *to) {
    vo_vec sums[VECTORS] = {{0}};
    x.share *= vo_mean_share(dtype);
    for (int32_t i = 0; i < y.count; i++) {
        vo_vec across[VECTORS] = {{0}};
        int64_t at = first + (y.first + i) * r->input_row + x.first * r->input_pixel;
        for (int32_t j = 0; j < x.count; j++, at += r->input_pixel) {
            const vo_vec weight = vo_splat(resample_weight(r->x, x, j));
            VO_UNROLL for (int64_t v = 0; v < vectors; v++) {
                across[v] =
                    vo_fma(weight, vo_vec_load_some(dtype, r->input, at + v * VO_LANES, channels),
                           across[v]);
            }
        }
        VO_UNROLL for (int v = 0; v < vectors; v++) {
            sums[v] = vo_fma(vo_splat(resample_weight(r->y, y, i)), across[v], sums[v]);
        }
    }
    VO_UNROLL for (int64_t v = 0; v < vectors; v++) {
        vo_vec_store(VISOPS_F32, to, v * VO_LANES, vo_whole_mean(dtype, sums[v]));
    }
}

// Takes the next channels from `c` on, and gives how many.
VO_INLINE int64_t sum_channels(visops_dtype dtype, const resample_job *r, int64_t image, int64_t c,
                               resample_taps y, resample_taps x, float *to) {
    const int64_t left = r->channels - c, first = image * r->input_image + c;
    const int64_t step = left >= WIDE ? WIDE : vo_min(left, VO_LANES);
    if (step == WIDE && x.count == 2) // the usual count, whose loop is then unrolled
        sum_vectors(dtype, VECTORS, WIDE, r, first, y,
                    (resample_taps){x.first, 2, x.distance, x.share}, to);
    else if (step == WIDE)
        sum_vectors(dtype, VECTORS, WIDE, r, first, y, x, to);
    else
        sum_vectors(dtype, 1, step, r, first, y, x, to);
    return step;
}

// The hardware's prefetcher loses its way at gaps, so this asks for the taps of a later pixel.
VO_INLINE void prefetch_past_gaps(visops_dtype dtype, const job *work, int64_t image,
                                  resample_taps y, resample_taps x) {
    const resample_job *r = &work->r;
    if (r->input_pixel == r->channels)
        return;
    const int64_t size = vo_element_bytes(dtype);
    for (int64_t row = y.first; row < y.first + y.count; row++) {
        for (int64_t column = x.first; column < x.first + x.count; column++) {
            const int64_t first =
                image * r->input_image + row * r->input_row + column * r->input_pixel;
            for (int64_t at = 0; at < r->channels * size; at += VO_CACHE_LINE)
                vo_prefetch(r->input, first * size + work->ahead + at);
        }
    }
}

VO_INLINE void write_wide_row(visops_dtype dtype, const job *work, int64_t image, resample_taps y,
                              const resample_taps *columns, int64_t count,
                              vo_slice_writer *writer) {
    const resample_job *r = &work->r;
    for (const resample_taps *x = columns; x < columns + count; x++) {
        prefetch_past_gaps(dtype, work, image, y, *x);
        for (int64_t c = 0, step; c < r->channels; c += step) {
            step = sum_channels(dtype, r, image, c, y, *x, vo_slices_cursor(writer));
            vo_slices_advance(writer, step);
        }
    }
}

VO_INLINE void write_blend(visops_dtype dtype, const resample_job *r, const float *left,
                           const float *right, resample_taps x, vo_slice_writer *writer) {
    x.share *= vo_mean_share(dtype);
    for (int64_t c = 0; c < r->channels; c += VO_PIECE) {
        const int64_t step = vo_min(VO_PIECE, r->channels - c);
        // Weights that outlived a drain would be kept on the stack.
        const float left_weight = x.count == 1 ? x.share / 2 : resample_weight(r->x, x, 0);
        const float right_weight = x.count == 1 ? x.share / 2 : resample_weight(r->x, x, 1);
        float *to = vo_slices_cursor(writer);
#pragma GCC unroll 8
        for (int64_t i = 0; i < step; i += VO_LANES) {
            const vo_vec mean =
                vo_fma(vo_splat(right_weight), vo_vec_load(VISOPS_F32, right, c + i),
                       left_weight * vo_vec_load(VISOPS_F32, left, c + i));
            vo_vec_store(VISOPS_F32, to, i, vo_whole_mean(dtype, mean));
        }
        vo_slices_advance(writer, step);
    }
}

// Where several outputs lie between two columns of the input, those are summed down once and held.
VO_INLINE void write_enlarged_row(visops_dtype dtype, const job *work, int64_t image,
                                  resample_taps y, const resample_taps *columns, int64_t count,
                                  vo_slice_writer *writer) {
    const resample_job *r = &work->r;
    _Alignas(VO_CACHE_LINE) float held[2][MOST_HELD];
    resample_taps next = {columns->first, 1, r->x.lobe - 1, 1}; // with the weight 1
    for (const resample_taps *x = columns; x < columns + count; x++) {
        for (; next.first < x->first + x->count; next.first++) {
            prefetch_past_gaps(dtype, work, image, y, next);
            for (int64_t c = 0; c < r->channels;)
                c += sum_channels(dtype, r, image, c, y, next, held[next.first & 1] + c);
        }
        write_blend(dtype, r, held[x->first & 1], held[(x->first + x->count - 1) & 1], *x, writer);
    }
}

VO_INLINE void write_row(visops_dtype dtype, const job *work, int64_t image, resample_taps y,
                         const resample_taps *columns, int64_t count, vo_slice_writer *writer) {
    const resample_job *r = &work->r;
    if (r->channels <= MOST_HELD && r->x.out / 2 >= r->x.in && r->x.filter == RESAMPLE_TRIANGLE)
        write_enlarged_row(dtype, work, image, y, columns, count, writer);
    else
        write_wide_row(dtype, work, image, y, columns, count, writer);
}

static float resample_element(const resample_job *r, int64_t image, int64_t c, resample_taps y,
                              resample_taps x) {
    float sum = 0;
    x.share *= vo_mean_share(r->dtype);
    for (int32_t i = 0; i < y.count; i++) {
        int64_t at =
            image * r->input_image + (y.first + i) * r->input_row + x.first * r->input_pixel + c;
        float across = 0;
        for (int32_t j = 0; j < x.count; j++, at += r->input_pixel)
            across += resample_weight(r->x, x, j) * vo_scalar_load(r->dtype, r->input, at);
        sum += resample_weight(r->y, y, i) * across;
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
    resample_taps columns[COLUMNS];
    for (int64_t x = 0; x < count; x++) {
        columns[x] = resample_taps_of(r->x, (int32_t)(left + x));
        columns[x].share *= resample_first_share(r);
    }
    vo_slice_writer writer;
    vo_slices_open(&writer, &work->outlet, r->channels, r->output_pixel);
    for (int64_t row = top; row < vo_min(top + work->band_rows, r->height); row++) {
        resample_taps y = resample_taps_of(r->y, (int32_t)row);
        y.share /= resample_first_share(r);
        vo_slices_seek(&writer,
                       image * r->output_image + row * r->output_row + left * r->output_pixel);
        if (r->channels > MOST_SCALAR) {
            VO_WITH_CONSTANT_DTYPE(r->dtype,
                                   write_row(DTYPE, work, image, y, columns, count, &writer));
            continue;
        }
        float *to = vo_slices_cursor(&writer);
        for (int64_t x = 0; x < count; x++)
            for (int64_t c = 0; c < r->channels; c++)
                *to++ = resample_element(r, image, c, y, columns[x]);
        vo_slices_advance(&writer, count * r->channels);
    }
    vo_slices_close(&writer);
}

static visops_status propose(const vo_problem *problem, const vo_device *device,
                             const visops_preference *preference, vo_proposal *proposal) {
    (void)preference;
    const resample_job r = vo_resample_job(problem, NULL);
    const int64_t bytes = r.images * r.output_image * vo_dtypes[r.dtype].size;
    proposal->config = (vo_config){{[VO_STREAM] = vo_should_stream(device, bytes)}};
    return VISOPS_OK;
}

static visops_status prepare(vo_kernel *kernel) {
    const resample_job r = vo_resample_job(kernel->problem, NULL);
    kernel->guarantee.error_bound = vo_resample_error_bound(&r);
    return VISOPS_OK;
}

static visops_status run(const vo_kernel *kernel, const vo_call *call) {
    job work = {.r = vo_resample_job(kernel->problem, call)};
    const resample_job *r = &work.r;
    work.outlet =
        vo_outlet_of(r->output, r->dtype, VISOPS_ACT_NONE, kernel->config.values[VO_STREAM]);
    const int64_t size = vo_dtypes[r->input_dtype].size;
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
    .revision = 2,
    .backend = VISOPS_BACKEND_CPU,
    .isa = VO_ISA,
    .takes_pitches = true,
    .knobs = {VO_STREAM_KNOB},
    .propose = propose,
    .prepare = prepare,
    .run = run,
};
