// combine and gather in one pass. A thread takes a pack, or one element where rows are not whole
// aligned packs. A block takes some short rows, or a stretch of a long one. DRAM limits it.
#include "kernels/cuda/activation.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/ops/combine/combine.h"

namespace vo {
namespace {

constexpr int kThreads = 256;

struct Arguments {
    combine_call call;
    int lanes_shift;           // a row has 2^lanes_shift of a block's threads
    int64_t stretches, blocks; // of a row, and of the call
};

struct State {
    Launch<Arguments> launch;
    int elements; // of a thread
};

template <typename T, int N>
__device__ __forceinline__ Pack<float, N> read(const vo_repeated_rows &rows, int64_t offset) {
    return convert<float>(
        load(reinterpret_cast<const Pack<T, N> *>(static_cast<const T *>(rows.data) + offset)));
}

template <typename T, int N>
__global__ void __launch_bounds__(kThreads) packs(const __grid_constant__ Arguments a) {
    const combine_call &call = a.call;
    const int lane = threadIdx.x & ((1 << a.lanes_shift) - 1);
    await_turn();
    for (int64_t block = blockIdx.x; block < a.blocks; block += gridDim.x) {
        const int64_t row =
            block / a.stretches * (kThreads >> a.lanes_shift) + (threadIdx.x >> a.lanes_shift);
        const int64_t column = (block % a.stretches * kThreads + lane) * N;
        if (row >= call.rows || column >= call.columns)
            continue;
        const int64_t source = combine_source(&call, row);
        Pack<float, N> x = {}, y = {};
        if (source >= 0)
            x = read<T, N>(call.input, source + column);
        if (call.other.data)
            y = read<T, N>(call.other, vo_row_start(&call.other, row) + column);
        with_activation(call.act, [&](auto activate) { x = activate(x); });
#pragma unroll
        for (int i = 0; i < N; i++)
            x[i] = !call.other.data ? x[i] : call.multiplies ? x[i] * y[i] : x[i] + y[i];
        T *output = static_cast<T *>(call.output.data) + row * call.output.pitch + column;
        store(reinterpret_cast<Pack<T, N> *>(output), convert<T>(x));
    }
}

visops_status prepare(vo_kernel *kernel) {
    const vo_desc &desc = kernel->problem->desc.common;
    State &state = state_of<State>(kernel);
    kernel->guarantee.error_bound = vo_combine_error_bound(kernel->problem);
    const auto function = with_float_type(desc.dtype, [&](auto zero) {
        using T = decltype(zero);
        const bool is_wide =
            desc.align >= 16 && vo_combine_columns(kernel->problem) % kVector<T> == 0;
        state.elements = is_wide ? kVector<T> : 1;
        return is_wide ? packs<T, kVector<T>> : packs<T, 1>;
    });
    return state.launch.load(kernel->device, function, kThreads, 0);
}

visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const State &state = state_of<State>(kernel);
    Arguments a = {vo_combine_call(kernel, call)};
    const int64_t lanes = a.call.columns / state.elements;
    a.lanes_shift = __builtin_ctzll(vo_power_of_two(vo_min(lanes, kThreads)));
    a.stretches = vo_ceil_div(lanes, kThreads);
    a.blocks = vo_ceil_div(a.call.rows, kThreads >> a.lanes_shift) * a.stretches;
    return state.launch(strided_grid(a.blocks), call->stream, a);
}

} // namespace
} // namespace vo

extern "C" const vo_variant vo_combine_packs_cuda = {
    .name = "packs",
    .revision = 1,
    .backend = VISOPS_BACKEND_CUDA,
    .takes_pitches = true,
    .prepare = vo::prepare,
    .run = vo::run,
};
