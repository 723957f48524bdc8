// A tile of a convolution with few outputs. A *term* is one tap of one output, summed over the
// channels. Shared memory holds each term of each of the tile's input pixels, and an output is the
// sum of its terms at the pixels of its window.
#pragma once

#include "kernels/ops/conv/cuda/operands.cuh"

namespace vo::taps {

constexpr int kMostTerms = 80;

struct Axis {
    int input, output, kernel, stride, padding, dilation;
    Divisor outputs, inputs; // of a tile
    ExactDivisor<int> tiles;
};

struct Arguments {
    ConvOperands operands;
    Axis y, x;
    int tiles, channels, outputs;
    int64_t channel_bytes; // from one to the next in the input
    Divisor taps, terms;
    int pitch;               // from term to term in shared memory
    int offsets[kMostTerms]; // of each term there, from its window's first pixel

    __device__ int tile_pixels() const { return y.inputs.value * x.inputs.value; }
};

class Tile {
  public:
    __device__ Tile(const Arguments &a, int index) {
        const auto [band, x] = divide(index, a.x.tiles);
        const auto [image, y] = divide(band, a.y.tiles);
        image_ = image, y_ = y * a.y.outputs.value, x_ = x * a.x.outputs.value;
    }

    // The first channel of one of the tile's pixels, or null in the padding.
    template <typename T>
    __device__ const T *input(const Arguments &a, int pixel) const {
        const auto [row, column] = divide(pixel, a.x.inputs);
        return row < a.y.inputs.value ? input<T>(a, y_ * a.y.stride + row, x_ * a.x.stride + column)
                                      : nullptr;
    }

    // With kSplit, a sum that is not finite may only have outgrown its factors' parts.
    template <typename T, bool kSplit>
    __device__ __forceinline__ void sum_terms(const Arguments &a, const float *terms,
                                              const float *biases) const {
        const ConvOperands &o = a.operands;
        for (int i = threadIdx.x; i < a.y.outputs.value * a.x.outputs.value; i += blockDim.x) {
            const auto [row, column] = divide(i, a.x.outputs);
            const int y = y_ + row, x = x_ + column;
            if (y >= a.y.output || x >= a.x.output)
                continue;
            const float *window = terms + row * a.y.stride * a.x.inputs.value + column * a.x.stride;
            Place place = {image_, 0, int64_t(y) * a.x.output + x};
            T *output = o.output_at<T>(place);
#pragma unroll 1
            for (int k = 0; k < a.outputs; place.channel = ++k, output += o.of_output.channel) {
                float sum = 0;
#pragma unroll 9
                for (int tap = 0; tap < a.taps.value; tap++)
                    sum += window[a.offsets[k * a.taps.value + tap]];
                if (kSplit && !isfinite(sum))
                    sum = sum_plainly<T>(a, k, y, x);
                store_floats(output, o.finish(Pack<float, 1>{sum + biases[k]},
                                              [&] { return Pack<T, 1>{*o.addend_at<T>(place)}; }));
            }
        }
    }

  private:
    // At a place in the padded image.
    template <typename T>
    __device__ const T *input(const Arguments &a, int y, int x) const {
        y -= a.y.padding, x -= a.x.padding;
        const bool exists = unsigned(y) < unsigned(a.y.input) && unsigned(x) < unsigned(a.x.input);
        return exists ? a.operands.input_at<T>({image_, 0, int64_t(y) * a.x.input + x}) : nullptr;
    }

    template <typename T>
    __device__ float sum_plainly(const Arguments &a, int output, int y, int x) const {
        const T *weights =
            static_cast<const T *>(a.operands.weight) + output * a.channels * a.taps.value;
        float sum = 0;
#pragma unroll 1
        for (int tap = 0; tap < a.taps.value; tap++) {
            const T *pixel = input<T>(a, y * a.y.stride + tap / a.x.kernel * a.y.dilation,
                                      x * a.x.stride + tap % a.x.kernel * a.x.dilation);
            float term = 0;
#pragma unroll 4
            for (int c = 0; c < (pixel ? a.channels : 0); c++)
                term = fmaf(pixel[c * a.operands.of_input.channel], weights[c * a.taps.value + tap],
                            term);
            sum += term;
        }
        return sum;
    }

    int image_, y_, x_; // of the first output
};

} // namespace vo::taps
