// The depthwise convolution's inner loops, for one slice of channels in the stage.
#pragma once

#include "kernels/cpu/microkernel.h"
#include "kernels/ops/conv/cpu/prefetch.h"

// A vo_tile's `rows` are here pixels that follow each other, and its `vectors` the image's rows.
enum { TILE_PIXELS = VO_VECTOR_REGISTERS >= 32 ? 7 : 6, TILE_ROWS = 2, EDGE_PIXELS = 4 };

// Up to TILE_ROWS rows of outputs. Strides count floats.
typedef struct strip {
    int64_t rows, pixels;
    int kh, kw;
    const float *stage;
    int64_t pixel, row;       // from one output's window to the next
    int64_t tap, row_of_taps; // and within a window
    const float *weights;     // the bias, and then the taps
    float *sums;
    int64_t sums_pixel;
    prefetcher *next_input; // which takes a turn for each tile
} strip;

VO_INLINE void convolve_tile(vo_tile tile, strip s, int64_t first) {
    prefetch_some(s.next_input);
    vo_accumulators c;
    VO_FOR_TILE(tile, i, j) {
        c.at[i][j] = vo_vec_load(VISOPS_F32, s.weights, 0);
    }
    const float *stage = s.stage + first * s.pixel;
    for (int y = 0; y < s.kh; y++, stage += s.row_of_taps)
        for (int x = 0; x < s.kw; x++) {
            const vo_vec w = vo_vec_load(VISOPS_F32, s.weights += VO_LANES, 0);
            VO_FOR_TILE(tile, i, j) {
                const int64_t at = x * s.tap + i * s.pixel + j * s.row;
                c.at[i][j] = vo_fma(vo_vec_load(VISOPS_F32, stage, at), w, c.at[i][j]);
            }
        }
    VO_FOR_TILE(tile, i, j) {
        if (first + i < s.pixels)
            vo_vec_store(VISOPS_F32, s.sums, (j * s.pixels + first + i) * s.sums_pixel, c.at[i][j]);
    }
}

VO_INLINE void convolve_rows(int rows, strip s) {
    int64_t first = 0;
    for (; s.pixels - first > EDGE_PIXELS; first += TILE_PIXELS)
        convolve_tile((vo_tile){TILE_PIXELS, rows}, s, first);
    if (first < s.pixels)
        convolve_tile((vo_tile){EDGE_PIXELS, rows}, s, first);
}

// With constant steps along the row, neighbouring windows share their loads.
VO_INLINE void convolve_adjacent(int kw, strip s) {
    s.kw = kw, s.pixel = s.tap = VO_LANES;
    convolve_rows(TILE_ROWS, s);
}

static inline void convolve_strip(const strip *s) {
    if (s->rows < TILE_ROWS)
        convolve_rows(1, *s);
    else if (s->pixel != VO_LANES || s->tap != VO_LANES)
        convolve_rows(TILE_ROWS, *s);
    else if (s->kw == 3)
        convolve_adjacent(3, *s);
    else if (s->kw == 7)
        convolve_adjacent(7, *s);
    else
        convolve_adjacent(s->kw, *s);
}
