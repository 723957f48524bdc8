// Weights times a block of pixels, on the microkernel. The weights are A, and a strip of pixels is
// a panel of B, which stays in L1 while all of A passes over it. The FMA units limit it.
#include "kernels/cpu/packing.h"
#include "kernels/ops/upscale/cpu/blocks.h"

VO_INLINE void pack_as(visops_dtype dtype, const weight_matrix *w, float *packed) {
    for (int64_t row = 0; row < w->m; row += MR, packed += packed_floats(MR, w->k)) {
        for (int64_t i = 0; i < MR; i++)
            packed[i] = w->bias && row + i < w->m
                            ? vo_scalar_load(dtype, w->bias, (row + i) / w->rows_per_bias)
                            : 0;
        const vo_panel_source from = {.dtype = dtype,
                                      .data = w->weight,
                                      .first = row * w->row_stride,
                                      .row_stride = w->row_stride,
                                      .k_stride = w->k_stride,
                                      .rows = w->m - row,
                                      .k = w->k};
        vo_pack_a_panel(from, MR, packed + MR);
    }
}

void vo_upscale_pack(const weight_matrix *w, float *packed) {
    VO_WITH_CONSTANT_DTYPE(w->dtype, pack_as(DTYPE, w, packed));
}

VO_INLINE void multiply_tile(int rows, const float *panel, int64_t k, matrix from, matrix to) {
    const vo_tile tile = {rows, NR_VECTORS};
    vo_a_panel a = {.data = panel + MR, .row_stride = 1, .k_stride = MR};
    vo_b_panel b = {.dtype = VISOPS_F32, .data = from.data, .k_stride = from.pitch};
    vo_accumulators c;
    vo_tile_set_rows(tile, &c, panel);
    vo_microkernel(tile, &c, &a, &b, k);
    vo_tile_store(tile, &c, false, to.data, to.pitch);
}

void vo_upscale_multiply(const float *packed, int64_t m, int64_t n, int64_t k, matrix from,
                         matrix to) {
    for (int64_t pixel = 0; pixel < n; pixel += NR) {
        const matrix strip = {from.data + pixel, from.pitch};
        for (int64_t row = 0; row < m; row += MR) {
            const float *panel = packed + row * (1 + k);
            const matrix tile = {to.data + row * to.pitch + pixel, to.pitch};
            if (m - row <= MR / 3)
                multiply_tile(MR / 3, panel, k, strip, tile);
            else if (m - row <= 2 * MR / 3)
                multiply_tile(2 * MR / 3, panel, k, strip, tile);
            else
                multiply_tile(MR, panel, k, strip, tile);
        }
    }
}
