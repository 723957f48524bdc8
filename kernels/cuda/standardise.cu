// A warp takes a row, an element at a time. All but its first reading come from L1.
#include "kernels/cuda/standardise.cuh"

namespace vo {
namespace {

constexpr int kWarps = 4;

template <typename T>
__global__ void __launch_bounds__(kWarps *kWarp) standardise(const Standardising a) {
    await_turn();
    for (int64_t row = int64_t(blockIdx.x) * kWarps + threadIdx.x / kWarp; row < a.rows;
         row += int64_t(gridDim.x) * kWarps) {
        const T *from = static_cast<const T *>(a.from.data) + row * a.from.pitch;
        T *to = static_cast<T *>(a.to) + row * a.to_columns;
        const Standardiser standardised = Standardiser::of<4>(from, a.columns, a.norm);
        for (int64_t i = threadIdx.x % kWarp; i < a.to_columns; i += kWarp)
            to[i] = T(i < a.columns ? standardised(float(from[i])) : 0.0F);
    }
}

} // namespace

visops_status StandardiseLaunch::load(const vo_device *device, visops_dtype dtype) {
    const auto function =
        with_float_type(dtype, [](auto zero) { return &standardise<decltype(zero)>; });
    return launch_.load(device, function, kWarps * kWarp, 0);
}

visops_status StandardiseLaunch::operator()(const Standardising &copy, void *stream) const {
    return copy.columns ? launch_(strided_grid(vo_ceil_div(copy.rows, kWarps)), stream, copy)
                        : VISOPS_OK;
}

} // namespace vo
