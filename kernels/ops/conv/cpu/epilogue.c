// Takes finished sums from L1 to the output, with the activation and the addend. For NCHW, it
// transposes them first.
#include "arch/simd_masks.h"
#include "kernels/cpu/activation.h"
#include "kernels/ops/conv/cpu/images.h"

enum { PLANAR_PIXELS = 4 * VO_LANES }; // transposed at a time
enum { PAIR = 2 * VO_LANES };

// Rows of sums, and where they go. Strides count elements.
typedef struct sheet {
    float *sums;
    int64_t rows, length, stride;
    char *output;
    const char *addend;
    int64_t output_stride, addend_stride;
    int64_t step; // along a row of the output or the addend
} sheet;

VO_INLINE vo_vec load_addend(visops_dtype dtype, sheet s, int64_t row, int64_t i, int64_t count) {
    const int64_t at = row * s.addend_stride + i * s.step;
    if (s.step == 1)
        return count == VO_LANES ? vo_vec_load(dtype, s.addend, at)
                                 : vo_vec_load_lanes(dtype, s.addend, at, 0, count);
    vo_vec x = {0};
    for (int lane = 0; lane < count; lane++)
        x[lane] = vo_scalar_load(dtype, s.addend, at + lane * s.step);
    return x;
}

// It has the one activation that costs less than a pass of its own.
VO_INLINE void store_vector(visops_dtype dtype, sheet s, visops_add add, vo_vec floor, int64_t row,
                            int64_t i, int64_t count) {
    const vo_vec addend = add ? load_addend(dtype, s, row, i, count) : vo_splat(0);
    vo_vec x = vo_vec_load(VISOPS_F32, s.sums, row * s.stride + i);
    x = vo_vec_max(floor, add == VISOPS_ADD_BEFORE ? x + addend : x);
    x = add == VISOPS_ADD_AFTER ? x + addend : x;
    const int64_t at = row * s.output_stride + i * s.step;
    if (s.step == 1 && count == VO_LANES)
        vo_vec_store(dtype, s.output, at, x);
    else if (s.step == 1)
        vo_vec_store_lanes(dtype, s.output, at, x, count);
    else
        for (int lane = 0; lane < count; lane++)
            vo_scalar_store(dtype, s.output, at + lane * s.step, x[lane]);
}

VO_INLINE void store_rows(visops_dtype dtype, sheet s, visops_add add, vo_vec floor) {
    const int64_t whole = s.step == 1 ? s.length / PAIR * PAIR : 0;
    sheet dense = s;
    dense.step = 1;
    for (int64_t row = 0; row < s.rows && whole; row++)
        for (int64_t i = 0; i < whole; i += PAIR) {
            store_vector(dtype, dense, add, floor, row, i, VO_LANES);
            store_vector(dtype, dense, add, floor, row, i + VO_LANES, VO_LANES);
        }
    for (int64_t i = whole; i < s.length; i += VO_LANES)
        for (int64_t row = 0; row < s.rows; row++)
            store_vector(dtype, s, add, floor, row, i, vo_min(s.length - i, VO_LANES));
}

VO_INLINE void add_to_sums(visops_dtype dtype, sheet s) {
    for (int64_t row = 0; row < s.rows; row++)
        for (int64_t i = 0; i < s.length; i += VO_LANES) {
            const int64_t at = row * s.stride + i, count = vo_min(s.length - i, VO_LANES);
            vo_vec_store(VISOPS_F32, s.sums, at,
                         vo_vec_load(VISOPS_F32, s.sums, at) +
                             load_addend(dtype, s, row, i, count));
        }
}

// A last batch that is short repeats its last vector.
static void activate_sums(visops_activation act, const sheet *s) {
    int64_t left = s->rows * vo_ceil_div(s->length, VO_LANES), i = 0;
    for (float *row = s->sums; left > 0;) {
        float *places[VO_BATCH];
        vo_vec x[VO_BATCH];
        VO_UNROLL for (int k = 0; k < VO_BATCH; k++) {
            places[k] = row + i;
            x[k] = vo_vec_load(VISOPS_F32, row, i);
            if (--left > 0 && (i += VO_LANES) >= s->length)
                i = 0, row += s->stride;
        }
        vo_activate(act, x);
        VO_UNROLL for (int k = 0; k < VO_BATCH; k++) {
            vo_vec_store(VISOPS_F32, places[k], 0, x[k]);
        }
    }
}

