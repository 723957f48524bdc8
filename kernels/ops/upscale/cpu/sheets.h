// What the CPU variants share. They take an image in blocks of pixels, and hold a block as a sheet:
// f32 rows that run along the pixels. So every step is on whole vectors of pixels, in both layouts,
// and an enlarged image is only more rows, one for each channel and each place in a pixel's patch.
#pragma once

#include "kernels/cpu/stream.h"
#include "kernels/ops/upscale/upscale.h"

#define vo_sheet_pack VO_ISA_NAME(vo_sheet_pack)
#define vo_sheet_multiply VO_ISA_NAME(vo_sheet_multiply)
#define vo_sheet_load VO_ISA_NAME(vo_sheet_load)
#define vo_sheet_add VO_ISA_NAME(vo_sheet_add)
#define vo_sheet_write VO_ISA_NAME(vo_sheet_write)

// A product's tile of sums is a strip of pixels by a panel of rows. It takes 24 of AVX-512's 32
// registers, or 12 of the others' 16.
enum { STRIP = 2 * VO_LANES, PANEL = VO_LANES == 16 ? 12 : 6 };

enum { SHEET_PIXELS = VO_STREAM + 1 }; // a knob
enum { FEWEST_PIXELS = 32 };
// clang-format off
#define SHEET_KNOBS {VO_STREAM_KNOB, {"pixels", 4, {FEWEST_PIXELS, 64, 128, 256}}}
// clang-format on

// A block is whole rows of one image, or a part of one row.
typedef struct blocking {
    int64_t height, width; // of the input
    int64_t rows, columns; // of a block, at most
    int64_t down, across;  // blocks in an image
    int64_t pitch;         // of a sheet's rows: an odd number of cache lines
} blocking;

typedef struct block {
    const blocking *all;
    int64_t image, y, x, rows, columns;
} block;

static inline blocking blocking_of(int64_t height, int64_t width, int64_t pixels) {
    blocking b = {.height = vo_max(height, 1), .width = vo_max(width, 1), .rows = 1};
    b.columns =
        vo_min(b.width, vo_round_up(vo_ceil_div(b.width, vo_ceil_div(b.width, pixels)), STRIP));
    b.across = vo_ceil_div(b.width, b.columns);
    // Of the heights from half the limit up, the one that fills its strips best.
    const int64_t most = b.across > 1 ? 1 : vo_min(pixels / b.columns, b.height);
    for (int64_t rows = most, least = INT64_MAX; 2 * rows > most; rows--) {
        const int64_t strips = b.height / rows * vo_ceil_div(rows * b.columns, STRIP) +
                               vo_ceil_div(b.height % rows * b.columns, STRIP);
        if (strips < least) {
            least = strips;
            b.rows = rows;
        }
    }
    b.down = vo_ceil_div(b.height, b.rows);
    const int64_t line = VO_CACHE_LINE / sizeof(float);
    b.pitch = (vo_ceil_div(vo_round_up(b.rows * b.columns, STRIP) + VO_LANES, line) | 1) * line;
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
    int64_t pitch; // between images
    int64_t channels;
    int scale;
} picture;

typedef struct sheet {
    float *data;
    int64_t pitch;
} sheet;

// Weights [depth, rows] with a bias for every `rows_per_bias` rows.
typedef struct factors {
    visops_dtype dtype;
    const void *weight, *bias; // the bias may be NULL
    int64_t depth, rows, depth_stride, row_stride, rows_per_bias;
} factors;

static inline factors conv_factors(visops_dtype dtype, const void *weight, const void *bias,
                                   int64_t from, int64_t to) {
    return (factors){dtype, weight, bias, from, 4 * to, 4 * to, 1, 4};
}

// Packed weights are panels of [1 + depth][PANEL], the bias first.
static inline int64_t packed_floats(int64_t depth, int64_t rows) {
    return vo_round_up(rows, PANEL) * (1 + depth);
}

void vo_sheet_pack(const factors *f, float *packed);
// `to` needs room for whole panels.
void vo_sheet_multiply(const float *packed, int64_t depth, int64_t rows, sheet from, sheet to,
                       int64_t pixels);

// These two take all channels. The first is for a scale of 1, and pads the last strip with zeros.
void vo_sheet_load(const picture *from, const block *b, float *to);
void vo_sheet_add(const picture *from, const block *b, float *to);
// Writes `count` channels from `first` on, through a writer that is open on the picture.
void vo_sheet_write(const float *from, int64_t first, int64_t count, const block *b,
                    const picture *to, vo_writer *writer);
