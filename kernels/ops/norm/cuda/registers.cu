// layer_norm and rms_norm of rows that are whole packs, with any addend or clip. A team of threads
// holds a row in registers between its one reading and its writing. A row whose variance f32 cannot
// hold is left to the plain method. DRAM limits it, or for few rows latency.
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
template <typename T, bool kExtended>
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
        if (kExtended && call.is_sandwich)
            stage(gamma + 2 * words, call.branch_gamma, i, ones);
    }
}

// A clip's bounds in shared memory, as T: the lower ones and then the upper ones. Where they are
// the same in all columns, one pack of each serves them all.
template <typename T>
struct StagedClip {
    T *bounds;
    uint32_t columns;

    __device__ StagedClip(const row_norm_call &call, uint4 *shared)
        : bounds(reinterpret_cast<T *>(shared)),
          columns(varies_by_column(call.clip) ? uint32_t(call.width) : kVector<T>) {}

    // For a whole block. Different threads load the two, so that their misses overlap.
    __device__ __forceinline__ void stage(const vo_clip &clip) const {
#pragma unroll 1
        for (uint32_t i = threadIdx.x; i < 2 * columns; i += blockDim.x)
            bounds[i] =
                bound_at<T>(i < columns ? clip.low : clip.high, i < columns ? i : i - columns);
    }

    __device__ __forceinline__ uint4 operator()(uint4 bits, uint32_t column) const {
        using Words = Pack<uint32_t, 4>;
        const T *first = bounds + (column < columns ? column : 0);
        const Words low = load(reinterpret_cast<const Words *>(first)),
                    high = load(reinterpret_cast<const Words *>(first + columns));
        Words words = bit_cast<Words>(bits);
#pragma unroll
        for (int i = 0; i < 4; i++)
            words[i] = Limits<T>{low[i], high[i]}(words[i]);
        return bit_cast<uint4>(words);
    }
};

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

template <typename T, bool kExtended>
__device__ __noinline__ void normalise_rare_row(const Arguments &a, int row) {
    normalise_row<T, kExtended>(a.call, a.exact_eps, row, kWarp);
}

template <typename T, int kPacks, bool kExtended>
__global__ void __launch_bounds__(resident_threads(kPacks *kVector<T>))
    registers(const __grid_constant__ Arguments a) {
    constexpr int N = kVector<T>;
    extern __shared__ uint4 shared[]; // any clip's bounds, gamma, beta, and any branch's gamma
    const row_norm_call &call = a.call;
    const bool is_sandwich = kExtended && call.is_sandwich, clips = kExtended && call.clip.low.data;
    const Team<true> team(a.teams);
    const uint32_t width = uint32_t(call.width);
    const int packs = team.index < int(call.rows) ? width / N : 0;
    const auto holds = [&](int p) { return team.lane + p * team.lanes < packs; };
    const auto column_of = [&](int p) { return (holds(p) ? team.lane + p * team.lanes : 0) * N; };
    const StagedClip<T> clip(call, shared);
    uint4 *weights = shared + (clips ? 2 * (width / N) : 0);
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
    // These come while the rows are on their way.
    stage_weights<T, kExtended>(call, reinterpret_cast<uint2 *>(weights));
    if (clips)
        clip.stage(call.clip);

    Floats<T> values[kPacks];
#pragma unroll
    for (int p = 0; p < kPacks; p++)
        values[p] = widen<T>(inputs[p]);
    bool is_trusted = true;
    if (is_sandwich) {
        const Spread branch = measure(a, team, values, holds);
        const float gain = rsqrtf(branch.variance);
        is_trusted = branch.is_trusted;
        await_tile();
        with_weight_type<T>(call.weight_dtype, [&](auto zero) {
            const auto *gamma = reinterpret_cast<const decltype(zero) *>(weights) + 2 * width;
#pragma unroll
            for (int p = 0; p < kPacks; p++) {
                if (!holds(p))
                    continue;
                const Floats<T> gammas = load_weights<T>(gamma + column_of(p)),
                                addend = widen<T>(addends[p]);
#pragma unroll
                for (int i = 0; i < N; i++)
                    values[p][i] = fmaf((values[p][i] - branch.mean) * gain, gammas[i], addend[i]);
            }
        });
    } else if (call.add == VISOPS_ADD_BEFORE) {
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
    is_trusted &= spread.is_trusted; // or else nothing is stored, as it might replace an input
    const auto store = [&](const vo_repeated_rows &rows, bool clipped) {
        uint4 *first = first_pack(rows, team.index);
#pragma unroll
        for (int p = 0; p < kPacks; p++)
            if (holds(p) && is_trusted) {
                const uint4 bits = narrow<T>(values[p]);
                first[p * team.lanes] = clipped ? clip(bits, column_of(p)) : bits;
            }
    };
    if (call.sum.data)
        store(call.sum, false);
    const float gain = rsqrtf(spread.variance);
    if (!is_sandwich)
        await_tile();
    with_weight_type<T>(call.weight_dtype, [&](auto zero) {
#pragma unroll
        for (int p = 0; p < kPacks; p++) {
            const auto *gamma = reinterpret_cast<const decltype(zero) *>(weights) + column_of(p);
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
    store(call.output, clips);
    team.for_each_team(packs && !is_trusted,
                       [&](int row) { normalise_rare_row<T, kExtended>(a, row); });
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
    const bool adds = row_norm_desc_of(problem)->add;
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

template <typename T, bool kExtended>
auto kernel_for(int packs) {
    return packs == 2   ? registers<T, 2, kExtended>
           : packs == 3 ? registers<T, 3, kExtended>
           : packs == 4 ? registers<T, 4, kExtended>
                        : registers<T, 5, kExtended>;
}

int64_t shared_bytes(const vo_problem *problem) {
    const visops_layer_norm_desc *d = row_norm_desc_of(problem);
    const int64_t weight_bytes = visops_dtype_size(vo_affine_dtype(d->dtype, d->weight_dtype));
    return d->c * ((2 + d->sandwich) * weight_bytes + 2 * d->clip * element_bytes(problem));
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
        return row_norm_is_extended(problem) ? kernel_for<T, true>(packs)
                                             : kernel_for<T, false>(packs);
    });
    return state.launch.load(kernel->device, function, state.teams.threads, shared_bytes(problem));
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
