// How a block of GroupNorm measures and normalises its slice in each layout. `add` and `apply` take
// a thread's packs in order. `reduce` is for a whole block, and leaves the moments of set i in
// the scratch, where thread i % blockDim.x may read them. `begin` and `edge` need the statistics
// and the weights; the constructor does not, and can run while they are awaited.
#pragma once

#include "kernels/ops/norm/cuda/slices.cuh"

namespace vo {

template <typename T>
struct Planar {
    using Element = T;
    using Slice = vo::Slice<T>;

    struct Accumulator {
        Moments moments = {};

        __device__ __forceinline__ void add(const Floats<T> &values) {
            add_values(moments, values);
        }

        __device__ void reduce(const Sliced &a, const Slice &slice, const Scratch &scratch) {
            moments = a.norm.eps.checked(
                moments, [&](unsigned i) { return slice.element(i / kVector<T>, i % kVector<T>); });
            if (threadIdx.x < slice.edges)
                moments = merge(moments, {1, slice.input_edge(threadIdx.x), 0});
            moments = reduce_in_block(moments, blockDim.x);
            if (threadIdx.x == 0)
                *scratch.moments = moments;
        }
    };

    const Affine *region_weights, *weights; // the second of the next pack's plane
    Division<int> stride;
    int plane, left; // its pixels, and those from the pack on; cut to more than a slice holds
    Statistics statistics;

    __device__ static void stage_weights(const Sliced &a, const Scratch &scratch,
                                         int64_t first_channel, int count) {
        a.norm.stage_weights<T>(scratch.weights, first_channel, count);
    }

    __device__ Planar(const Sliced &a, const Slice &slice, const Affine *first_weights)
        : region_weights(first_weights), stride(a.slicing.stride),
          plane(int(vo_min(a.slicing.pixels.value, 1 << 30))) {
        const auto [channel, pixel] = divide(slice.own, a.slicing.pixels);
        weights = region_weights + int(channel);
        left = int(vo_min(a.slicing.pixels.value - pixel, 1 << 30));
    }

    __device__ void begin(const Sliced &, const Scratch &scratch) {
        statistics = *scratch.statistics;
    }

    __device__ float edge(const Sliced &a, const Slice &slice, const Scratch &) const {
        const int64_t at = slice.span.edge(threadIdx.x);
        return normalise(slice.input[at], statistics,
                         region_weights[divide(at, a.slicing.pixels).quotient]);
    }

    __device__ __forceinline__ Floats<T> apply(Floats<T> values) {
        values = normalise_planar(values, statistics, weights, left, plane);
        left -= stride.remainder;
        weights += stride.quotient + (left <= 0);
        left += left <= 0 ? plane : 0;
        return values;
    }
};

template <typename T, typename AnySlice = Slice<T>>
struct Interleaved {
    using Element = T;
    using Slice = AnySlice;
    static constexpr int N = kVector<T>;

    struct Accumulator {
        LaneMoments<N> moments;

        __device__ __forceinline__ void add(const Floats<T> &values) { moments.add(values); }

        // The table's entries run through the channels again and again, from the head's end on.
        __device__ void reduce(const Sliced &a, const Slice &slice, const Scratch &scratch) {
            const LaneTable<N> table(
                scratch.table, moments, {slice.packs / slice.step, slice.packs % slice.step},
                a.norm.eps, [&](int pack, int lane) { return slice.element(pack, lane); });
            const Divisor width = a.slicing.width;
            const int groups = a.slicing.sets, channels = groups * width.value,
                      entries = slice.step * N;
            reduce_sets(
                groups, entries / groups,
                [&](int group, int index) {
                    const auto [turn, within] = divide(index, width);
                    const int entry = turn * channels + group * width.value + within - slice.head;
                    return table[entry < 0 ? entry + entries : entry];
                },
                [&](int group, Moments whole) {
                    for (int edge = 0; edge < slice.edges; edge++)
                        if (edge_channel(slice, edge, channels) / width.value == group)
                            whole = merge(whole, {1, slice.input_edge(edge), 0});
                    scratch.moments[group] = whole;
                });
            __syncthreads();
        }
    };

