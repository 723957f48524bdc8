// Where a warp finds its 16 rows of the addend.
#pragma once

#include "kernels/cuda/ptx/memory.cuh"
#include "kernels/gemm/problem.cuh"

namespace vo::gemm {

// It exists even for a row beyond the output.
template <typename T>
__device__ __forceinline__ const T *addend_row(const Problem &p, int row) {
    const vo_repeated_rows &rows = p.epilogue.addend;
    return static_cast<const T *>(rows.data) + divide(row, p.addend_period).remainder * rows.pitch;
}

// For a whole warp: has the columns from `first` to `end` come from DRAM during the main loop.
template <typename T>
__device__ __forceinline__ void prefetch_addend(const Problem &p, int first_row, int first,
                                                int end) {
    constexpr int kSector = 32 / sizeof(T);
    const int lane = threadIdx.x % kWarp, row = first_row + lane / 2;
    const T *data = addend_row<T>(p, row);
#pragma unroll 1
    for (int column = first + lane % 2 * kSector; column < end && row < p.m; column += 2 * kSector)
        prefetch_to_l2(data + column);
}

} // namespace vo::gemm
