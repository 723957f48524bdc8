// vo_make_dense on CUDA, an element to a thread. It serves packing, and calls that skip it.
#include "kernels/cuda/launch.cuh"
#include "kernels/dense.h"

namespace vo {
namespace {

constexpr int kThreads = 256, kElementsInThread = 4;

struct Arguments {
    visops_tensor from;
    void *to;
    int64_t count;
};

template <typename From, typename To>
__global__ __launch_bounds__(kThreads) void make_dense(const __grid_constant__ Arguments a) {
    await_turn();
    const int64_t step = int64_t(gridDim.x) * kThreads;
#pragma unroll kElementsInThread
    for (int64_t i = int64_t(blockIdx.x) * kThreads + threadIdx.x; i < a.count; i += step)
        static_cast<To *>(a.to)[i] =
            To(__ldg(static_cast<const From *>(a.from.data) + vo_strided_offset(&a.from, i)));
}

auto function_for(visops_dtype from, visops_dtype to) {
    if (from == to)
        return from == VISOPS_F32 ? make_dense<uint32_t, uint32_t> : make_dense<uint16_t, uint16_t>;
    return from == VISOPS_F16 ? make_dense<__half, float> : make_dense<__nv_bfloat16, float>;
}

} // namespace
} // namespace vo

visops_status vo_make_dense_cuda(const vo_device *device, const visops_tensor *from,
                                 visops_dtype dtype, void *to, void *stream) {
    using namespace vo;
    Launch<Arguments> launch = {function_for(from->dtype, dtype), kThreads};
    const int64_t count = vo_tensor_elements(from);
    const dim3 grid = strided_grid(vo_ceil_div(count, kThreads * kElementsInThread));
    // Loading sets the function's attributes, which is no work for a run.
    return count ? launch(grid, stream, {*from, to, count})
                 : launch.load(device, launch.function, kThreads, 0);
}
