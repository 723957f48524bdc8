// Packs the GEMM's operands, with zeros up to whole tiles and whole vectors of K.
#include "kernels/cpu/gemm_internal.h"
#include "kernels/cpu/packing.h"

VO_INLINE void pack_a_as(visops_dtype dtype, const vo_gemm *gemm, range rows, range ks,
                         const limits *bounds, float *panels) {
    for (int64_t row = 0; row < vo_round_up(rows.count, MR); row++) {
        float *to = panels + row / MR * MR * ks.count + row % MR * VO_LANES;
        const int64_t from = (rows.first + row) * gemm->input_pitch + ks.first;
        const char *after_next =
            (const char *)gemm->input + (from + 2 * gemm->input_pitch) * vo_element_bytes(dtype);
        const int64_t valid = row < rows.count ? gemm->k - ks.first : 0;
        for (int64_t k = 0; k < ks.count; k += VO_LANES) {
            __builtin_prefetch(after_next + k * vo_element_bytes(dtype), 0, 2);
            const vo_vec x = vo_vec_load_some(dtype, gemm->input, from + k, valid - k);
            vo_vec_store(VISOPS_F32, to, k * MR, bounds ? clip_to(bounds[k / VO_LANES], x) : x);
        }
    }
}

void vo_gemm_pack_a(const vo_gemm *gemm, range rows, range ks, limits *bounds, float *panels) {
    load_limits(gemm->dtype, gemm->input_clip, ks.first, gemm->k, bounds, ks.count / VO_LANES);
    VO_WITH_CONSTANT_DTYPE(
        gemm->dtype,
        pack_a_as(DTYPE, gemm, rows, ks, gemm->input_clip.low.data ? bounds : NULL, panels));
}

VO_INLINE void pack_b_as(visops_dtype dtype, const vo_gemm *gemm, panel_place at, range ks,
                         visops_dtype panel_dtype, void *panel) {
    for (int64_t j = 0, column = at.column; j < NR_VECTORS; j++, column += VO_LANES) {
        const vo_panel_source from = {.dtype = dtype,
                                      .data = gemm->weight,
                                      .first = (at.half * gemm->n + column) * gemm->k + ks.first,
                                      .row_stride = gemm->k,
                                      .rows = gemm->n - column,
                                      .k = vo_min(ks.count, gemm->k - ks.first)};
        vo_pack_b_vectors(from, true, NR, j, panel_dtype, panel);
    }
}

void vo_gemm_pack_b(const vo_gemm *gemm, panel_place at, range ks, visops_dtype dtype,
                    void *panel) {
    if (dtype == VISOPS_F32)
        VO_WITH_CONSTANT_DTYPE(gemm->weight_dtype,
                               pack_b_as(DTYPE, gemm, at, ks, VISOPS_F32, panel));
    else
        VO_WITH_CONSTANT_DTYPE(gemm->weight_dtype, pack_b_as(DTYPE, gemm, at, ks, DTYPE, panel));
}

VO_INLINE void widen_as(visops_dtype dtype, const void *from, int64_t count, float *to) {
    _Pragma("GCC unroll 4") for (int64_t i = 0; i < count; i += VO_LANES)
        vo_vec_store(VISOPS_F32, to, i, vo_vec_load(dtype, from, i));
}

void vo_widen_vectors(visops_dtype dtype, const void *from, int64_t count, float *to) {
    VO_WITH_CONSTANT_DTYPE(dtype, widen_as(DTYPE, from, count, to));
}

int64_t vo_gemm_packed_bytes(const vo_gemm *gemm) {
    return halves_of(gemm) * vo_round_up(gemm->n, NR) * padded_k(gemm) *
           vo_element_bytes(gemm->weight_dtype);
}

typedef struct job {
    const vo_gemm *gemm;
    char *panels;
} job;

static void pack_panel(const void *argument, int64_t panel, int worker) {
    (void)worker;
    const job *work = argument;
    const vo_gemm *gemm = work->gemm;
    const range ks = {0, padded_k(gemm)};
    char *to = work->panels + panel * NR * ks.count * vo_element_bytes(gemm->weight_dtype);
    const panel_place at = {panel / halves_of(gemm) * NR, (int)(panel % halves_of(gemm))};
    vo_gemm_pack_b(gemm, at, ks, gemm->weight_dtype, to);
}

void vo_gemm_pack(const vo_gemm *gemm, const vo_device *device, void *packed) {
    const job work = {gemm, packed};
    vo_parallel(device, device->threads, halves_of(gemm) * vo_ceil_div(gemm->n, NR), pack_panel,
                &work);
}
