// Reductions from thread to block, in a fixed order. A value's type has merge(a, b), and its zero
// bits stand for nothing.
#pragma once

#include "kernels/cuda/launch.cuh"

namespace vo {

template <typename Value>
struct Words {
    uint32_t at[sizeof(Value) / sizeof(uint32_t)];
};

template <typename Value, typename Shuffle>
__device__ __forceinline__ Value shuffle_words(Value value, Shuffle shuffle) {
    auto words = bit_cast<Words<Value>>(value);
#pragma unroll
    for (uint32_t &word : words.at)
        word = shuffle(word);
    return bit_cast<Value>(words);
}

// Among each kLanes lanes. Only a whole warp, from sm_80 on, can reduce integers in one
// instruction.
template <int kLanes = kWarp, typename Integer, typename Combine>
__device__ __forceinline__ Integer combine_by_shuffles(Integer value, Combine combine) {
    for (int distance = 1; distance < kLanes; distance *= 2)
        value = combine(value, __shfl_xor_sync(~0U, value, distance));
    return value;
}

template <int kLanes = kWarp>
__device__ __forceinline__ int sum_in_warp(int value) {
#if __CUDA_ARCH__ >= 800
    if (kLanes == kWarp)
        return __reduce_add_sync(~0U, value);
#endif
    return combine_by_shuffles<kLanes>(value, [](int a, int b) { return a + b; });
}

template <int kLanes = kWarp>
__device__ __forceinline__ int max_in_warp(int value) {
#if __CUDA_ARCH__ >= 800
    if (kLanes == kWarp)
        return __reduce_max_sync(~0U, value);
#endif
    return combine_by_shuffles<kLanes>(value, [](int a, int b) { return max(a, b); });
}

// The bits that any lane has.
__device__ __forceinline__ uint32_t any_lane(uint32_t bits) {
#if __CUDA_ARCH__ >= 800
    return __reduce_or_sync(~0U, bits);
#else
    return combine_by_shuffles(bits, [](uint32_t a, uint32_t b) { return a | b; });
#endif
}

// The sum over the lanes up to and including this one.
__device__ __forceinline__ int sum_through_lane(int value) {
    for (int distance = 1; distance < kWarp; distance *= 2) {
        const int before = __shfl_up_sync(~0U, value, distance);
        value += int(threadIdx.x % kWarp) >= distance ? before : 0;
    }
    return value;
}

// Each lane gets the result of its own `lanes` lanes, a power of two.
template <typename Value>
__device__ __forceinline__ Value reduce_in_warp(Value value, int lanes) {
    for (int distance = 1; distance < lanes; distance *= 2)
        value = merge(value, shuffle_words(value, [=](uint32_t word) {
                          return __shfl_xor_sync(~0U, word, distance);
                      }));
    // Rounding can make merge(a, b) differ from merge(b, a).
    return shuffle_words(value, [=](uint32_t word) { return __shfl_sync(~0U, word, 0, lanes); });
}

// The same for up to a whole block. All of its threads must call.
template <typename Value>
__device__ __forceinline__ Value reduce_in_block(Value value, int lanes) {
    __shared__ Value of_warp[kMaxThreads / kWarp];
    value = reduce_in_warp(value, min(lanes, kWarp));
    if (lanes <= kWarp)
        return value;
    const int warps = lanes / kWarp, warp = threadIdx.x / kWarp;
    __syncthreads(); // an earlier call may still be reading
    if (threadIdx.x % kWarp == 0)
        of_warp[warp] = value;
    __syncthreads();
    return reduce_in_warp(of_warp[(warp & -warps) + (threadIdx.x & (warps - 1))], warps);
}

// For a whole block: merges entry(set, 0), ... entry(set, count - 1) for each set, and has one
// thread call finish(set, result). Each set gets as many threads as there are to spare.
template <typename Entry, typename Finish>
__device__ __forceinline__ void reduce_sets(int sets, int count, Entry entry, Finish finish) {
    using Value = decltype(entry(0, 0));
    const int shift = max(0, min(__clz(sets - 1) - __clz(blockDim.x - 1), 32 - __clz(count - 1)));
    const int lanes = 1 << shift, lane = threadIdx.x & (lanes - 1);
    for (int first = 0; first < sets; first += blockDim.x >> shift) {
        const int set = first + (threadIdx.x >> shift);
        if (lanes <= kWarp && first + ((threadIdx.x / kWarp * kWarp) >> shift) >= sets)
            return;
        Value value = set < sets && lane < count ? entry(set, lane) : Value();
#pragma unroll 4
        for (int index = lane + lanes; index < (set < sets ? count : 0); index += lanes)
            value = merge(value, entry(set, index));
        value = reduce_in_block(value, lanes);
        if (set < sets && lane == 0)
            finish(set, value);
    }
}

} // namespace vo
