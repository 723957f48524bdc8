// The microkernel of every matrix product on the CPU: C += A * B for a tile of MR rows by NR
// columns, whose accumulators stay in registers. Each step of K is a rank-1 update, which
// broadcasts a column of A and loads a row of B.
//
// All of it is inlined, so a tile's shape must be a constant, and strides that are constants cost
// no registers. A caller initialises the accumulators, runs the microkernel over any number of
// slices of K, and then stores them or works on them in place. Each accumulator is one chain in the
// order of K, so neither the tile nor the slices change a bit of the result.
#pragma once

#include "arch/simd_lanes.h"

// clang would apply VO_UNROLL's count before it knows the tile's shape, and then leave the
// accumulators in memory.
#if defined(__clang__) && !defined(VO_FUZZING)
#define VO_UNROLL_TILE _Pragma("clang loop unroll(full)")
#else
#define VO_UNROLL_TILE VO_UNROLL
#endif

// The most rows of a tile that leave registers for a row of B and an element of A.
#define VO_MOST_TILE_ROWS(vectors) ((VO_VECTOR_REGISTERS - 1) / (vectors)-1)

typedef struct vo_tile {
    int rows, vectors; // MR, and NR / VO_LANES
} vo_tile;

// Room for any tile of 2 to 4 vectors. Only those within the tile take registers.
typedef struct vo_accumulators {
    vo_vec at[VO_MOST_TILE_ROWS(2)][4];
} vo_accumulators;

// MR x K. Strides count elements.
typedef struct vo_a_panel {
    const float *data;
    int64_t row_stride, k_stride;
} vo_a_panel;

// K x NR, with dense rows.
typedef struct vo_b_panel {
    visops_dtype dtype;
    const void *data;
    int64_t k_stride;
    int prefetch_distance; // in steps of K, into L1; 0 for none
} vo_b_panel;

#define VO_FOR_TILE(tile, i, j)                                                                    \
    VO_UNROLL_TILE for (int64_t i = 0; (i) < (tile).rows; (i)++)                                   \
        VO_UNROLL_TILE for (int64_t j = 0; (j) < (tile).vectors; (j)++)

VO_INLINE void vo_tile_clear(vo_tile tile, vo_accumulators *c) {
    VO_FOR_TILE(tile, i, j) {
        c->at[i][j] = vo_splat(0);
    }
}

// c[i][j] = bias[i]
VO_INLINE void vo_tile_set_rows(vo_tile tile, vo_accumulators *c, const float *bias) {
    VO_FOR_TILE(tile, i, j) {
        c->at[i][j] = vo_splat(bias[i]);
    }
}

// c[i][j] = bias[j]
VO_INLINE void vo_tile_set_columns(vo_tile tile, vo_accumulators *c, visops_dtype dtype,
                                   const void *bias) {
    VO_FOR_TILE(tile, i, j) {
        c->at[i][j] = vo_vec_load(dtype, bias, j * VO_LANES);
    }
}

// to = c, or with `adds`, to += c
VO_INLINE void vo_tile_store(vo_tile tile, const vo_accumulators *c, bool adds, float *to,
                             int64_t row_stride) {
    VO_FOR_TILE(tile, i, j) {
        const int64_t at = i * row_stride + j * VO_LANES;
        vo_vec_store(VISOPS_F32, to, at,
                     adds ? c->at[i][j] + vo_vec_load(VISOPS_F32, to, at) : c->at[i][j]);
    }
}

VO_INLINE void vo_rank1_update(vo_tile tile, vo_accumulators *c, vo_a_panel a, vo_b_panel b) {
    VO_UNROLL_TILE for (int64_t j = 0; j < tile.vectors; j++) {
        if (b.prefetch_distance)
            vo_prefetch(b.data, (b.prefetch_distance * b.k_stride + j * VO_LANES) *
                                    vo_element_bytes(b.dtype));
    }
    // The shorter side runs fastest, so that it is the one whose operands are held in registers.
    const bool is_wide = tile.rows < tile.vectors;
    VO_UNROLL_TILE for (int64_t n = 0; n < (int64_t)tile.rows * tile.vectors; n++) {
        const int64_t i = is_wide ? n % tile.rows : n / tile.vectors;
        const int64_t j = is_wide ? n / tile.rows : n % tile.vectors;
        c->at[i][j] = vo_fma(vo_splat(a.data[i * a.row_stride]),
                             vo_vec_load(b.dtype, b.data, j * VO_LANES), c->at[i][j]);
    }
}

// Takes `k` steps, and leaves both panels at the next.
VO_INLINE void vo_microkernel(vo_tile tile, vo_accumulators *c, vo_a_panel *a, vo_b_panel *b,
                              int64_t k) {
    _Pragma("GCC unroll 4") for (int64_t step = 0; step < k; step++) {
        vo_rank1_update(tile, c, *a, *b);
        a->data += a->k_stride;
        b->data = (const char *)b->data + b->k_stride * vo_element_bytes(b->dtype);
    }
}
