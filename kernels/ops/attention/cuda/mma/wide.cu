// Heads that are too wide for one warp, on mma.sync. Four warps share 16 queries: each holds a
// quarter of their columns, and they add up their parts of the scores through shared memory. With
// so few queries in a block, L2 limits it.
#include "kernels/ops/attention/cuda/copier.cuh"
#include "kernels/ops/attention/cuda/launcher.cuh"
#include "kernels/ops/attention/cuda/mma/warp.cuh"

namespace vo::attention {
namespace {

constexpr int kSlices = 4, kWarps = 2 * kSlices, kKeys = 16;
constexpr int kQueries = kWarps / kSlices * kWarpRows, kStageRows = 2 * kKeys;
static_assert(kQueries <= kStageRows);

// For a whole block, between two of its barriers. The warps of a team get the same bits.
__device__ __forceinline__ void add_slices(Accumulator<kKeys> &scores) {
    __shared__ float parts[kWarps][kKeys / 2][kWarp];
    const int warp = threadIdx.x / kWarp, lane = threadIdx.x % kWarp;
#pragma unroll
    for (int i = 0; i < kKeys / 2; i++)
        parts[warp][i][lane] = scores.values[i];
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kKeys / 2; i++)
        scores.values[i] = reduce_pairwise<kSlices>(
            [&](int slice) { return parts[(warp & -kSlices) + slice][i][lane]; },
            [](float a, float b) { return a + b; });
}

template <typename Math, int kWidth>
__global__ void __launch_bounds__(kWarps *kWarp) wide(const __grid_constant__ Work work) {
    using T = Element<Math>;
    extern __shared__ uint4 stage_memory[];
    await_turn();
    const Task task = work.tasks.at(work.call, blockIdx.x);
    if (task.is_empty())
        return;
    const int warp = threadIdx.x / kWarp, row = warp / kSlices * kWarpRows,
              column = warp % kSlices * kWidth / kSlices;
    const Copier<T, kWidth> copier(work.call, task, 1, threadIdx.x, kWarps * kWarp);
    const auto stage = [](int number) {
        return Rows{shared_address(stage_memory), Rows::pitch_for(kWidth * sizeof(T))}.from(
            number % 2 * kStageRows);
    };
    const auto fetch = [&](int tile) {
        if (tile * kKeys < task.end_key)
            copier.fetch_keys(stage(tile), stage(tile).from(kKeys), tile * kKeys, kKeys);
        cp_async_commit_group();
    };
    const auto await_tile = [] {
        cp_async_wait_group<0>();
        __syncthreads();
    };
    copier.fetch_queries(stage(1), task.first_query, kQueries);
    fetch(0);
    await_tile();
    WarpAttention<Math, kWidth / kSlices> attention(stage(1).from(row, column / kVector<T>));
#pragma unroll 1
    for (int tile = 0; tile * kKeys < task.end_key; tile++) {
        await_tile();
        fetch(tile + 1);
        const Rows keys = stage(tile).from(0, column / kVector<T>);
        Accumulator<kKeys> scores = {};
        attention.score(scores, keys);
        add_slices(scores);
        mask_from(scores, task.end_key - tile * kKeys);
        attention.average(scores, work.factor, keys.from(kKeys));
    }
    if (attention.may_have_overflowed())
        attend_without_parts<T>(work.call, task, row, 0, column, kWidth / kSlices);
    else
        store_results(work.call, task, row, 0, column, attention.softmax, attention.sums);
}

visops_status prepare(vo_kernel *kernel) {
    VO_TRY(accept(kernel->problem, 512));
    const attention_shape s = vo_attention_shape(kernel->problem);
    if (s.width <= 128 || s.has_bias || s.is_relative)
        return vo_decline("it takes widths above 128, without a bias");
    const int width = s.width <= 256 ? 256 : 512;
    const auto function_in = [=](auto math) {
        return width == 256 ? wide<decltype(math), 256> : wide<decltype(math), 512>;
    };
    UnsplitState &state = state_of<UnsplitState>(kernel);
    VO_TRY(state.launcher.prepare(kernel, {kQueries, 1, 1, kKeys}));
    VO_TRY(state.launch.load(kernel->device, with_full_math(s.dtype, function_in), kWarps * kWarp,
                             2 * kStageRows *
                                 Rows::pitch_for(width * int(visops_dtype_size(s.dtype)))));
    return state.launch.accept_code_from(80);
}

} // namespace
} // namespace vo::attention

extern "C" const vo_variant vo_attention_wide_cuda = {
    .name = "wide",
    .revision = 1,
    .backend = VISOPS_BACKEND_CUDA,
    .least_capability = 80,
    .prepare = vo::attention::prepare,
    .run = vo::attention::run_unsplit,
};