    int channel; // of this thread's first lane
    Statistics statistics[N];
    Affine affines[N];

    __device__ static void stage_weights(const Sliced &a, const Scratch &scratch,
                                         int64_t first_channel, int count) {
        a.norm.stage_weights<T, true>(scratch.weights, first_channel, count);
    }

    __device__ Interleaved(const Sliced &a, const Slice &slice, const Affine *)
        : channel(divide(slice.head + threadIdx.x * N, a.slicing.channels).remainder) {}

    __device__ void begin(const Sliced &a, const Scratch &scratch) {
#pragma unroll
        for (int i = 0; i < N;
             i++, channel = channel + 1 < a.slicing.channels.value ? channel + 1 : 0) {
            statistics[i] = scratch.statistics[divide(channel, a.slicing.width).quotient];
            affines[i] = scratch.weights[staggered(channel)];
        }
    }

    __device__ float edge(const Sliced &a, const Slice &slice, const Scratch &scratch) const {
        const int at = edge_channel(slice, threadIdx.x, a.slicing.channels.value);
        return normalise(slice.input_edge(threadIdx.x),
                         scratch.statistics[at / a.slicing.width.value],
                         scratch.weights[staggered(at)]);
    }

    __device__ __forceinline__ Floats<T> apply(Floats<T> values) const {
#pragma unroll
        for (int i = 0; i < N; i++)
            values[i] = normalise(values[i], statistics[i], affines[i]);
        return values;
    }

  private:
    // The region ends with a whole pixel, so the tail's channels count back from there.
    __device__ static int edge_channel(const Slice &slice, int edge, int channels) {
        return (edge < slice.head ? edge : channels * N + edge - slice.span.edges) % channels;
    }
};

// Channels-last regions that may have gaps: with pixels of whole packs, and with any.
template <typename T>
using Strided = Interleaved<T, Slice<T, true, false>>;
template <typename T>
using Scattered = Interleaved<T, ScatteredSlice<T>>;

// Writes a block's edges, and calls walk(write). That must call write(bits) with each of the
// thread's packs of the input, in order.
template <typename Layout, typename Walk>
__device__ __forceinline__ void write_slice(const Sliced &a, Layout &layout,
                                            const typename Layout::Slice &slice,
                                            const Scratch &scratch, Walk walk) {
    using T = typename Layout::Element;
    layout.begin(a, scratch);
    const float edge = threadIdx.x < slice.edges ? layout.edge(a, slice, scratch) : 0;
    T *output = opaque(slice.own_output());
    with_activation(a.norm.shape.act, [&](auto activate) {
        walk([&](uint4 bits) {
            slice.store(output, narrow<T>(activate(layout.apply(widen<T>(bits)))));
            output += slice.output_step();
        });
        if (threadIdx.x < slice.edges)
            slice.output_edge(threadIdx.x) = T(activate(edge));
    });
}

inline visops_status accept_whole_packs(const Slicing &slicing) {
    return slicing.scattered
               ? vo_decline("with pitches, it needs align=%d and pixels of whole packs of %d bytes",
                            kPackBytes, kPackBytes)
               : VISOPS_OK;
}

// Calls `function` with a null pointer to the layout of a problem that is not scattered. It is
// Strided if `strides`, which needs whole packs.
template <typename Function>
auto with_layout(const vo_problem *problem, const Slicing &slicing, bool strides,
                 Function function) {
    return with_float_type(problem->desc.common.dtype, [&](auto zero) {
        using T = decltype(zero);
        if (strides)
            return function(static_cast<Strided<T> *>(nullptr));
        return slicing.interleaved ? function(static_cast<Interleaved<T> *>(nullptr))
                                   : function(static_cast<Planar<T> *>(nullptr));
    });
}

} // namespace vo
