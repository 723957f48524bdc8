// Where an entry comes from, over some of the canonical axes.
#pragma once

#include "kernels/cuda/launch.cuh"
#include "kernels/ops/reverse/reverse.h"

namespace vo {

template <typename Extent>
struct Mirror {
    using Index = decltype(Extent::value);
    Extent extents[VISOPS_MAX_RANK - 1]; // innermost first
    int divisions;                       // the outermost axis needs none
    bool flips_first;
    Index outermost;

    Mirror() = default;
    // For the axes from `first` to `last`. Those beyond the shape's rank have an extent of 1.
    Mirror(const reverse_shape &shape, int first, int last)
        : extents(), divisions(int(vo_max(last - first, 0))),
          flips_first(reverse_flips(&shape, first)),
          outermost(Index(first <= last && last < shape.rank ? shape.extents[last] : 1)) {
        for (int axis = first; axis < last; axis++)
            extents[axis - first] = Extent(Index(shape.extents[axis]));
    }

    __device__ __forceinline__ Index source(Index index) const { return source(index, outermost); }

    // With another extent for the outermost axis.
    __device__ __forceinline__ Index source(Index index, Index last_extent) const {
        Index inside = 0, stride = 1;
        bool flips = flips_first;
#pragma unroll 1
        for (int axis = 0; axis < divisions; axis++, flips = !flips) {
            const auto [rest, at] = divide(index, extents[axis]);
            inside += stride * (flips ? extents[axis].value - 1 - at : at);
            stride *= extents[axis].value;
            index = rest;
        }
        return inside + stride * (flips ? last_extent - 1 - index : index);
    }
};

} // namespace vo
