// Attention on mma.sync, from sm_80 on, with every option and in f32 too. A block takes one task,
// and each warp 16 queries of one head. So short windows waste little, and a few queries can share
// a block with other heads. The queries, the tables of a relative bias and then the keys pass
// through one ring of stages, by cp.async. The tensor cores and ldmatrix limit it about equally.
#include "kernels/cuda/kept.cuh"
#include "kernels/ops/attention/cuda/copier.cuh"
#include "kernels/ops/attention/cuda/launcher.cuh"
#include "kernels/ops/attention/cuda/mma/warp.cuh"
#include "kernels/ops/attention/cuda/relative.cuh"

namespace vo::attention {
namespace {

enum { WARPS, HEADS, STAGES, SPLITS }; // knobs; the first two are the most of a block

constexpr int kMostWarps = 8, kMostWidth = 128, kLineBytes = 128;
constexpr int kTailKeys = 16;   // at a time, after the last whole tile, and with a bias
constexpr int kRelativeRun = 8; // keys that lie in one row of their window, by its pitch

constexpr __host__ __device__ int keys_of_tile(size_t element_bytes) {
    return 128 / int(element_bytes);
}

struct Layout {
    int stages, stage_bytes, pitch;
    int table_tiles;
    int across_offset, bias_bytes; // in each warp's relative bias
    bool streams;                  // its keys, as in Reuse
};

struct Arguments {
    Work work;
    Layout layout;
};

template <typename Math, int kWidth, bool kIsRelative>
class Warp {
  public:
    using T = Element<Math>;
    static constexpr int kKeys = keys_of_tile(sizeof(T));

    __device__ Warp(const Arguments &a, const Task &task, int row, int head, Rows queries,
                    uint32_t bias)
        : work_(a.work), task_(task), row_(row), head_(head), attention_(queries), down_(bias),
          across_(bias + a.layout.across_offset) {
        if (kIsRelative)
            across_.mask(task.keys.columns, task.keys.pitch.value);
    }

    __device__ __forceinline__ void take_tables(Rows tile, int first) {
        const attention_shape &s = work_.call.shape;
        const int query = task_.first_query + row_ + Accumulator<8>::row_of(0);
        const Point upper = task_.queries.at(query), lower = task_.queries.at(query + 8);
        const auto take = [&](AxisBias bias, Rows rows, int window, int above, int below,
                              int keys) {
#pragma unroll 1
            for (int row = 0; row < min(kKeys, 2 * window - 1 - first); row += 32) {
                Accumulator<32> products = {};
                attention_.score(products, rows.from(row));
                bias.file(products, first + row, {above + window - 1, below + window - 1}, keys,
                          work_.bias_gain);
            }
        };
        take(down_, tile, int(s.window_rows), upper.y, lower.y, task_.keys.rows);
        take(across_, tile.from(kKeys), int(s.window_columns), upper.x, lower.x,
             task_.keys.columns);
    }

    __device__ __forceinline__ void take_keys(Rows tile, int first) {
        if (first + kKeys <= task_.end_key && !has_bias())
            return attend<kKeys>(tile, first);
#pragma unroll 1
        for (int key = first; key < min(first + kKeys, task_.end_key); key += kTailKeys)
            attend<kTailKeys>(tile.from(key - first), key);
    }

    __device__ __forceinline__ void finish() {
        static_assert(kWidth <= kDirectColumns);
        // With split keys, the join sees to overflows.
        if (attention_.may_have_overflowed() && !work_.partials.sums)
            return attend_without_parts<T>(work_.call, task_, row_, head_);
        store_sums(work_, task_, row_, head_, 0, attention_.softmax, attention_.sums);
    }

  private:
    __device__ bool has_bias() const {
        return !kIsRelative && work_.call.shape.has_bias;
    }

