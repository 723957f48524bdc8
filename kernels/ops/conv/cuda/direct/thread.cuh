// A thread of the plain kernel, which sums a run of one group's outputs for a line of eight pixels.
// Its inputs come straight from global memory, and its weights from shared memory.
#pragma once

#include "kernels/ops/conv/cuda/direct/tiling.cuh"

namespace vo::direct {

struct Arguments {
    ConvOperands operands;
    Tiling tiling;
    int upsample;
    // From one pixel of the input to the next, from one round of the parts' channels to the next,
    // and along a line.
    int64_t along_bytes, across_bytes, round_bytes, addend_bytes, output_bytes;
};

// Some of an axis's taps, and the step between their weights.
struct Taps {
    int first, count, step;
};

// The weights in shared memory. They are contiguous for each output.
struct Stage {
    int64_t first_channel;
    int channels;
    Taps y, x;

    __device__ int taps() const { return y.count * x.count; }
    __device__ Taps along(const Tiling &t) const { return t.lines_are_rows ? x : y; }
    __device__ Taps across(const Tiling &t) const { return t.lines_are_rows ? y : x; }
};

template <typename T, int kOutputs, int kInputs, bool kDiagonal>
class Thread {
    using Sums = Pack<float, kOutputs>;
    using Inputs = Loaded<T, kDiagonal ? kOutputs : kInputs>;
    // Of loads in flight.
    static constexpr int kRounds = kInputs == 1 && kOutputs > 1 && !kDiagonal ? 4 : 1;

  public:
    __device__ Thread(const Arguments &a, float *shared) : a_(a), t_(a.tiling), shared_(shared) {
        const auto [line_block, run_block] = divide(blockIdx.x, t_.run_blocks);
        const int64_t run = run_block * t_.run.count + t_.run.of_thread();
        const int64_t line = line_block * t_.line.count + t_.line.of_thread();
        exists_ = run < t_.runs && line < t_.lines;
        const auto [group, in_group] = divide(vo_min(run, t_.runs - 1), t_.group_runs);
        const auto [rank, across] = divide(vo_min(line, t_.lines - 1), t_.abreast);
        const auto [image, in_image] = divide(rank, t_.in_tandem);
        image_ = image, across_ = across, along_ = in_image * kLine;
        first_input_ = group * (kDiagonal ? kOutputs : t_.group_inputs);
        first_output_ = group * t_.group_outputs + in_group * kOutputs;
        outputs_ = int(vo_min(t_.group_outputs - in_group * kOutputs, kOutputs));
    }

    // Outputs beyond a group's end repeat its last.
    __device__ void list_weights(const T **weights) const {
        if (t_.line.of_thread() == 0 && t_.part.of_thread() == 0)
            for (int i = 0; i < kOutputs; i++)
                weights[t_.run.of_thread() * kOutputs + i] =
                    static_cast<const T *>(a_.operands.weight) +
                    (first_output_ + min(i, outputs_ - 1)) * t_.group_inputs * t_.taps();
    }

    __device__ __forceinline__ void multiply(const Stage &stage) {
        const int own = t_.part.of_thread() * kInputs, step = t_.part.count * kInputs;
        const int tap_pitch = t_.pitch(), channel_pitch = stage.taps() * tap_pitch;
        const T *input =
            a_.operands.input_at<T>({image_, first_input_ + stage.first_channel + own, 0});
        const float *weights = shared_ + own * channel_pitch + t_.run.of_thread() * kOutputs;
        const Taps along = stage.along(t_), across = stage.across(t_);
#pragma unroll 1
        for (int i = 0; i < along.count; i++) {
            const Line line = locate_line(input, along.first + i);
#pragma unroll 1
            for (int j = 0; j < across.count; j++) {
                const int64_t at = start_of(t_.across, across_, across.first + j) >> a_.upsample;
                if (uint64_t(at) >= uint64_t(t_.across.input))
                    continue;
                const T *first = bytes_after(line.first, at * a_.across_bytes);
                const float *factors = weights + (i * along.step + j * across.step) * tap_pitch;
#pragma unroll 1
                for (int left = stage.channels - own; left > 0; left -= kRounds * step) {
                    Inputs inputs[kRounds][kLine];
#pragma unroll
                    for (int k = 0; k < kRounds; k++, first = bytes_after(first, a_.round_bytes))
                        load_line(line, first, k * step < left ? line.inside : 0, inputs[k]);
#pragma unroll
                    for (int k = 0; k < kRounds; k++, factors += step * channel_pitch)
                        if (k * step < left)
                            add_products(inputs[k], factors, channel_pitch);
                }
            }
        }
    }

