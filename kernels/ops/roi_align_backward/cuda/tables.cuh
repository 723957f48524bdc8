// Every box's weights, sorted by the cells of 8 pixels that they fall on, as tables in the
// workspace. One small kernel makes them for all channels.
#pragma once

#include "kernels/cuda/launch.cuh"
#include "kernels/ops/roi_align_backward/geometry.h"

namespace vo::roi_backward {

constexpr int kCell = 8, kMaxBins = kWarp, kTableThreads = 128;

// One bin's weights on one cell. A pixel without a tap has -0, and takes no NaN from the bin.
template <typename real>
using Weights = Pack<real, kCell>;

// Of such weights, or of a row of a cell's sums.
inline int row_bytes(visops_dtype dtype) {
    return dtype == VISOPS_F64 ? sizeof(Weights<double>) : sizeof(Weights<float>);
}

// Negative where there is no tap.
__device__ __forceinline__ int sign_of(float weight) {
    return __float_as_int(weight);
}

__device__ __forceinline__ int sign_of(double weight) {
    return __double2hiint(weight);
}

// Where a cell's weights start. They are those of consecutive bins, and end where the next cell's
// start.
struct CellHeader {
    uint32_t start : 24, first_bin : 8;
};

// The cells under a box. Rows of cells are numbered through all images.
struct alignas(16) Footprint {
    struct {
        int first, end; // both 0 if there are none
    } along[2];
};

// A box has a table down, and then one across.
struct Tables {
    enum { DOWN, ACROSS };

    int cells[2];
    int headers_in_box, weights_down, weights_in_box;
    Footprint *footprints;
    CellHeader *headers;
    void *weights;

    // A bin meets the next one but not the one after, so every other bin passes each cell once.
    VO_INLINE int room(int cells, int bins) {
        return int(vo_min(2 * cells + 3 * bins, cells * bins));
    }

    Tables() = default;
    explicit Tables(const roi_shape &shape)
        : cells{int(vo_ceil_div(shape.h, kCell)), int(vo_ceil_div(shape.w, kCell))},
          headers_in_box(cells[DOWN] + cells[ACROSS] + 2),
          weights_down(room(cells[DOWN], shape.bins_y)),
          weights_in_box(weights_down + room(cells[ACROSS], shape.bins_x)) {}

    int64_t bytes(int64_t boxes, visops_dtype dtype) const {
        return boxes * int64_t(weights_in_box * row_bytes(dtype) + sizeof(Footprint) +
                               headers_in_box * sizeof(CellHeader));
    }

    void place(char *memory, int64_t boxes, visops_dtype dtype) {
        weights = memory;
        footprints =
            reinterpret_cast<Footprint *>(memory + boxes * weights_in_box * row_bytes(dtype));
        headers = reinterpret_cast<CellHeader *>(footprints + boxes);
    }

    __device__ CellHeader *headers_of(int box, int side) const {
        return headers + int64_t(box) * headers_in_box + side * (cells[DOWN] + 1);
    }

    template <typename real>
    __device__ Weights<real> *weights_of(int box, int side) const {
        return static_cast<Weights<real> *>(weights) + int64_t(box) * weights_in_box +
               side * weights_down;
    }
};

struct TableArguments {
    roi_shape shape;
    Tables tables;
};

__device__ inline roi_span cells_under(roi_span pixels) {
    const int first = pixels.first / kCell;
    return {first, pixels.count ? (pixels.first + pixels.count - 1) / kCell - first + 1 : 0};
}

// From the cells under each bin.
__device__ inline CellHeader header_for(int cell, const roi_span *under, int bins) {
    uint32_t start = 0, first_bin = 0;
    for (int bin = bins - 1; bin >= 0; bin--) {
        const int before = cell - under[bin].first;
        start += min(max(before, 0), under[bin].count);
        first_bin = unsigned(before) < unsigned(under[bin].count) ? bin : first_bin;
    }
    return {start, first_bin};
}

// A warp makes one table, and each lane walks one bin.
template <typename real>
__global__ void __launch_bounds__(kTableThreads) tabulate(const TableArguments a) {
    __shared__ roi_span spans[kTableThreads];
    const int64_t table = (int64_t(blockIdx.x) * kTableThreads + threadIdx.x) / kWarp;
    const int index = int(table / 2), side = int(table % 2), lane = threadIdx.x % kWarp;
    await_turn();
    if (index >= a.shape.rois)
        return;
    const roi_box<real> box = roi_box_of(&a.shape, static_cast<const real *>(a.shape.boxes), index);
    const roi_axis<real> axis = side == Tables::DOWN ? box.y : box.x;
    const int cells = a.tables.cells[side];
    const roi_span own =
        lane < axis.bins ? cells_under(roi_window_of(&axis, lane, lane)) : roi_span{};
    const roi_span *const under = spans + threadIdx.x - lane;
    spans[threadIdx.x] = own;
    __syncwarp();

    if (lane == 0) {
        const roi_span footprint = cells_under(roi_window(&axis));
        const int first = footprint.first + (side == Tables::DOWN ? box.image * cells : 0);
        a.tables.footprints[index].along[side] = {first, first + footprint.count};
    }
    for (int cell = lane; cell <= cells; cell += kWarp)
        a.tables.headers_of(index, side)[cell] = header_for(cell, under, axis.bins);

    if (!own.count)
        return;
    roi_walk<real> walk = roi_walk_bin(&axis, lane);
    roi_tap<real> tap;
    bool has_tap = roi_next_tap(&walk, &tap);
    for (int cell = own.first; cell < own.first + own.count; cell++) {
        const CellHeader header = header_for(cell, under, axis.bins);
        Weights<real> &weights =
            a.tables.weights_of<real>(index, side)[header.start + lane - header.first_bin];
#pragma unroll
        for (int i = 0; i < kCell; i++)
            weights[i] = real(-0.0);
        for (; has_tap && tap.pixel / kCell == cell; has_tap = roi_next_tap(&walk, &tap))
            weights[tap.pixel % kCell] = tap.weight;
    }
}

} // namespace vo::roi_backward
