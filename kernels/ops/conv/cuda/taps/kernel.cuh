// A tile's terms are a plain product on mma.sync. The weights are A, in shared memory. The pixels
// are B, which lanes load straight from global memory: the order of K is free, so a pack of
// channels serves as a lane's words of two steps. Blocks are persistent, and load their next tile's
// first pixels while they sum the terms.
#pragma once

#include "kernels/gemm/split.cuh"
#include "kernels/ops/conv/cuda/taps/tile.cuh"

namespace vo::taps {

constexpr int kWarps = 8, kThreads = kWarps * kWarp;
constexpr int kOctets = 2, kWarpPixels = 8 * kOctets, kRound = kWarps * kWarpPixels;
// A slab of channels has a pack for each lane of a quad. Up to four are in flight.
constexpr int kQuad = 4, kSlabBytes = kQuad * 16, kMostSlabs = 4;

// A warp's way through its pixels and their channels, a batch of slabs at a time. Unless kWide, it
// loads single elements.
template <typename T, bool kWide>
class Reader {
    static constexpr int kWidth = kWide ? kVector<T> : 1, kLoads = kVector<T> / kWidth;
    using Load = Loaded<T, kWidth>;

  public:
    static constexpr int kSlab = kQuad * kVector<T>;
    static constexpr int kSlabs = kLoads > 4 ? kMostSlabs / 2 : kMostSlabs;

    __device__ static int first_pixel() { return threadIdx.x / kWarp * kWarpPixels; }

    __device__ explicit Reader(const Arguments &a) : a_(a), tile_(a, blockIdx.x) { load(); }

    __device__ __forceinline__ void advance() {
        channel_ += kSlabs * kSlab;
        if (channel_ >= a_.channels)
            channel_ = 0, pixel_ += kRound;
        if (pixel_ >= a_.tile_pixels())
            pixel_ = first_pixel(), tile_ = Tile(a_, index_ += gridDim.x);
        load();
    }

    __device__ __forceinline__ uint32_t word(int octet, int slab, int i) const {
        const Load *loads = loads_[octet][slab];
        if constexpr (kWide)
            return loads[0].words[i];
        else
            return sizeof(T) == 4 ? loads[i].words[0] : joined(loads[2 * i], loads[2 * i + 1]);
    }

  private:
    __device__ __forceinline__ void load() {
        const int first = channel_ + threadIdx.x % kQuad * kVector<T>;
#pragma unroll
        for (int octet = 0; octet < kOctets; octet++) {
            const T *pixel = tile_.input<T>(a_, pixel_ + 8 * octet + threadIdx.x % kWarp / kQuad);
            const int left = pixel && index_ < a_.tiles ? a_.channels - first : 0;
#pragma unroll
            for (int slab = 0; slab < kSlabs; slab++) {
                const T *from = kWide
                                    ? pixel + first + slab * kSlab
                                    : bytes_after(pixel, (first + slab * kSlab) * a_.channel_bytes);
#pragma unroll
                for (int i = 0; i < kLoads; i++, step_over(from, a_.channel_bytes))
                    loads_[octet][slab][i] = slab * kSlab + i < left ? Load(from) : Load();
            }
        }
    }

