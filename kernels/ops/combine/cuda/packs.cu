// combine and gather in one pass. A thread takes a few packs of the output, or elements where rows
// are not whole aligned packs. DRAM limits it.
#include "kernels/cuda/activation.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/ops/combine/combine.h"

namespace vo {
namespace {

enum { PACKS }; // the knob: of a thread

constexpr int kThreads = 256;

struct Arguments {
    combine_call call;
    WideDivisor packs_in_row;
};

struct State {
    Launch<Arguments> launch;
    int elements; // of a pack
};

template <typename T, int N>
__device__ __forceinline__ Bits<N * sizeof(T)> *pack_at(const vo_repeated_rows &rows, int64_t start,
                                                        int64_t pack) {
    return reinterpret_cast<Bits<N * sizeof(T)> *>(static_cast<T *>(rows.data) + start) + pack;
}

template <typename T, int N>
__device__ __forceinline__ Pack<float, N> floats_of(Bits<N * sizeof(T)> bits) {
    if constexpr (N == 1)
        return {float(bit_cast<T>(bits))};
    else
        return widen<T>(bits);
}

template <typename T, int N>
__device__ __forceinline__ Bits<N * sizeof(T)> bits_of(const Pack<float, N> &values) {
    if constexpr (N == 1)
        return bit_cast<Bits<sizeof(T)>>(T(values[0]));
    else
        return narrow<T>(values);
}

template <typename T, int N, int kPacks>
__global__ void __launch_bounds__(kThreads) packs(const __grid_constant__ Arguments a) {
    const combine_call &call = a.call;
    Division<int64_t> places[kPacks]; // the row, and the pack in it
#pragma unroll
    for (int p = 0; p < kPacks; p++)
        places[p] =
            divide((int64_t(blockIdx.x) * kPacks + p) * kThreads + threadIdx.x, a.packs_in_row);

    await_turn();
    int64_t sources[kPacks];
    Bits<N * sizeof(T)> inputs[kPacks] = {}, others[kPacks] = {};
#pragma unroll
    for (int p = 0; p < kPacks; p++) {
        const auto [row, pack] = places[p];
        if (row < call.rows && call.other.data)
            others[p] = *pack_at<T, N>(call.other, vo_row_start(&call.other, row), pack);
    }
#pragma unroll
    for (int p = 0; p < kPacks; p++)
        sources[p] = combine_source(&call, vo_min(places[p].quotient, call.rows - 1));
#pragma unroll
    for (int p = 0; p < kPacks; p++)
        if (places[p].quotient < call.rows && sources[p] >= 0)
            inputs[p] = *pack_at<T, N>(call.input, sources[p], places[p].remainder);
    if (call.other.data) {
        with_activation(call.act, [&](auto activate) {
#pragma unroll
            for (int p = 0; p < kPacks; p++) {
                Pack<float, N> x = activate(floats_of<T, N>(inputs[p]));
                const Pack<float, N> y = floats_of<T, N>(others[p]);
#pragma unroll
                for (int i = 0; i < N; i++)
                    x[i] = call.multiplies ? x[i] * y[i] : x[i] + y[i];
                inputs[p] = bits_of<T>(x);
            }
        });
    }
#pragma unroll
    for (int p = 0; p < kPacks; p++) {
        const auto [row, pack] = places[p];
        if (row < call.rows)
            *pack_at<T, N>(call.output, row * call.output.pitch, pack) = inputs[p];
    }
}

int64_t count_blocks(const vo_kernel *kernel, int64_t elements) {
    return vo_ceil_div(elements / state_of<State>(kernel).elements,
                       kThreads * kernel->config.values[PACKS]);
}

visops_status propose(const vo_problem *, const vo_device *, const visops_preference *,
                      vo_proposal *proposal) {
    proposal->config = {{2}};
    return VISOPS_OK;
}

visops_status prepare(vo_kernel *kernel) {
    const vo_desc &desc = kernel->problem->desc.common;
    const combine_size size = vo_combine_size(kernel->problem);
    State &state = state_of<State>(kernel);
    kernel->guarantee.error_bound = vo_combine_error_bound(kernel->problem);
    const auto function = with_float_type(desc.dtype, [&](auto zero) {
        using T = decltype(zero);
        constexpr int N = kVector<T>;
        const bool is_wide = desc.align >= 16 && size.columns % N == 0;
        state.elements = is_wide ? N : 1;
        const int count = kernel->config.values[PACKS];
        if (is_wide)
            return count == 1 ? packs<T, N, 1> : count == 2 ? packs<T, N, 2> : packs<T, N, 4>;
        return count == 1 ? packs<T, 1, 1> : count == 2 ? packs<T, 1, 2> : packs<T, 1, 4>;
    });
    VO_TRY(accept_blocks(count_blocks(kernel, size.rows * size.columns)));
    return state.launch.load(kernel->device, function, kThreads, 0);
}

visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const State &state = state_of<State>(kernel);
    const combine_call own = vo_combine_call(kernel, call);
    return state.launch(unsigned(count_blocks(kernel, own.rows * own.columns)), call->stream,
                        {own, WideDivisor(own.columns / state.elements)});
}

} // namespace
} // namespace vo

extern "C" const vo_variant vo_combine_packs_cuda = {
    .name = "packs",
    .revision = 2,
    .backend = VISOPS_BACKEND_CUDA,
    .takes_pitches = true,
    .knobs = {{"packs", 3, {1, 2, 4}}},
    .propose = vo::propose,
    .prepare = vo::prepare,
    .run = vo::run,
};
