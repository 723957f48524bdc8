// GroupNorm by several blocks at once. A region is contiguous and holds whole sets: one planar
// group, or a channels-last image with all its groups. Each block takes a slice of its packs, and
// the first block its edges too. A block measures its slice, merges its moments with the other
// blocks', and writes its slice. The variants differ in how the moments travel, and in what stays
// on chip.
#pragma once

#include "kernels/norm/cuda_norm.cuh"

#include <numeric>

namespace vo {

struct Slicing {
    int64_t length; // of a region, in elements
    int sets;       // in a region
    int parts;      // slices of a region
    int packs;      // of a slice
    int threads;    // that take packs; in channels-last, each then meets the same channels in all
    int scratch_bytes;
    bool interleaved;
    WideDivisor groups, pixels;
    Division<int> stride; // from a thread's pack to its next, in planes and pixels

    static int64_t region_count(const norm_shape &s) {
        return s.images * (s.form == NORM_ROWS ? s.groups : 1);
    }

    static int64_t region_bytes(const vo_problem *problem) {
        const norm_shape s = vo_norm_shape(problem, nullptr);
        return s.width * s.pixels * (s.form == NORM_ROWS ? 1 : s.groups) * element_bytes(problem);
    }

    // The fewest packs that hold whole pixels.
    static int64_t period(const vo_problem *problem) {
        const norm_shape s = vo_norm_shape(problem, nullptr);
        const int64_t pixel_bytes = s.groups * s.width * element_bytes(problem);
        return s.form == NORM_ROWS ? 1 : vo_max(pixel_bytes / std::gcd(pixel_bytes, kPackBytes), 1);
    }

    visops_status cut(const vo_problem *problem, int block_threads, int64_t part_count) {
        const norm_shape shape = vo_norm_shape(problem, nullptr);
        const int64_t repeat = period(problem), bytes = region_bytes(problem);
        if (!bytes || repeat > block_threads)
            return vo_decline("it needs from 1 to %d packs of 16 bytes to hold whole pixels",
                              block_threads);
        // Planar slices start on cache lines if their region does.
        const int64_t slice =
            vo_round_up(vo_ceil_div(bytes, part_count * kPackBytes), repeat == 1 ? 8 : repeat);
        if (slice > 1 << 30)
            return vo_decline("it takes up to 16 GiB in a block");
        interleaved = shape.form == NORM_INTERLEAVED;
        length = bytes / element_bytes(problem);
        sets = interleaved ? int(shape.groups) : 1;
        parts = int(part_count);
        packs = int(slice);
        threads = int(block_threads / repeat * repeat);
        groups = WideDivisor(shape.groups);
        pixels = WideDivisor(shape.pixels);
        const int distance = threads * kPackBytes / element_bytes(problem);
        stride = {int(distance / shape.pixels), int(distance % shape.pixels)};
        scratch_bytes = int(vo_round_up(sets * (sizeof(Moments) + sizeof(Statistics)), kPackBytes));
        if (interleaved)
            scratch_bytes += element_bytes(problem) == 2 ? LaneTable<8>::bytes(block_threads)
                                                         : LaneTable<4>::bytes(block_threads);
        return VISOPS_OK;
    }

    int64_t resident_bytes() const { return scratch_bytes + int64_t(packs) * kPackBytes; }

    double error_bound(const vo_problem *problem) const {
        return vo_norm_error_bound(problem, packs / threads + parts / 4 + kMergeSteps);
    }
};

struct Sliced {
    Norm norm;
    Slicing slicing;
    void *workspace;
    int64_t regions;

    Sliced(const vo_kernel *kernel, const vo_call *call, const Slicing &cuts)
        : norm(kernel, call), slicing(cuts), workspace(call->workspace),
          regions(Slicing::region_count(norm.shape)) {}
};

// What a block keeps in shared memory.
struct Scratch {
    Statistics *statistics; // of each set
    Moments *moments;       // of each set, over this block's slice
    void *table;            // for a LaneTable
    uint4 *held;            // the slice, in variants that keep it

    __device__ explicit Scratch(const Slicing &slicing) {
        extern __shared__ uint4 shared[];
        statistics = reinterpret_cast<Statistics *>(shared);
        moments = reinterpret_cast<Moments *>(statistics + slicing.sets);
        table = vo_align_up(moments + slicing.sets, kPackBytes);
        held = shared + slicing.scratch_bytes / kPackBytes;
    }
};

template <typename T>
struct Slice {
    const T *input; // of the region
    T *output;
    Span<T> span;
    int64_t start; // the position of this block's first pack
    int packs, edges;
    int first, step; // this thread's packs

