// GroupNorm by several blocks at once. Each block takes a slice of a region's packs, and the first
// block its unaligned edges too; its rank is the number of that slice. A block computes the partial
// moments of its slice, merges them with the other blocks', and writes its slice. The variants
// differ in how the partials travel, and in what stays on chip.
#pragma once

#include "kernels/ops/norm/cuda/norm.cuh"

namespace vo {

struct Regions : norm_regions {
    explicit Regions(const vo_problem *problem, int band_bytes = 0)
        : norm_regions(vo_norm_regions(problem, band_bytes)) {}
};

struct Slicing {
    static constexpr int kMostPacks = 1 << 26, kMostChannels = 1 << 14;
    static constexpr int kMostSteps = 512; // after many more, updates of a large mean round away

    WideDivisor regions; // of an image
    int64_t length;      // of a region, in elements
    int channels, sets;  // of a region
    int slices;          // of a region
    int packs;           // of a slice
    int threads;         // that take packs; in channels-last, each meets the same channels in all
    Divisor period;
    int gap; // elements of other bands after each period
    WideDivisor pixels;
    Divisor width;
    Division<int> stride; // from a thread's pack to its next, in planes and pixels
    int weight_slots, scratch_bytes;
    bool interleaved;
    bool streams; // the output is too large to stay in L2

    // A block has room for the weights of one region, or with `any_region` for all.
    visops_status cut(const vo_problem *problem, const vo_device *device, const Regions &r,
                      int block_threads, int64_t slice_count, bool any_region = false) {
        const norm_shape shape = vo_norm_shape(problem, nullptr);
        const int size = element_bytes(problem);
        if (!r.bytes || r.period > block_threads)
            return vo_decline("it needs from 1 to %d packs of 16 bytes to hold whole pixels",
                              block_threads);
        // Planar slices start on cache lines if their region does.
        const int64_t slice = vo_round_up(vo_ceil_div(r.bytes, slice_count * kPackBytes),
                                          r.period == 1 ? kLinePacks : r.period);
        const int64_t weights = r.channels * (any_region ? r.in_image : 1);
        if (slice > kMostPacks || weights > kMostChannels)
            return vo_decline("it takes up to %d packs and %d channels in a block", kMostPacks,
                              kMostChannels);
        regions = WideDivisor(r.in_image);
        length = r.bytes / size;
        channels = int(r.channels);
        sets = int(r.sets);
        slices = int(slice_count);
        packs = int(slice);
        threads = int(block_threads / r.period * r.period);
        period = Divisor(int(r.period));
        gap = r.interleaved ? int((r.in_image - 1) * r.channels) : 0;
        pixels = WideDivisor(shape.pixels);
        width = Divisor(int(shape.width));
        const int distance = threads * kPackBytes / size;
        stride = {int(distance / shape.pixels), int(distance % shape.pixels)};
        interleaved = r.interleaved;
        streams = 2 * r.count * r.bytes > vo_last_level_cache(device);
        weight_slots = staggered(int(weights));
        scratch_bytes = kPackBytes * packs_for(weight_slots * sizeof(Affine) +
                                               sets * (sizeof(Moments) + sizeof(Statistics)));
        if (interleaved)
            scratch_bytes += lane_table_bytes(block_threads * kPackBytes / size);
        return VISOPS_OK;
    }

    double error_bound(const vo_problem *problem, int64_t most_slices = 0) const {
        return norm_error_bound(problem, packs / threads + vo_max(slices, most_slices) / 4);
    }
};

struct Sliced {
    Norm norm;
    Slicing slicing;
    void *workspace;
    int64_t regions;

    Sliced(const vo_kernel *kernel, const vo_call *call, const Slicing &cuts)
        : norm(kernel, call), slicing(cuts), workspace(call->workspace),
          regions(norm.shape.images * cuts.regions.value) {}

    __device__ int64_t first_channel(int64_t region) const {
        return divide(region, slicing.regions).remainder * slicing.channels;
    }
};

// What a block keeps in shared memory.
struct Scratch {
    Affine *weights;
    Statistics *statistics; // of each set
    void *table;            // for a LaneTable
    Moments *moments;       // of each set, over this block's slice
    uint4 *held;            // the slice, in variants that keep it

    __device__ explicit Scratch(const Slicing &slicing) {
        extern __shared__ uint4 shared[];
        weights = reinterpret_cast<Affine *>(shared);
        statistics = reinterpret_cast<Statistics *>(weights + slicing.weight_slots);
        table = statistics + slicing.sets;
        held = shared + slicing.scratch_bytes / kPackBytes;
        moments = reinterpret_cast<Moments *>(held) - slicing.sets;
    }
};

template <typename T>
struct Slice {
    const T *input; // of the region
    T *output;
    Span<T> span;
    int64_t start; // the position of this block's first pack
    int packs, edges;
    int first, step;       // this thread's packs
    int64_t own, own_step; // and their offsets in the tensors

    // kBanded: the region may be a band.
    template <bool kBanded = false>
    __device__ static Slice of(const Sliced &a, int64_t region, int rank) {
        if (!kBanded || !a.slicing.gap)
            return {a, region * a.slicing.length, rank};
        const auto [image, band] = divide(region, a.slicing.regions);
        Slice slice(a, (region - band) * a.slicing.length + band * a.slicing.channels, rank);
        const int64_t pixel = int64_t(rank) * (a.slicing.packs / a.slicing.period.value) +
                              divide(threadIdx.x, a.slicing.period).quotient;
        slice.own += pixel * a.slicing.gap;
        slice.own_step += int64_t(divide(slice.step, a.slicing.period).quotient) * a.slicing.gap;
        return slice;
    }

    // Of this thread's packs, read from memory again.
    __device__ T element(int pack, int lane) const { return input[own + pack * own_step + lane]; }

  private:
    __device__ Slice(const Sliced &a, int64_t origin, int rank)
        : input(a.norm.input_at<T>(origin)), output(a.norm.output_at<T>(origin)),
          span(output, a.slicing.length), start(span.pack(int64_t(rank) * a.slicing.packs)),
          packs(int(vo_clamp(span.packs - int64_t(rank) * a.slicing.packs, 0, a.slicing.packs))),
          edges(rank ? 0 : span.edges),
          first(threadIdx.x < a.slicing.threads ? threadIdx.x : packs), step(a.slicing.threads),
          own(start + first * kVector<T>), own_step(step * kVector<T>) {}
};

// For a whole block: merges partial(set, rank) over all slices into the scratch's statistics.
template <typename Partial>
__device__ __forceinline__ void merge_partials(const Sliced &a, const Scratch &scratch,
                                               Partial partial) {
    reduce_sets(a.slicing.sets, a.slicing.slices, partial, [&](int set, Moments whole) {
        scratch.statistics[set] = a.norm.eps.statistics(whole);
    });
    __syncthreads();
}

} // namespace vo
