// Any convolution, on the FMA units. A thread sums a run of one group's outputs for a line of eight
// pixels, with inputs straight from global memory and weights from shared memory. Neighbouring
// threads take what is adjacent in the layout: other runs, or other lines. In a small problem, the
// knob `split` shares the input channels among so many threads. Issuing instructions limits it.
#include "kernels/ops/conv/cuda/direct.cuh"

namespace vo::direct {
namespace {

enum { SPLIT };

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
    static constexpr int kRounds =
        kInputs == 1 && kOutputs > 1 && !kDiagonal ? 4 : 1; // of loads in flight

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
            parts[i * kThreads + threadIdx.x] = sums_[i];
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
                accumulate(sums, 1.0F, Sums(parts[i * kThreads + thread]));
            store_pixel(bytes_after(output, i * a_.output_bytes),
                        bytes_after(addend, i * a_.addend_bytes), sums);
        }
    }

  private:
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

// Transposes `count` weights of each of the block's outputs.
template <typename T>
__device__ __forceinline__ void stage_weights(const Tiling &t, const T *const *weights,
                                              int64_t first, int count, float *staged) {
    constexpr int kBatch = 8;
    const Divisor by_count(count);
    const int total = t.block_outputs() * count;
    for (int start = threadIdx.x; start < total; start += kBatch * kThreads) {
        T values[kBatch];
        int places[kBatch];
#pragma unroll
        for (int i = 0; i < kBatch; i++) {
            const auto [output, k] = divide(min(start + i * kThreads, total - 1), by_count);
            values[i] = __ldg(weights[output] + first + k);
            places[i] = k * t.pitch() + output;
        }
#pragma unroll
        for (int i = 0; i < kBatch; i++)
            if (start + i * kThreads < total)
                staged[places[i]] = values[i];
    }
}

template <typename T, int kOutputs, int kInputs, bool kDiagonal = false>
__global__ void __launch_bounds__(kThreads, kOutputs * sizeof(T) < 16 ? 4 : 3)
    convolve(const __grid_constant__ Arguments a) {
    extern __shared__ uint4 memory[];
    __shared__ const T *weights[kMostOutputs];
    float *shared = reinterpret_cast<float *>(memory);
    const Tiling &t = a.tiling;
    Thread<T, kOutputs, kInputs, kDiagonal> thread(a, shared);
    thread.list_weights(weights);
    __syncthreads();
    await_turn();
    for (int64_t channel = 0; channel < t.group_inputs; channel += t.staged_channels)
        for (int y = 0; y < t.kernel_rows; y += t.staged_rows)
            for (int x = 0; x < t.kernel_columns; x += t.staged_columns) {
                const int columns = min(t.kernel_columns - x, t.staged_columns);
                const Stage stage = {channel,
                                     int(vo_min(t.group_inputs - channel, t.staged_channels)),
                                     {y, min(t.kernel_rows - y, t.staged_rows), columns},
                                     {x, columns, 1}};
                stage_weights(t, weights, channel * t.taps() + y * t.kernel_columns + x,
                              stage.channels * stage.taps(), shared);
                __syncthreads();
                thread.multiply(stage);
                __syncthreads();
            }
    thread.store();
}

// Until each multiprocessor has two blocks, while a thread keeps a few channels.
visops_status propose(const vo_problem *problem, const vo_device *device, const visops_preference *,
                      vo_proposal *proposal) {
    const visops_conv2d_desc *d = conv2d_desc_of(problem);
    int split = 1;
    while (split < 16 && tiling_of(d, split).blocks() < 2 * device->identity.units &&
           d->c / d->groups >= 4 * split * kWide)
        split *= 4;
    proposal->config.values[SPLIT] = split;
    return VISOPS_OK;
}

template <typename T>
auto function_for(const Tiling &t) {
    if (t.is_diagonal)
        return convolve<T, kWide, 1, true>;
    if (t.outputs == 1)
        return t.inputs == 1 ? convolve<T, 1, 1> : convolve<T, 1, kWide>;
    if (t.outputs == kWide)
        return t.inputs == 1 ? convolve<T, kWide, 1> : convolve<T, kWide, kWide>;
    return t.inputs == 1 ? convolve<T, 2 * kWide, 1> : convolve<T, 2 * kWide, kWide>;
}

struct State {
    Launch<Arguments> launch;
    Tiling tiling;
};

visops_status prepare(vo_kernel *kernel) {
    const visops_conv2d_desc *d = conv2d_desc_of(kernel->problem);
    const int split = kernel->config.values[SPLIT];
    auto &[launch, t] = state_of<State>(kernel);
    t = tiling_of(d, split);
    if (split > 1 && t.group_inputs < split * t.inputs)
        return vo_decline("a group has too few channels for %d threads", split);
    VO_TRY(accept_blocks(t.blocks()));
    kernel->guarantee.error_bound =
        vo_conv2d_error_bound(d, double(conv2d_depth(d) + 1) * VO_ROUNDING);
    const int floats = max(t.staged_channels * t.staged_rows * t.staged_columns * t.pitch(),
                           kThreads * kLine * t.outputs);
    const auto function =
        with_float_type(d->dtype, [&t = t](auto zero) { return function_for<decltype(zero)>(t); });
    return launch.load(kernel->device, function, kThreads, floats * sizeof(float));
}

visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const auto *d = static_cast<const visops_conv2d_desc *>(call->desc);
    auto [launch, t] = state_of<State>(kernel);
    lay_lines(d, t);
    const ConvOperands o(call);
    const int64_t size = int64_t(visops_dtype_size(d->dtype));
    return launch(unsigned(t.blocks()), call->stream,
                  {o, t, d->upsample, t.along.input_step * o.of_input.pixel * size,
                   t.across.input_step * o.of_input.pixel * size,
                   t.part.count * t.inputs * o.of_input.channel * size,
                   t.along.output_step * o.of_addend.pixel * size,
                   t.along.output_step * o.of_output.pixel * size});
}

} // namespace
} // namespace vo::direct

extern "C" const vo_variant vo_conv2d_direct_cuda = {
    .name = "direct",
    .revision = 2,
    .backend = VISOPS_BACKEND_CUDA,
    .takes_pitches = true,
    .knobs = {{"split", 3, {1, 4, 16}}},
    .propose = vo::direct::propose,
    .prepare = vo::direct::prepare,
    .run = vo::direct::run,
};
