// Weights times a block of pixels, on the microkernel. The weights are A, and a strip of pixels is
// a panel of B, which stays in L1 while all of A passes over it. The microkernel broadcasts A from
// f32, so with 16-bit weights it is a widened panel that stays, and the strips that pass. The FMA
// units limit it.
#include "kernels/ops/upscale/cpu/blocks.h"

VO_INLINE void pack_elements(int64_t size, const weight_matrix *w, char *to) {
    const char *weight = w->weight, *bias = w->bias;
    for (int64_t first = 0; first < w->m; first += MR, to += panel_elements(MR, w->k) * size) {
        const int64_t rows = vo_min(MR, w->m - first);
        memset(to, 0, (size_t)(panel_elements(MR, w->k) * size));
        for (int64_t i = 0; bias && i < rows; i++)
            memcpy(to + i * size, bias + (first + i) / w->rows_per_bias * size, (size_t)size);
        for (int64_t k = 0; k < w->k; k++)
            for (int64_t i = 0; i < rows; i++)
                memcpy(to + ((1 + k) * MR + i) * size,
                       weight + ((first + i) * w->row_stride + k * w->k_stride) * size,
                       (size_t)size);
    }
}

void vo_upscale_pack(const weight_matrix *w, void *packed) {
    if (w->dtype == VISOPS_F32)
        pack_elements(sizeof(float), w, packed);
    else
        pack_elements(sizeof(uint16_t), w, packed);
}

// A 16-bit panel on its way to f32.
typedef struct widening {
    const void *from;
    float *to;
} widening;

VO_INLINE void widen(visops_dtype dtype, widening panel, int64_t first, int64_t count) {
    for (int64_t i = 0; i < count; i += VO_LANES)
        vo_vec_store(VISOPS_F32, panel.to, first + i,
                     vo_vec_load_some(dtype, panel.from, first + i, count - i));
}

// Unless `dtype` is f32, it also widens the next panel, on the units that the FMAs leave idle. In a
// loop of its own, that would add up to 8%.
VO_INLINE void multiply_tile(int rows, const float *panel, int64_t k, matrix from, matrix to,
                             visops_dtype dtype, widening next) {
    enum { SLICE = 4 }; // steps of K whose weights are whole vectors
    const vo_tile tile = {rows, NR_VECTORS};
    vo_a_panel a = {.data = panel + MR, .row_stride = 1, .k_stride = MR};
    vo_b_panel b = {.dtype = VISOPS_F32, .data = from.data, .k_stride = from.pitch};
    vo_accumulators c;
    vo_tile_set_rows(tile, &c, panel);
    int64_t step = 0;
    for (; dtype != VISOPS_F32 && step + SLICE <= k; step += SLICE) {
        widen(dtype, next, step * MR, (int64_t)SLICE * MR);
        vo_microkernel(tile, &c, &a, &b, SLICE);
    }
    vo_microkernel(tile, &c, &a, &b, k - step);
    vo_tile_store(tile, &c, false, to.data, to.pitch);
    if (dtype != VISOPS_F32)
        widen(dtype, next, step * MR, (1 + k - step) * MR);
}

static void multiply_floats(const float *packed, int64_t m, int64_t n, int64_t k, matrix from,
                            matrix to) {
    for (int64_t pixel = 0; pixel < n; pixel += NR) {
        const matrix strip = {from.data + pixel, from.pitch};
        for (int64_t row = 0; row < m; row += MR) {
            const float *panel = packed + row * (1 + k);
            const matrix tile = {to.data + row * to.pitch + pixel, to.pitch};
            if (m - row <= MR / 3)
                multiply_tile(MR / 3, panel, k, strip, tile, VISOPS_F32, (widening){0});
            else if (m - row <= 2 * MR / 3)
                multiply_tile(2 * MR / 3, panel, k, strip, tile, VISOPS_F32, (widening){0});
            else
                multiply_tile(MR, panel, k, strip, tile, VISOPS_F32, (widening){0});
        }
    }
}

// The first strip of each panel widens the next.
VO_INLINE void multiply_halves(visops_dtype dtype, panels a, int64_t n, matrix from, matrix to,
                               float *widened) {
    float *const buffers[] = {widened, widened + widened_floats(dtype, a.k) / 2};
    widen(dtype, (widening){a.data, buffers[0]}, 0, panel_elements(MR, a.k));
    int turn = 0;
    int64_t row = 0;
    for (; row + MR < a.m; row += MR, turn ^= 1, to.data += MR * to.pitch) {
        const widening next = {rows_of(a, row + MR, MR).data, buffers[turn ^ 1]};
        multiply_tile(MR, buffers[turn], a.k, from, to, dtype, next);
        multiply_floats(buffers[turn], MR, n - NR, a.k, (matrix){from.data + NR, from.pitch},
                        (matrix){to.data + NR, to.pitch});
    }
    multiply_floats(buffers[turn], a.m - row, n, a.k, from, to);
}

void vo_upscale_multiply(panels a, int64_t n, matrix from, matrix to, float *widened) {
    if (a.dtype == VISOPS_F32)
        multiply_floats(a.data, a.m, n, a.k, from, to);
    else if (a.dtype == VISOPS_F16)
        multiply_halves(VISOPS_F16, a, n, from, to, widened);
    else
        multiply_halves(VISOPS_BF16, a, n, from, to, widened);
}
