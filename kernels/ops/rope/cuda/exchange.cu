// rope for any pairing of heads that are whole packs. A lane takes one pack, and gets its elements'
// partners through shared memory. DRAM limits it, and with a norm instructions.
#include "kernels/ops/rope/cuda/teams.cuh"

namespace vo::rope {
namespace {

template <typename T, bool kNormalises, bool kParts>
__global__ void __launch_bounds__(kThreads) exchange(const __grid_constant__ Arguments a) {
    constexpr int N = kVector<T>;
    __shared__ float elements[N][kThreads];
    const Team<false> team(a.teams);
    Heads<T, kParts> heads(a, team);
    const int column = team.lane * N;

    await_turn();
    uint4 inputs[kHeads];
#pragma unroll
    for (int head = 0; head < kHeads; head++)
        inputs[head] = heads.load(head, column);
    Floats<T> cos, sin; // the second with the sign that the partner has in the result
    const float *partners[N];
#pragma unroll
    for (int i = 0; i < N; i++) {
        const auto [run, within] = divide(column + i, a.span);
        const unsigned pair = (run >> 1) * a.span.value + within,
                       partner = (run ^ 1) * a.span.value + within;
        cos[i] = heads.cosines[pair];
        sin[i] = heads.sines[pair] * (run & 1 ? 1 : -1);
        partners[i] =
            &elements[partner % N][threadIdx.x + (heads.has(0) ? int(partner / N) - team.lane : 0)];
    }
    Floats<T> gammas[1];
    if (kNormalises)
        heads.load_gammas({column}, gammas);
#pragma unroll
    for (int head = 0; head < kHeads; head++) {
        Floats<T> x[] = {widen<T>(inputs[head])};
        if (kNormalises)
            heads.normalise(head, x, gammas);
        __syncwarp();
#pragma unroll
        for (int i = 0; i < N; i++)
            elements[i][threadIdx.x] = x[0][i];
        __syncwarp();
#pragma unroll
        for (int i = 0; i < N; i++)
            x[0][i] = heads.turn() ? fmaf(x[0][i], cos[i], *partners[i] * sin[i]) : x[0][i];
        heads.store(head, column, x[0]);
    }
    if (kNormalises)
        heads.turn_rare_ones();
}

visops_status prepare_exchange(vo_kernel *kernel) {
    return prepare(kernel, 1, [](auto zero, auto normalises, auto has_parts) {
        return &exchange<decltype(zero), normalises.value, has_parts.value>;
    });
}

} // namespace
} // namespace vo::rope

extern "C" const vo_variant vo_rope_exchange_cuda = {
    .name = "exchange",
    .revision = 2,
    .backend = VISOPS_BACKEND_CUDA,
    .prepare = vo::rope::prepare_exchange,
    .run = vo::rope::run,
};
