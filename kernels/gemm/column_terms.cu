// A warp takes a row of B.
#include "kernels/gemm/column_terms.cuh"

#include "kernels/cuda/reduce.cuh"

namespace vo {
namespace {

constexpr int kWarps = 4;

template <typename T>
__global__ void __launch_bounds__(kWarps *kWarp) sum_rows(const ColumnTerms a) {
    const int64_t row = int64_t(blockIdx.x) * kWarps + threadIdx.x / kWarp;
    const T *weights = static_cast<const T *>(a.b.data) + row * a.b.pitch;
    const T *bias = static_cast<const T *>(a.bias);
    float sum = 0, magnitude = 0;
    await_turn();
#pragma unroll 4
    for (int64_t i = threadIdx.x % kWarp; row < a.n && i < a.k; i += kWarp) {
        sum += float(weights[i]);
        magnitude += fabsf(float(weights[i]));
    }
    const auto add = [](float x, float y) { return x + y; };
    sum = combine_by_shuffles(sum, add);
    magnitude = combine_by_shuffles(magnitude, add);
    const bool fits =
        !magnitude || (magnitude >= 1 / kMostColumnSum && magnitude <= kMostColumnSum);
    if (threadIdx.x % kWarp == 0 && row < vo_round_up(a.n, 2))
        a.to[row] = {fits ? sum : NAN, bias && row < a.n ? float(bias[row]) : 0};
}

} // namespace

visops_status ColumnTermsLaunch::load(const vo_device *device, visops_dtype dtype) {
    return launch_.load(device, dtype == VISOPS_F16 ? sum_rows<__half> : sum_rows<__nv_bfloat16>,
                        kWarps * kWarp, 0);
}

visops_status ColumnTermsLaunch::operator()(const ColumnTerms &terms, void *stream) const {
    return launch_(dim3(unsigned(vo_ceil_div(terms.n, kWarps))), stream, terms);
}

} // namespace vo
