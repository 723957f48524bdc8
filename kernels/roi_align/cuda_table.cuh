// A box's weights as a table, which a warp builds for each axis and all channels then share.
#pragma once

#include "kernels/common/launch.cuh"
#include "kernels/roi_align/geometry.h"

namespace vo {

// One bin along one axis.
struct alignas(16) Bin {
    int first, count; // its entries
    int low, high;    // bound its pixels, and rise or fall with the bin's number
};

// The samples of a bin that lie between one row and the next. A bin's last step says so, and a bin
// outside the map has one step, on kNoRow.
template <typename real>
struct alignas(16) Step {
    int row, ends_bin;
    real lower, upper;
};

constexpr int kNoRow = -4; // not within two of any row

template <typename real>
__device__ bool next_entry(roi_walk<real> *walk, roi_tap<real> *tap) {
    return roi_next_tap(walk, tap);
}

template <typename real>
__device__ bool next_entry(roi_walk<real> *walk, Step<real> *step) {
    const int row = walk->below;
    if (row < 0)
        return false;
    real lower = 0, upper = 0;
    for (; walk->below == row; roi_step(walk))
        lower += 1 - walk->fraction, upper += walk->fraction;
    *step = {row, walk->below < 0, lower * walk->share, upper * walk->share};
    return true;
}

template <typename real>
__device__ Bin bound_bin(const roi_axis<real> &axis, int bin) {
    if (!axis.grid)
        return {};
    const real origin = roi_origin(&axis, bin);
    const int a = roi_pixel(&axis, roi_sample(&axis, origin, 0));
    const int b = roi_pixel(&axis, roi_sample(&axis, origin, axis.grid - 1));
    return {0, 0, min(a, b), min(max(a, b) + 1, axis.size - 1)};
}

// For a whole warp. The bins' entries follow each other without gaps, each as `adapt` gives it.
template <typename real, typename Entry, typename Adapt>
__device__ void tabulate(const roi_axis<real> &axis, Bin *bins, Entry *entries, Adapt adapt) {
    constexpr bool kSteps = std::is_same_v<Entry, Step<real>>;
    const int lane = threadIdx.x % kWarp;
    for (int start = 0, total = 0; start < axis.bins; start += kWarp) {
        const int number = min(start + lane, axis.bins - 1);
        roi_walk<real> walk = roi_walk_bin(&axis, number), trial = walk;
        Bin bin = bound_bin(axis, number);
        for (Entry entry; next_entry(&trial, &entry);)
            bin.count++;
        bin.count = max(bin.count, int(kSteps));
        const int end = total + warp_running_sum(bin.count);
        bin.first = end - bin.count;
        total = __shfl_sync(~0U, end, kWarp - 1);
        if (start + lane >= axis.bins)
            break;
        bins[number] = bin;
        Entry *next = entries + bin.first;
        if constexpr (kSteps)
            *next = {kNoRow, true, 0, 0};
        for (Entry entry; next_entry(&walk, &entry);)
            *next++ = adapt(entry);
    }
}

// Taps across, and taps or steps down, for a window of up to `rows` by `columns` pixels.
template <typename real, typename Down>
struct Table {
    using Tap = roi_tap<real>;

    Bin *bins_down, *bins_across;
    Down *down;
    Tap *across;

    __device__ Table(const roi_shape &shape, void *memory, int rows)
        : bins_down(static_cast<Bin *>(memory)), bins_across(bins_down + shape.bins_y),
          down(reinterpret_cast<Down *>(bins_across + shape.bins_x)),
          across(reinterpret_cast<Tap *>(down + room_down(shape, rows))) {}

    VO_INLINE int room_down(const roi_shape &shape, int rows) {
        return int(roi_table_room(shape.sampling, shape.bins_y, shape.h, rows));
    }

    VO_INLINE int64_t bytes(const roi_shape &shape, int rows, int columns) {
        const int64_t size =
            (shape.bins_y + shape.bins_x) * sizeof(Bin) +
            roi_table_room(shape.sampling, shape.bins_y, shape.h, rows) * sizeof(Down) +
            roi_table_room(shape.sampling, shape.bins_x, shape.w, columns) * sizeof(Tap);
        return (size + 15) & ~15;
    }
};

} // namespace vo
