// How the CPU's convolutions reach their images. Between the stage and the epilogue, all is f32
// with channels along the vectors, so only these two know of dtypes, layouts, pitches and padding.
#pragma once

#include "arch/simd.h"
#include "kernels/ops/conv/conv.h"

#define vo_conv_stage VO_ISA_NAME(vo_conv_stage)
#define vo_conv_write VO_ISA_NAME(vo_conv_write)

#define MOST_WORKSPACE (31 * VO_MIB) // which may leave some of very many threads idle

typedef struct span {
    int64_t first, count;
} span;

typedef struct walk {
    int64_t first, count, step;
} walk;

// Piece `index` of `total`, which is cut into pieces of `size`.
static inline span piece_of(int64_t total, int64_t size, int64_t index) {
    return (span){index * size, vo_min(size, total - index * size)};
}

// The size of equal pieces of `total`, each a multiple of `step` and at most about `limit`.
static inline int64_t even_piece(int64_t total, int64_t limit, int64_t step) {
    total = vo_max(total, 1);
    return vo_round_up(vo_ceil_div(total, vo_ceil_div(total, vo_max(limit, step))), step);
}

// Takes the lowest digit, of `count` values, off a task's number.
static inline int64_t take_digit(int64_t *number, int64_t count) {
    const int64_t digit = *number % count;
    *number /= count;
    return digit;
}

static inline span take_piece(int64_t *number, int64_t total, int64_t size) {
    return piece_of(total, size, take_digit(number, vo_ceil_div(total, size)));
}

typedef struct conv_input {
    visops_dtype dtype;
    const void *data;
    conv2d_strides strides;
    int64_t h, w;
    int upsample; // positions are then those of the enlargement
} conv_input;

typedef struct conv_output {
    visops_dtype dtype;
    visops_activation act;
    visops_add add;
    void *data;
    const void *addend;
    conv2d_strides strides, addend_strides;
    int64_t w;
} conv_output;

static inline conv_input conv_input_of(const vo_call *call) {
    const visops_conv2d_desc *d = call->desc;
    return (conv_input){
        d->dtype,   call->data[CONV2D_INPUT], vo_conv2d_strides(call, CONV2D_INPUT), d->h, d->w,
        d->upsample};
}

static inline conv_output conv_output_of(const vo_call *call) {
    const visops_conv2d_desc *d = call->desc;
    return (conv_output){.dtype = d->dtype,
                         .act = d->act,
                         .add = d->add,
                         .data = call->data[CONV2D_OUTPUT],
                         .addend = call->data[CONV2D_ADDEND],
                         .strides = vo_conv2d_strides(call, CONV2D_OUTPUT),
                         .addend_strides = vo_conv2d_strides(call, CONV2D_ADDEND),
                         .w = vo_conv2d_axis(d, 1).output};
}

// A grid of positions in the input, which may lie in its padding. Each has a line, which holds the
// channels of one tap after another. The first tap lies there, and the others along its row.
typedef struct conv_patch {
    int64_t image;
    span channels;
    walk rows, columns;
    int64_t taps, dilation;
} conv_patch;

// Copies the lines, cut into slices of VO_LANES and padded with zeros, to
// stage[slice * slice_stride + (row * columns + column) * VO_LANES].
void vo_conv_stage(const conv_input *input, const conv_patch *patch, float *stage,
                   int64_t slice_stride);

// Some channels of some pixels, which count through the image's rows.
typedef struct conv_results {
    int64_t image;
    span channels;
    walk pixels;
} conv_results;

// The epilogue, from sums[pixel * stride + channel], which it overwrites. VO_LANES divides
// `stride`.
void vo_conv_write(const conv_output *output, const conv_results *results, float *sums,
                   int64_t stride);
