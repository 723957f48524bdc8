// An f32 factor x as two words for the tensor cores. One is `high`, which is x rounded to TF32. The
// other is a pair in bf16: x itself, and `low`, which is x - high. Then
//
//     x * w = high(x) * high(w) + (low(x) * w + x * low(w))
//
// within kPartsRoundings, and the bracket is one product of pairs. That takes two thirds of the
// time of three TF32 products.
#pragma once

#include "kernels/cuda/ptx/mma.cuh"

namespace vo::gemm {

// Each of the bracket's terms is under 2^-11 of the whole, and has two factors that are within
// 2^-8.
constexpr int kPartsRoundings = 2 * 2 * (1 << (24 - 11 - 8)) + 8;

struct Parts {
    uint32_t high, pair;

    // The weight's pair is in the opposite order.
    template <bool kOfWeight>
    __device__ __forceinline__ static Parts of(uint32_t word) {
        const Pack<uint32_t, 2> split = parts_of<SplitTf32>(word);
        const auto half = [&](int k) { return __uint_as_float(split[k == kOfWeight]); };
        Pack<uint32_t, 2> words = {split[0], word_of<__nv_bfloat16>(half, 0)};
        if (kOfWeight)
            words = recoverable(words, word);
        return {words[0], words[1]};
    }

    __device__ float weight() const {
        const float whole = __uint_as_float(high);
        return recover(whole, __uint_as_float(isnan(whole) ? pair : pair & 0xffff0000));
    }
};

// A weight of parts has rows of `high` words and of pairs by turns, 8 of each. Among 16 outputs,
// they are in the order that gives each lane four neighbours.
constexpr int kPartRows = 8, kPartOutputs = 16;

__device__ __forceinline__ int64_t row_of_high(int64_t output) {
    const int within = int(output % kPartOutputs);
    return 2 * (output - within) + within / 2 % 2 * 2 * kPartRows + within / 4 * 2 + within % 2;
}

} // namespace vo::gemm
