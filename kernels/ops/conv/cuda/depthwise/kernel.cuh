// A thread keeps its channels' weights in registers, and walks down its strip. It loads each row
// once, a step ahead of its use, and adds it to all the output rows whose windows hold it.
// Neighbouring threads take what is adjacent in the layout, and their strips overlap in L1.
#pragma once

#include "kernels/cuda/tile.cuh"
#include "kernels/ops/conv/cuda/depthwise/strip.cuh"

namespace vo::depthwise {

constexpr int kThreads = 128;

struct Strip {
    int image, pack, y, x;
};

template <bool kPlanar>
__device__ __forceinline__ Strip strip_of(const Arguments &a, int thread) {
    const auto [rest, first] = divide(thread, kPlanar ? a.abreast : a.packs);
    const auto [band, second] = divide(rest, kPlanar ? a.packs : a.abreast);
    const auto [image, y] = divide(band, a.in_tandem);
    return {image, kPlanar ? second : first, y, kPlanar ? first : second};
}

// A copy of contiguous elements in shared memory. It keeps their phase, so most move as packs.
template <typename T>
class Staged {
  public:
    __device__ Staged(uint4 *memory, const T *from, int count)
        : from_(from), to_(bytes_after(reinterpret_cast<T *>(memory), phase_of(from))),
          span_(from, count) {}

    __device__ void fetch_packs() const {
#pragma unroll 1
        for (int i = threadIdx.x; i < int(span_.packs); i += kThreads)
            cp_async_word(reinterpret_cast<uint4 *>(to_ + span_.head) + i,
                          reinterpret_cast<const uint4 *>(from_ + span_.head) + i);
    }

    __device__ void fetch_edges() const {
        if (const int edge = int(span_.edge(threadIdx.x)); int(threadIdx.x) < span_.edges)
            to_[edge] = from_[edge];
    }

    __device__ const T *data() const {
        return to_;
    }

  private:
    const T *from_;
    T *to_;
    Span<T> span_;
};

// For two copies that share so many bytes.
inline int64_t staging_bytes(int64_t bytes) {
    return (row_room(bytes) + row_room(0)) * kPackBytes;
}

// A thread's weights are contiguous, so a warp could not load them in whole lines. They pass
// through shared memory, where an odd count of taps keeps the lanes in different banks. A block's
// channels may wrap around, and so are two copies.
template <typename S>
__device__ __forceinline__ void load_weights(const Arguments &a, int pack,
                                             typename S::Weights &weights) {
    using T = typename S::T;
    constexpr int kTaps = S::kKernel * S::kKernel, kCount = S::kChannels * kTaps;
    extern __shared__ uint4 memory[];
    const T *all = static_cast<const T *>(a.operands.weight);
    const int first = strip_of<S::kPlanar>(a, blockIdx.x * kThreads).pack;
    const int before_end = min(a.packs.value - first, a.staged_packs);
    const Staged<T> head(memory, all + int64_t(first) * kCount, before_end * kCount);
    const Staged<T> tail(memory + row_room(before_end * kCount * sizeof(T)), all,
                         (a.staged_packs - before_end) * kCount);
    head.fetch_packs(), tail.fetch_packs();
    head.fetch_edges(), tail.fetch_edges();
    await_tile();
    const T *own =
        pack >= first ? head.data() + (pack - first) * kCount : tail.data() + pack * kCount;
#pragma unroll
    for (int i = 0; i < kCount; i += S::kChannels) {
        const typename S::Load values(own + i);
#pragma unroll
        for (int k = 0; k < S::kChannels; k++)
            weights[(i + k) / kTaps][(i + k) % kTaps] = values[k];
    }
}

// Adds one step's inputs to an output row that `later` more steps will complete.
template <typename S>
__device__ __forceinline__ typename S::Row add_rows(typename S::Row sums, int later,
                                                    const typename S::Inputs &inputs,
                                                    const typename S::Weights &weights) {
#pragma unroll
    for (int s = 0; s < S::kStride; s++) {
        const int y = S::kKernel - (later + 1) * S::kStride + s;
#pragma unroll
        for (int x = 0; x < (y < 0 ? 0 : S::kKernel); x++)
#pragma unroll
            for (int i = 0; i < S::kColumns * S::kChannels; i++)
                sums[i] = fmaf(inputs[s][i / S::kChannels * S::kStride + x][i % S::kChannels],
                               weights[i % S::kChannels][y * S::kKernel + x], sums[i]);
    }
    return sums;
}

template <typename S>
__global__ void __launch_bounds__(kThreads) walk(const __grid_constant__ Arguments a) {
    using Load = typename S::Load;
    const Strip strip = strip_of<S::kPlanar>(a, blockIdx.x * kThreads + threadIdx.x);
    const Place place = {strip.image, int64_t(strip.pack) * S::kChannels, 0};
    const int y = strip.y * a.strip_height, x = strip.x * S::kColumns;
    const int rows = strip.image < a.images ? min(a.output_height - y, a.strip_height) : 0;
    // Step r reads the last inputs of row r. Early ones that would only read padding are left out.
    const int first_read = y * S::kStride - a.top + S::kKernel - S::kStride;
    const int first_step =
        -max(min(S::kOpenRows - 1, (first_read + S::kStride - 1) / S::kStride), 0);
    Reader<S> reader(a, place, first_read + first_step * S::kStride, x * S::kStride - a.left,
                     rows ? max(first_read + rows * S::kStride, 0) : 0);
    Writer<S> writer(a, place, y, x);

    await_turn();
    const auto *biases = static_cast<const typename S::T *>(a.operands.bias);
    const Load bias = biases ? Load(biases + place.channel) : Load();
    reader.start();
    typename S::Weights weights;
    load_weights<S>(a, strip.pack, weights);
    typename S::Row sums[S::kOpenRows + 1];
#pragma unroll
    for (typename S::Row &row : sums)
#pragma unroll
        for (int i = 0; i < S::kColumns * S::kChannels; i++)
            row[i] = bias[i % S::kChannels];

#pragma unroll 1
    for (int step = first_step; step < rows; step++) {
        typename S::Inputs inputs;
        reader.step(inputs);
        if (step >= 0)
            writer.store(add_rows<S>(sums[1], 0, inputs, weights));
            // The first FMA of each sum also moves it up a row. With 3x3 taps, skipping the rows
            // outside the strip would cost more than it saves.
#pragma unroll
        for (int later = 1; later < S::kOpenRows; later++)
            if (S::kKernel == 3 || unsigned(step + later) < unsigned(rows))
                sums[later] = add_rows<S>(sums[later + 1], later, inputs, weights);
    }
}

} // namespace vo::depthwise
