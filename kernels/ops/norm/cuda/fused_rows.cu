// The norms of rows with an addend, and rms_norm, at any width. A block takes a row and reads it
// twice, one element at a time. Each thread writes only what it has read itself, so any output may
// replace any input.
#include "kernels/ops/norm/cuda/norm.cuh"

namespace vo {
namespace {

constexpr int kMostThreads = 512, kElementsOfThread = 8; // where the row is short enough
constexpr int kRun = 64; // steps; after many more, updates of a large mean round away

struct Arguments {
    row_norm_call call;
    Eps eps;
};

// An infinity makes NaN, as it does about the mean.
__device__ Moments about_zero(Moments m) {
    const double squares = m.squares_in_f64() + double(m.mean) * m.mean * m.count;
    return Moments::of_f64(m.count, 0, isinf(squares) ? NAN : squares);
}

template <typename T>
__global__ void __launch_bounds__(kMostThreads) fused_rows(const __grid_constant__ Arguments a) {
    const row_norm_call &call = a.call;
    await_turn();
    for (int64_t row = blockIdx.x; row < call.rows; row += gridDim.x) {
        const T *input = row_of<T>(call.input, row), *addend = row_of<T>(call.addend, row);
        T *output = row_of<T>(call.output, row), *sum = row_of<T>(call.sum, row);
        const auto added = [&](int64_t i) {
            return call.add == VISOPS_ADD_BEFORE ? float(input[i]) + float(addend[i])
                                                 : float(input[i]);
        };
        Moments moments = {};
        for (int64_t i = threadIdx.x; i < call.width;) {
            Moments run = {};
            for (int step = 0; step < kRun && i < call.width; step++, i += blockDim.x)
                run = merge(run, {1, sum ? float(sum[i] = T(added(i))) : added(i), 0});
            moments = merge(moments, run);
        }
        moments = reduce_in_block(moments, blockDim.x);
        const Statistics statistics =
            a.eps.statistics(call.centres ? moments : about_zero(moments));
        for (int64_t i = threadIdx.x; i < call.width; i += blockDim.x) {
            float y = normalise(
                sum ? float(sum[i]) : added(i), statistics,
                {weight_or<T>(call.gamma, call.weight_dtype, i, 1), weight_or<T>(call.beta, call.weight_dtype, i, 0)});
            with_activation(call.act, [&](auto activate) { y = activate(y); });
            output[i] = T(call.add == VISOPS_ADD_AFTER ? y + float(addend[i]) : y);
        }
    }
}

visops_status prepare(vo_kernel *kernel) {
    vo_norm_ask_for_weights(kernel);
    const int64_t width = vo_norm_shape(kernel->problem, nullptr).width;
    const int threads =
        int(vo_clamp(vo_power_of_two(width / kElementsOfThread), kWarp, kMostThreads));
    kernel->guarantee.error_bound =
        norm_error_bound(kernel->problem, vo_min(width / threads, kRun + width / threads / kRun));
    const auto function = with_float_type(kernel->problem->desc.common.dtype,
                                          [](auto zero) { return &fused_rows<decltype(zero)>; });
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
