// Packs the microkernel's B as panels, in the order in which it reads them. Panels are
// padded with zeros, so the microkernel has no edge cases.
#pragma once

#include "arch/simd.h"

// The rows of B that one panel takes. Element (i, k) is data[first + i * row_stride + k].
typedef struct vo_panel_source {
    visops_dtype dtype;
    const void *data;
    int64_t first, row_stride;
    int64_t rows, k; // beyond these lie zeros
} vo_panel_source;

// Vector `j` of each row of panel[k][nr], which is of `dtype`. It transposes the source's first
// VO_LANES rows. `pads_k` adds rows of zeros up to a multiple of
// VO_LANES.
VO_INLINE void vo_pack_b_vectors(vo_panel_source from, bool pads_k, int nr, int64_t j,
                                 visops_dtype dtype, void *panel) {
    for (int64_t k = 0; k < from.k; k += VO_LANES) {
        vo_vec square[VO_LANES];
        VO_UNROLL for (int i = 0; i < VO_LANES; i++) {
            square[i] =
                vo_vec_load_some(from.dtype, from.data, from.first + i * from.row_stride + k,
                                 i < from.rows ? from.k - k : 0);
        }
        vo_transpose(square);
        VO_UNROLL for (int i = 0; i < VO_LANES; i++) {
            if (pads_k || k + i < from.k)
                vo_vec_store(dtype, panel, (k + i) * nr + j * VO_LANES, square[i]);
        }
    }
}
