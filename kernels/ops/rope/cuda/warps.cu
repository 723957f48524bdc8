// rope for any width and alignment. A warp takes a head.
#include "kernels/ops/rope/cuda/head.cuh"

namespace vo {
namespace {

constexpr int kWarps = 8;

template <typename T, bool kParts>
__global__ void __launch_bounds__(kWarps *kWarp) warps(const __grid_constant__ rope_call call) {
    await_turn();
    for (int64_t warp = int64_t(blockIdx.x) * kWarps + threadIdx.x / kWarp;
         warp < call.rows * call.heads; warp += int64_t(gridDim.x) * kWarps)
        turn_head<T, kParts>(call, warp / call.heads, warp % call.heads);
}

visops_status prepare(vo_kernel *kernel) {
    vo_rope_prepare(kernel, kWarp);
    const auto &desc = reinterpret_cast<const visops_rope_desc &>(kernel->problem->desc);
    const auto function = with_float_type(desc.dtype, [&](auto zero) {
        return desc.parts > 1 ? warps<decltype(zero), true> : warps<decltype(zero), false>;
    });
    return state_of<Launch<rope_call>>(kernel).load(kernel->device, function, kWarps * kWarp, 0);
}

visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const rope_call own = vo_rope_call(call);
    return state_of<Launch<rope_call>>(kernel)(
        strided_grid(vo_ceil_div(own.rows * own.heads, kWarps)), call->stream, own);
}

} // namespace
} // namespace vo

extern "C" const vo_variant vo_rope_warps_cuda = {
    .name = "warps",
    .revision = 1,
    .backend = VISOPS_BACKEND_CUDA,
    .prepare = vo::prepare,
    .run = vo::run,
};
