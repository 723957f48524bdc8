// Nearest-neighbour upscaling from registers. A thread loads a unit, the most bytes of a pixel that
// are aligned, and stores it four times. Where a pixel is one element, it loads half a pack and
// stores it doubled, twice. DRAM limits it if the stores are whole packs.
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
    WideDivisor row, pixel; // in units
};

// kDoubled is the size of the elements that lie side by side in a unit, or 0 if it lies within one
// pixel.
template <typename Unit, int kDoubled>
__global__ void __launch_bounds__(kThreads) direct(const Arguments a) {
    const int64_t index = int64_t(blockIdx.x) * kThreads + threadIdx.x;
    await_turn();
    if (index >= a.units)
        return;
    const Unit unit = static_cast<const Unit *>(a.input)[index];
    const int64_t row_start = index - divide(index, a.row).remainder;
    if constexpr (kDoubled) {
        const auto elements = bit_cast<Pack<Bits<kDoubled>, sizeof(Unit) / kDoubled>>(unit);
        Pack<Bits<kDoubled>, kPackBytes / kDoubled> doubled;
#pragma unroll
        for (int k = 0; k < kPackBytes / kDoubled; k++)
            doubled[k] = elements[k / 2];
        uint4 *output = static_cast<uint4 *>(a.output) + row_start + index;
        output[0] = output[a.row.value] = bit_cast<uint4>(doubled);
    } else {
        const int64_t pixel_start = index - divide(index, a.pixel).remainder;
        Unit *upper = static_cast<Unit *>(a.output) + 2 * row_start + pixel_start + index;
        Unit *lower = upper + 2 * a.row.value;
        upper[0] = upper[a.pixel.value] = lower[0] = lower[a.pixel.value] = unit;
    }
}

struct Units {
    int element_bytes, bytes;
    bool doubled;

    explicit Units(const vo_problem *problem) {
        const nearest_shape shape = vo_nearest_shape(&problem->desc);
        const vo_desc &desc = problem->desc.common;
        element_bytes = int(visops_dtype_size(desc.dtype));
        doubled = vo_nearest_doubles_in_registers(&desc);
        const int64_t limits =
            shape.depth * element_bytes | vo_max(desc.align, element_bytes) | kPackBytes;
        bytes = doubled ? sizeof(uint2) : int(limits & -limits);
    }

    int64_t count(const nearest_shape &shape) const {
        return shape.rows * shape.width * shape.depth * element_bytes / bytes;
    }

    auto function() const {
        if (doubled)
            return element_bytes == 2 ? direct<uint2, 2> : direct<uint2, 4>;
        return bytes == 16  ? direct<uint4, 0>
               : bytes == 8 ? direct<uint2, 0>
               : bytes == 4 ? direct<uint32_t, 0>
                            : direct<uint16_t, 0>;
    }
};

visops_status prepare(vo_kernel *kernel) {
    const Units units(kernel->problem);

    VO_TRY(accept_blocks(
        vo_ceil_div(units.count(vo_nearest_shape(&kernel->problem->desc)), kThreads)));
    return state_of<Launch<Arguments>>(kernel).load(kernel->device, units.function(), kThreads, 0);
}

visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const nearest_shape shape = vo_nearest_shape(call->desc);
    const Units units(kernel->problem);
    const int64_t count = units.count(shape), row = count / shape.rows;
    return state_of<Launch<Arguments>>(kernel)(vo_ceil_div(count, kThreads), call->stream,
                                               {call->data[NEAREST_INPUT],
                                                call->data[NEAREST_OUTPUT], count, WideDivisor(row),
                                                WideDivisor(vo_max(row / shape.width, 1))});
}

} // namespace
} // namespace vo

extern "C" const vo_variant vo_resize_nearest2x_direct_cuda = {
    .name = "direct",
    .revision = 1,
    .backend = VISOPS_BACKEND_CUDA,
    .prepare = vo::prepare,
    .run = vo::run,
};