    template <int kCount>
    __device__ __forceinline__ void attend(Rows keys, int first) {
        Accumulator<kCount> scores = {};
        if constexpr (kIsRelative)
            start_from_relative_bias(scores, first);
        attention_.score(scores, keys);
        if constexpr (kCount == kTailKeys) {
            if (has_bias())
                add_bias(scores, first);
            mask_from(scores, task_.end_key - first);
        }
        attention_.average(scores, work_.factor, keys.from(kKeys));
    }

    template <int kCount>
    __device__ __forceinline__ void start_from_relative_bias(Accumulator<kCount> &scores,
                                                             int first) const {
#pragma unroll
        for (int slot = 0; slot < scores.kSlots; slot++) {
            const auto [y, x] = task_.keys.at(first + slot / 2 * kRelativeRun);
            const RowPair down = down_.at(y), across = across_.at(x + scores.column_of(slot % 2));
#pragma unroll
            for (int half = 0; half < 2; half++)
                scores.at(half, slot) = down[half] + across[half];
        }
    }

    __device__ __forceinline__ void add_bias(Accumulator<kTailKeys> &scores, int first) const {
        const attention_tokens &bias = work_.call.bias;
        const float scale = float(work_.call.shape.scale);
#pragma unroll
        for (int half = 0; half < 2; half++) {
            const int query =
                min(task_.first_query + row_ + scores.row_of(half), task_.queries.columns - 1);
            const T *row = task_.head_in<T>(bias, head_) + (task_.queries.left + query) * bias.x +
                           task_.keys.left + first;
#pragma unroll
            for (int slot = 0; slot < scores.kSlots; slot++) {
                const int key = scores.column_of(slot);
                if (first + key < task_.end_key)
                    scores.at(half, slot) = fmaf(scores.at(half, slot), scale, float(row[key]));
            }
        }
    }

