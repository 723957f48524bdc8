// Copying the bins of a box from grad_output to shared memory.
#pragma once

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/ptx/cp_async.cuh"
#include "kernels/ops/roi_align/roi_align.h"

namespace vo::roi_backward {

// The warps that share a copy, and a thread's place among them.
struct CopyGroup {
    int thread, threads;

    template <typename Word, typename T>
    __device__ __forceinline__ void start_run(T *to, const T *from, int length) const {
        constexpr int kUnrolled = sizeof(T) > sizeof(Word) ? 1 : 4; // weights are few
#pragma unroll kUnrolled
        for (int i = thread; i < int(length * sizeof(T) / sizeof(Word)); i += threads)
            cp_async_word(reinterpret_cast<Word *>(to) + i,
                          reinterpret_cast<const Word *>(from) + i);
    }

    // kRowThreads threads go along each row.
    template <typename Word, int kRowThreads, typename T>
    __device__ __forceinline__ void start_rows(T *to, int pitch, const T *from, int stride,
                                               int rows, int length) const {
        constexpr int N = sizeof(Word) / sizeof(T);
        const int first = thread / kRowThreads, step = threads / kRowThreads;
#pragma unroll 1
        for (int i = thread % kRowThreads * N; i < length; i += kRowThreads * N) {
            T *target = to + first * pitch + i;
            const T *source = from + first * stride + i;
#pragma unroll 4
            for (int row = first; row < rows;
                 row += step, target += step * pitch, source += step * stride)
                cp_async_word(reinterpret_cast<Word *>(target),
                              reinterpret_cast<const Word *>(source));
        }
    }
};

// The bins of one box that a tile's 32 channels keep in shared memory, in grad_output's layout.
// Planes are cut only between vectors, so those of no whole number of vectors come whole.
template <typename T, bool kPlanar>
struct Staging {
    static constexpr int N = kVector<T>;

    int first, count;

    VO_INLINE bool is_whole(const roi_shape &shape) {
        return kPlanar && int(shape.output_channel) % N;
    }

    VO_INLINE Staging for_rows(const roi_shape &shape, int first_row, int end_row) {
        constexpr int kStep = kPlanar ? N : 1;
        const int first = first_row * shape.bins_x & -kStep,
                  end = (end_row * shape.bins_x + kStep - 1) & -kStep;
        return is_whole(shape) ? Staging{0, int(shape.output_channel)}
                               : Staging{first, end - first};
    }

    // An odd number of vectors spreads channels over the banks.
    __host__ __device__ int channel_stride(const roi_shape &shape) const {
        return !kPlanar ? 1 : is_whole(shape) ? count : count | N;
    }

    static constexpr int kBinStride = kPlanar ? 1 : kWarp;

    __host__ __device__ int bytes(const roi_shape &shape) const {
        return (kPlanar ? channel_stride(shape) : count) * kWarp * sizeof(T);
    }

    // `from` is bin 0 of the first channel.
    template <typename Word>
    __device__ __forceinline__ void start(CopyGroup group, const roi_shape &shape, const T *from,
                                          int channels, T *to) const {
        if (!kPlanar)
            group.start_rows<Word, 8>(to, kWarp, from + first * shape.c, shape.c, count, channels);
        else if (is_whole(shape))
            group.start_run<Word>(to, from, channels * count);
        else
            group.start_rows<Word, kWarp>(to, channel_stride(shape), from + first,
                                          int(shape.output_channel), channels, count);
    }
};

} // namespace vo::roi_backward
