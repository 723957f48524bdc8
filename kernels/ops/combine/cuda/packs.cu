// combine and gather in one pass. A thread takes two packs of the output, which are as wide as the
// rows' alignment allows: 16 bytes, 8, or an element. DRAM limits the first two.
#include "kernels/cuda/activation.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/ops/combine/combine.h"

namespace vo {
namespace {

constexpr int kThreads = 256, kPacks = 2;
constexpr int kWidths = 3;

struct Arguments {
    combine_call call;
    WideDivisor packs_in_row;
};

// The widest first. Which one fits is known only in a call, where dense rows are joined.
struct State {
    Launch<Arguments> launches[kWidths];
    int elements[kWidths]; // of a pack
};

template <typename T, int N>
__device__ __forceinline__ Bits<N * sizeof(T)> *pack_at(const vo_repeated_rows &rows, int64_t start,
                                                        int64_t pack) {
    return reinterpret_cast<Bits<N * sizeof(T)> *>(static_cast<T *>(rows.data) + start) + pack;
}

template <typename T, int N>
__device__ __forceinline__ Bits<N * sizeof(T)> bits_of(const Pack<float, N> &values) {
    if constexpr (N == kVector<T>)
        return narrow<T>(values);
    else
        return bit_cast<Bits<N * sizeof(T)>>(convert<T>(values));
}

template <typename T, int N>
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

visops_status prepare(vo_kernel *kernel) {
    const combine_size size = vo_combine_size(kernel->problem);
    VO_TRY(accept_blocks(vo_ceil_div(size.rows * size.columns, kThreads * kPacks)));
    kernel->guarantee.error_bound = vo_combine_error_bound(kernel->problem);
    State &state = state_of<State>(kernel);
    return with_float_type(kernel->problem->desc.common.dtype, [&](auto zero) {
        using T = decltype(zero);
        constexpr int N = kVector<T>;
        state = {{}, {N, N / 2, 1}};
        VO_TRY(state.launches[0].load(kernel->device, packs<T, N>, kThreads, 0));
        VO_TRY(state.launches[1].load(kernel->device, packs<T, N / 2>, kThreads, 0));
        return state.launches[2].load(kernel->device, packs<T, 1>, kThreads, 0);
    });
}

visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const State &state = state_of<State>(kernel);
    const combine_call own = vo_combine_call(kernel, call);
    const int64_t aligned =
        vo_max(kernel->problem->desc.common.align / visops_dtype_size(own.dtype), 1);
    const int64_t limits = aligned | own.columns | own.input.pitch | own.output.pitch |
                           (own.other.data ? own.other.pitch : 0);
    int width = 0;
    while (limits % state.elements[width])
        width++;
    const int64_t packs_in_row = own.columns / state.elements[width];
    return state.launches[width](unsigned(vo_ceil_div(own.rows * packs_in_row, kThreads * kPacks)),
                                 call->stream, {own, WideDivisor(packs_in_row)});
}

} // namespace
} // namespace vo

extern "C" const vo_variant vo_combine_packs_cuda = {
    .name = "packs",
    .revision = 3,
    .backend = VISOPS_BACKEND_CUDA,
    .takes_pitches = true,
    .prepare = vo::prepare,
    .run = vo::run,
};
