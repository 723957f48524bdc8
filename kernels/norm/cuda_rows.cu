// Norms of many short, contiguous sets: layer_norm2d's pixels in NHWC, and small planar groups. A
// block loads some rows into shared memory, and a team of its threads normalises each. DRAM limits
// it.
#include "kernels/common/tile.cuh"
#include "kernels/norm/cuda_norm.cuh"

namespace vo {
namespace {

enum { THREADS, PACKS }; // knobs; the most packs for each thread, until a row has the whole block

struct Teams {
    int length; // of a row, in elements
    int lanes, rows;
    int pitch; // of the tile, in packs
};

struct Arguments {
    Norm norm;
    Teams teams;
    WideDivisor groups;
    bool weights_aligned;
};

// A pack of gamma or beta, for rows in which each element is a channel.
template <typename T>
__device__ __forceinline__ Floats<T> load_weights(const Arguments &a, const void *weights,
                                                  int64_t channel, float absent) {
    const T *address = static_cast<const T *>(weights) + channel;
    const Bounds bounds(weights, a.groups.value * a.norm.shape.width * sizeof(T));
    Floats<T> values;
    if (weights)
        return widen<T>(a.weights_aligned ? *reinterpret_cast<const uint4 *>(address)
                                          : Window(address, bounds).bits(bounds));
#pragma unroll
    for (int i = 0; i < kVector<T>; i++)
        values[i] = absent;
    return values;
}

template <typename T, bool kPlanar>
__global__ void __launch_bounds__(256) rows(const Arguments a) {
    constexpr int N = kVector<T>;
    extern __shared__ uint4 shared[];
    const Norm &norm = a.norm;
    const int length = a.teams.length, lanes = a.teams.lanes;
    const int64_t first = int64_t(blockIdx.x) * a.teams.rows;
    const Tile tile = {shared, a.teams.pitch,
                       int(vo_min(a.teams.rows, norm.shape.images * a.groups.value - first)),
                       length * int(sizeof(T))};
    const int row = threadIdx.x >> (__ffs(lanes) - 1), lane = threadIdx.x & (lanes - 1);
    const int packs = row < tile.rows ? packs_for(tile.row_bytes) : 0;
    const int64_t first_channel = divide(first + row, a.groups).remainder * norm.shape.width;
    const uint4 *held = tile.row<uint4>(row);
    T *output = norm.output_at<T>(first * length);

    await_turn();
    load_tile(tile, norm.input_at<T>(first * length), length, norm.input);
    Moments moments = {};
    for (int pack = lane; pack < packs; pack += lanes) {
        if ((pack + 1) * N <= length)
            add_values(moments, widen<T>(held[pack]));
        else
            add_values(moments, widen<T>(held[pack]), length - pack * N);
    }
    const Statistics statistics = norm.statistics(reduce_in_block(moments, lanes));

    const bool stores_directly = tile.is_aligned_at(output, tile.row_bytes);
    uint4 *results =
        stores_directly ? reinterpret_cast<uint4 *>(output + row * length) : tile.row<uint4>(row);
    for (int pack = lane; pack < packs; pack += lanes) {
        Floats<T> values = widen<T>(held[pack]);
        if constexpr (kPlanar) {
            const unsigned pixels = unsigned(norm.shape.pixels), within = pack * N / pixels;
            values = norm.normalise_planar<T>(values, statistics, first_channel + within,
                                              norm.affine<T>(first_channel + within),
                                              (within + 1) * pixels - pack * N);
        } else {
            const Floats<T> gamma = load_weights<T>(a, norm.gamma, first_channel + pack * N, 1);
            const Floats<T> beta = load_weights<T>(a, norm.beta, first_channel + pack * N, 0);
#pragma unroll
            for (int i = 0; i < N; i++)
                values[i] = normalise(values[i], statistics, {gamma[i], beta[i]});
        }
        results[pack] = narrow<T>(activate(norm.shape.act, values));
    }
    if (!stores_directly)
        store_tile(tile, output, length);
}

struct State {
    Launch<Arguments> launch;
    Teams teams;
};

int64_t row_bytes(const vo_problem *problem, const norm_shape &shape) {
    return shape.width * shape.pixels * element_bytes(problem);
}

visops_status propose(const vo_problem *problem, const vo_device *, const visops_preference *,
                      vo_proposal *proposal) {
    const int64_t bytes = row_bytes(problem, vo_norm_shape(problem, nullptr));
    *proposal = {{{bytes > 8 * VO_KIB ? 256 : 128, 4}}, bytes <= 32 * VO_KIB ? 1.0 : 5.0};
    return VISOPS_OK;
}

visops_status prepare(vo_kernel *kernel) {
    constexpr int kBankPacks = 8;
    const norm_shape shape = vo_norm_shape(kernel->problem, nullptr);
    VO_TRY(vo_norm_accept(&shape, NORM_ROWS));
    const int64_t bytes = row_bytes(kernel->problem, shape);
    if (bytes > kernel->device->shared_bytes)
        return vo_decline("a set must fit in shared memory");
    const int threads = kernel->config.values[THREADS], packs = packs_for(bytes);
    const int lanes =
        int(vo_min(vo_power_of_two(vo_ceil_div(packs, kernel->config.values[PACKS])), threads));
    const int share = int(vo_ceil_div(packs, lanes));
    State &state = state_of<State>(kernel);
    // An odd share keeps small teams off each other's banks.
    state.teams = {int(shape.width * shape.pixels), lanes, threads / lanes,
                   lanes < kBankPacks ? lanes * (share | 1) : packs};
    VO_TRY(accept_blocks(vo_ceil_div(shape.images * shape.groups, state.teams.rows)));
    kernel->guarantee.error_bound = vo_norm_error_bound(kernel->problem, share + kMergeSteps);
    const auto function = with_float_type(kernel->problem->desc.common.dtype, [&](auto zero) {
        return shape.pixels == 1 ? rows<decltype(zero), false> : rows<decltype(zero), true>;
    });
    return state.launch.load(kernel->device, function, threads,
                             state.teams.rows * state.teams.pitch * kPackBytes);
}

visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const State &state = state_of<State>(kernel);
    const Norm norm(kernel, call);
    const bool weights_aligned =
        (phase_of(norm.gamma) | phase_of(norm.beta) | row_bytes(kernel->problem, norm.shape)) %
            kPackBytes ==
        0;
    return state.launch(vo_ceil_div(norm.shape.images * norm.shape.groups, state.teams.rows),
                        call->stream,
                        {norm, state.teams, WideDivisor(norm.shape.groups), weights_aligned});
}

} // namespace
} // namespace vo

extern "C" const vo_variant vo_norm_rows_cuda = {
    .name = "rows",
    .revision = 1,
    .backend = VISOPS_BACKEND_CUDA,
    .knobs = {{"threads", 3, {64, 128, 256}}, {"packs", 3, {2, 4, 8}}},
    .propose = vo::propose,
    .prepare = vo::prepare,
    .run = vo::run,
};
