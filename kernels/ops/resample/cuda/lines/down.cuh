// The first pass of `lines`. A thread sums a few adjacent elements of the tile's window for four
// rows of the output. It need not know what the elements are, so planes and interleaved pixels load
// alike.
#pragma once

#include "kernels/ops/resample/cuda/lines/tables.cuh"

namespace vo::lines {

// Where an element of a line lies in the window. With gaps, a window starts at a whole pixel, and
// `fastest` is its channels.
template <typename Source>
__device__ __forceinline__ const Source *locate(const Arguments &a, const Source *window,
                                                int element) {
    if constexpr (kIsFrame<Source>)
        return window + element;
    else
        return window + element + int64_t(divide(element, a.fastest).quotient) * a.gap;
}

template <typename Source, Loads kLoads>
struct Elements {
    static constexpr int N = kLoads == Loads::kSingle ? 1 : kWide;

    std::conditional_t<N * sizeof(Source) == 1, uint8_t, Bits<N * sizeof(Source)>> bits;

    __device__ __forceinline__ void fetch(const char *from) {
        bits = __ldg(reinterpret_cast<const decltype(bits) *>(from));
    }

    __device__ __forceinline__ float operator[](int i) const {
        if constexpr (kIsFrame<Source>)
            return __uint_as_float(__byte_perm(bits, 0, 0x4440 + i));
        else
            return float(bit_cast<Pack<Source, N>>(bits)[i]);
    }
};

// A frame's bytes at any address, from the two words that they lie in.
template <>
struct Elements<uint8_t, Loads::kShifted> {
    static constexpr int N = kWide;

    uint32_t low, high, shift;

    __device__ __forceinline__ void fetch(const char *from) {
        const auto address = reinterpret_cast<uintptr_t>(from);
        const auto *words = reinterpret_cast<const uint32_t *>(address - address % kWide);
        low = __ldg(words), high = __ldg(words + 1), shift = 8 * uint32_t(address);
    }

    __device__ __forceinline__ float operator[](int i) const {
        return Elements<uint8_t, Loads::kAligned>{__funnelshift_r(low, high, shift)}[i];
    }
};

// For a whole block: calls visit(group, index) for each run of N in each group's line.
template <int N, typename Visit>
__device__ __forceinline__ void for_each_run(int length, int groups, Visit visit) {
    int group = 0;
#pragma unroll 1
    for (int index = threadIdx.x * N;; index += blockDim.x * N) {
        for (; index >= length && group < groups; group++)
            index -= length;
        if (group >= groups)
            return;
        visit(group, index);
    }
}

// Several taps of all four rows are in flight together.
template <Loads kLoads, int kRound, typename Source>
__device__ __forceinline__ void sum_down(const Arguments &a, const Shared &shared,
                                         const Source *window, int length, int groups) {
    using Loaded = Elements<Source, kLoads>;
    // Their loads take up to 32 registers.
    constexpr int N = Loaded::N, kMostTaps = 32 / sizeof(Loaded);
    constexpr int kTaps = kRound <= kMostTaps ? kRound : kRound / 2 <= kMostTaps ? kRound / 2 : 2;
    static_assert(kRound % kTaps == 0, "taps_down is a multiple of kRound");
    length = (length + N - 1) & -N;
    const std::conditional_t<N == 1, uint64_t, uint32_t> pitch = a.job.input_row * sizeof(Source);
    for_each_run<N>(length, groups, [&](int group, int element) {
        const char *const from = opaque(reinterpret_cast<const char *>(locate(a, window, element)));
        Group sums[N] = {};
        int tap = group * a.taps_down;
#pragma unroll 1
        do {
            Loaded loaded[kTaps][kGroup];
#pragma unroll
            for (int t = 0; t < kTaps; t++) {
                const auto sources = load(shared.sources + tap + t);
#pragma unroll
                for (int row = 0; row < kGroup; row++)
                    loaded[t][row].fetch(from + uint64_t(sources[row]) * pitch);
            }
#pragma unroll
            for (int t = 0; t < kTaps; t++) {
                const Group weights = load(shared.weights + tap + t);
#pragma unroll
                for (int row = 0; row < kGroup; row++)
#pragma unroll
                    for (int i = 0; i < N; i++)
                        sums[i][row] = fma(weights[row], loaded[t][row][i], sums[i][row]);
            }
        } while ((tap += kTaps) < (group + 1) * a.taps_down);
#pragma unroll
        for (int i = 0; i < N; i++)
            store(shared.lines + group * a.pitch + (swizzled(element) ^ i), sums[i]);
    });
}

// The taps down come in rounds of so many, unless there are only two.
constexpr __host__ __device__ int taps_of_round(int held_across) {
    return held_across > 6 ? held_across / 2 : held_across;
}

// For a whole block. Gives the element of the input's rows at which the lines start.
template <typename Source, int kHeld>
__device__ __forceinline__ int fill_lines(const Arguments &a, const Shared &shared, int image,
                                          Shared::Windows windows, int groups) {
    const resample_job &job = a.job;
    const int left = windows.across.first;
    const int start = left * a.depth & (a.loads == Loads::kAligned ? -kWide : -1);
    const int length = windows.across.end * a.depth - start;
    const Source *const window = static_cast<const Source *>(job.input) + image * job.input_image +
                                 start + (kIsFrame<Source> ? 0 : int64_t(left) * a.gap);
    const bool is_short = kHeld > 2 && a.taps_down == 2;
    // Shifted loads reach past both ends of a window's rows, so not into the input's first or last.
    const bool has_margins = (image > 0 || windows.down.first > 0) &&
                             (image + 1 < job.images || windows.down.end < job.y.in);
    if (a.loads == Loads::kAligned && is_short)
        sum_down<Loads::kAligned, 2>(a, shared, window, length, groups);
    else if (a.loads == Loads::kAligned)
        sum_down<Loads::kAligned, taps_of_round(kHeld)>(a, shared, window, length, groups);
    else if (kIsFrame<Source> && a.loads == Loads::kShifted && has_margins)
        sum_down<Loads::kShifted, 2>(a, shared, window, length, groups);
    else if (is_short)
        sum_down<Loads::kSingle, 2>(a, shared, window, length, groups);
    else
        sum_down<Loads::kSingle, taps_of_round(kHeld)>(a, shared, window, length, groups);
    return start;
}

} // namespace vo::lines
