// Norms of many short, contiguous sets: layer_norm2d's pixels in NHWC, and small planar groups. A
// block loads some rows into shared memory as one stretch, and a team of its threads normalises
// each. DRAM limits it, and instructions where rows are not whole packs.
#include "kernels/cuda/tile.cuh"
#include "kernels/ops/norm/cuda/norm.cuh"

namespace vo {
namespace {

enum { THREADS, PACKS }; // knobs; the most packs for each thread, until a row has the whole block

constexpr int kLongestGroup = 64 * VO_KIB; // as far as a Divisor reaches

struct Rows {
    int length;       // in elements
    int count;        // in a block
    int weight_packs; // of shared memory
};

struct Arguments {
    Norm norm;
    Rows rows;
    WideDivisor groups;
    Divisor width, pixels;
};

template <bool kAligned, typename T>
__device__ __forceinline__ Floats<T> read_shared(const T *address) {
    const int phase = kAligned ? 0 : phase_of(address);
    const uint4 *packs =
        reinterpret_cast<const uint4 *>(reinterpret_cast<const char *>(address) - phase);
    return widen<T>(kAligned ? packs[0] : realign(packs[0], packs[1], phase));
}

// The weights of rows that all have the same channels, one for each element.
template <typename T, bool kAligned>
struct ChannelWeights {
    T *gamma, *beta;

    __device__ ChannelWeights(const Arguments &a, uint4 *shared, int64_t, int)
        : gamma(reinterpret_cast<T *>(shared)),
          beta(reinterpret_cast<T *>(shared + a.rows.weight_packs / 2)) {
        stage(gamma, a.norm.gamma, a.rows.length, 1);
        stage(beta, a.norm.beta, a.rows.length, 0);
    }

    __device__ __forceinline__ Floats<T> apply(const Arguments &, Floats<T> values,
                                               Statistics statistics, int at) const {
        const Floats<T> gammas = read_shared<true>(gamma + at),
                        betas = read_shared<true>(beta + at);
#pragma unroll
        for (int i = 0; i < kVector<T>; i++)
            values[i] = normalise(values[i], statistics, {gammas[i], betas[i]});
        return values;
    }

  private:
    __device__ static void stage(T *to, const void *weights, int length, float absent) {
        const T *from = static_cast<const T *>(weights);
        if (kAligned && from) {
#pragma unroll 1
            for (int at = threadIdx.x * kVector<T>; at < length; at += blockDim.x * kVector<T>)
                cp_async_word(reinterpret_cast<uint4 *>(to + at),
                              reinterpret_cast<const uint4 *>(from + at));
        } else {
#pragma unroll 2
            for (int at = threadIdx.x; at < length; at += blockDim.x)
                to[at] = from ? from[at] : T(absent);
        }
    }
};

// The weights of rows that are groups, one for each plane.
template <typename T>
struct PlaneWeights {
    const Affine *own;

    __device__ PlaneWeights(const Arguments &a, uint4 *shared, int64_t first_row, int row) {
        Affine *table = reinterpret_cast<Affine *>(shared);
        own = table + row * a.width.value;
#pragma unroll 1
        for (int i = threadIdx.x; i < a.rows.count * a.width.value; i += blockDim.x) {
            const auto [offset, within] = divide(i, a.width);
            table[i] = a.norm.affine<T>(
                divide(first_row + offset, a.groups).remainder * a.width.value + within);
        }
    }

