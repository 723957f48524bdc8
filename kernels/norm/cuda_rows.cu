// Norms of many short, contiguous sets: layer_norm2d's pixels in NHWC, and small planar groups. A
// block loads some rows into shared memory as one stretch, and a team of its threads normalises
// each. DRAM limits it, and instructions where rows are no whole packs.
#include "kernels/common/tile.cuh"
#include "kernels/norm/cuda_norm.cuh"

namespace vo {
namespace {

enum { THREADS, PACKS }; // knobs; the most packs for each thread, until a row has the whole block

struct Rows {
    int length; // in elements
    int count;  // in a block
};

struct Arguments {
    Norm norm;
    Rows rows;
    WideDivisor groups, pixels;
};

template <bool kAligned, typename T>
__device__ __forceinline__ Floats<T> read_shared(const T *address) {
    const int phase = kAligned ? 0 : phase_of(address);
    const uint4 *packs =
        reinterpret_cast<const uint4 *>(reinterpret_cast<const char *>(address) - phase);
    return widen<T>(kAligned ? packs[0] : realign(packs[0], packs[1], phase));
}

// A pack of gamma or beta, for rows in which each element is a channel.
template <bool kAligned, typename T>
__device__ __forceinline__ Floats<T> read_weights(const Arguments &a, const void *weights,
                                                  int64_t channel, float absent) {
    const T *address = static_cast<const T *>(weights) + channel;
    const Bounds bounds(weights, a.groups.value * a.norm.shape.width * sizeof(T));
    Floats<T> filler;
#pragma unroll
    for (int i = 0; i < kVector<T>; i++)
        filler[i] = absent;
    if (kAligned ||
        (!phase_of(address) && reinterpret_cast<const char *>(address + kVector<T>) <= bounds.end))
        return widen<T>(weights ? *reinterpret_cast<const uint4 *>(address) : narrow<T>(filler));
    return weights ? widen<T>(Window(address, bounds).bits(bounds)) : filler;
}

// kAligned: the tensors, the weights and the rows are whole packs.
template <typename T, bool kPlanar, bool kAligned>
__global__ void __launch_bounds__(256) rows(const Arguments a) {
    constexpr int N = kVector<T>;
    extern __shared__ uint4 shared[];
    const Norm &norm = a.norm;
    const int64_t first = int64_t(blockIdx.x) * a.rows.count;
    const int length = a.rows.length,
              count = int(vo_min(a.rows.count, norm.shape.images * a.groups.value - first));
    const Tile<T> from(shared, norm.input_at<T>(first * length), count * length);
    const Tile<T> to(shared + (kAligned ? 0 : row_room(count * length * sizeof(T))),
                     norm.output_at<T>(first * length), count * length);
    const Teams teams(a.rows.count, 1);
    const int end = teams.own < count ? length : 0;
    const int64_t first_channel =
        a.groups.value > 1 ? divide(first + teams.own, a.groups).remainder * norm.shape.width : 0;
    const T *input = from.row(0) + teams.own * length;
    T *output = to.row(0) + teams.own * length;

    await_turn();
    norm.prefetch_weights<T>(first_channel);
    from.load(norm.input);
    Moments moments = {};
    int at = teams.lane * N;
    for (; at + N <= end; at += teams.lanes * N)
        add_values(moments, read_shared<kAligned>(input + at));
    if (!kAligned && at < end)
        add_values(moments, read_shared<kAligned>(input + at), end - at);
    const Statistics statistics = norm.statistics(reduce_in_block(moments, teams.lanes));

    for (at = teams.lane * N; at < end; at += teams.lanes * N) {
        Floats<T> values = read_shared<kAligned>(input + at);
        if constexpr (kPlanar) {
            const auto [channel, pixel] = divide(at, a.pixels);
            values = norm.normalise_planar<T>(values, statistics, first_channel + channel,
                                              norm.affine<T>(first_channel + channel),
                                              a.pixels.value - pixel);
        } else {
            const Floats<T> gamma = read_weights<kAligned, T>(a, norm.gamma, first_channel + at, 1);
            const Floats<T> beta = read_weights<kAligned, T>(a, norm.beta, first_channel + at, 0);
#pragma unroll
            for (int i = 0; i < N; i++)
                values[i] = normalise(values[i], statistics, {gamma[i], beta[i]});
        }
        const uint4 bits = narrow<T>(activate(norm.shape.act, values));
        if (kAligned)
            *reinterpret_cast<uint4 *>(output + at) = bits;
        else
            store_part(output + at, bits, 0, end - at);
    }
    to.store();
}

struct State {
    Launch<Arguments> launch;
    Rows rows;
};

int64_t row_bytes(const vo_problem *problem, const norm_shape &shape) {
    return shape.width * shape.pixels * element_bytes(problem);
}

visops_status propose(const vo_problem *problem, const vo_device *, const visops_preference *,
                      vo_proposal *proposal) {
    const int64_t bytes = row_bytes(problem, vo_norm_shape(problem, nullptr));
    *proposal = {{{bytes > 16 * VO_KIB ? 256 : 128, 8}}, bytes <= 64 * VO_KIB ? 1.0 : 5.0};
    return VISOPS_OK;
}

visops_status prepare(vo_kernel *kernel) {
    const norm_shape shape = vo_norm_shape(kernel->problem, nullptr);
    VO_TRY(vo_norm_accept(&shape, NORM_ROWS));
    const int64_t bytes = row_bytes(kernel->problem, shape);
    if (bytes > kernel->device->shared_bytes)
        return vo_decline("a set must fit in shared memory");
    const int threads = kernel->config.values[THREADS], packs = packs_for(bytes);
    const int lanes =
        int(vo_min(vo_power_of_two(vo_ceil_div(packs, kernel->config.values[PACKS])), threads));
    State &state = state_of<State>(kernel);
    state.rows = {int(shape.width * shape.pixels), threads / lanes};
    VO_TRY(accept_blocks(vo_ceil_div(shape.images * shape.groups, state.rows.count)));
    kernel->guarantee.error_bound =
        vo_norm_error_bound(kernel->problem, packs / lanes + kMergeSteps);
    const bool aligned =
        kernel->problem->desc.common.align >= kPackBytes && bytes % kPackBytes == 0;
    const auto function = with_float_type(kernel->problem->desc.common.dtype, [&](auto zero) {
        using T = decltype(zero);
        return shape.pixels == 1 ? (aligned ? rows<T, false, true> : rows<T, false, false>)
                                 : (aligned ? rows<T, true, true> : rows<T, true, false>);
    });
    return state.launch.load(kernel->device, function, threads,
                             (aligned ? 1 : 2) * row_room(state.rows.count * bytes) * kPackBytes);
}

visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const State &state = state_of<State>(kernel);
    const Norm norm(kernel, call);
    return state.launch(
        vo_ceil_div(norm.shape.images * norm.shape.groups, state.rows.count), call->stream,
        {norm, state.rows, WideDivisor(norm.shape.groups), WideDivisor(norm.shape.pixels)});
}

} // namespace
} // namespace vo

extern "C" const vo_variant vo_norm_rows_cuda = {
    .name = "rows",
    .revision = 1,
    .backend = VISOPS_BACKEND_CUDA,
    .knobs = {{"threads", 3, {64, 128, 256}}, {"packs", 4, {2, 4, 8, 16}}},
    .propose = vo::propose,
    .prepare = vo::prepare,
    .run = vo::run,
};