    __device__ Slice(const Sliced &a, int64_t region, int part)
        : input(a.norm.input_at<T>(region * a.slicing.length)),
          output(a.norm.output_at<T>(region * a.slicing.length)), span(output, a.slicing.length),
          start(span.pack(int64_t(part) * a.slicing.packs)),
          packs(int(vo_clamp(span.packs - int64_t(part) * a.slicing.packs, 0, a.slicing.packs))),
          edges(part ? 0 : span.edges),
          first(threadIdx.x < a.slicing.threads ? threadIdx.x : packs), step(a.slicing.threads) {}

    __device__ __forceinline__ void write(int pack, visops_activation act,
                                          const Floats<T> &values) const {
        reinterpret_cast<uint4 *>(output + start)[pack] = narrow<T>(activate(act, values));
    }
};

// The two layouts have the same members. `add` and `apply` take a thread's packs in order;
// `conclude` is for a whole block, and leaves the moments of set i in the scratch for thread i, and
// those that follow it at a distance of the block's size.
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

    const Norm &norm;
    const Slicing &slicing;
    int64_t first_channel, channel;
    int64_t left; // pixels from the next pack to the end of its plane
    Affine affine;
    Statistics statistics;

    // This loads the first weights, so it is made before waiting for the statistics.
    __device__ Planar(const Sliced &a, const Slice<T> &slice, int64_t region)
        : norm(a.norm), slicing(a.slicing) {
        const auto [plane, pixel] = divide(
            vo_min(slice.start + slice.first * kVector<T>, a.slicing.length - 1), a.slicing.pixels);
        first_channel = divide(region, a.slicing.groups).remainder * norm.shape.width;
        channel = first_channel + plane;
        left = norm.shape.pixels - pixel;
        affine = norm.affine<T>(channel);
    }

    __device__ void begin(const Slice<T> &slice, const Scratch &scratch) {
        statistics = *scratch.statistics;
        if (threadIdx.x < slice.edges) {
            const int64_t at = slice.span.edge(threadIdx.x);
            slice.output[at] = norm.finish<T>(slice.input[at], statistics,
                                              first_channel + divide(at, slicing.pixels).quotient);
        }
    }

    __device__ __forceinline__ Floats<T> apply(Floats<T> values) {
        values = norm.normalise_planar<T>(values, statistics, channel, affine, left);
        left -= slicing.stride.remainder;
        if (left <= 0 || slicing.stride.quotient) {
            channel += slicing.stride.quotient + (left <= 0);
            left += left <= 0 ? norm.shape.pixels : 0;
            affine = norm.affine<T>(vo_min(channel, first_channel + norm.shape.width - 1));
        }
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
            const Divisor width(int(a.norm.shape.width));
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

    const Norm &norm;
    int first_channel;
    Affine affines[N];
    float means[N];

    __device__ Interleaved(const Sliced &a, const Slice<T> &slice, int64_t) : norm(a.norm) {
        first_channel = (slice.span.head + threadIdx.x * N) % unsigned(channel_count());
        for_each_lane([&](int i, int channel) { affines[i] = norm.affine<T>(channel); });
    }

    __device__ void begin(const Slice<T> &slice, const Scratch &scratch) {
        const Divisor width(int(norm.shape.width));
        for_each_lane([&](int i, int channel) {
            const Statistics statistics = scratch.statistics[divide(channel, width).quotient];
            means[i] = statistics.mean;
            affines[i].gamma *= statistics.gain;
        });
        if (threadIdx.x < slice.edges) {
            const int64_t at = slice.span.edge(threadIdx.x);
            const int channel = edge_channel(slice, threadIdx.x, channel_count());
            slice.output[at] =
                norm.finish<T>(slice.input[at], scratch.statistics[channel / width.value], channel);
        }
    }

    __device__ __forceinline__ Floats<T> apply(Floats<T> values) const {
#pragma unroll
        for (int i = 0; i < N; i++)
            values[i] = normalise(values[i], {means[i], 1}, affines[i]);
        return values;
    }

  private:
    __device__ int channel_count() const {
        return int(norm.shape.groups * norm.shape.width);
    }

    // The region ends with a whole pixel, so the tail's channels count back from there.
    __device__ static int edge_channel(const Slice<T> &slice, int edge, int channels) {
        return (edge < slice.span.head ? edge : channels * N + edge - slice.span.edges) % channels;
    }

    template <typename Use>
    __device__ __forceinline__ void for_each_lane(Use use) const {
        int channel = first_channel;
#pragma unroll
        for (int i = 0; i < N; i++, channel = channel + 1 < channel_count() ? channel + 1 : 0)
            use(i, channel);
    }
};

// For a whole block: merges partial(set, part) over all parts into the scratch's statistics.
template <typename Partial>
__device__ __forceinline__ void gather(const Sliced &a, const Scratch &scratch, Partial partial) {
    reduce_sets(a.slicing.sets, a.slicing.parts, partial, [&](int set, Moments whole) {
        scratch.statistics[set] = a.norm.statistics(whole);
    });
    __syncthreads();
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
