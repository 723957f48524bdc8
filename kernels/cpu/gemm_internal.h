// What the GEMM's files share. The input is A, and the weights are B.
#pragma once

#include "kernels/cpu/clip.h"
#include "kernels/cpu/gemm.h"
#include "kernels/cpu/microkernel.h"

// The tile is 9 rows by 3 vectors with 32 registers, and 6 by 2 with 16.
enum { NR_VECTORS = VO_VECTOR_REGISTERS >= 32 ? 3 : 2, NR = NR_VECTORS * VO_LANES };
enum { MR = VO_MOST_TILE_ROWS(NR_VECTORS), TILE_FLOATS = MR * NR };

typedef struct range {
    int64_t first, count;
} range;

static inline int64_t padded_k(const vo_gemm *gemm) {
    return vo_round_up(gemm->k, VO_LANES);
}

static inline int halves_of(const vo_gemm *gemm) {
    return gemm->epilogue.gates ? 2 : 1;
}

// Where a panel of B starts. The packed weights hold those of a gate's halves by turns.
typedef struct panel_place {
    int64_t column;
    int half;
} panel_place;

#define vo_gemm_fit_blocks VO_ISA_NAME(vo_gemm_fit_blocks)
#define vo_gemm_pack_a VO_ISA_NAME(vo_gemm_pack_a)
#define vo_gemm_pack_b VO_ISA_NAME(vo_gemm_pack_b)

// Blocks for a call's own `m`, none larger than `largest`.
vo_gemm_blocks vo_gemm_fit_blocks(const vo_gemm *gemm, const vo_gemm_blocks *largest, int threads);

// Clips a block of the input into panels[rows / MR][ks / VO_LANES][MR][VO_LANES], a layout that
// needs no transpose. `bounds` is room for ks / VO_LANES.
void vo_gemm_pack_a(const vo_gemm *gemm, range rows, range ks, limits *bounds, float *panels);
// panel[ks][NR] in f32 or the weights' type.
void vo_gemm_pack_b(const vo_gemm *gemm, panel_place at, range ks, visops_dtype dtype, void *panel);
