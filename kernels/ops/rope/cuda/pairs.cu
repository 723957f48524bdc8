// rope where a pair's elements lie whole packs apart. A lane takes a pack of first elements, and
// the pack of their partners. DRAM limits it.
#include "kernels/ops/rope/cuda/teams.cuh"

namespace vo::rope {
namespace {

template <typename T, bool kNormalises, bool kParts>
__global__ void __launch_bounds__(kThreads) pairs(const __grid_constant__ Arguments a) {
    constexpr int N = kVector<T>;
    const Team<false> team(a.teams);
    Heads<T, kParts> heads(a, team);
    const int pair = team.lane * N, start = 2 * pair - divide(pair, a.span).remainder;
    const int columns[] = {start, start + a.span.value};

    await_turn();
    Floats<T> cos, sin;
    if (phase_of(a.call.cos.data) | phase_of(a.call.sin.data)) {
        cos = load_elements<Floats<T>>(heads.cosines + pair);
        sin = load_elements<Floats<T>>(heads.sines + pair);
    } else {
        cos = load_weights<T>(heads.cosines + pair);
        sin = load_weights<T>(heads.sines + pair);
    }
    uint4 inputs[kHeads][2];
#pragma unroll
    for (int i = 0; i < 2 * kHeads; i++)
        inputs[i / 2][i % 2] = heads.load(i / 2, columns[i % 2]);
    Floats<T> gammas[2];
    if (kNormalises)
        heads.load_gammas(columns, gammas);
#pragma unroll
    for (int head = 0; head < kHeads; head++) {
        Floats<T> x[] = {widen<T>(inputs[head][0]), widen<T>(inputs[head][1])};
        if (kNormalises)
            heads.normalise(head, x, gammas);
        if (heads.turn()) {
#pragma unroll
            for (int i = 0; i < N; i++) {
                const float first = x[0][i], second = x[1][i];
                x[0][i] = fmaf(first, cos[i], -second * sin[i]);
                x[1][i] = fmaf(second, cos[i], first * sin[i]);
            }
        }
        heads.store(head, columns[0], x[0]);
        heads.store(head, columns[1], x[1]);
    }
    if (kNormalises)
        heads.turn_rare_ones();
}

visops_status prepare_pairs(vo_kernel *kernel) {
    const visops_rope_desc &desc = desc_of(kernel->problem);
    if (rope_span(&desc) * visops_dtype_size(desc.dtype) % kPackBytes)
        return vo_decline("it needs pairs that lie whole packs of 16 bytes apart");
    return prepare(kernel, 2, [](auto zero, auto normalises, auto has_parts) {
        return &pairs<decltype(zero), normalises.value, has_parts.value>;
    });
}

} // namespace
} // namespace vo::rope

extern "C" const vo_variant vo_rope_pairs_cuda = {
    .name = "pairs",
    .revision = 2,
    .backend = VISOPS_BACKEND_CUDA,
    .prepare = vo::rope::prepare_pairs,
    .run = vo::rope::run,
};