    // Through shared memory, which joins the parts and lets a loop take the pixels.
    __device__ __forceinline__ void store() const {
        Sums *parts = reinterpret_cast<Sums *>(shared_);
#pragma unroll
        for (int i = 0; i < kLine; i++)
            parts[i * kThreads + threadIdx.x] = reversed(sums_[i]);
        __syncthreads();
        Sums biases;
#pragma unroll
        for (int k = 0; k < kOutputs; k++)
            biases[k] = a_.operands.bias_at<T>(first_output_ + min(k, outputs_ - 1));
        const int pixels = exists_ ? int(vo_min(t_.along.output - along_, kLine)) : 0;
        const int apart = 1 << t_.part.shift;
        const Place first = {image_, first_output_,
                             along_ * t_.along.output_step + across_ * t_.across.output_step};
        T *output = a_.operands.output_at<T>(first);
        const T *addend = a_.operands.addend_at<T>(first);
#pragma unroll 1
        for (int i = t_.part.of_thread(); i < pixels; i += t_.part.count) {
            Sums sums = biases;
#pragma unroll 1
            for (int thread = threadIdx.x & (apart - 1); thread < kThreads; thread += apart)
                accumulate(sums, 1.0F, reversed(parts[i * kThreads + thread]));
            store_pixel(bytes_after(output, i * a_.output_bytes),
                        bytes_after(addend, i * a_.addend_bytes), sums);
        }
    }

  private:
    // Wide accesses fix the registers of both sums and weights. In the same order, each FMA would
    // read two from one bank.
    __device__ __forceinline__ static Sums reversed(Sums sums) {
        Sums others;
#pragma unroll
        for (int k = 0; k < kOutputs; k++)
            others[k] = sums[kOutputs - 1 - k];
        return others;
    }

    // The inputs of one tap. In an enlarged input, their steps alternate.
    struct Line {
        const T *first;
        int64_t steps[2];
        unsigned inside; // a bit for each that is not in the padding
    };

    __device__ static int64_t start_of(const Axis &axis, int64_t output, int tap) {
        return output * axis.stride + (tap * axis.dilation - axis.padding);
    }

    __device__ __forceinline__ Line locate_line(const T *input, int tap) const {
        constexpr int kFar = 1 << 20; // beyond any line's reach
        const int64_t start = start_of(t_.along, along_, tap);
        const int stride = t_.along.stride, shift = a_.upsample;
        const int step = ((int(start) & shift) + stride) >> shift;
        Line line = {bytes_after(input, (start >> shift) * a_.along_bytes),
                     {step * a_.along_bytes, ((2 * stride >> shift) - step) * a_.along_bytes}};
        const int begin = int(vo_clamp(-start, 0, kFar));
        const int end = int(vo_clamp((t_.along.input << shift) - start, 0, kFar));
#pragma unroll
        for (int i = 0; i < kLine; i++)
            line.inside |= unsigned(unsigned(i * stride - begin) < unsigned(end - begin)) << i;
        return line;
    }

    __device__ __forceinline__ static void load_line(const Line &line, const T *pixel,
                                                     unsigned inside, Inputs (&inputs)[kLine]) {
#pragma unroll
        for (int i = 0; i < kLine; step_over(pixel, line.steps[i++ % 2]))
            if (inside >> i & 1)
                inputs[i] = Inputs(pixel);
    }

    __device__ __forceinline__ void add_products(const Inputs (&inputs)[kLine],
                                                 const float *weights, int channel_pitch) {
#pragma unroll
        for (int c = 0; c < kInputs; c++) {
            const Sums factors = *reinterpret_cast<const Sums *>(weights + c * channel_pitch);
#pragma unroll
            for (int i = 0; i < kLine; i++)
#pragma unroll
                for (int k = 0; k < kOutputs; k++)
                    sums_[i][k] = fmaf(inputs[i][kDiagonal ? k : c], factors[k], sums_[i][k]);
        }
    }

    __device__ __forceinline__ void store_pixel(T *output, const T *addend, Sums sums) const {
        const ConvOperands &o = a_.operands;
        sums = o.finish(sums, [&] {
            Sums addends;
#pragma unroll
            for (int k = 0; k < kOutputs; k++)
                addends[k] = k < outputs_ ? float(addend[k * o.of_addend.channel]) : 0;
            return addends;
        });
        if (kOutputs >= kWide && t_.stores_wide) {
#pragma unroll
            for (int k = 0; k + kWide <= kOutputs; k += kWide)
                if (k < outputs_)
                    store_floats(output + k, slice<kWide>(sums, k));
            return;
        }
#pragma unroll
        for (int k = 0; k < kOutputs; k++)
            if (k < outputs_)
                output[k * o.of_output.channel] = T(sums[k]);
    }

    const Arguments &a_;
    const Tiling &t_;
    float *shared_;
    int64_t image_, along_, across_, first_input_, first_output_;
    int outputs_;
    bool exists_;
    Sums sums_[kLine] = {};
};

} // namespace vo::direct