static void write_sheet(const conv_output *output, const sheet *s) {
    visops_add add = output->add;
    if (output->act != VISOPS_ACT_NONE && output->act != VISOPS_ACT_RELU) {
        if (add == VISOPS_ADD_BEFORE) {
            VO_WITH_CONSTANT_DTYPE(output->dtype, add_to_sums(DTYPE, *s));
            add = VISOPS_ADD_NONE;
        }
        activate_sums(output->act, s);
    }
    const vo_vec floor = vo_splat(output->act == VISOPS_ACT_RELU ? 0 : -INFINITY);
    VO_WITH_CONSTANT_DTYPE(output->dtype, store_rows(DTYPE, *s, add, floor));
}

VO_INLINE int64_t offset_of(conv2d_strides strides, const conv_results *r) {
    return r->image * strides.image + r->channels.first * strides.channel +
           r->pixels.first * strides.pixel;
}

// Without its sums. Its rows are pixels in NHWC, and channels in NCHW.
VO_INLINE sheet sheet_of(const conv_output *o, const conv_results *r) {
    const int64_t size = vo_element_bytes(o->dtype);
    const bool is_planar = o->strides.channel != 1;
    return (sheet){
        .rows = is_planar ? r->channels.count : r->pixels.count,
        .length = is_planar ? r->pixels.count : r->channels.count,
        .output = (char *)o->data + offset_of(o->strides, r) * size,
        .addend = o->add ? (const char *)o->addend + offset_of(o->addend_strides, r) * size : NULL,
        .output_stride = is_planar ? o->strides.channel : o->strides.pixel * r->pixels.step,
        .addend_stride =
            is_planar ? o->addend_strides.channel : o->addend_strides.pixel * r->pixels.step,
        .step = is_planar ? r->pixels.step : 1};
}

// For at most VO_LANES channels of PLANAR_PIXELS.
static void write_planar(const conv_output *output, const conv_results *results, const float *sums,
                         int64_t stride) {
    _Alignas(VO_VECTOR_BYTES) float planes[VO_LANES][PLANAR_PIXELS];
    for (int64_t pixel = 0; pixel < results->pixels.count; pixel += VO_LANES) {
        vo_vec square[VO_LANES];
        VO_UNROLL for (int i = 0; i < VO_LANES; i++) {
            square[i] = vo_vec_load(VISOPS_F32, sums,
                                    vo_min(pixel + i, results->pixels.count - 1) * stride);
        }
        vo_transpose(square);
        VO_UNROLL for (int i = 0; i < VO_LANES; i++) {
            vo_vec_store(VISOPS_F32, planes[i], pixel, square[i]);
        }
    }
    sheet s = sheet_of(output, results);
    s.sums = (float *)planes, s.stride = PLANAR_PIXELS;
    write_sheet(output, &s);
}

void vo_conv_write(const conv_output *output, const conv_results *results, float *sums,
                   int64_t stride) {
    const span channels = results->channels;
    const walk pixels = results->pixels;
    if (output->strides.channel == 1) {
        sheet s = sheet_of(output, results);
        s.sums = sums, s.stride = stride;
        write_sheet(output, &s);
        return;
    }
    for (int64_t c = 0; c < channels.count; c += VO_LANES)
        for (int64_t p = 0; p < pixels.count; p += PLANAR_PIXELS) {
            const conv_results part = {results->image,
                                       {channels.first + c, vo_min(channels.count - c, VO_LANES)},
                                       {pixels.first + p * pixels.step,
                                        vo_min(pixels.count - p, PLANAR_PIXELS), pixels.step}};
            write_planar(output, &part, sums + p * stride + c, stride);
        }
}
