// Attention of any shape and alignment, on any GPU. A warp takes one head of one query, or a slice
// of a wide one. Every warp reads all its keys and values, so the caches limit it.
#include "kernels/ops/attention/cuda/direct.cuh"

namespace vo::attention {
namespace {

constexpr int kWarps = 4;

VO_INLINE int64_t warp_count(const attention_shape &s) {
    return s.batch * s.heads * vo_ceil_div(s.width, kDirectColumns) * s.rows * s.query_columns;
}

// Neighbours share their keys.
__device__ Query query_of(const attention_shape &s, int64_t warp) {
    const int64_t row = warp / s.query_columns, grid = row / s.rows;
    const int64_t slices = vo_ceil_div(s.width, kDirectColumns), head = grid / slices;
    return {head / s.heads, row % s.rows, warp % s.query_columns, head % s.heads,
            grid % slices * kDirectColumns};
}

template <typename T>
__global__ void __launch_bounds__(kWarps *kWarp) direct(const __grid_constant__ attention_call a) {
    const attention_shape &s = a.shape;
    await_turn();
    for (int64_t warp = int64_t(blockIdx.x) * kWarps + threadIdx.x / kWarp; warp < warp_count(s);
         warp += int64_t(gridDim.x) * kWarps)
        attend_directly<T>(a, query_of(s, warp));
}

visops_status prepare(vo_kernel *kernel) {
    const attention_shape shape = vo_attention_shape(kernel->problem);
    kernel->guarantee.error_bound = vo_attention_error_bound(&shape, ATTENTION_CUDA_KEYS);
    const auto function =
        with_float_type(shape.dtype, [](auto zero) { return &direct<decltype(zero)>; });
    return state_of<Launch<attention_call>>(kernel).load(kernel->device, function, kWarps * kWarp,
                                                         0);
}

visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const attention_call a = vo_attention_call(kernel, call);
    return state_of<Launch<attention_call>>(kernel)(
        strided_grid(vo_ceil_div(warp_count(a.shape), kWarps)), call->stream, a);
}

} // namespace
} // namespace vo::attention

extern "C" const vo_variant vo_attention_direct_cuda = {
    .name = "direct",
    .revision = 1,
    .backend = VISOPS_BACKEND_CUDA,
    .prepare = vo::attention::prepare,
    .run = vo::attention::run,
};
