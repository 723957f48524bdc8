// Nearest-neighbour upscaling of channel slices, with indices of 32 bits. A thread loads a few
// units, the most bytes of a pixel that are aligned, and stores each once, twice or four times.
// DRAM limits it.
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/pack.cuh"
#include "kernels/cuda/ptx/memory.cuh"
#include "kernels/ops/resize_nearest2x/resize_nearest2x.h"

namespace vo {
namespace {

enum { COPIES, BATCH, STREAM, PREFETCH }; // knobs
constexpr int kThreads = 256, kSectorBytes = 32;

struct Arguments {
    const void *input;
    void *output;
    int items;
    ExactDivisor<int> pixel, row;  // items in one, and pixels in one
    int width;                     // of the input
    int input_pitch, output_pitch; // in units
    bool streams, prefetches;
};

template <typename Unit, int kCopies, int kBatch>
__global__ void __launch_bounds__(kThreads) slices(const Arguments a) {
    const int first = blockIdx.x * kBatch * kThreads + threadIdx.x;
    Unit units[kBatch], *targets[kBatch];
    const int64_t below = int64_t(2 * a.width) * a.output_pitch;
    const auto for_each_copy = [&](Unit *upper, auto use) {
#pragma unroll
        for (int k = 0; k < kCopies; k++)
            use(upper + (kCopies == 4 ? k % 2 * a.output_pitch + k / 2 * below : k * below));
    };
    await_turn();
#pragma unroll
    for (int i = 0; i < kBatch; i++) {
        const auto [pixel, within] = divide(min(first + i * kThreads, a.items - 1), a.pixel);
        const auto [row, x] = divide(pixel, a.row);
        const int source = kCopies == 4   ? pixel
                           : kCopies == 2 ? pixel >> 1
                                          : (row >> 1) * a.width + (x >> 1);
        const int target = kCopies == 1 ? pixel : kCopies / 2 * pixel + 2 * a.width * row;
        units[i] = static_cast<const Unit *>(a.input)[int64_t(source) * a.input_pitch + within];
        targets[i] = static_cast<Unit *>(a.output) + int64_t(target) * a.output_pitch + within;
        // L2 must read a sector that is written in part.
        const bool is_first = !within, is_last = within + 1 == a.pixel.value;
        if (a.prefetches && (is_first || is_last))
            for_each_copy(targets[i], [&](Unit *to) {
                if ((is_first && reinterpret_cast<uintptr_t>(to) % kSectorBytes) ||
                    (is_last && reinterpret_cast<uintptr_t>(to + 1) % kSectorBytes))
                    prefetch_to_l2(to);
            });
    }
#pragma unroll
    for (int i = 0; i < kBatch; i++) {
        if (first + i * kThreads >= a.items)
            return;
        if (a.streams)
            for_each_copy(targets[i], [&](Unit *to) { store_streaming(to, units[i]); });
        else
            for_each_copy(targets[i], [&](Unit *to) { *to = units[i]; });
    }
}

int unit_bytes(const vo_problem *problem) {
    const vo_desc &desc = problem->desc.common;
    const int64_t size = visops_dtype_size(desc.dtype);
    const int64_t limits = vo_nearest_shape(&desc).depth * size | vo_max(desc.align, size) | 16;
    return int(limits & -limits);
}

template <typename Unit, int kBatch>
auto function_for(int copies) {
    return copies == 4   ? slices<Unit, 4, kBatch>
           : copies == 2 ? slices<Unit, 2, kBatch>
                         : slices<Unit, 1, kBatch>;
}

template <typename Unit>
auto function_for(const int *knobs) {
    return knobs[BATCH] == 1 ? function_for<Unit, 1>(knobs[COPIES])
                             : function_for<Unit, 4>(knobs[COPIES]);
}

visops_status propose(const vo_problem *, const vo_device *, const visops_preference *,
                      vo_proposal *proposal) {
    proposal->config = {{4, 1, 0, 0}};
    return VISOPS_OK;
}

visops_status prepare(vo_kernel *kernel) {
    const int bytes = unit_bytes(kernel->problem), *knobs = kernel->config.values;
    if (!vo_is_pitched(kernel->problem))
        return vo_decline("it takes pitched=1 only");
    if (vo_nearest_output_bytes(kernel->problem) / bytes > 1 << 30)
        return vo_decline("it takes outputs of up to 2^30 units of %d bytes", bytes);
    const auto function = bytes == 16  ? function_for<uint4>(knobs)
                          : bytes == 8 ? function_for<uint2>(knobs)
                          : bytes == 4 ? function_for<uint32_t>(knobs)
                                       : function_for<uint16_t>(knobs);
    return state_of<Launch<Arguments>>(kernel).load(kernel->device, function, kThreads, 0);
}

visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const nearest_shape shape = vo_nearest_shape(call->desc);
    const int *knobs = kernel->config.values;
    const int64_t elements =
        unit_bytes(kernel->problem) / visops_dtype_size(kernel->problem->desc.common.dtype);
    const int pixel = int(shape.depth / elements), width = int(shape.width);
    const int items = int(shape.rows * width * pixel * 4 / knobs[COPIES]);
    return state_of<Launch<Arguments>>(kernel)(
        vo_ceil_div(items, knobs[BATCH] * kThreads), call->stream,
        {call->data[NEAREST_INPUT], call->data[NEAREST_OUTPUT], items, ExactDivisor<int>(pixel),
         ExactDivisor<int>(knobs[COPIES] == 4 ? width : 2 * width), width,
         int(vo_pitch(call, NEAREST_INPUT) / elements),
         int(vo_pitch(call, NEAREST_OUTPUT) / elements), knobs[STREAM] != 0, knobs[PREFETCH] != 0});
}

} // namespace
} // namespace vo

extern "C" const vo_variant vo_resize_nearest2x_slices_cuda = {
    .name = "slices",
    .revision = 1,
    .backend = VISOPS_BACKEND_CUDA,
    .takes_pitches = true,
    .knobs = {{"copies", 3, {1, 2, 4}},
              {"batch", 2, {1, 4}},
              {"stream", 2, {0, 1}},
              {"prefetch", 2, {0, 1}}},
    .propose = vo::propose,
    .prepare = vo::prepare,
    .run = vo::run,
};
