// A matrix product for any size, stride and GPU. A block takes 64x64 tiles of the result through
// shared memory and a thread 4x4 of each, on the plain FMA units. Shared-memory loads limit it.
#pragma once

#include "kernels/cuda/launch.cuh"

namespace vo {

// The factors of one row or column of the result.
template <typename T>
struct Line {
    const T *data;
    int64_t stride;

    __device__ float operator()(int64_t k) const { return data[k * stride]; }
};

struct FmaTiles {
    static constexpr int kTile = 64, kDepth = 16, kRun = 4;
    static constexpr int kAcross = kTile / kRun, kThreads = kAcross * kAcross;
    using Sums = Pack<float, kRun>;

    int64_t rows, columns, depth;

    dim3 grid() const {
        return strided_grid(vo_ceil_div(rows, kTile) * vo_ceil_div(columns, kTile));
    }

    // For the whole grid. The first two give the Line at an index, or its like, and store(row,
    // column, sums) gets kRun columns, of which the first exists.
    template <typename RowAt, typename ColumnAt, typename Store>
    __device__ void multiply(RowAt row_at, ColumnAt column_at, Store store) const {
        __shared__ Slice left, right;
        const int y = threadIdx.x / kAcross, x = threadIdx.x % kAcross;
        const int64_t across = vo_ceil_div(columns, kTile);
        for (int64_t tile = blockIdx.x; tile < vo_ceil_div(rows, kTile) * across;
             tile += gridDim.x) {
            const int64_t first_row = tile / across * kTile, first_column = tile % across * kTile;
            const auto row = row_at(vo_min(first_row + own_line(), rows - 1));
            const auto column = column_at(vo_min(first_column + own_line(), columns - 1));
            Sums sums[kRun] = {};
            for (int64_t first_k = 0; first_k < depth; first_k += kDepth) {
                load_slice(left, row, first_k);
                load_slice(right, column, first_k);
                __syncthreads();
#pragma unroll
                for (int k = 0; k < kDepth; k++)
#pragma unroll
                    for (int i = 0; i < kRun; i++)
                        accumulate(sums[i], left[k][y][i], right[k][x]);
                __syncthreads();
            }
#pragma unroll
            for (int i = 0; i < kRun; i++)
                if (first_row + y * kRun + i < rows && first_column + x * kRun < columns)
                    store(first_row + y * kRun + i, first_column + x * kRun, sums[i]);
        }
    }

  private:
    using Slice = Sums[kDepth][kAcross + 2];

    // A warp loads 8 lines by 4 steps, which suits either of them being contiguous.
    static constexpr int kLoaders = kThreads / kTile;

    __device__ static int own_line() {
        return threadIdx.x / kLoaders;
    }

    template <typename Factors>
    __device__ void load_slice(Slice &slice, Factors line, int64_t first_k) const {
#pragma unroll
        for (int i = 0; i < kDepth; i += kLoaders) {
            const int k = i + threadIdx.x % kLoaders;
            slice[k][own_line() / kRun][own_line() % kRun] =
                first_k + k < depth ? line(first_k + k) : 0;
        }
    }
};

} // namespace vo
