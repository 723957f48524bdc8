#include "kernels/ops/attention/cuda/launcher.cuh"

#include "kernels/ops/attention/cuda/direct.cuh"

#include <algorithm>

namespace vo::attention {
namespace {

static_assert(ATTENTION_MOST_SPLITS == kWarp);
constexpr int kJoinWarps = 4;

__host__ __device__ int64_t rows_of(const attention_shape &s) {
    return s.batch * s.query_columns * s.heads;
}

// A warp takes one head of one query. Each lane weighs a split. Then teams of lanes, each as wide
// as the head, share the splits' sums.
template <typename T>
__global__ void __launch_bounds__(kJoinWarps *kWarp)
    join_splits(const __grid_constant__ Work work) {
    using Four = Pack<float, 4>;
    const attention_shape &s = work.call.shape;
    const int row = blockIdx.x * kJoinWarps + threadIdx.x / kWarp, lane = threadIdx.x % kWarp;
    const int splits = work.tasks.cut().splits, width = int(s.width), token = row / int(s.heads);
    const Query query = {token / int(s.query_columns), 0, token % int(s.query_columns),
                         row % int(s.heads)};
    await_turn();
    if (row >= rows_of(s))
        return;
    const int64_t first = int64_t(row) * splits;
    const int lanes = min(kWarp, 1 << (32 - __clz(width / 4 - 1))), teams = kWarp / lanes;
    const float *sums = work.partials.sums + first * width;
    const auto own =
        lane < splits ? work.partials.statistics[first + lane] : Partials::Statistics{-FLT_MAX, 0};
    const float maximum =
        combine_by_shuffles(own.maximum, [](float a, float b) { return fmaxf(a, b); });
    const float weight = fast_exp2((own.maximum - maximum) * work.factor);
    const float total =
        combine_by_shuffles(own.total * weight, [](float a, float b) { return a + b; });

    bool is_finite = true;
    for (int start = 0; start < width; start += 4 * kWarp) {
        const int column = start + lane % lanes * 4;
        Four mean = {};
#pragma unroll 4
        for (int split = lane / lanes; split - lane / lanes < splits; split += teams) {
            const bool exists = split < splits && column < width;
            accumulate(mean, __shfl_sync(~0U, weight, split),
                       exists ? load(reinterpret_cast<const Four *>(sums + split * width + column))
                              : Four());
        }
        for (int distance = lanes; distance < kWarp; distance *= 2)
            accumulate(mean, 1.0F, shuffle_words(mean, [=](uint32_t word) {
                           return __shfl_xor_sync(~0U, word, distance);
                       }));
        mean = total == 0 ? Four() : scale(1 / total, mean);
        is_finite &= isfinite(mean[0] + mean[1] + mean[2] + mean[3]);
        if (lane < lanes && column < width)
            store(reinterpret_cast<Pack<T, 4> *>(token_of<T>(work.call.output, query, 0, query.x) +
                                                 column),
                  convert<T>(mean));
    }
    // See kSplitScale.
    if constexpr (std::is_same_v<T, float>) {
        if (!__all_sync(~0U, is_finite)) {
            __syncwarp();
            attend_directly<T>(work.call, query);
        }
    }
}

} // namespace

visops_status accept(const vo_problem *problem, int most_width) {
    const attention_shape s = vo_attention_shape(problem);
    if (s.width > most_width)
        return vo_decline("it takes widths up to %d", most_width);
    if (problem->desc.common.align < 16 || s.width * visops_dtype_size(s.dtype) % 16)
        return vo_decline("it needs heads that are aligned to 16 bytes");
    if (!s.batch || !s.heads || !s.rows || !s.query_columns || !s.key_columns)
        return vo_decline("it takes no empty tensor");
    if (std::max({s.query_columns, s.key_columns, s.rows, s.segments, s.heads}) > 1 << 30)
        return vo_decline("it takes up to 2^30 heads, and as many tokens along an axis");
    // As far as a Divisor reaches, with a pitch of up to 64 more and a tile past the end.
    const double pitch = double(s.window_columns + 64);
    if (s.is_windowed && (double(s.window_rows) * pitch + 1024) * pitch > INT32_MAX)
        return vo_decline("its windows are too large for it");
    if (s.scale < 0x1p-24 || s.scale > 0x1p24)
        return vo_decline("it takes a scale from 2^-24 to 2^24");
    return VISOPS_OK;
}

int propose_splits(const attention_shape &s, double tasks, int least_keys,
                   const vo_device *device) {
    const double room = double(vo_attention_most_partials(device)) / double(s.batch) /
                        double(s.query_columns) / double(s.heads);
    const double most = fmin(fmin(double(device->identity.units) / tasks, room),
                             double(vo_min(s.key_columns / least_keys, ATTENTION_MOST_SPLITS)));
    return attention_can_split(&s) && most >= 2 ? 1 << ilogb(most) : 1;
}

visops_status Launcher::prepare(vo_kernel *kernel, const Cut &cut) {
    const attention_shape s = vo_attention_shape(kernel->problem);
    cut_ = cut;
    if (Tasks::count_of(s, cut) > 1 << 30)
        return vo_decline("it takes up to 2^30 tasks");
    kernel->guarantee.error_bound = vo_attention_tensor_core_error_bound(&s);
    if (s.dtype == VISOPS_F32)
        kernel->guarantee.math = VISOPS_MATH_SPLIT;
    if (cut.splits == 1)
        return VISOPS_OK;
    if (!attention_can_split(&s) || (cut.splits - 1) * cut.keys_of_tile >= s.key_columns)
        return vo_decline("it splits the keys of whole sequences only, and in whole tiles");
    if (rows_of(s) * cut.splits > vo_attention_most_partials(kernel->device))
        return vo_decline("so many queries need no split keys");
    kernel->workspace_bytes = rows_of(s) * cut.splits * vo_attention_partial_bytes(&s);
    return join_.load(
        kernel->device,
        with_float_type(s.dtype, [](auto zero) { return &join_splits<decltype(zero)>; }),
        kJoinWarps * kWarp, 0);
}

Work Launcher::work_of(const vo_kernel *kernel, const vo_call *call) const {
    const attention_call own = vo_attention_call(kernel, call);
    const attention_shape &s = own.shape;
    Work work = {
        own, Tasks(s, cut_), {}, float((s.has_bias ? 1 : s.scale) * M_LOG2E), float(1 / s.scale)};
    if (cut_.splits > 1) {
        float *sums = static_cast<float *>(call->workspace);
        work.partials = {sums, reinterpret_cast<Partials::Statistics *>(
                                   sums + rows_of(s) * cut_.splits * s.width)};
    }
    return work;
}

visops_status Launcher::join(const Work &work, void *stream) const {
    if (cut_.splits == 1)
        return VISOPS_OK;
    return join_(dim3(unsigned(vo_ceil_div(rows_of(work.call.shape), kJoinWarps))), stream, work);
}

visops_status run_unsplit(const vo_kernel *kernel, const vo_call *call) {
    const UnsplitState &state = state_of<UnsplitState>(kernel);
    const Work work = state.launcher.work_of(kernel, call);
    return state.launch(work.tasks.count(), call->stream, work);
}

} // namespace vo::attention
