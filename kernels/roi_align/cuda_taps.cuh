// What RoIAlign's CUDA kernels share: their operands, tables of taps in shared memory, and stores.
#pragma once

#include "kernels/common/launch.cuh"
#include "kernels/roi_align/geometry.h"

namespace vo {

struct Pooling {
    roi_shape shape;
    const void *input, *rois;
    void *output;

    Pooling() = default;
    explicit Pooling(const vo_call *call)
        : shape(vo_roi_shape(static_cast<const visops_roi_align_desc *>(call->desc))),
          input(call->data[ROI_INPUT]), rois(call->data[ROI_BOXES]),
          output(call->data[ROI_OUTPUT]) {}

    template <typename real>
    __device__ roi_box<real> box(int64_t index) const {
        return roi_box_of(&shape, static_cast<const real *>(rois), index);
    }
};

// One box's taps: a span for each bin, those down before those across, and then the taps.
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

    // A thread takes a bin of one axis. A row is entered times `row_stride`, and a column as
    // `place_column` gives it.
    template <typename PlaceColumn>
    __device__ void fill(const roi_shape &shape, const roi_box<real> &box, roi_span rows,
                         roi_span columns, int thread, int threads, int row_stride,
                         PlaceColumn place_column) const {
        const int room_down =
            int(roi_table_room(shape.sampling, shape.bins_y, shape.h, rows.count));
        for (int span = thread; span < shape.bins_y + shape.bins_x; span += threads) {
            const bool is_down = span < shape.bins_y;
            const int bin = is_down ? span : span - shape.bins_y;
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
                taps[first + count++] = {is_down ? tap.pixel * row_stride : place_column(tap.pixel),
                                         tap.weight};
            down[span] = {first, count};
        }
    }
};

// The most that any box's table takes.
inline int64_t table_bytes(const visops_roi_align_desc *desc) {
    const roi_shape shape = vo_roi_shape(desc);
    return desc->dtype == VISOPS_F64 ? TapTable<double>::bytes(shape, shape.h, shape.w)
                                     : TapTable<float>::bytes(shape, shape.h, shape.w);
}

// Writes N neighbouring channels of one bin, in either layout. `channel` is a multiple of N, or all
// N channels exist.
template <typename T, int N>
__device__ __forceinline__ void store_channels(const Pooling &pooling, int64_t box, int channel,
                                               int64_t bin, const Pack<Real<T>, N> &sums) {
    const roi_shape &shape = pooling.shape;
    const Pack<T, N> values = convert<T>(sums);
    T *output = static_cast<T *>(pooling.output) + box * shape.output_box +
                channel * shape.output_channel + bin * shape.output_bin;
    if (shape.output_channel == 1 && shape.output_in_vectors) {
        constexpr int kStep = N < kVector<T> ? N : kVector<T>;
        using Step = Pack<T, kStep>;
#pragma unroll
        for (int i = 0; i < N; i += kStep)
            if (i == 0 || channel + i < shape.c)
                store_streaming(reinterpret_cast<Step *>(output + i),
                                *reinterpret_cast<const Step *>(&values[i]));
    } else {
#pragma unroll
        for (int i = 0; i < N; i++)
            if (i == 0 || channel + i < shape.c)
                store_streaming(output + i * shape.output_channel, values[i]);
    }
}

} // namespace vo
