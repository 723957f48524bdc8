// What a tiling of the wgmma kernel makes of a problem.
#pragma once

#include "kernels/gemm/problem.cuh"
#include "kernels/gemm/split_weights.cuh"

namespace vo::gemm {

inline int64_t rows_of_b(const GemmShape &shape) {
    return shape.dtype == VISOPS_F32 ? 2 * vo_round_up(shape.n, kPermutedColumns) : shape.n;
}

// Its N counts the rows of B.
inline Scheduler scheduler_of(const Tiling &t, const GemmShape &shape) {
    return {shape.m,
            rows_of_b(shape),
            shape.k_bytes(),
            t.m,
            t.n * (shape.dtype == VISOPS_F32 ? 2 : 1),
            t.cluster,
            128 / t.m};
}

inline int stage_bytes(const Scheduler &s) {
    return (s.tile_m + s.tile_n) * kSwizzleBytes;
}

inline bool has_room_for_splits(const Scheduler &s) {
    return s.splits() == 1 || (s.splits() <= s.k_blocks && s.count <= kMaxGridY);
}

inline bool has_kernel(const Tiling &t, const GemmShape &shape) {
    return !shape.clips_a || (!t.is_ping_pong && t.n % 64 == 0);
}

inline visops_status accept(const Tiling &t, const GemmShape &shape) {
    if (!has_kernel(t, shape))
        return vo_decline("only cooperative tiles of a multiple of 64 columns clip their input");
    const Scheduler s = scheduler_of(t, shape);
    return has_room_for_splits(s)
               ? VISOPS_OK
               : vo_decline("its %d splits of K need 128 bytes each, and at most 65,535 tiles",
                            s.splits());
}

} // namespace vo::gemm
