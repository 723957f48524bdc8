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
    Divisor channels;    // of a region
    int sets;            // of a region
    int slices;          // of a region
    int packs;           // of a slice
    int threads;         // that take packs; in channels-last, each meets the same channels in all
    int slice_pixels;    // in channels-last
    int word_bytes;      // that a pixel is aligned to
    WideDivisor pixels;
    Divisor width;
    Division<int> stride; // from a thread's pack to its next, in planes and pixels
    int weight_slots, scratch_bytes;
    bool interleaved, whole_packs;
    bool scattered; // gaps may cut its packs, or put them at any phase
    bool streams;   // the output is too large to stay in L2

    // A block has room for the weights of one region, or with `any_region` for all.
    visops_status cut(const vo_problem *problem, const vo_device *device, const Regions &r,
                      int block_threads, int64_t slice_count, bool any_region = false) {
        const norm_shape shape = vo_norm_shape(problem, nullptr);
        const int size = element_bytes(problem);
        if (shape.pitched && !r.interleaved)
            return vo_decline("it needs several pixels, or pitched=0");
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
        channels = Divisor(int(r.channels));
        sets = int(r.sets);
        slices = int(slice_count);
        packs = int(slice);
        threads = int(block_threads / r.period * r.period);
        slice_pixels = int(slice * kPackBytes / size / r.channels);
        word_bytes = widest_word(problem, r.channels * size);
        pixels = WideDivisor(shape.pixels);
        width = Divisor(int(shape.width));
        const int distance = threads * kPackBytes / size;
        stride = {int(distance / shape.pixels), int(distance % shape.pixels)};
        interleaved = r.interleaved;
        whole_packs = r.whole_packs;
        scattered = shape.pitched && !r.whole_packs;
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

// How a tensor holds channels-last regions, in elements.
struct Spacing {
    int64_t gap;   // after each of a region's pixels: the other bands, and the tensor's own gap
    int64_t step;  // from a thread's pack to its next
    int64_t image; // from an image to the next

    Spacing(const Slicing &s, int64_t tensor_gap, int vector)
        : gap((s.regions.value - 1) * s.channels.value + tensor_gap),
          step(s.threads * vector + s.threads * vector / s.channels.value * gap),
          image(s.length * s.regions.value + s.pixels.value * tensor_gap) {}
};

struct Sliced {
    Norm norm;
    Slicing slicing;
    Spacing input, output;
    void *workspace;
    int64_t regions;

    Sliced(const vo_kernel *kernel, const vo_call *call, const Slicing &cuts)
        : norm(kernel, call), slicing(cuts),
          input(cuts, norm.shape.input_gap, kPackBytes / element_bytes(kernel->problem)),
          output(cuts, norm.shape.output_gap, kPackBytes / element_bytes(kernel->problem)),
          workspace(call->workspace), regions(norm.shape.images * cuts.regions.value) {}

    __device__ int64_t first_channel(int64_t region) const {
        return divide(region, slicing.regions).remainder * slicing.channels.value;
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

// Positions count a region's own elements, and leave out what lies in its gaps. Packs start with a
// region that may have gaps, and in any other they are aligned in the output.
template <typename T, bool kHasGaps = false, bool kHasEdges = true>
struct Slice {
    const Sliced &a;
    const T *input; // of the region
    T *output;
    Span<T> span;
    int head, edges;
    int64_t start; // the position of this block's first pack
    int packs;
    int first, step;  // this thread's packs
    int64_t own;      // the position of the first of them
    int64_t own_gaps; // and the gaps before it

    __device__ __forceinline__ Slice(const Sliced &sliced, int64_t region, int rank)
        : a(sliced), input(a.norm.input_at<T>(origin(a.input, region))),
          output(a.norm.output_at<T>(origin(a.output, region))),
          span(kHasGaps ? nullptr : output, a.slicing.length), head(kHasGaps ? 0 : span.head),
          edges(kHasEdges && !rank ? span.edges : 0),
          start(head + int64_t(rank) * a.slicing.packs * kVector<T>),
          packs(
              int(vo_clamp(region_packs() - int64_t(rank) * a.slicing.packs, 0, a.slicing.packs))),
          first(threadIdx.x < a.slicing.threads ? threadIdx.x : packs), step(a.slicing.threads),
          own(start + first * kVector<T>),
          own_gaps(kHasGaps ? int64_t(rank) * a.slicing.slice_pixels +
                                  divide(threadIdx.x * kVector<T>, a.slicing.channels).quotient
                            : 0) {}

    // This thread's packs: how many, the first, and the elements from each to the next.
    __device__ int count() const { return (packs - first + step - 1) / step; }
    __device__ const T *own_input() const { return input + own + own_gaps * a.input.gap; }
    __device__ T *own_output() const { return output + own + own_gaps * a.output.gap; }
    __device__ int64_t input_step() const { return kHasGaps ? a.input.step : step * kVector<T>; }
    __device__ int64_t output_step() const { return kHasGaps ? a.output.step : step * kVector<T>; }

    // Of those packs, read from memory again.
    __device__ T element(int pack, int lane) const {
        return own_input()[pack * input_step() + lane];
    }

    __device__ T input_edge(int index) const { return input[span.edge(index)]; }
    __device__ T &output_edge(int index) const { return output[span.edge(index)]; }

    // Of packs that are aligned.
    __device__ uint4 load(const T *from) const { return *reinterpret_cast<const uint4 *>(from); }

    __device__ __forceinline__ void store(T *to, uint4 bits) const {
        if (a.slicing.streams)
            __stcs(reinterpret_cast<uint4 *>(to), bits);
        else
            *reinterpret_cast<uint4 *>(to) = bits;
    }

  private:
    __device__ int64_t origin(const Spacing &spacing, int64_t region) const {
        if (!kHasGaps)
            return region * a.slicing.length;
        const auto [image, band] = divide(region, a.slicing.regions);
        return image * spacing.image + band * a.slicing.channels.value;
    }

    __device__ int64_t region_packs() const {
        return kHasGaps ? uint64_t(a.slicing.length) / kVector<T> : span.packs;
    }
};

// A slice of a scattered region, whose packs move in narrower words.
template <typename T>
struct ScatteredSlice : Slice<T, true> {
    using Slice<T, true>::a;

    __device__ ScatteredSlice(const Sliced &sliced, int64_t region, int rank)
        : Slice<T, true>(sliced, region, rank),
          channel_(divide(threadIdx.x * kVector<T>, sliced.slicing.channels).remainder) {}

    __device__ T element(int pack, int lane) const {
        return this->own_input()[pack * a.input.step + lane_offset(a.input, lane)];
    }

    __device__ T input_edge(int index) const { return this->input[edge_offset(a.input, index)]; }
    __device__ T &output_edge(int index) const {
        return this->output[edge_offset(a.output, index)];
    }

    __device__ __forceinline__ uint4 load(const T *from) const {
        uint4 bits;
        with_word<T>(a.slicing.word_bytes, [&](auto word) {
            Words<decltype(word)> words;
#pragma unroll
            for (int i = 0; i < kPackBytes / int(sizeof word); i++)
                words[i] = *reinterpret_cast<const decltype(word) *>(
                    from + lane_offset(a.input, i * sizeof word / sizeof(T)));
            bits = bit_cast<uint4>(words);
        });
        return bits;
    }

    __device__ __forceinline__ void store(T *to, uint4 bits) const {
        with_word<T>(a.slicing.word_bytes, [&](auto word) {
            const auto words = bit_cast<Words<decltype(word)>>(bits);
#pragma unroll
            for (int i = 0; i < kPackBytes / int(sizeof word); i++)
                *reinterpret_cast<decltype(word) *>(
                    to + lane_offset(a.output, i * sizeof word / sizeof(T))) = words[i];
        });
    }

  private:
    template <typename Word>
    using Words = Pack<Word, kPackBytes / sizeof(Word)>;

    __device__ int64_t lane_offset(const Spacing &spacing, int lane) const {
        int channel = channel_;
        asm volatile("" : "+r"(channel)); // or all lanes' offsets would be kept, and spill
        return lane +
               int64_t(divide(channel + lane, a.slicing.channels).quotient) * int(spacing.gap);
    }

    // The edges are all in the tail, which counts back from the region's last element.
    __device__ int64_t edge_offset(const Spacing &spacing, int index) const {
        const int later_pixels = divide(this->span.edges - 1 - index, a.slicing.channels).quotient;
        return this->span.edge(index) + (a.slicing.pixels.value - 1 - later_pixels) * spacing.gap;
    }

    int channel_; // of this thread's first lane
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
