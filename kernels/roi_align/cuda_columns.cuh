// Pooling from channels-last pixels, in global or in shared memory.
//
// A thread takes one pack of channels down a column of bins. Its taps across stay in registers, and
// so do the sums of the last two rows, which is all that neighbouring bins can share. Each row of
// the window is therefore read once for a column, however many bins lie on it.
#pragma once

#include "kernels/roi_align/cuda_taps.cuh"

namespace vo {

template <int kTaps, typename T, int N, typename Emit>
__device__ __forceinline__ void pool_column_with(const Pack<T, N> *pixels,
                                                 const TapTable<Real<T>> &table, int x, int first_y,
                                                 int end_y, Emit emit) {
    using real = Real<T>;
    using Sums = Pack<real, N>;
    const roi_span across = table.across[x];
    roi_tap<real> held[kTaps];
#pragma unroll
    for (int t = 0; t < kTaps; t++)
        held[t] = t < across.count ? table.taps[across.first + t] : roi_tap<real>{};

    const auto sum_row = [&](int row) {
        Pack<T, N> values[kTaps];
#pragma unroll
        for (int t = 0; t < kTaps; t++)
            values[t] = t < across.count ? load(pixels + (row + held[t].pixel)) : Pack<T, N>{};
        Sums sums = {};
#pragma unroll
        for (int t = 0; t < kTaps; t++)
            accumulate(sums, held[t].weight, values[t]);
#pragma unroll 1
        for (int t = kTaps; t < across.count; t++) {
            const roi_tap<real> tap = table.taps[across.first + t];
            accumulate(sums, tap.weight, load(pixels + (row + tap.pixel)));
        }
        return sums;
    };

    int older_row = -1, newer_row = -1;
    Sums older = {}, newer = {};
#pragma unroll 1
    for (int y = first_y; y < end_y; y++) {
        const roi_span down = table.down[y];
        Sums sums = {};
#pragma unroll 1
        for (int t = 0; t < down.count; t++) {
            const roi_tap<real> tap = table.taps[down.first + t];
            if (tap.pixel == older_row) {
                accumulate(sums, tap.weight, older);
                continue;
            }
            if (tap.pixel != newer_row) {
                older = newer, older_row = newer_row;
                newer = sum_row(tap.pixel), newer_row = tap.pixel;
            }
            accumulate(sums, tap.weight, newer);
        }
        emit(y, sums);
    }
}

// How many taps across are worth holding for a box. More than that are only slower.
template <typename real>
__device__ int taps_to_hold(const roi_axis<real> &x) {
    return x.grid <= 1 ? 2 : x.bin <= 2 ? 3 : 4;
}

// Calls emit(y, sums) for the bins of column `x` from `first_y` to before `end_y`.
template <typename T, int N, typename Emit>
__device__ __forceinline__ void pool_column(int taps, const Pack<T, N> *pixels,
                                            const TapTable<Real<T>> &table, int x, int first_y,
                                            int end_y, Emit emit) {
    if (taps == 2)
        pool_column_with<2>(pixels, table, x, first_y, end_y, emit);
    else if (taps == 3)
        pool_column_with<3>(pixels, table, x, first_y, end_y, emit);
    else
        pool_column_with<4>(pixels, table, x, first_y, end_y, emit);
}

// Planar output goes through shared memory, as a column of bins is scattered in it. A pack's
// channels take one 16-byte vector for each bin, and an odd pitch keeps packs off each other's
// banks.
template <typename T>
struct OutputTile {
    uint4 *vectors;
    Divisor bins;

    VO_INLINE int pitch(int bins) { return bins | 1; }

    __device__ void put(int pack, int bin, const Pack<Real<T>, kVector<T>> &sums) const {
        T *values = reinterpret_cast<T *>(vectors + pack * pitch(bins.value)) + bin;
#pragma unroll
        for (int i = 0; i < kVector<T>; i++)
            values[i * bins.value] = T(sums[i]);
    }

    __device__ void write(const Pooling &pooling, int64_t box, int channel, int packs, int thread,
                          int threads) const {
        uint4 *output = reinterpret_cast<uint4 *>(static_cast<T *>(pooling.output) +
                                                  box * pooling.shape.output_box +
                                                  int64_t(channel) * bins.value);
        const int padding = pitch(bins.value) - bins.value;
#pragma unroll 4
        for (int i = thread; i < packs * bins.value; i += threads)
            store_streaming(output + i, vectors[i + divide(i, bins).quotient * padding]);
    }
};

inline int64_t tile_bytes(const visops_roi_align_desc *desc, int packs) {
    return int64_t(packs) * OutputTile<float>::pitch(int(desc->pooled[0] * desc->pooled[1])) * 16;
}

inline bool can_use_tile(const visops_roi_align_desc *desc) {
    return desc->out_layout == VISOPS_NCHW && vo_roi_shape(desc).output_in_vectors;
}

} // namespace vo
