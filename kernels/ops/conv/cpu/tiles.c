// The direct convolution's inner loops. The stage makes every stride of A a constant, so a row of
// taps is the microkernel over one slice after another.
#include "arch/simd_masks.h"
#include "kernels/cpu/reduce.h"
#include "kernels/ops/conv/cpu/product.h"

enum { DOT_PIXELS = MR / 2, DOT_OUTPUTS = 3 };
enum { B_PREFETCH_STEPS = 8 };

VO_INLINE void multiply_as(vo_tile tile, const conv_tile *t) {
    vo_accumulators c;
    if (t->bias)
        vo_tile_set_columns(tile, &c, VISOPS_F32, t->bias);
    else
        vo_tile_clear(tile, &c);
    vo_b_panel b = {VISOPS_F32, t->panel, (int64_t)tile.vectors * VO_LANES,
                    VO_NEEDS_L1_PREFETCH ? B_PREFETCH_STEPS : 0};
    for (int64_t line = 0; line < t->lines; line++) {
        const float *slice = t->stage + t->line_starts[line];
        int64_t left = t->line_length;
        for (; left >= VO_LANES; left -= VO_LANES, slice += t->slice_stride) {
            take_turn(t->prefetchers);
            VO_UNROLL_TILE for (int64_t row = 0; row < tile.rows; row++) {
                if (VO_NEEDS_L1_PREFETCH)
                    vo_prefetch(slice, (t->slice_stride + row * VO_LANES) * (int64_t)sizeof(float));
            }
            vo_microkernel(tile, &c, &(vo_a_panel){slice, VO_LANES, 1}, &b, VO_LANES);
        }
        vo_microkernel(tile, &c, &(vo_a_panel){slice, VO_LANES, 1}, &b, left);
    }
    vo_tile_store(tile, &c, !t->bias, t->sums, NR);
}

// Edges take smaller tiles.
VO_INLINE void multiply_vectors(int vectors, const conv_tile *t) {
    enum { THIRD = MR / 3, HALF = MR / 2, MOST = MR * 3 / 4 };
    if (t->pixels > MOST)
        multiply_as((vo_tile){MR, vectors}, t);
    else if (t->pixels > HALF)
        multiply_as((vo_tile){MOST, vectors}, t);
    else if (t->pixels > THIRD)
        multiply_as((vo_tile){HALF, vectors}, t);
    else
        multiply_as((vo_tile){THIRD, vectors}, t);
}

// Here the tile's `vectors` count outputs, and each accumulator is summed across its lanes.
VO_INLINE void take_dots_as(vo_tile tile, const conv_tile *t, int64_t pixel, int64_t output) {
    const int64_t depth = t->lines * t->line_length;
    vo_accumulators c;
    vo_tile_clear(tile, &c);
    for (int64_t line = 0; line < t->lines; line++) {
        const float *slice = t->stage + t->line_starts[line] + pixel * VO_LANES;
        const float *weights = t->panel + output * depth + line * t->line_length;
        for (int64_t k = 0; k < t->line_length; k += VO_LANES, slice += t->slice_stride) {
            take_turn(t->prefetchers);
            vo_vec w[DOT_OUTPUTS];
            VO_UNROLL_TILE for (int64_t j = 0; j < tile.vectors; j++) {
                w[j] = vo_vec_load_lanes(VISOPS_F32, weights, j * depth + k, 0,
                                         vo_min(t->line_length - k, VO_LANES));
            }
            VO_FOR_TILE(tile, i, j) {
                c.at[i][j] = vo_fma(vo_vec_load(VISOPS_F32, slice, i * VO_LANES), w[j], c.at[i][j]);
            }
        }
    }
    float *sums = t->sums + pixel * NR + output;
    VO_FOR_TILE(tile, i, j) {
        sums[i * NR + j] += vo_sum_of_lanes(c.at[i][j]);
    }
}

static __attribute__((noinline)) void take_dots(const conv_tile *t) {
    for (int64_t pixel = 0; pixel < MR && t->bias; pixel++)
        vo_vec_store(VISOPS_F32, t->sums, pixel * NR, vo_vec_load(VISOPS_F32, t->bias, 0));
    for (int64_t pixel = 0; pixel < t->pixels; pixel += DOT_PIXELS)
        for (int64_t output = 0; output < t->outputs; output += DOT_OUTPUTS) {
            if (t->outputs - output >= DOT_OUTPUTS)
                take_dots_as((vo_tile){DOT_PIXELS, DOT_OUTPUTS}, t, pixel, output);
            else if (t->outputs - output == 2)
                take_dots_as((vo_tile){DOT_PIXELS, 2}, t, pixel, output);
            else
                take_dots_as((vo_tile){DOT_PIXELS, 1}, t, pixel, output);
        }
}

void vo_conv_multiply(const conv_tile *tile) {
    if (tile->takes_dots)
        take_dots(tile);
    else if (tile->outputs > VO_LANES)
        multiply_vectors(NR_VECTORS, tile);
    else
        multiply_vectors(1, tile);
}
