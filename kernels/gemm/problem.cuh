// A product as its kernels get it, and what their launchers have in common.
#pragma once

#include "kernels/cuda/activation.cuh"
#include "kernels/gemm/gemm.cuh"

namespace vo::gemm {

enum { TILE_M, TILE_N, CLUSTER }; // knobs

struct Output {
    CUtensorMap map; // [panel or pair, row, panel of the pair, column]
    bool has_map;
    char *data;
    int64_t pitch;
    ExactDivisor<int> panel_m, panel_n;
    int pairing; // 1 if panels are paired, as a shift and a mask
    int across;  // panels, or pairs of them
    int grain; // the most bytes, up to 16, that divide where each panel's rows start and end; 0 in
               // planes

    Output(const Panels &panels, const GemmShape &shape)
        : map(), has_map(false), data(static_cast<char *>(panels.data)), pitch(panels.pitch),
          panel_m(int(panels.m)), panel_n(int(panels.n)), pairing(panels.are_paired),
          across(int(shape.n / panels.n) >> pairing) {
        const uintptr_t limits =
            start_bits(shape.dtype) | panels.n * visops_dtype_size(shape.dtype) | 16;
        grain = shape.is_planar ? 0 : int(limits & -limits);
    }

    // The low bits that the address of any panel's row may have.
    uintptr_t start_bits(visops_dtype dtype) const {
        return reinterpret_cast<uintptr_t>(data) | (pitch >> pairing) * visops_dtype_size(dtype);
    }
};

struct Problem {
    Scheduler scheduler;
    int m, n, k;
    Matrix a, b;
    vo_clip a_clip;
    vo_epilogue epilogue;
    bool combines;          // by vo_epilogue_combines
    bool keeps_sums;        // it has no step but the gain and an addend after it
    bool addend_has_packs;  // its rows start and end on 16 bytes
    bool bounds_have_words; // the output's: both go by column, in aligned pairs of 16 bits
    ExactDivisor<int> addend_period;
    Output output;
    NormOfA norm;
    bool weights_are_settled;
    bool planes_have_runs; // of four pixels, which start on 8 bytes
    Windows windows;

    Problem(const Gemm &gemm, const Scheduler &tiles)
        : scheduler(tiles), m(int(gemm.shape.m)), n(int(gemm.shape.n)), k(int(gemm.shape.k)),
          a(gemm.a), b(gemm.b), a_clip(gemm.a_clip), epilogue(gemm.epilogue),
          combines(vo_epilogue_combines(&epilogue)),
          addend_period(epilogue.add ? int(epilogue.addend.count) : 1),
          output(gemm.output, gemm.shape), norm(gemm.norm),
          weights_are_settled(gemm.weights_are_settled), windows(gemm.windows) {
        const uintptr_t bits = reinterpret_cast<uintptr_t>(epilogue.addend.data) |
                               (epilogue.addend.pitch | n) * visops_dtype_size(gemm.shape.dtype);
        keeps_sums = !epilogue.act && !epilogue.clip.low.data && !epilogue.gates;
        if (keeps_sums && epilogue.add)
            epilogue.add = VISOPS_ADD_AFTER;
        addend_has_packs = epilogue.add && bits % 16 == 0 && !windows.is_planar;
        const uintptr_t starts = reinterpret_cast<uintptr_t>(epilogue.addend.data) |
                                 reinterpret_cast<uintptr_t>(output.data);
        planes_have_runs =
            starts % 8 == 0 && windows.image_rows.value % 4 == 0 && !windows.has_phases();
        const auto has_words = [](const vo_bound &bound) {
            return bound.by_column && !bound.is_f32 &&
                   reinterpret_cast<uintptr_t>(bound.data) % 4 == 0;
        };
        bounds_have_words =
            n % 2 == 0 && has_words(epilogue.clip.low) && has_words(epilogue.clip.high);
    }
};

inline visops_status accept(const GemmShape &shape) {
    // Split weights have two rows for each column.
    const int64_t n = shape.halves() * (shape.dtype == VISOPS_F32 ? 2 * shape.n : shape.n);
    if (!shape.m || !n || !shape.k)
        return vo_decline("it takes no empty matrix");
    if (vo_max(shape.m, vo_max(n, shape.k)) > INT32_MAX - 1024 || shape.m * n > INT64_C(1) << 38)
        return vo_decline("it takes extents below 2^31, and up to 2^38 outputs");
    return VISOPS_OK;
}

// `f32_roundings` counts those of a split product. In 16 bits, each of the tensor cores'
// truncations counts as two.
inline void set_guarantee(vo_kernel *kernel, const GemmShape &shape, int64_t f32_roundings) {
    const bool is_split = shape.dtype == VISOPS_F32;
    if (is_split)
        kernel->guarantee.math = VISOPS_MATH_SPLIT;
    const double error = double(is_split ? f32_roundings : 2 * (shape.k + 2)) * VO_ROUNDING;
    kernel->guarantee.error_bound = vo_activated_error_bound(
        shape.dtype, shape.act,
        error + (!is_split && shape.act == VISOPS_ACT_GELU ? kShortGeluError : 0));
}

} // namespace vo::gemm
