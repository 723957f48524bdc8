// One box's taps as a table in shared memory, which all channels share.
#pragma once

#include "kernels/common/launch.cuh"
#include "kernels/roi_align/geometry.h"

namespace vo {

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

    // Each of the block's first threads takes a bin of one axis. The window must hold the box's
    // taps, whose pixels are entered as place(is_down, pixel) gives them.
    template <typename Place>
    __device__ void fill(const roi_shape &shape, const roi_box<real> &box, roi_span rows,
                         roi_span columns, Place place) const {
        const int room_down =
            int(roi_table_room(shape.sampling, shape.bins_y, shape.h, rows.count));
        for (int span = threadIdx.x; span < shape.bins_y + shape.bins_x; span += blockDim.x) {
            const bool is_down = span < shape.bins_y;
            const int bin = is_down ? span : span - shape.bins_y;
            // Member by member, or both axes would go to local memory.
            const roi_axis<real> axis = {
                is_down ? box.y.start : box.x.start, is_down ? box.y.bin : box.x.bin,
                is_down ? box.y.grid : box.x.grid, is_down ? shape.bins_y : shape.bins_x,
                is_down ? shape.h : shape.w};
            const roi_span window = {is_down ? rows.first : columns.first,
                                     is_down ? rows.count : columns.count};
            roi_walk<real> walk = roi_walk_bin(&axis, bin);
            const int first =
                (is_down ? 0 : room_down) + roi_table_place(&walk, shape.sampling, window, bin);
            int count = 0;
            for (Tap tap; roi_next_tap(&walk, &tap);)
                taps[first + count++] = {place(is_down, tap.pixel), tap.weight};
            down[span] = {first, count};
        }
    }
};

} // namespace vo
