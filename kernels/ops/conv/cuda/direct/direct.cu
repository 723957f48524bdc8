// Any convolution, in register tiles on the FMA units. Neighbouring threads take what is adjacent
// in the layout: other outputs, or other pixels. In a small problem, the knob `split` shares the
// input channels among so many threads. Issuing instructions limits it.
#include "kernels/ops/conv/cuda/direct/thread.cuh"

namespace vo::direct {
namespace {

enum { SPLIT };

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

// Until each multiprocessor has a block, while a thread keeps a few channels. With a single run in
// NHWC, only parts make a warp's loads take whole sectors.
visops_status propose(const vo_problem *problem, const vo_device *device, const visops_preference *,
                      vo_proposal *proposal) {
    const visops_conv2d_desc *d = conv2d_desc_of(problem);
    int split = 1;
    for (; split < 16 && d->c / d->groups >= 4 * split * kWide; split *= 4) {
        const Tiling t = tiling_of(d, split);
        if (t.blocks() >= device->identity.units && (t.runs > 1 || d->layout == VISOPS_NCHW))
            break;
    }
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
