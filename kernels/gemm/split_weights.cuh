// An f32 B as the wgmma kernel takes it: split into its parts, at twice the size.
#pragma once

#include "kernels/cuda/matrix.cuh"
#include "kernels/gemm/split.cuh"

namespace vo::gemm {

// Its rows hold high parts and second parts by turns, 8 of each. Among 16 columns of the output,
// they are in the order that gives each lane four neighbours. Each half of a gate is padded to 16.
constexpr int kPartRows = 8, kPermutedColumns = 16;

template <typename Math>
struct SplitWeights {
    static constexpr int kRun = 4;
    static constexpr bool kPadsBias = true; // to whole runs

    __device__ static int second_half(int n) {
        return (n + kPermutedColumns - 1) & -kPermutedColumns;
    }

    __device__ static void put(uint32_t *data, int64_t pitch, int64_t column, int64_t k, float w) {
        const auto parts = packed_parts_of<Math>(__float_as_uint(w));
        uint32_t *high = data + row_of_high(column) * pitch + k;
        high[0] = parts[0];
        high[kPartRows * pitch] = parts[1];
    }

    __device__ static float at(const Matrix &b, int column, int k) {
        const uint32_t *high =
            static_cast<const uint32_t *>(b.data) + row_of_high(column) * b.pitch + k;
        return recover<Math>(high[0], high[kPartRows * b.pitch]);
    }

    __device__ static int64_t row_of_high(int64_t column) {
        const int within = int(column % kPermutedColumns);
        return 2 * (column - within) + within / 2 % 2 * 2 * kPartRows + within / 4 * 2 + within % 2;
    }
};

} // namespace vo::gemm
