// Many queries on a few keys, in 16 bits. A block loads all keys and some rows of several heads,
// its warps replace each query by its result, and it stores the rows as whole cache lines. DRAM
// limits it.
#include "kernels/ops/attention/cuda/copier.cuh"
#include "kernels/ops/attention/cuda/launcher.cuh"
#include "kernels/ops/attention/cuda/mma/warp.cuh"

namespace vo::attention {
namespace {

enum { QUERIES }; // the knob

constexpr int kWarps = 8, kStepKeys = 16, kMostKeys = 128, kMostWidth = 64;
constexpr int kMostRowBytes = 256;

__host__ __device__ int rows_of_keys(const attention_shape &s) {
    return int(vo_round_up(s.key_columns, kStepKeys));
}

template <typename T, int kWidth>
__device__ __forceinline__ void attend_in_place(Rows queries, Rows keys, Rows values, int count,
                                                float factor) {
    WarpAttention<T, kWidth> attention(queries);
    int first = 0;
    do {
        Accumulator<kStepKeys> scores = {};
        attention.score(scores, keys.from(first));
        mask_from(scores, count - first);
        attention.average(scores, factor, values.from(first));
    } while ((first += kStepKeys) < count);
    attention.softmax.normalise(attention.sums);
    const auto results = as_operand<T, kWidth / 16>(attention.sums);
#pragma unroll
    for (int step = 0; step < kWidth / 16; step++)
        stmatrix(queries.down_first() + step * kStepBytes, results.steps[step]);
}

template <typename T, int kWidth>
__global__ void __launch_bounds__(kWarps *kWarp) stream(const __grid_constant__ Work work) {
    extern __shared__ uint4 memory[];
    const Cut &cut = work.tasks.cut();
    const Task task = work.tasks.outside_segments(work.call.shape, blockIdx.x);
    const Copier<T, kWidth> copier(work.call, task, cut.heads, threadIdx.x, kWarps * kWarp);
    const Rows tile = {shared_address(memory), Rows::pitch_for(2 * cut.heads * kWidth)};
    const int key_rows = rows_of_keys(work.call.shape);
    await_turn();
    copier.fetch_queries(tile, task.first_query, cut.queries);
    copier.fetch_keys(tile.from(cut.queries), tile.from(cut.queries + key_rows), 0, key_rows);
    cp_async_commit_group();
    cp_async_wait_group<0>();
    __syncthreads();

    const int warp = threadIdx.x / kWarp,
              count = min(cut.queries, task.queries.columns - task.first_query);
    const Rows queries = tile.from(0, warp % cut.heads * copier.kPacks),
               keys = queries.from(cut.queries);
#pragma unroll 1
    for (int row = warp / cut.heads * kWarpRows; row < count;
         row += kWarps / cut.heads * kWarpRows) {
        if (task.end_key <= kStepKeys) // the compiler then drops the running maximum
            attend_in_place<T, kWidth>(queries.from(row), keys, keys.from(key_rows),
                                       min(task.end_key, kStepKeys), work.factor);
        else
            attend_in_place<T, kWidth>(queries.from(row), keys, keys.from(key_rows), task.end_key,
                                       work.factor);
    }
    __syncthreads();
    copier.for_queries(work.call.output, tile, task.first_query, count,
                       [](uint32_t from, T *to, bool exists) {
                           if (exists)
                               __stwb(reinterpret_cast<uint4 *>(to), *in_shared<const uint4>(from));
                       });
}

visops_status accept_few_keys(const vo_problem *problem) {
    const attention_shape s = vo_attention_shape(problem);
    if (s.dtype == VISOPS_F32 || s.is_windowed || s.segments || s.has_bias)
        return vo_decline("it takes whole sequences in f16 and bf16, without a bias");
    if (s.key_columns > kMostKeys)
        return vo_decline("it takes up to %d keys", kMostKeys);
    return accept(problem, kMostWidth);
}

int padded_width(const attention_shape &s) {
    return int(vo_power_of_two(vo_max(s.width, 16)));
}

Cut cut_of(const attention_shape &s, int queries) {
    const int64_t fitting = kMostRowBytes / 2 / padded_width(s);
    return {queries, int(vo_min(fitting, vo_power_of_two(s.heads))), 1, kStepKeys};
}

int shared_bytes_of(const attention_shape &s, const Cut &cut) {
    return (cut.queries + 2 * rows_of_keys(s)) * Rows::pitch_for(2 * cut.heads * padded_width(s));
}

visops_status propose(const vo_problem *problem, const vo_device *device, const visops_preference *,
                      vo_proposal *proposal) {
    VO_TRY(accept_few_keys(problem));
    const attention_shape s = vo_attention_shape(problem);
    int queries = 128;
    while (queries > 32 && (Tasks::count_of(s, cut_of(s, queries)) < 4.0 * device->identity.units ||
                            shared_bytes_of(s, cut_of(s, queries)) > device->shared_bytes))
        queries /= 2;
    proposal->config = {{queries}};
    return VISOPS_OK;
}

visops_status prepare(vo_kernel *kernel) {
    VO_TRY(accept_few_keys(kernel->problem));
    const attention_shape s = vo_attention_shape(kernel->problem);
    const Cut cut = cut_of(s, kernel->config.values[QUERIES]);
    const int width = padded_width(s);
    const auto function_in = [&](auto zero) {
        using T = decltype(zero);
        return width == 16 ? stream<T, 16> : width == 32 ? stream<T, 32> : stream<T, kMostWidth>;
    };
    UnsplitState &state = state_of<UnsplitState>(kernel);
    VO_TRY(state.launcher.prepare(kernel, cut));
    VO_TRY(state.launch.load(kernel->device,
                             s.dtype == VISOPS_F16 ? function_in(__half())
                                                   : function_in(__nv_bfloat16()),
                             kWarps * kWarp, shared_bytes_of(s, cut)));
    return state.launch.accept_code_from(80);
}

} // namespace
} // namespace vo::attention

extern "C" const vo_variant vo_attention_stream_cuda = {
    .name = "stream",
    .revision = 1,
    .backend = VISOPS_BACKEND_CUDA,
    .least_capability = 80,
    .knobs = {{"queries", 3, {32, 64, 128}}},
    .propose = vo::attention::propose,
    .prepare = vo::attention::prepare,
    .run = vo::attention::run_unsplit,
};
