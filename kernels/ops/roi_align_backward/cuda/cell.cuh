// One thread's accumulators: a cell of 8x8 pixels in one channel, in registers. The lanes of a warp
// have neighbouring channels of one cell, so all take the same path with the same weights.
#pragma once

#include "kernels/ops/roi_align_backward/cuda/tables.cuh"

namespace vo::roi_backward {

template <typename real>
__device__ __forceinline__ Pack<real, kCell> load_row(const Pack<real, kCell> *address) {
    using Vector = Pack<real, kVector<real>>;
    Pack<Vector, kCell / kVector<real>> vectors;
#pragma unroll
    for (int i = 0; i < kCell / kVector<real>; i++)
        vectors[i] = load(reinterpret_cast<const Vector *>(address) + i);
    return bit_cast<Pack<real, kCell>>(vectors);
}

// The bins of one box that fall on a cell, in shared memory.
template <typename T>
struct Overlap {
    const T *first; // in the lane's channel
    int rows, columns, row_stride, column_stride;
    const Weights<Real<T>> *down, *across;

    __device__ void skip(int count) { first += count * row_stride, down += count, rows -= count; }
};

template <typename T>
struct Cell {
    using real = Real<T>;
    using Line = Pack<real, kCell>;

    Line rows[kCell] = {};

    // Two rows of bins at a time share the loads of their weights across.
    __device__ __forceinline__ void add(Overlap<T> v) {
        bool is_ordinary = true;
#pragma unroll 1
        while (v.rows >= 2 && (is_ordinary = add_rows<2>(v)))
            continue;
        if (is_ordinary && v.rows)
            add_rows<1>(v);
#pragma unroll 1
        for (; v.rows; v.skip(1))
            add_row_by_taps(v);
    }

  private:
    // Takes rows off the overlap. It is quickest to multiply by every weight across, zeros
    // included, and then by those down. But that would spread a NaN or an infinity to all pixels,
    // and a line of huge values could overflow: then it adds nothing and gives false.
    template <int kRows>
    __device__ __forceinline__ bool add_rows(Overlap<T> &v) {
        Line lines[kRows] = {};
        real magnitude = 0;
        int x = 0;
#pragma unroll kRows
        do {
            const Weights<real> weights = load_row(v.across + x);
#pragma unroll
            for (int y = 0; y < kRows; y++) {
                const real value = real(v.first[y * v.row_stride + x * v.column_stride]);
                magnitude += fabs(value);
#pragma unroll
                for (int i = 0; i < kCell; i++)
                    lines[y][i] = fma(weights[i], value, lines[y][i]);
            }
        } while (++x < v.columns);

        Weights<real> down[kRows];
#pragma unroll
        for (int y = 0; y < kRows; y++)
            down[y] = load_row(v.down + y);
        if (!__all_sync(~0U, isfinite(2 * magnitude)))
            return false;
#pragma unroll
        for (int i = 0; i < kCell; i++) {
            if ((sign_of(down[0][i]) & sign_of(down[kRows - 1][i])) < 0)
                continue;
#pragma unroll
            for (int y = 0; y < kRows; y++)
                accumulate(rows[i], down[y][i], lines[y]);
        }
        v.skip(kRows);
        return true;
    }

    __device__ __forceinline__ void add_row_by_taps(const Overlap<T> &v) {
#pragma unroll
        for (int i = 0; i < kCell; i++) {
            const real down = (*v.down)[i];
            if (sign_of(down) < 0)
                continue;
            Line line = {};
#pragma unroll 1
            for (int x = 0; x < v.columns; x++) {
                const Weights<real> across = load_row(v.across + x);
                const real value = real(v.first[x * v.column_stride]);
#pragma unroll
                for (int k = 0; k < kCell; k++)
                    if (sign_of(across[k]) >= 0)
                        line[k] = fma(down * across[k], value, line[k]);
            }
            accumulate(rows[i], real(1), line);
        }
    }
};

} // namespace vo::roi_backward
