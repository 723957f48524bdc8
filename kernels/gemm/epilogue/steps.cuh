// The steps of an epilogue in 16 bits, which compose as types. A warp passes its accumulator
// through them in boxes of 16 rows by up to 64 columns. A step takes a box and its place, and gives
// a box.
#pragma once

#include "kernels/cuda/accumulator.cuh"
#include "kernels/cuda/swizzle.cuh"
#include "kernels/gemm/clip.cuh"

namespace vo::gemm {

using RoundedBox = Operand<kBoxColumns / 16>;

struct Place {
    int row, column; // of the box in the output
    int end;         // of the columns that the warp writes
};

template <typename Step, typename... Rest>
__device__ __forceinline__ auto chain(Step step, Rest... rest) {
    if constexpr (sizeof...(Rest) == 0)
        return step;
    else
        return
            [step, next = chain(rest...)](auto box, Place at) { return next(step(box, at), at); };
}

template <typename Step>
__device__ __forceinline__ auto only_if(bool is_on, Step step) {
    return [=](auto box, Place at) {
        if (is_on)
            box = step(box, at);
        return box;
    };
}

template <typename Function>
struct EachValue {
    Function function;

    template <int kN>
    __device__ __forceinline__ Accumulator<kN> operator()(Accumulator<kN> box, Place) const {
#pragma unroll
        for (float &value : box.values)
            value = function(value);
        return box;
    }
};

struct Activate {
    const visops_activation &act;

    template <int kN>
    __device__ __forceinline__ Accumulator<kN> operator()(Accumulator<kN> box, Place at) const {
        with_activation<Precision::k16Bits>(
            act, [&](auto activate) { box = EachValue<decltype(activate)>{activate}(box, at); });
        return box;
    }
};

template <typename T>
struct Round {
    template <int kN>
    __device__ __forceinline__ RoundedBox operator()(Accumulator<kN> box, Place) const {
        Accumulator<kBoxColumns> padded = {};
#pragma unroll
        for (int i = 0; i < kN / 2; i++)
            padded.values[i] = box.values[i];
        return as_operand<T, kBoxColumns / 16>(padded);
    }
};

// The bounds are values of T, so this may follow the rounding, where it takes two at a time.
template <typename T>
struct Clip {
    const vo_clip &clip;
    Limits<T> uniform;

    __device__ __forceinline__ RoundedBox operator()(RoundedBox box, Place at) const {
        if (__builtin_expect(varies_by_column(clip), 0)) {
            const auto held = Limits<T>::at(clip, at.column + threadIdx.x % 32 * 2, at.end);
            clip_words(box, [&](int word) { return held.of_word(word); });
        } else if (clip.low.data) {
            clip_words(box, [&](int) { return uniform; });
        }
        return box;
    }
};

} // namespace vo::gemm
