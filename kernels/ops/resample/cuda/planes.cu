// Bilinear resizing of many tiny planes. A block brings some whole ones into shared memory, four
// side by side. A thread then keeps to one pixel of the output, whose taps and weights serve them
// all. Latency limits it, or DRAM.
#include "kernels/ops/resample/cuda/pixels.cuh"

namespace vo {
namespace {

enum { PLANES }; // the knob: the most of a block
constexpr int kMostThreads = 512, kMostArea = 2048, kMostBytes = 40 * 1024, kGroup = 4;

using Group = Pack<float, kGroup>;

struct Arguments {
    resample_job job;
    int groups;          // of a block
    int slots;           // threads with the same pixel, which take the groups in turns
    Divisor pitch;       // of a group in shared memory, which ends with a pixel of zeros
    Divisor area, width; // of the output
};

template <typename T>
__global__ void __launch_bounds__(kMostThreads) planes(const __grid_constant__ Arguments a) {
    extern __shared__ uint4 memory[];
    const resample_job &job = a.job;
    resample_taps *const down = reinterpret_cast<resample_taps *>(memory), *const across =
                                                                               down + job.height;
    Group *const pixels = reinterpret_cast<Group *>(across + job.width);
    const int64_t first = int64_t(blockIdx.x) * a.groups * kGroup;
    const int count = int(min(job.images - first, int64_t(a.groups * kGroup))),
              zeros = a.pitch.value - 1;

    await_turn();
    const T *const input = opaque(static_cast<const T *>(job.input) + first * zeros);
#pragma unroll 2
    for (int item = threadIdx.x; item < a.groups * a.pitch.value; item += blockDim.x) {
        const auto [group, pixel] = divide(item, a.pitch);
        Group own;
#pragma unroll
        for (int i = 0; i < kGroup; i++)
            own[i] = float(
                __ldg(input + min(group * kGroup + i, count - 1) * zeros + min(pixel, zeros - 1)));
        store(pixels + item, pixel < zeros ? own : Group());
    }
    for (int i = blockDim.x - 1 - threadIdx.x; i < job.height + job.width; i += blockDim.x)
        store(down + i, triangle_taps_of(i < job.height ? job.y : job.x,
                                         i < job.height ? i : i - job.height));
    __syncthreads();

    const int area = a.area.value;
    for (int item = threadIdx.x; item < a.slots * area; item += blockDim.x) {
        const auto [slot, pixel] = divide(item, a.area);
        const auto [row, column] = divide(pixel, a.width);
        const resample_taps y = load(down + row), x = load(across + column);
        int places[4];
        float weights[4];
#pragma unroll
        for (int t = 0; t < 4; t++) {
            const bool is_tap = t / 2 < y.count && t % 2 < x.count;
            places[t] = is_tap ? (y.first + t / 2) * job.x.in + x.first + t % 2 : zeros;
            weights[t] =
                triangle_weight(job.y, y, t / 2) * triangle_weight(job.x, x, t % 2) * kMeanShare<T>;
        }
        T *const output = opaque(static_cast<T *>(job.output) + first * area + pixel);
#pragma unroll 2
        for (int group = slot; group * kGroup < count; group += a.slots) {
            const Group *const own = pixels + group * a.pitch.value;
            Group sums = scale(weights[0], load(own + places[0]));
#pragma unroll
            for (int t = 1; t < 4; t++)
                accumulate(sums, weights[t], load(own + places[t]));
#pragma unroll
            for (int i = 0; i < kGroup; i++)
                if (const int plane = group * kGroup + i; plane < count)
                    __stwb(output + plane * area, T(whole_mean<T>(sums[i])));
        }
    }
}

visops_status propose(const vo_problem *problem, const vo_device *device, const visops_preference *,
                      vo_proposal *proposal) {
    const resample_job job = vo_resample_job(problem, nullptr);
    int planes = 64;
    while (planes > 4 && job.images < 3 * planes * device->identity.units)
        planes /= 2;
    proposal->config = {{planes}};
    return VISOPS_OK;
}

struct State {
    Launch<Arguments> launch;
    int groups, slots;
};

visops_status prepare(vo_kernel *kernel) {
    const resample_job job = vo_resample_job(kernel->problem, nullptr);
    VO_TRY(accept_two_taps(job));
    if (job.channels != 1 || vo_max(job.input_image, job.output_image) > kMostArea)
        return vo_decline("it takes planes of up to %d pixels", kMostArea);
    const int area = int(job.output_image), bytes = int((job.input_image + 1) * sizeof(Group));
    State &state = state_of<State>(kernel);
    state.groups = min(kernel->config.values[PLANES] / kGroup, kMostBytes / bytes);
    state.slots = int(vo_clamp(kMostThreads / 2 / area, 1, state.groups));
    VO_TRY(accept_blocks(vo_ceil_div(job.images, state.groups * kGroup)));
    kernel->guarantee.error_bound = vo_resample_error_bound(&job);
    const int64_t items = state.slots * area, turns = vo_ceil_div(items, kMostThreads);
    return state.launch.load(
        kernel->device,
        with_float_type(job.dtype, [](auto zero) { return &planes<decltype(zero)>; }),
        int(vo_max(vo_round_up(vo_ceil_div(items, turns), kWarp), 4 * kWarp)),
        (job.height + job.width) * sizeof(resample_taps) + state.groups * bytes);
}

visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const State &state = state_of<State>(kernel);
    const resample_job job = vo_resample_job(kernel->problem, call);
    return state.launch(dim3(unsigned(vo_ceil_div(job.images, state.groups * kGroup))),
                        call->stream,
                        {job, state.groups, state.slots, Divisor(int(job.input_image) + 1),
                         Divisor(int(job.output_image)), Divisor(job.width)});
}

} // namespace
} // namespace vo

extern "C" const vo_variant vo_resample_planes_cuda = {
    .name = "planes",
    .revision = 1,
    .backend = VISOPS_BACKEND_CUDA,
    .knobs = {{"planes", 5, {4, 8, 16, 32, 64}}},
    .propose = vo::propose,
    .prepare = vo::prepare,
    .run = vo::run,
};
