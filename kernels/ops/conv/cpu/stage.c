// Copies a patch of the input into a worker's stage: in runs of channels from NHWC, and by
// transposing squares from NCHW.
#include "arch/simd_masks.h"
#include "kernels/ops/conv/cpu/images.h"

// One row of a patch.
typedef struct row_copy {
    const void *from; // at the patch's first channel
    int64_t width;    // after any enlargement
    int upsample;
    int64_t pixel_stride, channel_stride, channels;
    walk columns;
    int64_t taps, dilation;
    float *to;
    int64_t slice_stride;
} row_copy;

// Fills `length` elements of each column's line from `start` on, with those that begin at its tap.
VO_INLINE void copy_runs(visops_dtype dtype, row_copy r, int64_t first, int64_t end, int64_t tap,
                         int64_t length) {
    const int64_t start = tap * r.channels, lane = start % VO_LANES;
    const int64_t head = vo_min(length, -lane & (VO_LANES - 1));
    for (int64_t column = first; column < end; column++) {
        const int64_t x = r.columns.first + column * r.columns.step + tap * r.dilation;
        const bool is_inside = x >= 0 && x < r.width;
        const int64_t from = (x >> r.upsample) * r.pixel_stride;
        float *to = r.to + start / VO_LANES * r.slice_stride + column * VO_LANES;
        if (head) {
            const vo_vec some =
                is_inside ? vo_vec_load_lanes(dtype, r.from, from, 0, head) : vo_splat(0);
            vo_vec_store_lanes(VISOPS_F32, to, lane, some, head);
            to += r.slice_stride;
        }
        int64_t i = head;
        for (; is_inside && i + VO_LANES <= length; i += VO_LANES, to += r.slice_stride)
            vo_vec_store(VISOPS_F32, to, 0, vo_vec_load(dtype, r.from, from + i));
        if (is_inside && i < length)
            vo_vec_store(VISOPS_F32, to, 0,
                         vo_vec_load_lanes(dtype, r.from, from + i, 0, length - i));
        for (; !is_inside && i < length; i += VO_LANES, to += r.slice_stride)
            vo_vec_store(VISOPS_F32, to, 0, vo_splat(0));
    }
}

// The columns whose whole line is one run in the input.
static span unbroken_columns(const row_copy *r) {
    if (r->pixel_stride != r->channels || r->dilation != 1 || r->upsample)
        return (span){0, 0};
    const walk x = r->columns;
    const int64_t first = vo_min(vo_ceil_div(vo_max(-x.first, 0), x.step), x.count);
    const int64_t end = vo_ceil_div(vo_max(r->width - r->taps + 1 - x.first, 0), x.step);
    return (span){first, vo_clamp(end, first, x.count) - first};
}

VO_INLINE void copy_interleaved(visops_dtype dtype, row_copy r, span unbroken) {
    const int64_t end = unbroken.first + unbroken.count;
    copy_runs(dtype, r, unbroken.first, end, 0, r.taps * r.channels);
    for (int64_t tap = 0; tap < r.taps; tap++) {
        copy_runs(dtype, r, 0, unbroken.first, tap, r.channels);
        copy_runs(dtype, r, end, r.columns.count, tap, r.channels);
    }
}

VO_INLINE vo_vec load_along(visops_dtype dtype, row_copy r, int64_t row, int64_t x) {
    return vo_vec_load_lanes(dtype, r.from, row + x, vo_clamp(-x, 0, VO_LANES),
                             vo_clamp(r.width - x, 0, VO_LANES));
}

// One channel of VO_LANES columns, the first of which lies at `x`.
VO_INLINE vo_vec load_columns(visops_dtype dtype, row_copy r, int64_t channel, int64_t x) {
    const int64_t row = channel * r.channel_stride;
    if (r.columns.step == 1 && !r.upsample)
        return load_along(dtype, r, row, x);
    if (r.columns.step == 2 && !r.upsample) {
        const vo_vec_i32 even = vo_lane_numbers() * 2 & (VO_LANES - 1);
        return vo_select(vo_lane_numbers() < VO_LANES / 2,
                         vo_permute(load_along(dtype, r, row, x), even),
                         vo_permute(load_along(dtype, r, row, x + VO_LANES), even));
    }
    vo_vec vector = {0};
    for (int lane = 0; lane < VO_LANES; lane++, x += r.columns.step)
        if (x >= 0 && x < r.width)
            vector[lane] = vo_scalar_load(dtype, r.from, row + (x >> r.upsample));
    return vector;
}

VO_INLINE void copy_planar(visops_dtype dtype, row_copy r) {
    for (int64_t start = 0; start < r.taps * r.channels; start += VO_LANES) {
        float *slice = r.to + start / VO_LANES * r.slice_stride;
        for (int64_t column = 0; column < r.columns.count; column += VO_LANES) {
            const int64_t x = r.columns.first + column * r.columns.step;
            int64_t tap = start / r.channels, channel = start % r.channels;
            vo_vec square[VO_LANES];
            _Pragma("GCC unroll 1") for (int i = 0; i < VO_LANES; i++) {
                square[i] = tap < r.taps ? load_columns(dtype, r, channel, x + tap * r.dilation)
                                         : vo_splat(0);
                if (++channel == r.channels)
                    channel = 0, tap++;
            }
            vo_transpose(square);
            VO_UNROLL for (int i = 0; i < VO_LANES; i++) {
                if (column + i < r.columns.count)
                    vo_vec_store(VISOPS_F32, slice, (column + i) * VO_LANES, square[i]);
            }
        }
    }
}

static void clear_row(const row_copy *r) {
    for (int64_t slice = 0; slice * VO_LANES < r->taps * r->channels; slice++)
        memset(r->to + slice * r->slice_stride, 0, (size_t)r->columns.count * VO_VECTOR_BYTES);
}

void vo_conv_stage(const conv_input *input, const conv_patch *patch, float *stage,
                   int64_t slice_stride) {
    const conv2d_strides strides = input->strides;
    const int64_t origin = patch->image * strides.image + patch->channels.first * strides.channel;
    row_copy r = {.width = input->w << input->upsample,
                  .upsample = input->upsample,
                  .pixel_stride = strides.pixel,
                  .channel_stride = strides.channel,
                  .channels = patch->channels.count,
                  .columns = patch->columns,
                  .taps = patch->taps,
                  .dilation = patch->dilation,
                  .slice_stride = slice_stride};
    const span unbroken = unbroken_columns(&r);
    for (int64_t row = 0; row < patch->rows.count && r.channels; row++) {
        const int64_t y = (patch->rows.first + row * patch->rows.step) >> input->upsample;
        r.to = stage + row * r.columns.count * VO_LANES;
        if (y < 0 || y >= input->h) {
            clear_row(&r);
            continue;
        }
        r.from = (const char *)input->data +
                 (origin + y * input->w * strides.pixel) * vo_element_bytes(input->dtype);
        if (strides.channel == 1)
            VO_WITH_CONSTANT_DTYPE(input->dtype, copy_interleaved(DTYPE, r, unbroken));
        else
            VO_WITH_CONSTANT_DTYPE(input->dtype, copy_planar(DTYPE, r));
    }
}
