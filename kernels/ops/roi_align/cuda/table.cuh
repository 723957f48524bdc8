// One box's taps as a table in shared memory, which all channels share.
#pragma once

#include "kernels/ops/roi_align/cuda/pooling.cuh"

namespace vo {

// A block waits for its table, so each thread works out only one axis of the box: even threads go
// down and odd ones across. An axis without taps makes the box give zeros, whatever the other
// holds.
template <typename real>
struct Side {
    bool is_down = threadIdx.x % 2 == 0;
    int image;
    roi_level level;
    roi_axis<real> axis;

    // True for whole warps.
    __device__ static bool is_wanted(const roi_shape &shape) {
        return int(threadIdx.x / kWarp) * (kWarp / 2) < max(shape.bins_y, shape.bins_x);
    }

    __device__ Side(const roi_shape &shape, int64_t box) {
        const real *const row = static_cast<const real *>(shape.boxes) + box * shape.box_pitch;
        const int named = roi_image_of(&shape, row);
        level = shape.levels[roi_level_of(&shape, row)];
        axis = roi_axis_of(&shape, &level, row, is_down);
        axis.grid = named < 0 ? 0 : axis.grid;
        image = max(named, 0);
    }
};

// A span for each bin, those down before those across, and then the taps.
template <typename real>
struct TapTable {
    using Tap = roi_tap<real>;

    roi_span *down, *across;
    Tap *taps;

    __device__ TapTable(const roi_shape &shape, void *memory)
        : down(static_cast<roi_span *>(memory)), across(down + shape.bins_y),
          taps(reinterpret_cast<Tap *>(down + span_count(shape))) {}

    VO_INLINE int span_count(const roi_shape &shape) {
        return (shape.bins_y + shape.bins_x + 1) & ~1;
    }

    // For a box whose window has these extents; a multiple of 16.
    VO_INLINE int64_t bytes(const roi_shape &shape, int rows, int columns) {
        const int64_t room = roi_table_room(shape.sampling, shape.bins_y, shape.h, rows) +
                             roi_table_room(shape.sampling, shape.bins_x, shape.w, columns);
        return (span_count(shape) * sizeof(roi_span) + room * sizeof(Tap) + 15) & ~15;
    }

    // `window` holds the side's taps, and `rows` is the extent of the one down. Pixels are entered
    // as place(pixel) gives them, and weights times `share`.
    template <typename Place>
    __device__ void fill(const roi_shape &shape, const Side<real> &side, roi_span window, int rows,
                         real share, Place place) const {
        const int start =
            side.is_down ? 0 : int(roi_table_room(shape.sampling, shape.bins_y, shape.h, rows));
        for (int bin = threadIdx.x / 2; bin < side.axis.bins; bin += blockDim.x / 2) {
            roi_walk<real> walk = roi_walk_bin(&side.axis, bin);
            walk.share *= share;
            const int first = start + roi_table_place(&walk, shape.sampling, window, bin);
            int count = 0;
            for (Tap tap; roi_next_tap(&walk, &tap);)
                taps[first + count++] = {place(tap.pixel), tap.weight};
            (side.is_down ? down : across)[bin] = {first, count};
        }
    }
};

} // namespace vo
