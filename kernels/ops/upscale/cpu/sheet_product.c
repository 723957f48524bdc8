// Weights times a sheet. A strip of pixels stays in L1 while the panels pass over it in the order
// of their packing. The FMA units limit it.
#include "kernels/ops/upscale/cpu/sheets.h"

VO_INLINE void pack_as(visops_dtype dtype, const factors *f, float *packed) {
    for (int64_t first = 0; first < f->rows; first += PANEL) {
        const int64_t count = vo_min(PANEL, f->rows - first);
        for (int64_t i = 0; i < PANEL; i++)
            *packed++ = f->bias && i < count
                            ? vo_scalar_load(dtype, f->bias, (first + i) / f->rows_per_bias)
                            : 0;
        for (int64_t k = 0; k < f->depth; k++)
            for (int64_t i = 0; i < PANEL; i++)
                *packed++ = i < count
                                ? vo_scalar_load(dtype, f->weight,
                                                 k * f->depth_stride + (first + i) * f->row_stride)
                                : 0;
    }
}

void vo_sheet_pack(const factors *f, float *packed) {
    VO_WITH_CONSTANT_DTYPE(f->dtype, pack_as(DTYPE, f, packed));
}

VO_INLINE void multiply_tile(int rows, const float *panel, int64_t depth, sheet from, sheet to) {
    vo_vec sums[PANEL][2];
    VO_UNROLL for (int row = 0; row < rows; row++) {
        sums[row][0] = sums[row][1] = vo_splat(panel[row]);
    }
    _Pragma("GCC unroll 4") for (int64_t k = 0; k < depth; k++, from.data += from.pitch) {
        panel += PANEL;
        const vo_vec left = vo_vec_load(VISOPS_F32, from.data, 0);
        const vo_vec right = vo_vec_load(VISOPS_F32, from.data, VO_LANES);
        VO_UNROLL for (int row = 0; row < rows; row++) {
            const vo_vec weight = vo_splat(panel[row]);
            sums[row][0] = vo_fma(weight, left, sums[row][0]);
            sums[row][1] = vo_fma(weight, right, sums[row][1]);
        }
    }
    VO_UNROLL for (int row = 0; row < rows; row++, to.data += to.pitch) {
        vo_vec_store(VISOPS_F32, to.data, 0, sums[row][0]);
        vo_vec_store(VISOPS_F32, to.data, VO_LANES, sums[row][1]);
    }
}

void vo_sheet_multiply(const float *packed, int64_t depth, int64_t rows, sheet from, sheet to,
                       int64_t pixels) {
    for (int64_t pixel = 0; pixel < pixels; pixel += STRIP) {
        const sheet strip = {from.data + pixel, from.pitch};
        for (int64_t row = 0; row < rows; row += PANEL) {
            const float *panel = packed + row * (1 + depth);
            const sheet tile = {to.data + row * to.pitch + pixel, to.pitch};
            if (rows - row <= PANEL / 3)
                multiply_tile(PANEL / 3, panel, depth, strip, tile);
            else if (rows - row <= 2 * PANEL / 3)
                multiply_tile(2 * PANEL / 3, panel, depth, strip, tile);
            else
                multiply_tile(PANEL, panel, depth, strip, tile);
        }
    }
}
