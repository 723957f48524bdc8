// What a tiling of the wgmma kernel makes of a problem.
#pragma once

#include "kernels/gemm/problem.cuh"
#include "kernels/gemm/split_weights.cuh"

namespace vo::gemm {

inline int64_t rows_of_b(const GemmShape &shape) {
    return shape.halves() *
           (shape.dtype == VISOPS_F32 ? 2 * vo_round_up(shape.n, kPermutedColumns) : shape.n);
}

// Its N counts the rows of B.
inline Scheduler scheduler_of(const Tiling &t, const GemmShape &shape) {
    return {shape.m,
            rows_of_b(shape),
            shape.k_bytes(),
            t.m,
            t.n * (shape.dtype == VISOPS_F32 ? 2 : 1),
            t.cluster,
            128 / t.m,
            t.expects_one_wave};
}

inline int stage_bytes(const Scheduler &s) {
    return (s.tile_m + s.tile_n) * kSwizzleBytes;
}

inline bool has_room_for_splits(const Scheduler &s) {
    return s.splits() == 1 || (s.splits() <= s.k_blocks && s.count <= kMaxGridY);
}

// What a tile's columns must be a multiple of. Rarer problems have fewer kernels.
constexpr int width_step(bool clips_a, bool combines) {
    return clips_a && combines ? 128 : clips_a || combines ? 64 : 1;
}

inline int width_step(const GemmShape &shape) {
    return shape.dtype == VISOPS_F32 ? 1 : width_step(shape.clips_a, shape.combines);
}

// Why it has no kernel for the problem, or NULL.
inline const char *obstacle_of(const Tiling &t, const GemmShape &shape) {
    if (shape.normalises_a && t.cluster.k > 1)
        return "a norm needs all of K in one block";
    if (t.is_ping_pong && shape.clips_a)
        return "only cooperative tiles clip their input";
    if (t.n % width_step(shape))
        return width_step(shape) == 64 ? "these steps need tiles of a multiple of 64 columns"
                                       : "these steps need tiles of a multiple of 128 columns";
    if (!shape.phases_hold(t.n * t.cluster.n))
        return "its tiles do not divide the output's channels";
    return nullptr;
}

inline visops_status accept(const Tiling &t, const GemmShape &shape) {
    if (const char *obstacle = obstacle_of(t, shape))
        return vo_decline("%s", obstacle);
    const Scheduler s = scheduler_of(t, shape);
    return has_room_for_splits(s)
               ? VISOPS_OK
               : vo_decline("its %d splits of K need 128 bytes each, and at most 65,535 tiles",
                            s.splits());
}

} // namespace vo::gemm