    const Work &work_;
    const Task &task_;
    int row_, head_;
    WarpAttention<Math, kWidth> attention_;
    AxisBias down_, across_;
};

template <typename Math, int kWidth, bool kIsRelative>
__global__ void __launch_bounds__(kMostWarps *kWarp, kWidth * sizeof(Element<Math>) <= 160 ? 2 : 1)
    mma(const __grid_constant__ Arguments a) {
    using Own = Warp<Math, kWidth, kIsRelative>;
    constexpr bool kMayStream = !kIsRelative && kWidth * sizeof(typename Own::T) <= kLineBytes;
    extern __shared__ uint4 stage_memory[];
    const Cut &cut = a.work.tasks.cut();
    const Layout &layout = a.layout;
    await_turn();
    const Task task = a.work.tasks.at(a.work.call, blockIdx.x);
    if (task.is_empty())
        return;

    const int tables = kIsRelative ? layout.table_tiles : 0;
    const int tiles = tables + (task.end_key - task.first_key + Own::kKeys - 1) / Own::kKeys;
    const auto first_key_of = [&](int tile) {
        return task.first_key + (tile - tables) * Own::kKeys;
    };
    const Copier<typename Own::T, kWidth> copier(a.work.call, task, cut.heads, threadIdx.x,
                                                 blockDim.x);
    const auto rows_in = [&](uint32_t stage, int head = 0) {
        return Rows{stage, layout.pitch}.from(0, head * copier.kPacks);
    };
    const auto fetch = [&](int tile, uint32_t stage) {
        const Rows upper = rows_in(stage), lower = upper.from(Own::kKeys);
        const int first = first_key_of(tile);
        const int count = min(Own::kKeys, (task.end_key - first + kTailKeys - 1) & -kTailKeys);
        if (kIsRelative && tile < tables)
            copier.fetch_tables(upper, lower, tile * Own::kKeys, Own::kKeys);
        else if (kMayStream && layout.streams && tile < tiles)
            copier.template fetch_keys<Reuse::kStreamed>(upper, lower, first, count);
        else if (tile < tiles)
            copier.fetch_keys(upper, lower, first, count);
        cp_async_commit_group();
    };
    const auto await_tile = [&] {
        if (layout.stages == 2)
            cp_async_wait_group<0>();
        else if (layout.stages == 3)
            cp_async_wait_group<1>();
        else
            cp_async_wait_group<2>();
        __syncthreads();
    };
    const uint32_t ring = shared_address(stage_memory),
                   end = ring + layout.stages * layout.stage_bytes;
    // The queries take the first stage, and the first tile's commit group.
    copier.fetch_queries(rows_in(ring), task.first_query, cut.queries);
#pragma unroll 1
    for (int stage = 1; stage < layout.stages; stage++)
        fetch(stage - 1, ring + stage * layout.stage_bytes);
    await_tile();

    const int warp = kept(threadIdx.x / kWarp), head = warp % cut.heads;
    const int row = warp / cut.heads * kWarpRows;
    const bool is_busy =
        task.first_query + row < task.queries.count() && task.head + head < a.work.call.shape.heads;
    Own own(a, task, row, head, rows_in(ring, head).from(row), end + warp * layout.bias_bytes);
    uint32_t stage = ring;
#pragma unroll 1
    for (int tile = 0; tile < tiles; tile++) {
        await_tile();
        fetch(tile - 1 + layout.stages, stage); // which all warps have now left
        stage = stage + layout.stage_bytes == end ? ring : stage + layout.stage_bytes;
        if (is_busy && kIsRelative && tile < tables)
            own.take_tables(rows_in(stage, head), tile * Own::kKeys);
        else if (is_busy)
            own.take_keys(rows_in(stage, head), first_key_of(tile));
    }
    if (is_busy)
        own.finish();
}

struct Instance {
    void (*function)(Arguments);
    int width;
};

// The narrowest that takes the width.
template <typename Math, bool kIsRelative, int kWidth, int... kWider>
Instance instance_among(int64_t width) {
    if constexpr (sizeof...(kWider) > 0) {
        if (width > kWidth)
            return instance_among<Math, kIsRelative, kWider...>(width);
    }
    return {mma<Math, kWidth, kIsRelative>, kWidth};
}

Instance instance_for(const attention_shape &s) {
    return with_full_math(s.dtype, [&](auto math) {
        using Math = decltype(math);
        return s.is_relative ? instance_among<Math, true, 64, 80, kMostWidth>(s.width)
                             : instance_among<Math, false, 16, 32, 64, 80, 96, kMostWidth>(s.width);
    });
}

// A window's tasks are of about one height.
Cut cut_of(const attention_shape &s, const vo_config &config) {
    const int heads = config.values[HEADS];
    const int64_t slices = vo_ceil_div(attention_most_queries(&s), kWarpRows);
    const int64_t warps =
        vo_ceil_div(slices, vo_ceil_div(slices, max(config.values[WARPS] / heads, 1)));
    return {int(warps) * kWarpRows,
            heads,
            config.values[SPLITS],
            keys_of_tile(visops_dtype_size(s.dtype)),
            1,
            s.is_relative ? kRelativeRun : 1};
}

int warps_of(const Cut &cut) {
    return cut.queries / kWarpRows * cut.heads;
}

Layout layout_of(const attention_shape &s, const Cut &cut, int stages) {
    const int pitch =
        Rows::pitch_for(cut.heads * instance_for(s).width * int(visops_dtype_size(s.dtype)));
    Layout layout = {stages, max(cut.queries, 2 * cut.keys_of_tile) * pitch, pitch};
    layout.streams = attention_can_split(&s) && s.query_columns <= cut.queries &&
                     s.key_columns >= 8 * cut.splits * cut.keys_of_tile;
    if (s.is_relative) {
        layout.table_tiles =
            int(vo_ceil_div(2 * vo_max(s.window_rows, s.window_columns) - 1, cut.keys_of_tile));
        // The tail may look one row past the window.
        layout.across_offset = int(s.window_rows + 1) * AxisBias::kBytesOfKey;
        layout.bias_bytes =
            layout.across_offset +
            int(vo_round_up(s.window_columns, kRelativeRun)) * AxisBias::kBytesOfKey;
    }
    return layout;
}

int64_t shared_bytes_of(const Layout &layout, const Cut &cut) {
    return layout.stages * layout.stage_bytes + int64_t(warps_of(cut)) * layout.bias_bytes;
}

struct State {
    Launch<Arguments> launch;
    Launcher launcher;
    Layout layout;
};

visops_status propose(const vo_problem *problem, const vo_device *device, const visops_preference *,
                      vo_proposal *proposal) {
    VO_TRY(accept(problem, kMostWidth));
    const attention_shape s = vo_attention_shape(problem);
    const int64_t units = device->identity.units,
                  bytes = instance_for(s).width * visops_dtype_size(s.dtype);
    const int64_t queries = attention_most_queries(&s) / vo_max(s.segments, 1);
    vo_config &config = proposal->config = {{kMostWarps, 1, 2, 1}};
    int32_t *knobs = config.values;
    // Few queries of narrow heads leave room for more heads, which make whole cache lines.
    while (queries * knobs[HEADS] < 4 * kWarpRows && knobs[HEADS] < vo_min(4, s.heads) &&
           bytes * knobs[HEADS] < kLineBytes)
        knobs[HEADS] *= 2;
    const auto tasks = [&] { return Tasks::count_of(s, cut_of(s, config)); };
    const auto fits = [&] {
        const Cut cut = cut_of(s, config);
        return shared_bytes_of(layout_of(s, cut, knobs[STAGES]), cut) <= device->shared_bytes;
    };
    if (queries <= 4 * kWarpRows || tasks() < double(units))
        knobs[WARPS] = 4;
    while (knobs[WARPS] > 2 && !fits())
        knobs[WARPS] /= 2;
    knobs[SPLITS] = propose_splits(s, tasks(), 128, device);
    // A lone block that streams must keep a multiprocessor's share of DRAM busy.
    knobs[STAGES] = layout_of(s, cut_of(s, config), 2).streams && tasks() <= double(units) ? 4 : 3;
    while (knobs[STAGES] > 2 && (attention_most_keys(&s) / vo_max(s.segments, 1) <= 64 || !fits()))
        knobs[STAGES]--;
    return VISOPS_OK;
}

visops_status prepare(vo_kernel *kernel) {
    VO_TRY(accept(kernel->problem, kMostWidth));
    const attention_shape s = vo_attention_shape(kernel->problem);
    const int32_t *knobs = kernel->config.values;
    if (knobs[HEADS] >= 2 * s.heads)
        return vo_decline("the problem has too few heads for its blocks");
    const Cut cut = cut_of(s, kernel->config);
    State &state = state_of<State>(kernel);
    VO_TRY(state.launcher.prepare(kernel, cut));
    state.layout = layout_of(s, cut, knobs[STAGES]);
    VO_TRY(state.launch.load(kernel->device, instance_for(s).function, warps_of(cut) * kWarp,
                             shared_bytes_of(state.layout, cut)));
    return state.launch.accept_code_from(80);
}

visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const State &state = state_of<State>(kernel);
    const Work work = state.launcher.work_of(kernel, call);
    VO_TRY(state.launch(work.tasks.count(), call->stream, {work, state.layout}));
    return state.launcher.join(work, call->stream);
}

} // namespace
} // namespace vo::attention

extern "C" const vo_variant vo_attention_mma_cuda = {
    .name = "mma",
    .revision = 1,
    .backend = VISOPS_BACKEND_CUDA,
    .least_capability = 80,
    .knobs = {{"warps", 3, {2, 4, 8}},
              {"heads", 3, {1, 2, 4}},
              {"stages", 3, {2, 3, 4}},
              ATTENTION_SPLITS_KNOB},
    .propose = vo::attention::propose,
    .prepare = vo::attention::prepare,
    .run = vo::attention::run,
};
