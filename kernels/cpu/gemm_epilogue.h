// The GEMM's epilogue, which takes a finished tile from L1 to the output.
#pragma once

#include "kernels/cpu/activation.h"
#include "kernels/cpu/gemm_internal.h"

// For the NR columns of one panel of B.
typedef struct epilogue_vectors {
    vo_vec bias[NR_VECTORS];
    limits bounds[NR_VECTORS];
} epilogue_vectors;

static inline void load_epilogue(const vo_gemm *gemm, int64_t column, epilogue_vectors *vectors) {
    const vo_epilogue *e = &gemm->epilogue;
    for (int64_t j = 0, at = column; j < NR_VECTORS; j++, at += VO_LANES)
        vectors->bias[j] =
            vo_vec_load_some(gemm->bias_dtype, e->bias, at, e->bias ? gemm->n - at : 0);
    load_limits(gemm->dtype, e->clip, column, gemm->n, vectors->bounds, NR_VECTORS);
}

static inline visops_dtype output_dtype(const vo_gemm *gemm) {
    return gemm->output_is_f32 ? VISOPS_F32 : gemm->dtype;
}

VO_INLINE void prefetch_output(const vo_gemm *gemm, range rows, int64_t column) {
    const int64_t size = vo_element_bytes(output_dtype(gemm));
    const int64_t last = vo_min(column + NR, gemm->n) - 1;
    for (int64_t row = rows.first; row < rows.first + rows.count; row++) {
        const char *start = (const char *)gemm->output + row * gemm->output_pitch * size;
        for (int64_t at = column * size; at < last * size; at += VO_CACHE_LINE)
            __builtin_prefetch(start + at, 1, 2);
        __builtin_prefetch(start + last * size, 1, 2);
    }
}

VO_INLINE void write_tile_as(visops_dtype dtype, const vo_gemm *gemm, const float *tile,
                             const epilogue_vectors *vectors, range rows, int64_t column) {
    const bool clips = gemm->epilogue.clip.low.data;
    const int count = (int)rows.count * NR_VECTORS;
    for (int first = 0; first < count; first += VO_BATCH) {
        vo_vec x[VO_BATCH];
        VO_UNROLL for (int i = 0; i < VO_BATCH; i++) {
            const int64_t index = vo_min(first + i, count - 1);
            x[i] =
                vo_vec_load(VISOPS_F32, tile, index * VO_LANES) + vectors->bias[index % NR_VECTORS];
        }
        vo_activate(gemm->epilogue.act, x);
        VO_UNROLL for (int i = 0; i < VO_BATCH; i++) {
            const int64_t row = rows.first + (first + i) / NR_VECTORS, j = (first + i) % NR_VECTORS;
            const int64_t at = column + j * VO_LANES;
            if (first + i < count)
                vo_vec_store_some(dtype, gemm->output, row * gemm->output_pitch + at,
                                  clips ? clip_to(vectors->bounds[j], x[i]) : x[i], gemm->n - at);
        }
    }
}
