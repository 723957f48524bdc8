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
    static constexpr int kMostPacks = 1 << 26, kMostChannels = 1 << 14;

    int64_t length; // of a region, in elements
    int sets;       // in a region
    int parts;      // slices of a region
    int packs;      // of a slice
    int threads;    // that take packs; in channels-last, each then meets the same channels in all
    int weights;    // channels that a block keeps the weights of
    int scratch_bytes;
    bool interleaved;
    WideDivisor groups, pixels;
    Divisor width;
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

    visops_status cut(const vo_problem *problem, int block_threads, int64_t part_count,
                      bool for_any_region = false) {
        const norm_shape shape = vo_norm_shape(problem, nullptr);
        const int64_t repeat = period(problem), bytes = region_bytes(problem);
        if (!bytes || repeat > block_threads)
            return vo_decline("it needs from 1 to %d packs of 16 bytes to hold whole pixels",
                              block_threads);
        // Planar slices start on cache lines if their region does.
        const int64_t slice =
            vo_round_up(vo_ceil_div(bytes, part_count * kPackBytes), repeat == 1 ? 8 : repeat);
        const int64_t channels =
            shape.width * (shape.form == NORM_INTERLEAVED || for_any_region ? shape.groups : 1);
        if (slice > kMostPacks || channels > kMostChannels)
            return vo_decline("it takes up to %d packs and %d channels in a block", kMostPacks,
                              kMostChannels);
        interleaved = shape.form == NORM_INTERLEAVED;
        length = bytes / element_bytes(problem);
        sets = interleaved ? int(shape.groups) : 1;
        parts = int(part_count);
        packs = int(slice);
        threads = int(block_threads / repeat * repeat);
        groups = WideDivisor(shape.groups);
        pixels = WideDivisor(shape.pixels);
        width = Divisor(int(shape.width));
        const int distance = threads * kPackBytes / element_bytes(problem);
        stride = {int(distance / shape.pixels), int(distance % shape.pixels)};
        weights = int(channels);
        scratch_bytes = int(vo_round_up(
            weights * sizeof(Affine) + sets * (sizeof(Moments) + sizeof(Statistics)), kPackBytes));
        if (interleaved)
            scratch_bytes += element_bytes(problem) == 2 ? LaneTable<8>::bytes(block_threads)
                                                         : LaneTable<4>::bytes(block_threads);
        return VISOPS_OK;
    }

    int64_t resident_bytes() const { return scratch_bytes + int64_t(packs) * kPackBytes; }

    double error_bound(const vo_problem *problem) const {
        return norm_error_bound(problem, packs / threads + parts / 4);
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

    __device__ int64_t first_channel(int64_t region) const {
        return slicing.interleaved ? 0
                                   : divide(region, slicing.groups).remainder * norm.shape.width;
    }
};

// What a block keeps in shared memory.
struct Scratch {
    Affine *weights;
    Statistics *statistics; // of each set
    Moments *moments;       // of each set, over this block's slice
    void *table;            // for a LaneTable
    uint4 *held;            // the slice, in variants that keep it

    __device__ explicit Scratch(const Slicing &slicing) {
        extern __shared__ uint4 shared[];
        weights = reinterpret_cast<Affine *>(shared);
        statistics = reinterpret_cast<Statistics *>(weights + slicing.weights);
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

    __device__ __forceinline__ void write(int pack, const Floats<T> &values) const {
        reinterpret_cast<uint4 *>(output + start)[pack] = narrow<T>(values);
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

} // namespace vo
