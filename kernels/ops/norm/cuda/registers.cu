// layer_norm and rms_norm of rows that are whole packs, with any addend. A team of threads holds a
// row in registers between its one reading and its writing. A row whose variance f32 cannot hold is
// left to the plain method. DRAM limits it, or for few rows latency.
#include "kernels/cuda/team.cuh"
#include "kernels/cuda/tile.cuh"
#include "kernels/ops/norm/cuda/fused_row.cuh"

namespace vo {
namespace {

enum { PACKS }; // the knob: of a thread

constexpr int kThreads = 128; // of a block whose rows take a warp at most
constexpr int kMostLanes = 512;

// On a multiprocessor, by the values that each holds. This limits their registers.
constexpr int resident_threads(int values) {
    return values <= 24 ? 1024 : values <= 32 ? 768 : 640;
}

struct Arguments {
    row_norm_call call;
    Eps exact_eps;
    float eps, share; // the second is 1 / width
    TeamLayout teams;
    ExactDivisor<int> addend_rows;
};

// In words of 8 bytes, as copies of 16 bypass L1, and all blocks would queue for a few lines of L2.
template <typename T>
__device__ __forceinline__ void stage_weights(const row_norm_call &call, uint2 *gamma) {
    const auto [words, ones] = with_weight_type<T>(call.weight_dtype, [&](auto zero) {
        using W = decltype(zero);
        return uint2{uint32_t(call.width) * uint32_t(sizeof(W)) / uint32_t(sizeof(uint2)),
                     word_of<W>([](int) { return 1.0F; }, 0)};
    });
    const auto stage = [](uint2 *to, const void *weights, uint32_t i, uint32_t absent) {
        if (weights)
            cp_async_word(to + i, static_cast<const uint2 *>(weights) + i);
        else
            to[i] = {absent, absent};
    };
#pragma unroll 1
    for (uint32_t i = threadIdx.x; i < words; i += blockDim.x) {
        stage(gamma, call.gamma, i, ones);
        stage(gamma + words, call.beta, i, 0);
    }
}

template <typename T, int N>
__device__ __forceinline__ void add_pack(Pack<float, N> &values, uint4 bits) {
    const Floats<T> addend = widen<T>(bits);
#pragma unroll
    for (int i = 0; i < N; i++)
        values[i] += addend[i];
}

struct Spread {
    float mean, variance; // the second with eps
    bool is_trusted;      // f32 has held it, and it has not cancelled
};

// Packs that the thread does not hold are zeros.
template <int kPacks, int N, typename Holds>
__device__ __forceinline__ Spread measure(const Arguments &a, const Team<true> &team,
                                          const Pack<float, N> (&values)[kPacks], Holds holds) {
    if (!a.call.centres) {
        const float variance = fmaf(sum_of_squares(team, values), a.share, a.eps);
        return {0, variance, vo_squares_fit(variance)};
    }
    Pack<float, 1> sum = {};
#pragma unroll
    for (int i = 0; i < kPacks * N; i++)
        sum[0] += values[i / N][i % N];
    const float centre = team.sum(sum)[0] * a.share;
    Pack<float, 2> about = {}; // the sums of the distances from it, and of their squares
#pragma unroll
    for (int i = 0; i < kPacks * N; i++) {
        const float distance = values[i / N][i % N] - (holds(i / N) ? centre : 0);
        about[0] += distance;
        about[1] = fmaf(distance, distance, about[1]);
    }
    about = team.sum(about);
    const float step = about[0] * a.share;
    const float variance = fmaf(fmaf(-step, about[0], about[1]), a.share, a.eps);
    return {centre + step, variance, vo_squares_fit(variance) && step * step <= variance};
}

template <typename T>
__device__ __noinline__ void normalise_rare_row(const Arguments &a, int row) {
    normalise_row<T>(a.call, a.exact_eps, row, kWarp);
}

template <typename T, int kPacks>
__global__ void __launch_bounds__(resident_threads(kPacks *kVector<T>))
    registers(const __grid_constant__ Arguments a) {
    constexpr int N = kVector<T>;
    extern __shared__ uint4 shared[]; // gamma, and then beta
    const row_norm_call &call = a.call;
    const Team<true> team(a.teams);
    const uint32_t width = uint32_t(call.width);
    const int packs = team.index < int(call.rows) ? width / N : 0;
    const auto holds = [&](int p) { return team.lane + p * team.lanes < packs; };
    const auto first_pack = [&](const vo_repeated_rows &rows, uint32_t row) {
        return kept_global(static_cast<uint4 *>(rows.data) +
                           (uint64_t(row) * (uint32_t(rows.pitch) / N) + uint32_t(team.lane)));
    };
    const auto load = [&](uint4(&bits)[kPacks], const uint4 *first) {
#pragma unroll
        for (int p = 0; p < kPacks; p++)
            if (holds(p))
                bits[p] = first[p * team.lanes];
    };

    await_turn();
    uint4 inputs[kPacks] = {}, addends[kPacks] = {};
    load(inputs, first_pack(call.input, team.index));
    if (call.add)
        load(addends, first_pack(call.addend, divide(team.index, a.addend_rows).remainder));
    stage_weights<T>(call, reinterpret_cast<uint2 *>(shared)); // while the rows are on their way

    Floats<T> values[kPacks];
#pragma unroll
    for (int p = 0; p < kPacks; p++)
        values[p] = widen<T>(inputs[p]);
    if (call.add == VISOPS_ADD_BEFORE) {
#pragma unroll
        for (int p = 0; p < kPacks; p++)
            add_pack<T>(values[p], addends[p]);
    }
    if (call.sum.data) {
#pragma unroll
        for (int p = 0; p < kPacks; p++)
            values[p] = widen<T>(narrow<T>(values[p]));
    }

    const Spread spread = measure(a, team, values, holds);
    const auto store = [&](const vo_repeated_rows &rows) {
        uint4 *first = first_pack(rows, team.index);
#pragma unroll
        for (int p = 0; p < kPacks; p++)
            if (holds(p) && spread.is_trusted)
                first[p * team.lanes] = narrow<T>(values[p]);
    };
    if (call.sum.data)
        store(call.sum);
    const float gain = rsqrtf(spread.variance);
    await_tile();
    with_weight_type<T>(call.weight_dtype, [&](auto zero) {
#pragma unroll
        for (int p = 0; p < kPacks; p++) {
            const auto *gamma = reinterpret_cast<const decltype(zero) *>(shared) +
                                (holds(p) ? team.lane + p * team.lanes : 0) * N;
            const Floats<T> gammas = load_weights<T>(gamma), betas = load_weights<T>(gamma + width);
#pragma unroll
            for (int i = 0; i < N; i++)
                values[p][i] = fmaf((values[p][i] - spread.mean) * gain, gammas[i], betas[i]);
        }
    });
    with_activation(call.act, [&](auto activate) {
#pragma unroll
        for (int p = 0; p < kPacks; p++)
            values[p] = activate(values[p]);
    });
    if (call.add == VISOPS_ADD_AFTER) {
#pragma unroll
        for (int p = 0; p < kPacks; p++)
            add_pack<T>(values[p], addends[p]);
    }
    store(call.output);
    team.for_each_team(packs && !spread.is_trusted,
                       [&](int row) { normalise_rare_row<T>(a, row); });
}

struct State {
    Launch<Arguments> launch;
    TeamLayout teams;
};

int64_t packs_in_row(const vo_problem *problem) {
    return vo_ceil_div(vo_norm_shape(problem, nullptr).width * element_bytes(problem), kPackBytes);
}

// Powers of two keep a team's accesses to whole sectors.
int64_t lanes_for(int64_t packs, int of_thread) {
    const int64_t least = vo_max(vo_ceil_div(packs, of_thread), 1);
    return least <= kWarp ? vo_power_of_two(least) : vo_round_up(least, kWarp);
}

// The fewest idle lanes. Of equals, a long row without an addend wants more loads in flight, and
// the others more threads. Five packs and their addends spill registers.
visops_status propose(const vo_problem *problem, const vo_device *, const visops_preference *,
                      vo_proposal *proposal) {
    const int64_t packs = packs_in_row(problem);
    const bool adds = reinterpret_cast<const visops_layer_norm_desc &>(problem->desc).add;
    const bool prefers_more = !adds && packs > 2 * kWarp;
    const auto room = [&](int of_thread) { return lanes_for(packs, of_thread) * of_thread; };
    int best = 2;
    for (int of_thread = 3; of_thread <= 5; of_thread++)
        if (lanes_for(packs, best) > kMostLanes ||
            (!(adds && of_thread == 5) && room(of_thread) < room(best) + prefers_more))
            best = of_thread;
    proposal->config = {{best}};
    return VISOPS_OK;
}

visops_status prepare(vo_kernel *kernel) {
    const vo_problem *problem = kernel->problem;
    const norm_shape shape = vo_norm_shape(problem, nullptr);
    if (widest_word(problem, shape.width * element_bytes(problem)) < kPackBytes)
        return vo_decline("it needs rows that are whole, aligned packs of 16 bytes");
    const int packs = kernel->config.values[PACKS];
    const int64_t lanes = lanes_for(packs_in_row(problem), packs);
    if (lanes > kMostLanes)
        return vo_decline("a row is too long for a block's registers");
    State &state = state_of<State>(kernel);
    state.teams = TeamLayout(int(lanes), kThreads);
    VO_TRY(state.teams.accept(shape.images));
    vo_norm_ask_for_weights(kernel);
    kernel->guarantee.error_bound =
        norm_error_bound(problem, vo_max(packs * kPackBytes / element_bytes(problem),
                                         steps_in_row(shape.width, kWarp)));
    const auto function = with_float_type(problem->desc.common.dtype, [&](auto zero) {
        using T = decltype(zero);
        return packs == 2   ? registers<T, 2>
               : packs == 3 ? registers<T, 3>
               : packs == 4 ? registers<T, 4>
                            : registers<T, 5>;
    });
    return state.launch.load(kernel->device, function, state.teams.threads,
                             2 * shape.width * visops_dtype_size(shape.weight_dtype));
}

visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const State &state = state_of<State>(kernel);
    const row_norm_call own = vo_row_norm_call(kernel, call);
    return state.launch(state.teams.grid(own.rows), call->stream,
                        {own, own.eps, float(own.eps), 1 / float(own.width), state.teams,
                         ExactDivisor<int>(int(vo_max(own.addend.count, 1)))});
}

} // namespace
} // namespace vo

extern "C" const vo_variant vo_norm_registers_cuda = {
    .name = "registers",
    .revision = 2,
    .backend = VISOPS_BACKEND_CUDA,
    .takes_pitches = true,
    .knobs = {{"packs", 4, {2, 3, 4, 5}}},
    .propose = vo::propose,
    .prepare = vo::prepare,
    .run = vo::run,
};
