// The host's side of the persistent kernel: its instances, choosing among them, and its tensor
// maps.
#include "kernels/cuda/tensor_map.cuh"
#include "kernels/ops/attention/cuda/launcher.cuh"
#include "kernels/ops/attention/cuda/wgmma/kernel.cuh"

namespace vo::attention {
namespace {

enum { QUERIES, KEYS, SPLITS }; // knobs; the first two are those of a tile

struct Instance {
    int width, most_groups, keys;
    bool is_relative;
    void (*in_f16)(WgmmaArguments), (*in_bf16)(WgmmaArguments);

    int groups_for(int queries) const {
        return queries / kWarpgroupRows * (width > kWidestOfGroup ? 2 : 1);
    }
    Cut cut(int queries, int splits) const {
        return {queries, 1, splits, keys, kGridPitch, kGridPitch};
    }
};

template <typename Shape>
constexpr Instance instance = {Shape::kWidth,
                               Shape::kMostGroups,
                               Shape::kKeys,
                               Shape::kIsRelative,
                               wgmma_attention<__half, Shape>,
                               wgmma_attention<__nv_bfloat16, Shape>};

// By width. Registers limit the keys.
const Instance kInstances[] = {
    instance<Tiling<64, 2, 128>>,
    instance<Tiling<64, 2, 208>>,
    instance<Tiling<64, 3, 128>>,
    instance<Tiling<64, 4, 64>>,
    instance<Tiling<64, 2, kGridKeys, true>>,
    instance<Tiling<80, 2, 128>>,
    instance<Tiling<80, 3, 96>>,
    instance<Tiling<80, 2, kGridKeys, true>>,
    instance<Tiling<96, 2, 128>>,
    instance<Tiling<128, 2, 128>>,
    instance<Tiling<128, 2, 176>>,
    instance<Tiling<160, 2, 96>>,
    instance<Tiling<256, 2, 64>>,
    instance<Tiling<512, 2, 32>>,
};

// Of those with the least width that takes the problem's.
const Instance *instance_for(const attention_shape &s, int queries, int keys) {
    int width = 0;
    for (const Instance &i : kInstances) {
        if (i.is_relative != s.is_relative || i.width < s.width)
            continue;
        width = width ? width : i.width;
        if (i.width == width && i.keys == keys && i.most_groups == max(i.groups_for(queries), 2))
            return &i;
    }
    return nullptr;
}

visops_status accept_for_wgmma(const vo_problem *problem) {
    const attention_shape s = vo_attention_shape(problem);
    if (s.dtype == VISOPS_F32 || s.has_bias)
        return vo_decline("it takes f16 and bf16, without `bias`");
    const bool is_whole_grid = s.window_rows == s.rows && s.window_columns == s.query_columns;
    if (s.is_windowed &&
        !(s.is_relative && is_whole_grid && vo_max(s.rows, s.query_columns) <= kGridPitch))
        return vo_decline("its only window is a whole grid of up to 64x64, with relative=1");
    return accept(problem, s.is_relative ? 80 : 512);
}

// In cycles of a multiprocessor. It only has to rank the tilings.
double estimate_cycles(attention_shape s, const Instance &i, const Cut &cut,
                       const vo_device *device) {
    constexpr double kTaskCycles = 1500, kJoinCycles = 5000;
    if (s.segments) {
        s.batch = s.segments;
        s.query_columns = s.key_columns = s.window_columns = vo_ceil_div(s.key_columns, s.segments);
        s.segments = 0;
    }
    const double waves = ceil(Tasks::count_of(s, cut) / double(device->identity.units));
    const int64_t keys = s.is_relative ? s.rows * kGridPitch : s.key_columns;
    const double tiles = double(vo_ceil_div(vo_ceil_div(keys, cut.splits), i.keys));
    // More warpgroups hide more of each other's latency.
    const double groups = i.groups_for(cut.queries) + 0.8;
    return waves * (tiles * groups * (i.keys + 16) * (i.width + 16) / 20 + kTaskCycles) +
           (cut.splits > 1) * kJoinCycles;
}

visops_status propose(const vo_problem *problem, const vo_device *device, const visops_preference *,
                      vo_proposal *proposal) {
    VO_TRY(accept_for_wgmma(problem));
    const attention_shape s = vo_attention_shape(problem);
    double least = INFINITY;
    for (const Instance &i : kInstances)
        for (int queries = kWarpgroupRows; queries <= 4 * kWarpgroupRows;
             queries += kWarpgroupRows) {
            if (instance_for(s, queries, i.keys) != &i)
                continue;
            const double tasks = Tasks::count_of(s, i.cut(queries, 1));
            for (const int splits : {1, propose_splits(s, tasks, 2 * i.keys, device)}) {
                const double cycles = estimate_cycles(s, i, i.cut(queries, splits), device);
                if (cycles < least) {
                    least = cycles;
                    proposal->config = {{queries, i.keys, splits}};
                }
            }
        }
    return VISOPS_OK;
}

struct State {
    Launch<WgmmaArguments> launch;
    Launcher launcher;
    TensorMapEncoder encode;
    int groups, stages, query_stages;
};

visops_status prepare(vo_kernel *kernel) {
    VO_TRY(accept_for_wgmma(kernel->problem));
    const attention_shape s = vo_attention_shape(kernel->problem);
    const int32_t *knobs = kernel->config.values;
    const Instance *i = instance_for(s, knobs[QUERIES], knobs[KEYS]);
    if (!i)
        return vo_decline("it has no such tile for this width and window");
    State &state = state_of<State>(kernel);
    VO_TRY(state.launcher.prepare(kernel, i->cut(knobs[QUERIES], knobs[SPLITS])));

    constexpr int kBarrierBytes = 1024; // as the stages after them are aligned
    state.groups = i->groups_for(knobs[QUERIES]);
    const int query_bytes = tile_bytes(i->width, knobs[QUERIES]),
              key_bytes = tile_bytes(i->width, i->keys);
    const int bias_bytes = s.is_relative ? 4 * state.groups * kBiasBytes : 0;
    const int room = kernel->device->shared_bytes - kBarrierBytes - bias_bytes;
    state.query_stages = room - 2 * query_bytes >= 4 * key_bytes ? 2 : 1;
    state.stages =
        int(vo_clamp((room - state.query_stages * query_bytes) / key_bytes, 3, kMostStages));
    VO_TRY(state.launch.load(kernel->device, s.dtype == VISOPS_F16 ? i->in_f16 : i->in_bf16,
                             (1 + state.groups) * kWarpgroup,
                             state.query_stages * query_bytes + state.stages * key_bytes +
                                 bias_bytes));
    return state.encode.load();
}

visops_status describe_tensors(WgmmaArguments &a, TensorMapEncoder encode) {
    const attention_call &call = a.work.call;
    const attention_shape &s = call.shape;
    const Cut &cut = a.work.tasks.cut();
    const auto tokens = [&](CUtensorMap &map, const attention_tokens &t, int64_t columns, int box) {
        const int across = s.is_windowed ? kGridPitch : box;
        return encode(map, t.data, 2, s.width,
                      {{columns, 2 * t.x, across},
                       {s.rows, 2 * t.y, box / across},
                       {s.heads, 2 * t.head},
                       {s.batch, 2 * t.batch}});
    };
    const auto table = [&](CUtensorMap &map, const void *data, int64_t window) {
        return encode(map, data, 2, s.width, {{2 * window - 1, 2 * s.width, cut.keys_of_tile}});
    };
    VO_TRY(tokens(a.q, call.q, s.query_columns, cut.queries));
    VO_TRY(tokens(a.k, call.k, s.key_columns, cut.keys_of_tile));
    VO_TRY(tokens(a.v, call.v, s.key_columns, cut.keys_of_tile));
    if (!s.is_relative)
        return s.segments ? tokens(a.v_token, call.v, s.key_columns, 1) : VISOPS_OK;
    VO_TRY(table(a.rel_h, call.rel_h, s.window_rows));
    return table(a.rel_w, call.rel_w, s.window_columns);
}

visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const State &state = state_of<State>(kernel);
    WgmmaArguments a = {.work = state.launcher.work_of(kernel, call),
                        .groups = state.groups,
                        .stages = state.stages,
                        .query_stages = state.query_stages};
    VO_TRY(describe_tensors(a, state.encode));
    const int blocks = min(a.work.tasks.count(), int(kernel->device->identity.units));
    VO_TRY(state.launch(blocks, call->stream, a));
    return state.launcher.join(a.work, call->stream);
}

} // namespace
} // namespace vo::attention

extern "C" const vo_variant vo_attention_wgmma_cuda = {
    .name = "wgmma",
    .revision = 1,
    .backend = VISOPS_BACKEND_CUDA,
    .least_capability = 90,
    .knobs = {{"queries", 4, {64, 128, 192, 256}},
              {"keys", 6, {32, 64, 96, 128, 176, 208}},
              ATTENTION_SPLITS_KNOB},
    .propose = vo::attention::propose,
    .prepare = vo::attention::prepare,
    .run = vo::attention::run,
};
