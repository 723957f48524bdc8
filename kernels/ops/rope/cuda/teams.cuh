// What rope's kernels with 16-byte accesses share. A team of a warp's lanes takes two heads of
// one token, which have the same angles, and each lane the same packs of each.
#pragma once

#include "kernels/cuda/ragged.cuh"
#include "kernels/cuda/team.cuh"
#include "kernels/ops/rope/cuda/head.cuh"

namespace vo::rope {

constexpr int kThreads = 128;
constexpr int kHeads = 2; // of a team

struct Arguments {
    rope_call call;
    float eps, share; // the second is 1 / width
    TeamLayout teams;
    ExactDivisor<int> teams_of_token;
    ExactDivisor<int> cos_rows, sin_rows;
    Divisor span;
};

template <typename T>
__device__ __noinline__ void turn_rare_head(const rope_call &call, int row, int head) {
    turn_head<T>(call, row, head);
}

// A team's heads. Adjacent teams take adjacent ones, so that a warp's accesses are one stretch.
template <typename T>
class Heads {
  public:
    const float *cosines, *sines; // of the token

    __device__ Heads(const Arguments &a, const Team<false> &team) : a_(a), team_(team) {
        const auto [row, first] = divide(team.index, a.teams_of_token);
        left_ = row < int(a.call.rows) ? int(a.call.heads) - first : 0;
        input_ = first_head(a.call.input, row, first);
        output_ = first_head(a.call.output, row, first);
        cosines = angles(a.call.cos, divide(row, a.cos_rows).remainder);
        sines = angles(a.call.sin, divide(row, a.sin_rows).remainder);
    }

    __device__ bool has(int head) const { return head * a_.teams_of_token.value < left_; }

    // The input is not needed again, and should leave L2 to the output, which attention reads next.
    __device__ uint4 load(int head, int column) const {
        return has(head) ? __ldcs(pack_at(input_, a_.call.input, head, column)) : uint4();
    }

    __device__ void store(int head, int column, const Floats<T> &values) const {
        if (has(head) && !(rare_ >> head & 1))
            *pack_at(output_, a_.call.output, head, column) = narrow<T>(values);
    }

    template <int kPacks>
    __device__ __forceinline__ void normalise(int head, Floats<T> (&values)[kPacks],
                                              const Floats<T> (&gammas)[kPacks]) {
        constexpr int N = kVector<T>;
        const float mean = fmaf(sum_of_squares(team_, values), a_.share, a_.eps),
                    gain = rsqrtf(mean);
        rare_ |= unsigned(has(head) && !vo_squares_fit(mean)) << head;
#pragma unroll
        for (int i = 0; i < kPacks * N; i++)
            values[i / N][i % N] = values[i / N][i % N] * gain * gammas[i / N][i % N];
    }

    // For a whole warp. It comes last, so that it costs no registers.
    __device__ __forceinline__ void turn_rare_ones() const {
        if (__builtin_expect(!__any_sync(~0U, rare_), 1))
            return;
        for (int head = 0; head < kHeads; head++)
            team_.for_each_team(rare_ >> head & 1, [&](int index) {
                const auto [row, first] = divide(index, a_.teams_of_token);
                turn_rare_head<T>(a_.call, row, first + head * a_.teams_of_token.value);
            });
    }

  private:
    __device__ static T *first_head(const rope_heads &heads, uint32_t row, uint32_t head) {
        return kept_global(static_cast<T *>(heads.data) + (row * heads.row + head * heads.head));
    }

    __device__ static const float *angles(const vo_repeated_rows &table, uint32_t row) {
        return static_cast<const float *>(table.data) + uint64_t(row) * uint32_t(table.pitch);
    }

    __device__ uint4 *pack_at(T *first, const rope_heads &heads, int head, uint32_t column) const {
        const int64_t step = uint32_t(a_.teams_of_token.value) * heads.head;
        return reinterpret_cast<uint4 *>(kept_global(first + column) + head * step);
    }

    const Arguments &a_;
    const Team<false> &team_;
    T *input_, *output_;
    int left_;
    unsigned rare_ = 0; // a bit for each head whose mean square f32 cannot hold
};

template <typename T, int kPacks>
__device__ __forceinline__ void load_gammas(const rope_call &call, const int (&columns)[kPacks],
                                            Floats<T> (&gammas)[kPacks]) {
    if (!call.gamma) {
#pragma unroll
        for (int i = 0; i < kPacks * kVector<T>; i++)
            gammas[i / kVector<T>][i % kVector<T>] = 1;
        return;
    }
    with_weight_type<T>(call.gamma_dtype, [&](auto zero) {
#pragma unroll
        for (int p = 0; p < kPacks; p++)
            gammas[p] =
                load_weights<T>(static_cast<const decltype(zero) *>(call.gamma) + columns[p]);
    });
}

struct State {
    Launch<Arguments> launch;
    TeamLayout teams;
};

inline const visops_rope_desc &desc_of(const vo_problem *problem) {
    return *reinterpret_cast<const visops_rope_desc *>(&problem->desc);
}

// A lane takes `packs` of a head. choose(zero of the type, normalises) gives the kernel.
template <typename Choose>
visops_status prepare(vo_kernel *kernel, int packs, Choose choose) {
    const visops_rope_desc &desc = desc_of(kernel->problem);
    const int64_t bytes = desc.width * visops_dtype_size(desc.dtype);
    const int64_t lanes = vo_max(bytes / kPackBytes / packs, 1);
    if (desc.align < kPackBytes || bytes % kPackBytes)
        return vo_decline("it needs heads that are whole, aligned packs of 16 bytes");
    if (lanes > kWarp)
        return vo_decline("a head is too wide for a warp");
    State &state = state_of<State>(kernel);
    state.teams = TeamLayout(int(lanes), kThreads);
    VO_TRY(state.teams.accept(vo_max(desc.rows, 1) * desc.heads));
    vo_rope_prepare(kernel, lanes);
    const auto function =
        with_float_type(desc.dtype, [&](auto zero) { return choose(zero, desc.norm); });
    return state.launch.load(kernel->device, function, kThreads, 0);
}

inline visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const State &state = state_of<State>(kernel);
    const rope_call own = vo_rope_call(call);
    const int teams_of_token = int(vo_ceil_div(own.heads, kHeads));
    return state.launch(state.teams.grid(own.rows * teams_of_token), call->stream,
                        {own, float(own.eps), 1 / float(own.width), state.teams,
                         ExactDivisor<int>(teams_of_token), ExactDivisor<int>(int(own.cos.count)),
                         ExactDivisor<int>(int(own.sin.count)), Divisor(int(own.span))});
}

} // namespace vo::rope
