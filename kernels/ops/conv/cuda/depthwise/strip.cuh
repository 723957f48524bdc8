// A thread's strip of a depthwise convolution: a few columns of a pack of channels, which it reads
// and writes row by row.
#pragma once

#include "kernels/cuda/ptx/memory.cuh"
#include "kernels/ops/conv/cuda/operands.cuh"

namespace vo::depthwise {

// In bytes.
struct Pitches {
    int64_t pixel, row;
};

struct Arguments {
    ConvOperands operands;
    Pitches of_input, of_addend, of_output;
    int height, width, output_height, output_width, top, left;
    int images, strip_height, staged_packs;
    bool stores_wide;
    ExactDivisor<int> packs, abreast, in_tandem; // of channels, and an image's strips
};

// A pack is kChannels, in one access. In NCHW, which is planar, it is one channel.
template <typename Element, int kTaps, int kStep, int kPack, int kWidth, bool kIsPlanar>
struct Shape {
    using T = Element;
    static constexpr int kKernel = kTaps, kStride = kStep, kChannels = kPack, kColumns = kWidth;
    static constexpr bool kPlanar = kIsPlanar;
    static constexpr int kSpan = (kColumns - 1) * kStride + kKernel; // of a strip in the input
    static constexpr int kOpenRows = (kKernel + kStride - 1) / kStride;
    using Load = Loaded<T, kChannels>;
    using Inputs = float[kStride][kSpan][kChannels];
    using Weights = float[kChannels][kKernel * kKernel];
    using Row = Pack<float, kColumns * kChannels>;

    template <typename Pixel>
    __device__ static void step_right(Pixel *&pixel, const Pitches &pitches) {
        if constexpr (kPlanar)
            pixel++;
        else
            step_over(pixel, pitches.pixel);
    }
};

// Reads kStride rows at a time. What lies in the padding, or from row `end` on, is zeros.
template <typename S>
class Reader {
    using T = typename S::T;
    using Load = typename S::Load;
    static constexpr int kAhead = 2 * S::kStride; // rows that are on their way to L2

  public:
    __device__ Reader(const Arguments &a, Place place, int y, int x, int end)
        : pitches_(a.of_input), y_(y), end_(min(end, a.height)) {
        place.pixel = int64_t(y) * a.width + x;
        row_ = a.operands.input_at<T>(place);
#pragma unroll
        for (int i = 0; i < S::kSpan; i++)
            inside_ |= unsigned(unsigned(x + i) < unsigned(a.width)) << i;
        // Lanes that share a sector in NHWC prefetch different columns.
        const int own = x + S::kKernel / 2 + threadIdx.x % (S::kColumns * S::kStride);
        prefetched_ = (max(min(own, a.width - 1), 0) - x) * pitches_.pixel + kAhead * pitches_.row;
    }

    __device__ __forceinline__ void start() {
        load();
#pragma unroll
        for (int rows = 0; rows < kAhead - S::kStride; rows++)
            prefetch(rows);
    }

    // Gives the rows that it has loaded, and starts to load the next.
    __device__ __forceinline__ void step(typename S::Inputs &inputs) {
#pragma unroll
        for (int i = 0; i < S::kStride * S::kSpan; i++)
#pragma unroll
            for (int c = 0; c < S::kChannels; c++)
                inputs[i / S::kSpan][i % S::kSpan][c] = loads_[i / S::kSpan][i % S::kSpan][c];
        load();
    }

  private:
    __device__ __forceinline__ void load() {
#pragma unroll
        for (int s = 0; s < S::kStride; s++, y_++, row_ = bytes_after(row_, pitches_.row)) {
            const unsigned inside = unsigned(y_) < unsigned(end_) ? inside_ : 0;
            const T *pixel = row_;
#pragma unroll
            for (int i = 0; i < S::kSpan; i++, S::step_right(pixel, pitches_))
                loads_[s][i] = inside >> i & 1 ? Load(pixel) : Load();
            prefetch(kAhead);
        }
    }

    __device__ void prefetch(int rows) const {
        if (unsigned(y_ + rows) < unsigned(end_))
            prefetch_to_l2(bytes_after(row_, prefetched_ + (rows - kAhead) * pitches_.row));
    }

    const Pitches &pitches_;
    const T *row_;
    int64_t prefetched_;
    int y_, end_;
    unsigned inside_ = 0; // a bit for each column
    Load loads_[S::kStride][S::kSpan];
};

template <typename S>
class Writer {
    using T = typename S::T;
    using Load = typename S::Load;
    using Row = typename S::Row;

  public:
    __device__ Writer(const Arguments &a, Place place, int y, int x)
        : a_(a), columns_(a.output_width - x) {
        place.pixel = int64_t(y) * a.output_width + x;
        output_ = a.operands.output_at<T>(place);
        addend_ = a.operands.addend_at<T>(place);
    }

    __device__ __forceinline__ void store(Row sums) {
        sums = a_.operands.finish(sums, [&] { return load_addends(); });
        T *pixel = output_;
        output_ = bytes_after(output_, a_.of_output.row);
        if constexpr (S::kPlanar && S::kColumns <= kVector<T>)
            if (a_.stores_wide)
                return store_floats(pixel, sums);
#pragma unroll
        for (int i = 0; i < S::kColumns; i++, S::step_right(pixel, a_.of_output))
            if (i < columns_)
                store_floats(pixel, slice<S::kChannels>(sums, i * S::kChannels));
    }

  private:
    __device__ __forceinline__ Row load_addends() {
        const T *pixel = addend_;
        addend_ = bytes_after(addend_, a_.of_addend.row);
        Load loads[S::kColumns];
#pragma unroll
        for (int i = 0; i < S::kColumns; i++, S::step_right(pixel, a_.of_addend))
            if (i < columns_)
                loads[i] = Load(pixel);
        Row addends;
#pragma unroll
        for (int i = 0; i < S::kColumns * S::kChannels; i++)
            addends[i] = loads[i / S::kChannels][i % S::kChannels];
        return addends;
    }

    const Arguments &a_;
    T *output_;
    const T *addend_;
    int columns_;
};

} // namespace vo::depthwise
