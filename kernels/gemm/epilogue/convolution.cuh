// The epilogues of an implicit GEMM: an addend before or after the activation, in either layout.
#pragma once

#include "kernels/gemm/epilogue/epilogue.cuh"
#include "kernels/gemm/epilogue/f32.cuh"
#include "kernels/gemm/epilogue/planes.cuh"
#include "kernels/gemm/epilogue/window_sum.cuh"

namespace vo::gemm {

// The step that makes phases right where they are not finite.
template <typename T>
struct MendPhases {
    const Problem &p;

    template <int kN>
    __device__ __forceinline__ Accumulator<kN> operator()(Accumulator<kN> box, Place at) const {
        if (__builtin_expect(is_surely_finite(box), 1))
            return box;
        Accumulator<kN> mended = box; // in local memory
#pragma unroll 1
        for (int i = 0; i < kN / 2; i++) {
            const int row = at.row + box.row_of(i % 2), column = at.column + box.column_of(i / 2);
            if (!isfinite(mended.at(i % 2, i / 2)) && row < p.m && column < at.end)
                mended.at(i % 2, i / 2) = window_sum<T>(p, row, column, [](int) { return 0.0F; });
        }
        return mended;
    }
};

// In 16 bits. The Source of the addend is NoOperands, Lookahead, ResidualOperands or PlanarAddend,
// and the last also makes the output planar.
template <typename T, typename Source, bool kUsesTma, bool kMayHavePhases>
struct ConvSteps {
    using Element = T;
    using Operands = Source;
    static constexpr bool kIsPlanar = std::is_same_v<Source, PlanarAddend>;
    static constexpr bool kCombines = !kIsPlanar && !std::is_same_v<Source, NoOperands>;
    static constexpr bool kMayGate = false, kMayBeStraight = false;

    template <typename Landed, typename Second>
    __device__ __forceinline__ static auto of(const Problem &p, Limits<T>, uint32_t buffer,
                                              Landed landed, const Second &) {
        const auto adding = [&](visops_add when) {
            if constexpr (kIsPlanar)
                return only_if(p.epilogue.add == when, AddBox<T>{landed});
            else
                return only_if(kCombines && p.epilogue.add == when, Add<T>{buffer});
        };
        return chain(only_if(kMayHavePhases && p.windows.has_phases(), MendPhases<T>{p}),
                     adding(VISOPS_ADD_BEFORE), Activate{p.epilogue.act}, adding(VISOPS_ADD_AFTER),
                     Round<T>(),
                     std::conditional_t<kIsPlanar, StorePlanes, Store<kUsesTma>>{p, buffer});
    }
};

// As MatrixRows, for F32Epilogue.
struct WindowRows {
    __device__ static int64_t column_stride(const Problem &p) { return p.windows.channel_stride(); }

    __device__ static bool are_in_order(const Problem &p) {
        return !p.windows.is_planar && !p.windows.has_phases();
    }

    __device__ static float *output_at(const Problem &p, int row, int column) {
        return reinterpret_cast<float *>(p.output.data) +
               p.windows.offset_of(row, column, p.output.pitch);
    }

    __device__ static const float *addend_at(const Problem &p, int row, int column) {
        return static_cast<const float *>(p.epilogue.addend.data) +
               p.windows.offset_of(min(row, p.m - 1), column, p.epilogue.addend.pitch);
    }

    template <typename WeightAt>
    __device__ __forceinline__ static float plain_sum(const Problem &p, int row, int column,
                                                      WeightAt weight_at) {
        return window_sum<float>(p, row, column, weight_at);
    }
};

} // namespace vo::gemm
