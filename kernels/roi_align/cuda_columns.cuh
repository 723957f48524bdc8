// Pooling from packs of channels, in global or in shared memory.
//
// A thread takes one pack down a column of bins. Its taps across stay in registers, and so do the
// sums of the last two rows, which is all that neighbouring bins can share. Each row of the window
// is therefore read once for a column, and the next row's loads are always in flight.
#pragma once

#include "kernels/roi_align/cuda_output.cuh"
#include "kernels/roi_align/cuda_table.cuh"

namespace vo {

template <typename real>
struct ColumnTable : Table<real, Step<real>> {
    using Base = Table<real, Step<real>>;

    __device__ ColumnTable(const roi_shape &shape, void *memory) : Base(shape, memory, shape.h) {}

    static int64_t bytes(const roi_shape &shape) { return Base::bytes(shape, shape.h, shape.w); }

    // For two whole warps, of which one says `is_down`.
    __device__ void fill(const roi_box<real> &box, bool is_down) const {
        const auto as_it_is = [](auto entry) { return entry; };
        if (is_down)
            tabulate(box.y, this->bins_down, this->down, as_it_is);
        else
            tabulate(box.x, this->bins_across, this->across, as_it_is);
    }
};

// Some consecutive bins of one column.
template <typename real>
struct Column {
    const roi_tap<real> *taps;
    int tap_count;
    const Step<real> *steps;
    int step_count;
    int last_row;

    __device__ Column(const ColumnTable<real> &table, Bin across, Bin top, Bin bottom)
        : taps(table.across + across.first), tap_count(across.count), steps(table.down + top.first),
          step_count(bottom.first + bottom.count - top.first),
          last_row(max(top.high, bottom.high)) {}
};

// read(row, x) gives a pixel's N channels as plain words, and emit(sums) takes each bin in turn.
template <int kHeld, typename T, int N, typename Read, typename Emit>
__device__ __forceinline__ void pool_column_holding(const Column<Real<T>> &column, Read read,
                                                    Emit emit) {
    using real = Real<T>;
    using Sums = Pack<real, N>;
    roi_tap<real> held[kHeld];
#pragma unroll
    for (int t = 0; t < kHeld; t++)
        held[t] = t < column.tap_count ? column.taps[t] : roi_tap<real>{};

    // Words without a tap stay zero. At the map's edge, the last row stands in for the next.
    Bits<sizeof(Pack<T, N>)> fetched[kHeld] = {};
    const auto fetch = [&](int row) {
#pragma unroll
        for (int t = 0; t < kHeld; t++)
            if (t < column.tap_count && row <= column.last_row)
                fetched[t] = read(row, held[t].pixel);
    };
    const auto sum_fetched = [&](int row) {
        Sums sums = scale(held[0].weight, bit_cast<Pack<T, N>>(fetched[0]));
#pragma unroll
        for (int t = 1; t < kHeld; t++)
            accumulate(sums, held[t].weight, bit_cast<Pack<T, N>>(fetched[t]));
        if constexpr (kHeld == 4) {
#pragma unroll 1
            for (int t = kHeld; t < column.tap_count; t++) {
                const roi_tap<real> tap = column.taps[t];
                accumulate(sums, tap.weight,
                           bit_cast<Pack<T, N>>(read(min(row, column.last_row), tap.pixel)));
            }
        }
        fetch(row + 1);
        return sums;
    };

    int row = kNoRow;
    Sums lower = {}, upper = {}, sums = {};
    Step<real> next = column.steps[0];
#pragma unroll 1
    for (int i = 1; i <= column.step_count; i++) {
        const Step<real> step = next;
        if (i < column.step_count)
            next = column.steps[i];
        if (step.row != row) {
            if (step.row == kNoRow) {
                lower = upper = {};
            } else {
                if (step.row != row + 1) {
                    if (step.row != row + 2)
                        fetch(step.row);
                    upper = sum_fetched(step.row);
                }
                lower = upper;
                upper = sum_fetched(step.row + 1);
            }
            row = step.row;
        }
        accumulate(sums, step.lower, lower);
        accumulate(sums, step.upper, upper);
        if (step.ends_bin) {
            emit(sums);
            sums = {};
        }
    }
}

// Holds as many taps as the warp needs. The choice does not change the result.
template <typename T, int N, typename Read, typename Emit>
__device__ __forceinline__ void pool_column(const Column<Real<T>> &column, Read read, Emit emit) {
    const unsigned lanes = __activemask();
    if (__all_sync(lanes, column.tap_count <= 2))
        pool_column_holding<2, T, N>(column, read, emit);
    else if (__all_sync(lanes, column.tap_count <= 3))
        pool_column_holding<3, T, N>(column, read, emit);
    else
        pool_column_holding<4, T, N>(column, read, emit);
}

} // namespace vo
