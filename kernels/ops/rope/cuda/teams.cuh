// What rope's kernels with 16-byte accesses share. A team of a warp's lanes takes two heads of
// one part of a token, which have the same angles and gamma, and each lane the same packs of each.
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
    ExactDivisor<int> teams_of_part, parts;
    ExactDivisor<int> cos_rows, sin_rows;
    Divisor span;
};

template <typename T, bool kParts>
__device__ __noinline__ void turn_rare_head(const rope_call &call, int row, int head) {
    turn_head<T, kParts>(call, row, head);
}

// A team's heads. Adjacent teams take adjacent ones, so that a warp's accesses are one stretch.
// Without kParts, the call has one part.
template <typename T, bool kParts>
class Heads {
  public:
    const float *cosines, *sines; // of the token

    __device__ Heads(const Arguments &a, const Team<false> &team) : a_(a), team_(team) {
        const auto [row, part, within, first] = place_of(team.index);
        part_ = part;
        left_ = row < int(a.call.rows) ? int(a.call.part_heads) - within : 0;
        input_ = first_head(a.call.input, row, first);
        output_ = first_head(a.call.output, row, first);
        cosines = angles(a.call.cos, divide(row, a.cos_rows).remainder);
        sines = angles(a.call.sin, divide(row, a.sin_rows).remainder);
    }

    __device__ bool turn() const { return !kParts || part_ < int(a_.call.turned); }

    __device__ bool has(int head) const { return head * a_.teams_of_part.value < left_; }

    // The input is not needed again, and should leave L2 to the output, which attention reads next.
    __device__ uint4 load(int head, int column) const {
        return has(head) ? __ldcs(pack_at(input_, a_.call.input, head, column)) : uint4();
    }

    __device__ void store(int head, int column, const Floats<T> &values) const {
        if (has(head) && !(rare_ >> head & 1))
            *pack_at(output_, a_.call.output, head, column) = narrow<T>(values);
    }

    template <int kPacks>
    __device__ __forceinline__ void load_gammas(const int (&columns)[kPacks],
                                                Floats<T> (&gammas)[kPacks]) const {
        if (!a_.call.gamma || !turn()) {
#pragma unroll
            for (int i = 0; i < kPacks * kVector<T>; i++)
                gammas[i / kVector<T>][i % kVector<T>] = 1;
            return;
        }
        with_weight_type<T>(a_.call.gamma_dtype, [&](auto zero) {
            const auto *gamma =
                static_cast<const decltype(zero) *>(a_.call.gamma) + part_ * a_.call.width;
#pragma unroll
            for (int p = 0; p < kPacks; p++)
                gammas[p] = load_weights<T>(gamma + columns[p]);
        });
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
                const Place at = place_of(index);
                turn_rare_head<T, kParts>(a_.call, at.row, at.head + head * a_.teams_of_part.value);
            });
    }

  private:
    // Of a team's first head.
    struct Place {
        int row, part, within_part, head;
    };

    __device__ Place place_of(int team) const {
        const auto [parts_before, within] = divide(team, a_.teams_of_part);
        if (!kParts)
            return {parts_before, 0, within, within};
        const auto [row, part] = divide(parts_before, a_.parts);
        return {row, part, within, part * int(a_.call.part_heads) + within};
    }

    __device__ static T *first_head(const rope_heads &heads, uint32_t row, uint32_t head) {
        return kept_global(static_cast<T *>(heads.data) + (row * heads.row + head * heads.head));
    }

    __device__ static const float *angles(const vo_repeated_rows &table, uint32_t row) {
        return static_cast<const float *>(table.data) + uint64_t(row) * uint32_t(table.pitch);
    }

    __device__ uint4 *pack_at(T *first, const rope_heads &heads, int head, uint32_t column) const {
        const int64_t step = uint32_t(a_.teams_of_part.value) * heads.head;
        return reinterpret_cast<uint4 *>(kept_global(first + column) + head * step);
    }

    const Arguments &a_;
    const Team<false> &team_;
    T *input_, *output_;
    int part_, left_;
    unsigned rare_ = 0; // a bit for each head whose mean square f32 cannot hold
};

struct State {
    Launch<Arguments> launch;
    TeamLayout teams;
};

inline const visops_rope_desc &desc_of(const vo_problem *problem) {
    return *reinterpret_cast<const visops_rope_desc *>(&problem->desc);
}

// A lane takes `packs` of a head. choose(zero of the type, normalises, has parts) gives the kernel;
// the last two are constants.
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
    const auto function = with_float_type(desc.dtype, [&](auto zero) {
        const auto with_parts = [&](auto has_parts) {
            return desc.norm ? choose(zero, std::true_type(), has_parts)
                             : choose(zero, std::false_type(), has_parts);
        };
        return desc.parts > 1 ? with_parts(std::true_type()) : with_parts(std::false_type());
    });
    return state.launch.load(kernel->device, function, kThreads, 0);
}

inline visops_status run(const vo_kernel *kernel, const vo_call *call) {
    const State &state = state_of<State>(kernel);
    const rope_call own = vo_rope_call(call);
    const int teams_of_part = int(vo_ceil_div(own.part_heads, kHeads));
    return state.launch(state.teams.grid(own.rows * own.parts * teams_of_part), call->stream,
                        {own, float(own.eps), 1 / float(own.width), state.teams,
                         ExactDivisor<int>(teams_of_part), ExactDivisor<int>(int(own.parts)),
                         ExactDivisor<int>(int(own.cos.count)),
                         ExactDivisor<int>(int(own.sin.count)), Divisor(int(own.span))});
}

} // namespace vo::rope