    __device__ __forceinline__ Floats<T> apply(const Arguments &a, Floats<T> values,
                                               Statistics statistics, int at) const {
        const auto [plane, pixel] = divide(at, a.pixels);
        return normalise_planar(values, statistics, own + plane, a.pixels.value - pixel,
                                a.pixels.value);
    }
};

// kAligned: the tensors, the weights and the rows are whole packs.
template <typename T, typename Weights, bool kAligned>
__global__ void __launch_bounds__(256) rows(const Arguments a) {
    constexpr int N = kVector<T>;
    extern __shared__ uint4 shared[];
    const Norm &norm = a.norm;
    const int64_t first = int64_t(blockIdx.x) * a.rows.count;
    const int length = a.rows.length,
              count = int(vo_min(a.rows.count, norm.shape.images * a.groups.value - first));
    uint4 *memory = shared + a.rows.weight_packs;
    const Tile<T> from(memory, norm.input_at<T>(first * length), count * length);
    const Tile<T> to(memory + (kAligned ? 0 : row_room(count * length * sizeof(T))),
                     norm.output_at<T>(first * length), count * length);
    const Teams teams(a.rows.count, 1);
    const int end = teams.own < count ? length : 0;
    const T *input = from.row(0) + teams.own * length;
    T *output = to.row(0) + teams.own * length;

    await_turn();
    from.fetch(norm.input);
    const Weights weights(a, shared, first, teams.own);
    await_tile();
    Moments moments = {};
    int at = teams.lane * N;
    for (; at + N <= end; at += teams.lanes * N)
        add_values(moments, read_shared<kAligned>(input + at));
    if (!kAligned && at < end)
        add_values(moments, read_shared<kAligned>(input + at), end - at);
    moments = norm.eps.checked(
        moments, [&](unsigned i) { return input[(teams.lane + i / N * teams.lanes) * N + i % N]; });
    const Statistics statistics = norm.eps.statistics(reduce_in_block(moments, teams.lanes));

    with_activation(norm.shape.act, [&](auto activate) {
#pragma unroll 1
        for (at = teams.lane * N; at < end; at += teams.lanes * N) {
            const uint4 bits = narrow<T>(
                activate(weights.apply(a, read_shared<kAligned>(input + at), statistics, at)));
            if (kAligned)
                *reinterpret_cast<uint4 *>(output + at) = bits;
            else
                store_part(output + at, bits, 0, end - at);
        }
    });
    to.store();
}

struct State {
    Launch<Arguments> launch;
    Rows rows;
};

int64_t row_bytes(const vo_problem *problem, const norm_shape &shape) {
    return shape.width * shape.pixels * element_bytes(problem);
}

visops_status propose(const vo_problem *problem, const vo_device *device, const visops_preference *,
                      vo_proposal *proposal) {
    const norm_shape shape = vo_norm_shape(problem, nullptr);
    const int64_t bytes = row_bytes(problem, shape);
    const bool is_scarce =
        shape.images * shape.groups * bytes < device->identity.units * 16 * VO_KIB;
    // Small teams on rows of an even number of packs would have bank conflicts.
    const bool is_short = bytes % (2 * kPackBytes) == 0 && bytes <= 16 * kPackBytes;
    proposal->config = {{bytes > 8 * VO_KIB ? 256 : 128, is_scarce ? 2 : is_short ? 4 : 8}};
    return VISOPS_OK;
}

visops_status prepare(vo_kernel *kernel) {
    const norm_shape shape = vo_norm_shape(kernel->problem, nullptr);
    VO_TRY(vo_norm_accept(&shape, NORM_ROWS));
    const int64_t bytes = row_bytes(kernel->problem, shape);
    const bool per_element = shape.pixels == 1 && shape.groups == 1;
    if (bytes > (per_element ? kernel->device->shared_bytes : kLongestGroup))
        return vo_decline("what is normalised together is too large for it");
    const int threads = kernel->config.values[THREADS], packs = packs_for(bytes);
    const int lanes =
        int(vo_min(vo_power_of_two(vo_ceil_div(packs, kernel->config.values[PACKS])), threads));
    State &state = state_of<State>(kernel);
    // The stray values in a row's last pack may look up weights past the last.
    const int64_t table_bytes = (threads / lanes * shape.width + kPackBytes) * sizeof(Affine);
    state.rows = {int(shape.width * shape.pixels), threads / lanes,
                  per_element ? 2 * packs : packs_for(table_bytes)};
    VO_TRY(accept_blocks(vo_ceil_div(shape.images * shape.groups, state.rows.count)));
    kernel->guarantee.error_bound = norm_error_bound(kernel->problem, packs / lanes);
    const bool aligned =
        kernel->problem->desc.common.align >= kPackBytes && bytes % kPackBytes == 0;
    const auto function = with_float_type(kernel->problem->desc.common.dtype, [&](auto zero) {
        using T = decltype(zero);
        if (per_element)
            return aligned ? rows<T, ChannelWeights<T, true>, true>
                           : rows<T, ChannelWeights<T, false>, false>;
        return aligned ? rows<T, PlaneWeights<T>, true> : rows<T, PlaneWeights<T>, false>;
    });
    return state.launch.load(
        kernel->device, function, threads,
        (state.rows.weight_packs + (aligned ? 1 : 2) * row_room(state.rows.count * bytes)) *
            kPackBytes);
}

visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const State &state = state_of<State>(kernel);
    const Norm norm(kernel, call);
    return state.launch(vo_ceil_div(norm.shape.images * norm.shape.groups, state.rows.count),
                        call->stream,
                        {norm, state.rows, WideDivisor(norm.shape.groups),
                         Divisor(int(norm.shape.width)), Divisor(int(norm.shape.pixels))});
}

} // namespace
} // namespace vo

extern "C" const vo_variant vo_norm_rows_cuda = {
    .name = "rows",
    .revision = 2,
    .backend = VISOPS_BACKEND_CUDA,
    .knobs = {{"threads", 3, {64, 128, 256}}, {"packs", 4, {2, 4, 8, 16}}},
    .propose = vo::propose,
    .prepare = vo::prepare,
    .run = vo::run,
};
