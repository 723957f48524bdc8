// The GEMM's epilogue, which takes a finished tile from L1 to the output.
#pragma once

#include "kernels/cpu/activation.h"
#include "kernels/cpu/gemm_internal.h"

// For the NR columns of one panel of B, and of a gate's second half.
typedef struct epilogue_vectors {
    vo_vec bias[2][NR_VECTORS], gain[NR_VECTORS];
    limits bounds[2][NR_VECTORS];
} epilogue_vectors;

static inline void load_columns(visops_dtype dtype, const void *data, int64_t first, int64_t end,
                                vo_vec to[NR_VECTORS]) {
    for (int64_t j = 0; j < NR_VECTORS; j++, first += VO_LANES)
        to[j] = vo_vec_load_some(dtype, data, first, data ? end - first : 0);
}

static inline void load_epilogue(const vo_gemm *gemm, int64_t column, epilogue_vectors *vectors) {
    const vo_epilogue *e = &gemm->epilogue;
    for (int64_t half = 0; half < halves_of(gemm); half++) {
        const int64_t first = half * gemm->n + column, end = (half + 1) * gemm->n;
        load_columns(gemm->bias_dtype, e->bias, first, end, vectors->bias[half]);
        load_limits(gemm->dtype, e->clip, first, end, vectors->bounds[half], NR_VECTORS);
    }
    if (e->gain)
        load_columns(gemm->dtype, e->gain, column, gemm->n, vectors->gain);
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

static __attribute__((noinline)) void prefetch_addend(const vo_gemm *gemm, range rows,
                                                      int64_t column) {
    const vo_repeated_rows *addend = &gemm->epilogue.addend;
    const int64_t size = vo_element_bytes(gemm->dtype), last = vo_min(column + NR, gemm->n) - 1;
    for (int64_t row = rows.first; row < rows.first + rows.count; row++) {
        const char *start = (const char *)addend->data + vo_row_start(addend, row) * size;
        for (int64_t at = column * size; at < last * size; at += VO_CACHE_LINE)
            __builtin_prefetch(start + at, 0, 2);
        __builtin_prefetch(start + last * size, 0, 2);
    }
}

// Vector `index` of a half's tile, with its bias.
VO_INLINE vo_vec sums_at(const float *tiles, const epilogue_vectors *vectors, int64_t half,
                         int64_t index) {
    return vo_vec_load(VISOPS_F32, tiles, half * TILE_FLOATS + index * VO_LANES) +
           vectors->bias[half][index % NR_VECTORS];
}

// Without `combines`, it has no code for a gate, a gain and an addend.
VO_INLINE void write_tile_as(visops_dtype dtype, bool combines, const vo_gemm *gemm,
                             const float *tiles, const epilogue_vectors *vectors, range rows,
                             int64_t column) {
    const vo_epilogue *e = &gemm->epilogue;
    const bool clips = e->clip.low.data, gates = combines && e->gates;
    const visops_add add = combines ? e->add : VISOPS_ADD_NONE;
    const int count = (int)rows.count * NR_VECTORS;
    int64_t addend_starts[MR] = {0};
    for (int64_t row = 0; add && row < rows.count; row++)
        addend_starts[row] = vo_row_start(&e->addend, rows.first + row);
    for (int first = 0; first < count; first += VO_BATCH) {
        vo_vec x[VO_BATCH], addends[VO_BATCH] = {0};
        VO_UNROLL for (int i = 0; i < VO_BATCH; i++) {
            const int64_t index = vo_min(first + i, count - 1), j = index % NR_VECTORS;
            const int64_t at = column + j * VO_LANES;
            x[i] = sums_at(tiles, vectors, 0, index);
            if (add)
                addends[i] = vo_vec_load_some(dtype, e->addend.data,
                                              addend_starts[index / NR_VECTORS] + at, gemm->n - at);
            if (add == VISOPS_ADD_BEFORE)
                x[i] += addends[i];
            if (gates && clips)
                x[i] = clip_to(vectors->bounds[0][j], x[i]);
        }
        vo_activate(e->act, x);
        VO_UNROLL for (int i = 0; i < VO_BATCH; i++) {
            const int64_t row = rows.first + (first + i) / NR_VECTORS, j = (first + i) % NR_VECTORS;
            const int64_t at = column + j * VO_LANES;
            if (first + i >= count)
                continue;
            vo_vec y = gates ? sums_at(tiles, vectors, 1, first + i) : x[i];
            y = clips ? clip_to(vectors->bounds[gates][j], y) : y;
            y = gates ? x[i] * y : y;
            y = combines && e->gain ? y * vectors->gain[j] : y;
            y = add == VISOPS_ADD_AFTER ? y + addends[i] : y;
            vo_vec_store_some(dtype, gemm->output, row * gemm->output_pitch + at, y, gemm->n - at);
        }
    }
}

// Inlined, it would slow the plain epilogue.
static __attribute__((noinline)) void write_combined_tile(const vo_gemm *gemm, const float *tiles,
                                                          const epilogue_vectors *vectors,
                                                          range rows, int64_t column) {
    VO_WITH_CONSTANT_DTYPE(gemm->dtype,
                           write_tile_as(DTYPE, true, gemm, tiles, vectors, rows, column));
}

VO_INLINE void write_tile(const vo_gemm *gemm, const float *tiles, const epilogue_vectors *vectors,
                          range rows, int64_t column) {
    if (vo_epilogue_combines(&gemm->epilogue))
        write_combined_tile(gemm, tiles, vectors, rows, column);
    else
        VO_WITH_CONSTANT_DTYPE(output_dtype(gemm),
                               write_tile_as(DTYPE, false, gemm, tiles, vectors, rows, column));
}
