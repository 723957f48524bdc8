// Reverse where the innermost axis is whole packs. A thread moves one, and reverses it in registers
// if that axis is flipped. DRAM limits it.
#include "kernels/cuda/ragged.cuh"
#include "kernels/ops/reverse/cuda/mirror.cuh"

namespace vo {
namespace {

constexpr int kThreads = 256;

struct Arguments {
    const uint4 *input;
    uint4 *output;
    int64_t count;
    Mirror<WideDivisor> mirror;
    int unit;
};

__device__ uint4 reverse_units(uint4 bits, int unit) {
    if (unit == 8)
        return {bits.z, bits.w, bits.x, bits.y};
    const int order = unit == 1 ? 0x0123 : unit == 2 ? 0x1032 : 0x3210;
    return {__byte_perm(bits.w, 0, order), __byte_perm(bits.z, 0, order),
            __byte_perm(bits.y, 0, order), __byte_perm(bits.x, 0, order)};
}

__global__ void __launch_bounds__(kThreads) packs(const __grid_constant__ Arguments a) {
    const int64_t index = int64_t(blockIdx.x) * kThreads + threadIdx.x;
    const uint4 *source = a.input + a.mirror.source(index);
    await_turn();
    if (index < a.count)
        a.output[index] = a.mirror.flips_first ? reverse_units(*source, a.unit) : *source;
}

visops_status prepare(vo_kernel *kernel) {
    const auto *desc = reinterpret_cast<const visops_reverse_desc *>(&kernel->problem->desc);
    const reverse_shape shape = vo_reverse_shape(desc);
    // A lone axis shrinks with the live count.
    const int64_t grain =
        shape.rank > 1 ? shape.extents[0] * shape.unit : shape.bytes / vo_max(desc->shape[0], 1);
    if (desc->align < kPackBytes || grain % kPackBytes)
        return vo_decline("it needs the innermost axes that move alike to be aligned to %d bytes",
                          kPackBytes);
    VO_TRY(accept_blocks(vo_ceil_div(shape.bytes, kThreads * kPackBytes)));
    return state_of<Launch<Arguments>>(kernel).load(kernel->device, packs, kThreads, 0);
}

visops_status run(const vo_kernel *kernel, const vo_call *call) {
    reverse_shape shape = vo_reverse_shape(call->desc);
    shape.extents[0] /= kPackBytes / shape.unit;
    const int64_t count = shape.bytes / kPackBytes;
    return state_of<Launch<Arguments>>(kernel)(
        vo_ceil_div(count, kThreads), call->stream,
        {static_cast<const uint4 *>(call->data[REVERSE_INPUT]),
         static_cast<uint4 *>(call->data[REVERSE_OUTPUT]),
         count,
         {shape, 0, shape.rank - 1},
         shape.unit});
}

} // namespace
} // namespace vo

extern "C" const vo_variant vo_reverse_packs_cuda = {
    .name = "packs",
    .revision = 1,
    .backend = VISOPS_BACKEND_CUDA,
    .prepare = vo::prepare,
    .run = vo::run,
};
