// A call's tensors and its epilogue, for the kernels whose threads store their own sums.
#pragma once

#include "kernels/cuda/activation.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/ops/conv/conv.h"

namespace vo {

struct Place {
    int64_t image, channel, pixel;

    __device__ int64_t in(const conv2d_strides &s) const {
        return image * s.image + channel * s.channel + pixel * s.pixel;
    }
};

struct ConvOperands {
    const void *input, *weight, *bias, *addend;
    void *output;
    conv2d_strides of_input, of_addend, of_output;
    visops_activation act;
    visops_add add;

    ConvOperands() = default;
    explicit ConvOperands(const vo_call *call)
        : input(call->data[CONV2D_INPUT]), weight(call->data[CONV2D_WEIGHT]),
          bias(call->data[CONV2D_BIAS]), addend(call->data[CONV2D_ADDEND]),
          output(call->data[CONV2D_OUTPUT]), of_input(vo_conv2d_strides(call, CONV2D_INPUT)),
          of_addend(vo_conv2d_strides(call, CONV2D_ADDEND)),
          of_output(vo_conv2d_strides(call, CONV2D_OUTPUT)),
          act(static_cast<const visops_conv2d_desc *>(call->desc)->act),
          add(static_cast<const visops_conv2d_desc *>(call->desc)->add) {}

    template <typename T>
    __device__ const T *input_at(Place place) const {
        return static_cast<const T *>(input) + place.in(of_input);
    }

    template <typename T>
    __device__ const T *addend_at(Place place) const {
        return static_cast<const T *>(addend) + place.in(of_addend);
    }

    template <typename T>
    __device__ T *output_at(Place place) const {
        return static_cast<T *>(output) + place.in(of_output);
    }

    template <typename T>
    __device__ float bias_at(int64_t channel) const {
        return bias ? float(static_cast<const T *>(bias)[channel]) : 0;
    }

    // The results of sums that hold their bias. It calls load_addends() only if there are any.
    template <int N, typename LoadAddends>
    __device__ __forceinline__ Pack<float, N> finish(Pack<float, N> sums,
                                                     LoadAddends load_addends) const {
        if (add == VISOPS_ADD_BEFORE)
            accumulate(sums, 1.0F, load_addends());
        with_activation(act, [&](auto activate) { sums = activate(sums); });
        if (add == VISOPS_ADD_AFTER)
            accumulate(sums, 1.0F, load_addends());
        return sums;
    }
};

// N elements of one access, in whole registers. The compiler would shuffle the halves of a Pack as
// soon as they arrive, and so wait for a load that is meant to be early.
template <typename T, int N>
struct Loaded {
    using Access = Bits<N * sizeof(T)>;
    Pack<uint32_t, (sizeof(Access) + 3) / 4> words = {};

    Loaded() = default;
    __device__ __forceinline__ explicit Loaded(const T *address) {
        const Access bits = *reinterpret_cast<const Access *>(address);
        if constexpr (sizeof bits < sizeof words)
            words[0] = bits;
        else
            words = bit_cast<decltype(words)>(bits);
    }

    __device__ __forceinline__ float operator[](int i) const { return float_in<T>(words, i); }
};

// Two 16-bit elements as a word.
template <typename T>
__device__ __forceinline__ uint32_t joined(Loaded<T, 1> low, Loaded<T, 1> high) {
    return __byte_perm(low.words[0], high.words[0], 0x5410);
}

template <typename T>
__device__ __forceinline__ T *bytes_after(T *pointer, int64_t bytes) {
    using Byte = std::conditional_t<std::is_const_v<T>, const char, char>;
    return reinterpret_cast<T *>(reinterpret_cast<Byte *>(pointer) + bytes);
}

// For an unrolled loop over global memory, in which the compiler would keep each multiple of the
// step in two registers.
template <typename T>
__device__ __forceinline__ void step_over(T *&pointer, int64_t bytes) {
    pointer = opaque(bytes_after(pointer, bytes));
    __builtin_assume(__isGlobal(pointer));
}

template <int N, typename T>
__device__ __forceinline__ void store_floats(T *address, const Pack<float, N> &values) {
    if constexpr (N == 1) {
        *address = T(values[0]);
    } else {
        Pack<uint32_t, N * sizeof(T) / 4> words;
#pragma unroll
        for (int i = 0; i < int(sizeof words / 4); i++)
            words[i] = word_of<T>([&](int k) { return values[k]; }, i);
        store(reinterpret_cast<decltype(words) *>(address), words);
    }
}

// Whether runs of `count` elements, in rows of `length`, are aligned for one access.
inline bool has_aligned_runs(const visops_conv2d_desc *d, int64_t length, int count) {
    return length % count == 0 && d->align >= count * int(visops_dtype_size(d->dtype));
}

} // namespace vo
