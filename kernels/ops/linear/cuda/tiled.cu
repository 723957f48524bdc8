// The linear layer where cuBLASLt is missing or declines: any size and alignment, and no workspace
// but for a norm. A gate's halves take turns as the columns of its tiles.
#include "kernels/gemm/epilogue/element.cuh"
#include "kernels/gemm/fma_tiles.cuh"
#include "kernels/ops/linear/cuda/staging.cuh"

namespace vo {
namespace {

struct Arguments {
    const void *input, *weight;
    void *output;
    int64_t rows, in, out, input_pitch, output_pitch;
    vo_clip input_clip;
    vo_epilogue epilogue;
};

template <typename T>
__device__ void store_plain(const Arguments &a, int64_t row, int64_t column, FmaTiles::Sums sums) {
    const T *bias = static_cast<const T *>(a.epilogue.bias);
#pragma unroll
    for (int i = 0; i < FmaTiles::kRun; i++)
        sums[i] += bias && column + i < a.out ? float(bias[column + i]) : 0;
    with_activation(a.epilogue.act, [&](auto activate) { sums = activate(sums); });
#pragma unroll
    for (int i = 0; i < FmaTiles::kRun; i++)
        if (column + i < a.out)
            static_cast<T *>(a.output)[row * a.output_pitch + column + i] =
                T(clipped<T>(a.epilogue.clip, column + i, sums[i]));
}

// A loop keeps the code short, but registers cannot be indexed.
template <typename T>
__device__ void store_combined(const Arguments &a, int64_t row, int64_t first,
                               FmaTiles::Sums sums) {
    const bool gates = a.epilogue.gates;
    const RowEpilogue<T> epilogue(a.epilogue, row, a.out);
    T *output = static_cast<T *>(a.output) + row * a.output_pitch;
    const int64_t end = vo_min((first + FmaTiles::kRun) >> gates, a.out);
#pragma unroll 1
    for (int64_t column = first >> gates; column < end; column++) {
        output[column] = epilogue(column, sums[0], sums[1]);
        sums = gates ? FmaTiles::Sums{sums[2], sums[3]} : FmaTiles::Sums{sums[1], sums[2], sums[3]};
    }
}

template <typename T>
__global__ void __launch_bounds__(FmaTiles::kThreads) tiled(const __grid_constant__ Arguments a) {
    await_turn();
    const bool gates = a.epilogue.gates;
    const auto row_at = [&](int64_t row) {
        const T *data = static_cast<const T *>(a.input) + row * a.input_pitch;
        return [&a, data](int64_t k) { return clipped<T>(a.input_clip, k, data[k]); };
    };
    const auto column_at = [&](int64_t column) {
        const int64_t row = gates ? column % 2 * a.out + column / 2 : column;
        return Line<T>{static_cast<const T *>(a.weight) + row * a.in, 1};
    };
    const auto store = [&](int64_t row, int64_t column, FmaTiles::Sums sums) {
        if (vo_epilogue_combines(&a.epilogue))
            store_combined<T>(a, row, column, sums);
        else
            store_plain<T>(a, row, column, sums);
    };
    FmaTiles{a.rows, a.out << gates, a.in}.multiply(row_at, column_at, store);
}

struct State {
    Launch<Arguments> launch;
    StagedInput input;
};

visops_status prepare(vo_kernel *kernel) {
    const visops_linear_desc *desc = linear_desc_of(kernel->problem);
    kernel->guarantee.error_bound = vo_linear_error_bound(
        desc, vo_activated_error_bound(desc->dtype, desc->act, double(desc->in + 1) * VO_ROUNDING));
    const auto function =
        with_float_type(desc->dtype, [](auto zero) { return &tiled<decltype(zero)>; });
    State &state = state_of<State>(kernel);
    if (desc->norm)
        VO_TRY(state.input.prepare(kernel));
    return state.launch.load(kernel->device, function, FmaTiles::kThreads, 0);
}

visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const auto *desc = static_cast<const visops_linear_desc *>(call->desc);
    const State &state = state_of<State>(kernel);
    Gemm gemm = gemm_of(call, {});
    if (desc->norm)
        VO_TRY(state.input.mend(call, gemm, false));
    return state.launch(FmaTiles{desc->rows, linear_sums(desc)}.grid(), call->stream,
                        {gemm.a.data, call->data[LINEAR_WEIGHT], call->data[LINEAR_OUTPUT],
                         desc->rows, desc->in, desc->out, gemm.a.pitch,
                         vo_pitch(call, LINEAR_OUTPUT), vo_linear_input_clip(call),
                         vo_linear_epilogue(call)});
}

} // namespace
} // namespace vo

extern "C" const vo_variant vo_linear_tiled_cuda = {
    .name = "tiled",
    .revision = 1,
    .backend = VISOPS_BACKEND_CUDA,
    .takes_pitches = true,
    .prepare = vo::prepare,
    .run = vo::run,
};