    const Arguments &a_;
    int index_ = blockIdx.x, pixel_ = first_pixel(), channel_ = 0;
    Tile tile_;
    Load loads_[kOctets][kSlabs][kLoads];
};

// As A's fragments, in the order [slab][block of 16 terms][step][lane]. Beyond the last channel
// they are zeros, as the pixels are.
template <typename T, int kBlocks>
__device__ __forceinline__ void stage_weights(const Arguments &a, Fragment *staged) {
    constexpr int N = kVector<T>, kBatch = 16 / N;
    const int packs = (a.channels + kQuad * N - 1) / (kQuad * N) * kQuad;
    for (int first = threadIdx.x; first < packs * a.terms.value; first += kBatch * kThreads) {
        Loaded<T, 1> weights[kBatch][N];
#pragma unroll
        for (int i = 0; i < kBatch; i++) {
            const auto [pack, term] = divide(first + i * kThreads, a.terms);
            const auto [output, tap] = divide(term, a.taps);
            const T *from = static_cast<const T *>(a.operands.weight) +
                            ((output * a.channels + pack * N) * a.taps.value + tap);
#pragma unroll
            for (int c = 0; c < N; c++)
                if (pack * N + c < a.channels)
                    weights[i][c] = Loaded<T, 1>(from + c * a.taps.value);
        }
#pragma unroll
        for (int i = 0; i < kBatch; i++) {
            const auto [pack, term] = divide(first + i * kThreads, a.terms);
            if (pack >= packs)
                break;
            const unsigned slab = unsigned(pack) / kQuad, block = unsigned(term) / kWarpRows;
            Fragment *to =
                staged + (slab * kBlocks + block) * 2 * kWarp + (term & 7) * kQuad + (pack & 3);
#pragma unroll
            for (int word = 0; word < 4; word++)
                to[word / 2 * kWarp][word % 2 * 2 + (term >> 3 & 1)] =
                    N == 4 ? weights[i][word].words[0]
                           : joined(weights[i][2 * word % N], weights[i][(2 * word + 1) % N]);
        }
    }
}

template <int kBlocks>
using Sums = Accumulator<kWarpPixels>[kBlocks];

template <typename Math, int kBlocks, typename Pixels>
__device__ __forceinline__ void multiply_slab(Sums<kBlocks> &sums, const Fragment *weights,
                                              const Pixels &pixels, int slab) {
    Sums<kBlocks> batches = {};
    Sums<kBlocks> &targets = kParts<Math> == 1 ? sums : batches;
#pragma unroll
    for (int f = 0; f < 2 * kBlocks; f++) {
        const int block = f / 2, step = f % 2;
        const SplitOperand<Math, 1> a(Operand<1>{load(weights + f * kWarp)});
#pragma unroll
        for (int octet = 0; octet < kOctets; octet++) {
            const auto b0 = parts_of<Math>(pixels.word(octet, slab, 2 * step));
            const auto b1 = parts_of<Math>(pixels.word(octet, slab, 2 * step + 1));
            for_each_term<Math, 1>([&](auto math, int, int of_a, int of_b) {
                mma_sync<decltype(math)>(targets[block].values + 4 * octet, a.parts[of_a].steps[0],
                                         b0[of_b], b1[of_b]);
            });
        }
        if (kParts<Math> == 2 && step == 1)
            add_batch(sums[block], batches[block]);
    }
}

template <typename Math, int kBlocks, bool kWide>
__global__ void __launch_bounds__(kThreads, kParts<Math> == 1 && kWide && kBlocks <= 3 ? 3 : 2)
    multiply(const __grid_constant__ Arguments a) {
    using T = Element<Math>;
    using Pixels = Reader<T, kWide>;
    extern __shared__ uint4 memory[];
    __shared__ float biases[kMostTerms]; // a load from global memory would wait for the pixels
    float *terms = reinterpret_cast<float *>(memory);
    Fragment *weights = reinterpret_cast<Fragment *>(terms + a.terms.value * a.pitch);
    const int lane = threadIdx.x % kWarp;

    await_turn();
    stage_weights<T, kBlocks>(a, weights);
    Pixels pixels(a);
    if (int(threadIdx.x) < a.outputs)
        biases[threadIdx.x] = a.operands.bias_at<T>(threadIdx.x);
    for (int index = blockIdx.x; index < a.tiles; index += gridDim.x) {
        __syncthreads();
        for (int pixel = Pixels::first_pixel(); pixel < a.tile_pixels(); pixel += kRound) {
            Sums<kBlocks> sums = {};
            const Fragment *next = weights + lane;
            for (int left = a.channels; left > 0; left -= Pixels::kSlabs * Pixels::kSlab) {
#pragma unroll
                for (int slab = 0; slab < Pixels::kSlabs; slab++, next += 2 * kBlocks * kWarp)
                    if (slab * Pixels::kSlab < left)
                        multiply_slab<Math, kBlocks>(sums, next, pixels, slab);
                pixels.advance();
            }
            float *to = terms + lane / kQuad * a.pitch + pixel + lane % kQuad * 2;
#pragma unroll
            for (int half = 0; half < 2 * kBlocks; half++, to += 8 * a.pitch)
#pragma unroll
                for (int octet = 0; octet < kOctets; octet++)
                    if (8 * half + lane / kQuad < a.terms.value)
                        *reinterpret_cast<float2 *>(to + 8 * octet) = {
                            sums[half / 2].at(half % 2, 2 * octet),
                            sums[half / 2].at(half % 2, 2 * octet + 1)};
        }
        __syncthreads();
        Tile(a, index).sum_terms<T, kParts<Math> == 2>(a, terms, biases);
    }
}

} // namespace vo::taps
