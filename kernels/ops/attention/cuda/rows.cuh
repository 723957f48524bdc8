// Rows of tokens in shared memory that are an odd number of packs apart, so that ldmatrix meets no
// bank conflict.
#pragma once

#include "kernels/cuda/accumulator.cuh"
#include "kernels/cuda/launch.cuh"

namespace vo::attention {

struct Rows {
    uint32_t address;
    int pitch;

    static constexpr __host__ __device__ int pitch_for(int row_bytes) { return row_bytes + 16; }

    __device__ uint32_t at(int row, int pack) const { return address + row * pitch + pack * 16; }
    __device__ Rows from(int row, int pack = 0) const { return {at(row, pack), pitch}; }

    // A lane's address for ldmatrix or stmatrix on 16 rows by 32 bytes, as A or as transposed B.
    __device__ uint32_t down_first() const {
        return at(threadIdx.x % 16, threadIdx.x % kWarp / 16);
    }

    // The same as two steps of B.
    __device__ uint32_t across_first() const {
        const int lane = threadIdx.x % kWarp;
        return at(lane % 8 + lane / 16 * 8, lane / 8 % 2);
    }

    template <int kSteps>
    __device__ __forceinline__ Operand<kSteps> as_a() const {
        Operand<kSteps> a;
#pragma unroll
        for (int step = 0; step < kSteps; step++)
            a.steps[step] = ldmatrix(down_first() + step * kStepBytes);
        return a;
    }
};

} // namespace vo::attention
