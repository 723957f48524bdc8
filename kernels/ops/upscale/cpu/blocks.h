// What the CPU variants share. They take an image in blocks of pixels, and hold a block as an f32
// matrix with a row for each channel and a column for each pixel. So every step is on whole vectors
// of pixels, in both layouts. An enlarged image only has more rows: one for each channel and each
// place in the patch that an input pixel becomes.
#pragma once

#include "kernels/cpu/microkernel.h"
#include "kernels/cpu/stream.h"
#include "kernels/ops/upscale/upscale.h"

#define vo_upscale_pack VO_ISA_NAME(vo_upscale_pack)
#define vo_upscale_multiply VO_ISA_NAME(vo_upscale_multiply)
#define vo_upscale_load VO_ISA_NAME(vo_upscale_load)
#define vo_upscale_add VO_ISA_NAME(vo_upscale_add)
#define vo_upscale_write VO_ISA_NAME(vo_upscale_write)

// A strip is NR pixels. MR is 12 with 32 registers and 6 with 16; edge tiles take thirds of it.
enum { NR_VECTORS = 2, NR = NR_VECTORS * VO_LANES, MR = VO_MOST_TILE_ROWS(NR_VECTORS) / 6 * 6 };

enum { BLOCK_PIXELS = VO_STREAM + 1 }; // a knob
enum { FEWEST_PIXELS = 32 };
// clang-format off
#define BLOCK_KNOBS {VO_STREAM_KNOB, {"pixels", 4, .values = {FEWEST_PIXELS, 64, 128, 256}}}
// clang-format on

// A block is whole rows of one image, or a run of pixels in one row.
typedef struct blocking {
    int64_t height, width; // of the input
    int64_t rows, columns; // of a block, at most
    int64_t down, across;  // blocks in an image
    int64_t pitch;         // of a block's matrix: an odd number of cache lines
} blocking;

typedef struct block {
    const blocking *all;
    int64_t image, y, x, rows, columns;
} block;

static inline blocking blocking_of(int64_t height, int64_t width, int64_t pixels) {
    blocking b = {.height = vo_max(height, 1), .width = vo_max(width, 1), .rows = 1};
    b.columns =
        vo_min(b.width, vo_round_up(vo_ceil_div(b.width, vo_ceil_div(b.width, pixels)), NR));
    b.across = vo_ceil_div(b.width, b.columns);
    // Of the heights from half the limit up, the one that fills its strips best.
    const int64_t most = b.across > 1 ? 1 : vo_min(pixels / b.columns, b.height);
    for (int64_t rows = most, least = INT64_MAX; 2 * rows > most; rows--) {
        const int64_t strips = b.height / rows * vo_ceil_div(rows * b.columns, NR) +
                               vo_ceil_div(b.height % rows * b.columns, NR);
        if (strips < least) {
            least = strips;
            b.rows = rows;
        }
    }
    b.down = vo_ceil_div(b.height, b.rows);
    const int64_t line = VO_CACHE_LINE / sizeof(float);
    b.pitch = (vo_ceil_div(vo_round_up(b.rows * b.columns, NR) + VO_LANES, line) | 1) * line;
    return b;
}

static inline block block_at(const blocking *all, int64_t index) {
    const int64_t y = index / all->across % all->down * all->rows,
                  x = index % all->across * all->columns;
    return (block){all, index / all->across / all->down,    y,
                   x,   vo_min(all->rows, all->height - y), vo_min(all->columns, all->width - x)};
}

// An operand with `scale` times the input's rows and columns: 1, 2 or 4.
typedef struct picture {
    visops_dtype dtype;
    visops_layout layout;
    const void *data;
    int64_t image_pitch;
    int64_t pitch; // between pixels, in NHWC
    int64_t channels;
    int scale;
} picture;

static inline picture picture_of(const vo_call *call, int operand, visops_layout layout,
                                 int scale) {
    const visops_tensor *tensor = &call->tensors[operand];
    return (picture){tensor->dtype,
                     layout,
                     call->data[operand],
                     upscale_image_pitch(call, operand),
                     vo_pitch(call, operand),
                     tensor->shape[1],
                     scale};
}

typedef struct matrix {
    float *data;
    int64_t pitch;
} matrix;

// Weights as a product's A, [m, k], with a bias for every `rows_per_bias` rows.
typedef struct weight_matrix {
    visops_dtype dtype;
    const void *weight, *bias; // the bias may be NULL
    int64_t m, k, row_stride, k_stride, rows_per_bias;
} weight_matrix;

static inline weight_matrix conv_weights(visops_dtype dtype, const void *weight, const void *bias,
                                         int64_t from, int64_t to) {
    return (weight_matrix){.dtype = dtype,
                           .weight = weight,
                           .bias = bias,
                           .m = 4 * to,
                           .k = from,
                           .row_stride = 1,
                           .k_stride = 4 * to,
                           .rows_per_bias = 4};
}

// Packed weights [m, k] keep their dtype, in panels of [1 + k][MR] with the bias first.
typedef struct panels {
    visops_dtype dtype;
    const void *data;
    int64_t m, k;
} panels;

static inline int64_t panel_elements(int64_t m, int64_t k) {
    return vo_round_up(m, MR) * (1 + k);
}

static inline int64_t panel_bytes(visops_dtype dtype, int64_t m, int64_t k) {
    return panel_elements(m, k) * vo_element_bytes(dtype);
}

// `first` starts a panel.
static inline panels rows_of(panels all, int64_t first, int64_t count) {
    return (panels){all.dtype, (const char *)all.data + panel_bytes(all.dtype, first, all.k), count,
                    all.k};
}

// The room that a product needs for widening: two panels, in whole vectors.
static inline int64_t widened_floats(visops_dtype dtype, int64_t k) {
    return dtype == VISOPS_F32 ? 0 : 2 * vo_round_up(panel_elements(MR, k), VO_LANES);
}

// For a `prepare`: takes all weights in `dtype`, and names their layout.
static inline void take_panels_of(vo_kernel *kernel, visops_dtype dtype) {
    for (int i = 0; i < VO_MAX_OPERANDS; i++)
        kernel->weight_dtypes[i] = dtype;
    vo_text layout = VO_TEXT(kernel->packed_layout);
    vo_append(&layout, "%s panels of %d", vo_dtypes[dtype].name, MR);
}

void vo_upscale_pack(const weight_matrix *w, void *packed);
// to [m, n] = bias + a [m, k] * from [k, n]. `to` needs room for whole tiles.
void vo_upscale_multiply(panels a, int64_t n, matrix from, matrix to, float *widened);

// These two take all channels. The first is for a scale of 1, and pads the last strip with zeros.
void vo_upscale_load(const picture *from, const block *b, float *to);
void vo_upscale_add(const picture *from, const block *b, float *to);
// Writes `count` channels from `first` on, through a writer that is open on the picture.
void vo_upscale_write(const float *from, int64_t first, int64_t count, const block *b,
                      const picture *to, vo_writer *writer);
