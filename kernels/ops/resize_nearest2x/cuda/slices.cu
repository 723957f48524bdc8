// Nearest-neighbour upscaling of channel slices, with indices of 32 bits. A thread loads a batch of
// units, the most bytes of a pixel that are aligned, and stores each four times. DRAM limits it.
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/pack.cuh"
#include "kernels/cuda/sectors.cuh"
#include "kernels/ops/resize_nearest2x/resize_nearest2x.h"

namespace vo {
namespace {

enum { BATCH }; // knobs
constexpr int kThreads = 256, kLongBatch = 4;

struct Arguments {
    const void *input;
    void *output;
    int units;
    ExactDivisor<int> pixel, width; // of the input: in units, and in pixels
    int input_pitch, output_pitch;  // in units
};

template <typename Unit, int kBatch, bool kSharesSectors>
__global__ void __launch_bounds__(kThreads) slices(const Arguments a) {
    const int first = blockIdx.x * kBatch * kThreads + threadIdx.x;
    Unit units[kBatch], *targets[kBatch];
    const int64_t below = int64_t(2 * a.width.value) * a.output_pitch;
    const auto for_each_copy = [&](Unit *upper, auto use) {
#pragma unroll
        for (int k = 0; k < 4; k++)
            use(upper + (k % 2 * a.output_pitch + k / 2 * below));
    };
    await_turn();
#pragma unroll
    for (int i = 0; i < kBatch; i++) {
        const auto [pixel, within] = divide(min(first + i * kThreads, a.units - 1), a.pixel);
        const int target = 2 * pixel + 2 * a.width.value * divide(pixel, a.width).quotient;
        units[i] = static_cast<const Unit *>(a.input)[int64_t(pixel) * a.input_pitch + within];
        targets[i] = static_cast<Unit *>(a.output) + int64_t(target) * a.output_pitch + within;
        const bool is_first = !within, is_last = within + 1 == a.pixel.value;
        // With fewer bytes to each shared sector, the turns of prefetch_sector cost too much.
        const bool is_sparse = sizeof(Unit) == 16 && a.pixel.value > 1;
        if (kSharesSectors && (is_first || is_last))
            for_each_copy(targets[i], [&](Unit *to) {
                if (is_in_shared_sector(to, is_first, is_last))
                    is_sparse ? prefetch_sector(to) : prefetch_to_l2(to);
            });
    }
#pragma unroll
    for (int i = 0; i < kBatch; i++) {
        if (first + i * kThreads >= a.units)
            return;
        for_each_copy(targets[i], [&](Unit *to) { *to = units[i]; });
    }
}

template <typename Unit, bool kSharesSectors>
auto function_for(int batch) {
    return batch == 1 ? slices<Unit, 1, kSharesSectors> : slices<Unit, kLongBatch, kSharesSectors>;
}

struct State {
    Launch<Arguments> usual, sharing;
    int sharing_batch;

    // Where the output shares sectors, batches pay only for narrow units.
    template <typename Unit>
    visops_status load(const vo_device *device, int batch) {
        sharing_batch = sizeof(Unit) < 8 ? batch : 1;
        VO_TRY(usual.load(device, function_for<Unit, false>(batch), kThreads, 0));
        return sharing.load(device, function_for<Unit, true>(sharing_batch), kThreads, 0);
    }
};

int64_t count_units(const vo_problem *problem) {
    return vo_nearest_output_bytes(problem) / 4 / vo_nearest_unit_bytes(&problem->desc);
}

// Long batches pay on wide pixels, if there are units enough to fill the device.
visops_status propose(const vo_problem *problem, const vo_device *device, const visops_preference *,
                      vo_proposal *proposal) {
    const bool is_wide =
        vo_nearest_shape(&problem->desc).depth * visops_dtype_size(problem->desc.common.dtype) >=
        512;
    const bool is_large = count_units(problem) >= int64_t(device->identity.units) * kMaxThreads;
    proposal->config = {{is_wide && is_large ? kLongBatch : 1}};
    return VISOPS_OK;
}

visops_status prepare(vo_kernel *kernel) {
    const int bytes = vo_nearest_unit_bytes(&kernel->problem->desc),
              batch = kernel->config.values[BATCH];
    if (!vo_is_pitched(kernel->problem))
        return vo_decline("it takes pitched=1 only");
    if (count_units(kernel->problem) > 1 << 28)
        return vo_decline("it takes inputs of up to 2^28 units of %d bytes", bytes);
    State &state = state_of<State>(kernel);
    return bytes == 16  ? state.load<uint4>(kernel->device, batch)
           : bytes == 8 ? state.load<uint2>(kernel->device, batch)
           : bytes == 4 ? state.load<uint32_t>(kernel->device, batch)
                        : state.load<uint16_t>(kernel->device, batch);
}

visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const nearest_shape shape = vo_nearest_shape(call->desc);
    const int64_t size = visops_dtype_size(kernel->problem->desc.common.dtype);
    const int64_t elements = vo_nearest_unit_bytes(call->desc) / size; // in a unit
    const int64_t output_pitch = vo_pitch(call, NEAREST_OUTPUT);
    const Arguments a = {.input = call->data[NEAREST_INPUT],
                         .output = call->data[NEAREST_OUTPUT],
                         .units = int(shape.rows * shape.width * shape.depth / elements),
                         .pixel = ExactDivisor<int>(int(shape.depth / elements)),
                         .width = ExactDivisor<int>(int(shape.width)),
                         .input_pitch = int(vo_pitch(call, NEAREST_INPUT) / elements),
                         .output_pitch = int(output_pitch / elements)};
    const State &state = state_of<State>(kernel);
    if (shares_sectors(a.output, shape.depth * size, output_pitch * size))
        return state.sharing(vo_ceil_div(a.units, state.sharing_batch * kThreads), call->stream, a);
    return state.usual(vo_ceil_div(a.units, kernel->config.values[BATCH] * kThreads), call->stream,
                       a);
}

} // namespace
} // namespace vo

extern "C" const vo_variant vo_resize_nearest2x_slices_cuda = {
    .name = "slices",
    .revision = 1,
    .backend = VISOPS_BACKEND_CUDA,
    .takes_pitches = true,
    .knobs = {{"batch", 2, {1, vo::kLongBatch}}},
    .propose = vo::propose,
    .prepare = vo::prepare,
    .run = vo::run,
};
