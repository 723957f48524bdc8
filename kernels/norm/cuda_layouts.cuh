// How a block of GroupNorm measures and normalises its slice in each layout. Both have a Meter, and
// are themselves made once the statistics and the region's weights are in shared memory. `add` and
// `apply` take a thread's packs in order. `conclude` is for a whole block, and leaves the moments
// of set i in the scratch, where thread i % blockDim.x may read them.
#pragma once

#include "kernels/norm/cuda_slices.cuh"

namespace vo {

template <typename T>
struct Planar {
    using Element = T;

    struct Meter {
        Moments moments = {};

        __device__ __forceinline__ void add(const Floats<T> &values) {
            add_values(moments, values);
        }

        __device__ void conclude(const Sliced &, const Slice<T> &slice, const Scratch &scratch) {
            if (threadIdx.x < slice.edges)
                moments = merge(moments, {1, slice.input[slice.span.edge(threadIdx.x)], 0});
            moments = reduce_in_block(moments, blockDim.x);
            if (threadIdx.x == 0)
                *scratch.moments = moments;
        }
    };

    Statistics statistics;
    Division<int> stride;
    const Affine *weights; // of the next pack's plane
    int plane, left;       // its pixels, and those from the pack on; cut to more than a slice holds

    __device__ Planar(const Sliced &a, const Slice<T> &slice, const Scratch &scratch,
                      const Affine *region_weights)
        : statistics(*scratch.statistics), stride(a.slicing.stride),
          plane(int(vo_min(a.slicing.pixels.value, 1 << 30))) {
        const auto [channel, pixel] =
            divide(slice.start + slice.first * kVector<T>, a.slicing.pixels);
        weights = region_weights + int(channel);
        left = int(vo_min(a.slicing.pixels.value - pixel, 1 << 30));
    }

    __device__ static float edge(const Sliced &a, const Slice<T> &slice, const Scratch &scratch,
                                 const Affine *region_weights) {
        const int64_t at = slice.span.edge(threadIdx.x);
        return normalise(slice.input[at], *scratch.statistics,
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

template <typename T>
struct Interleaved {
    using Element = T;
    static constexpr int N = kVector<T>;

    struct Meter {
        LaneMoments<N> moments;

        __device__ __forceinline__ void add(const Floats<T> &values) { moments.add(values); }

        // The table's entries run through the channels again and again, from the head's end on.
        __device__ void conclude(const Sliced &a, const Slice<T> &slice, const Scratch &scratch) {
            const LaneTable<N> table(scratch.table, moments,
                                     {slice.packs / slice.step, slice.packs % slice.step});
            const Divisor width = a.slicing.width;
            const int groups = a.slicing.sets, channels = groups * width.value,
                      entries = slice.step * N;
            reduce_sets(
                groups, entries / groups,
                [&](int group, int index) {
                    const auto [turn, within] = divide(index, width);
                    const int entry =
                        turn * channels + group * width.value + within - slice.span.head;
                    return table[entry < 0 ? entry + entries : entry];
                },
                [&](int group, Moments whole) {
                    for (int edge = 0; edge < slice.edges; edge++)
                        if (edge_channel(slice, edge, channels) / width.value == group)
                            whole = merge(whole, {1, slice.input[slice.span.edge(edge)], 0});
                    scratch.moments[group] = whole;
                });
            __syncthreads();
        }
    };

    float means[N];
    Affine affines[N]; // with the gains

    __device__ Interleaved(const Sliced &a, const Slice<T> &slice, const Scratch &scratch,
                           const Affine *weights) {
        const int channels = a.slicing.weights;
        int channel = (slice.span.head + threadIdx.x * N) % unsigned(channels);
#pragma unroll
        for (int i = 0; i < N; i++, channel = channel + 1 < channels ? channel + 1 : 0) {
            const Statistics statistics =
                scratch.statistics[divide(channel, a.slicing.width).quotient];
            means[i] = statistics.mean;
            affines[i] = {weights[channel].gamma * statistics.gain, weights[channel].beta};
        }
    }

    __device__ static float edge(const Sliced &a, const Slice<T> &slice, const Scratch &scratch,
                                 const Affine *weights) {
        const int channel = edge_channel(slice, threadIdx.x, a.slicing.weights);
        return normalise(slice.input[slice.span.edge(threadIdx.x)],
                         scratch.statistics[channel / a.slicing.width.value], weights[channel]);
    }

    __device__ __forceinline__ Floats<T> apply(Floats<T> values) const {
#pragma unroll
        for (int i = 0; i < N; i++)
            values[i] = normalise(values[i], {means[i], 1}, affines[i]);
        return values;
    }

  private:
    // The region ends with a whole pixel, so the tail's channels count back from there.
    __device__ static int edge_channel(const Slice<T> &slice, int edge, int channels) {
        return (edge < slice.span.head ? edge : channels * N + edge - slice.span.edges) % channels;
    }
};

// Writes a block's edges, and calls walk(write). That must call write(pack, bits) for each of the
// thread's packs of the input, in order.
template <typename Layout, typename T, typename Walk>
__device__ __forceinline__ void write_slice(const Sliced &a, const Slice<T> &slice,
                                            const Scratch &scratch, const Affine *weights,
                                            Walk walk) {
    Layout layout(a, slice, scratch, weights);
    const float edge = threadIdx.x < slice.edges ? Layout::edge(a, slice, scratch, weights) : 0;
    a.norm.with_activation<T>([&](auto activate) {
        walk([&](int pack, uint4 bits) {
            slice.write(pack, activate(layout.apply(widen<T>(bits))));
        });
        if (threadIdx.x < slice.edges)
            slice.output[slice.span.edge(threadIdx.x)] = T(activate(edge));
    });
}

// Calls `function` with a null pointer to the problem's layout.
template <typename Function>
auto with_layout(const vo_problem *problem, const Slicing &slicing, Function function) {
    return with_float_type(problem->desc.common.dtype, [&](auto zero) {
        using T = decltype(zero);
        return slicing.interleaved ? function(static_cast<Interleaved<T> *>(nullptr))
                                   : function(static_cast<Planar<T> *>(nullptr));
    });
}

} // namespace vo
