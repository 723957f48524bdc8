// Nearest-neighbour upscaling from registers. A thread loads a unit, the most bytes of a pixel that
// are aligned, and stores it four times. Where a pixel is one element, it loads half a pack and
// stores it doubled, twice. DRAM limits it if the stores are whole packs, with gaps between
// the pixels or without.
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/ragged.cuh"
#include "kernels/ops/resize_nearest2x/resize_nearest2x.h"

namespace vo {
namespace {

constexpr int kThreads = 256;

struct Arguments {
    const void *input;
    void *output;
    int64_t units;
    WideDivisor row, pixel;            // in units, without gaps
    int64_t input_pitch, output_pitch; // of a pixel, in units
    int64_t output_row;                // likewise
};

// Without kPitched, the load need not wait for a division.
template <typename Unit, bool kPitched>
__global__ void __launch_bounds__(kThreads) direct(const Arguments a) {
    const int64_t index = int64_t(blockIdx.x) * kThreads + threadIdx.x;
    await_turn();
    if (index >= a.units)
        return;
    const auto [pixel, within] = divide(index, a.pixel);
    const Unit unit =
        static_cast<const Unit *>(a.input)[kPitched ? pixel * a.input_pitch + within : index];
    const int64_t row = divide(index, a.row).quotient;
    Unit *upper =
        static_cast<Unit *>(a.output) + row * a.output_row + 2 * pixel * a.output_pitch + within;
    Unit *lower = upper + a.output_row;
    upper[0] = upper[a.output_pitch] = lower[0] = lower[a.output_pitch] = unit;
}

// For pixels of one element, several of which lie side by side in a unit.
template <typename T>
__global__ void __launch_bounds__(kThreads) direct_doubled(const Arguments a) {
    const int64_t index = int64_t(blockIdx.x) * kThreads + threadIdx.x;
    await_turn();
    if (index >= a.units)
        return;
    const auto elements =
        bit_cast<Pack<T, kVector<T> / 2>>(static_cast<const uint2 *>(a.input)[index]);
    Pack<T, kVector<T>> doubled;
#pragma unroll
    for (int k = 0; k < kVector<T>; k++)
        doubled[k] = elements[k / 2];
    const int64_t row_start = index - divide(index, a.row).remainder;
    uint4 *output = static_cast<uint4 *>(a.output) + row_start + index;
    output[0] = output[a.row.value] = bit_cast<uint4>(doubled);
}

struct Units {
    int element_bytes, bytes;
    bool doubled;

    explicit Units(const vo_problem *problem) {
        const vo_desc &desc = problem->desc.common;
        element_bytes = int(visops_dtype_size(desc.dtype));
        doubled = vo_nearest_doubles_in_registers(&desc);
        bytes = doubled ? sizeof(uint2) : vo_nearest_unit_bytes(&desc);
    }

    int64_t count(const nearest_shape &shape) const {
        return shape.rows * shape.width * shape.depth * element_bytes / bytes;
    }

    template <bool kPitched>
    auto function() const {
        if (doubled)
            return element_bytes == 2 ? direct_doubled<uint16_t> : direct_doubled<uint32_t>;
        return bytes == 16  ? direct<uint4, kPitched>
               : bytes == 8 ? direct<uint2, kPitched>
               : bytes == 4 ? direct<uint32_t, kPitched>
                            : direct<uint16_t, kPitched>;
    }
};

visops_status prepare(vo_kernel *kernel) {
    const Units units(kernel->problem);

    VO_TRY(accept_blocks(
        vo_ceil_div(units.count(vo_nearest_shape(&kernel->problem->desc)), kThreads)));
    const auto function =
        vo_is_pitched(kernel->problem) ? units.function<true>() : units.function<false>();
    return state_of<Launch<Arguments>>(kernel).load(kernel->device, function, kThreads, 0);
}

visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const nearest_shape shape = vo_nearest_shape(call->desc);
    const Units units(kernel->problem);
    const int64_t count = units.count(shape), row = count / shape.rows;
    const int64_t input_pitch = vo_pitch(call, NEAREST_INPUT) * units.element_bytes / units.bytes;
    const int64_t output_pitch = vo_pitch(call, NEAREST_OUTPUT) * units.element_bytes / units.bytes;
    return state_of<Launch<Arguments>>(kernel)(
        vo_ceil_div(count, kThreads), call->stream,
        {call->data[NEAREST_INPUT], call->data[NEAREST_OUTPUT], count, WideDivisor(row),
         WideDivisor(vo_max(row / shape.width, 1)), input_pitch, output_pitch,
         2 * shape.width * output_pitch});
}

} // namespace
} // namespace vo

extern "C" const vo_variant vo_resize_nearest2x_direct_cuda = {
    .name = "direct",
    .revision = 1,
    .backend = VISOPS_BACKEND_CUDA,
    .takes_pitches = true,
    .prepare = vo::prepare,
    .run = vo::run,
};
