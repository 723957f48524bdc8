// layer_norm and rms_norm at any width and alignment. A block takes a row.
#include "kernels/ops/norm/cuda/fused_row.cuh"

namespace vo {
namespace {

constexpr int kMostThreads = 512, kElementsOfThread = 8; // where the row is short enough

struct Arguments {
    row_norm_call call;
    Eps eps;
};

template <typename T, bool kExtended>
__global__ void __launch_bounds__(kMostThreads) fused_rows(const __grid_constant__ Arguments a) {
    await_turn();
    for (int64_t row = blockIdx.x; row < a.call.rows; row += gridDim.x)
        normalise_row<T, kExtended>(a.call, a.eps, row, blockDim.x);
}

visops_status prepare(vo_kernel *kernel) {
    vo_norm_ask_for_weights(kernel);
    const int64_t width = vo_norm_shape(kernel->problem, nullptr).width;
    const int threads =
        int(vo_clamp(vo_power_of_two(width / kElementsOfThread), kWarp, kMostThreads));
    kernel->guarantee.error_bound = norm_error_bound(kernel->problem, steps_in_row(width, threads));
    const auto function = with_float_type(kernel->problem->desc.common.dtype, [&](auto zero) {
        using T = decltype(zero);
        return row_norm_is_extended(kernel->problem) ? fused_rows<T, true> : fused_rows<T, false>;
    });
    return state_of<Launch<Arguments>>(kernel).load(kernel->device, function, threads, 0);
}

visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const row_norm_call own = vo_row_norm_call(kernel, call);
    return state_of<Launch<Arguments>>(kernel)(strided_grid(own.rows), call->stream,
                                               {own, own.eps});
}

} // namespace
} // namespace vo

extern "C" const vo_variant vo_norm_fused_rows_cuda = {
    .name = "fused_rows",
    .revision = 1,
    .backend = VISOPS_BACKEND_CUDA,
    .takes_pitches = true,
    .prepare = vo::prepare,
    .run = vo::run,
};
