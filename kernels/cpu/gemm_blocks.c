// Chooses the GEMM's cache blocking: MC by KC of the input fits L2, and NC gives each thread tasks.
#include "kernels/cpu/gemm_internal.h"

enum { MAX_MC = 480, MIN_NC = 128, MAX_NC = 1024, TASKS_PER_THREAD = 8 };

// The size of equal blocks of `total`, each a multiple of `step` and at most about `limit`.
static int64_t even_block(int64_t total, int64_t limit, int64_t step) {
    total = vo_max(total, 1);
    return vo_round_up(vo_ceil_div(total, vo_ceil_div(total, vo_max(limit, step))), step);
}

// Narrows the blocks until the threads can share them evenly.
static int64_t choose_nc(const vo_gemm *gemm, int64_t mc, int threads) {
    const int64_t m_blocks = vo_ceil_div(vo_max(gemm->m, 1), mc);
    const int64_t n_blocks =
        threads > 1 ? vo_ceil_div((int64_t)TASKS_PER_THREAD * threads, m_blocks) : 1;
    const int halves = halves_of(gemm);
    return even_block(gemm->n, vo_clamp(gemm->n / n_blocks, MIN_NC / halves, MAX_NC / halves), NR);
}

vo_gemm_blocks vo_gemm_block(const vo_gemm *gemm, const vo_device *device, int kc, int l2_percent) {
    const int64_t l2 = vo_max(device->identity.cache_bytes[1], 256 * VO_KIB);
    vo_gemm_blocks blocks = {.kc = even_block(gemm->k, kc, VO_LANES)};
    // Many threads take fewer rows each, which keeps the workspace small.
    const int64_t bytes = vo_min(l2 * l2_percent / 100, 16 * VO_MIB / device->threads);
    const int64_t rows = bytes / (blocks.kc * (int64_t)sizeof(float));
    blocks.mc = even_block(gemm->m, vo_min(rows, MAX_MC), MR);
    blocks.nc = choose_nc(gemm, blocks.mc, device->threads);
    blocks.halves = halves_of(gemm);
    blocks.keeps_c = gemm->k > blocks.kc;
    return blocks;
}

vo_gemm_blocks vo_gemm_fit_blocks(const vo_gemm *gemm, const vo_gemm_blocks *largest, int threads) {
    vo_gemm_blocks blocks = *largest;
    blocks.mc = even_block(gemm->m, largest->mc, MR);
    blocks.nc = vo_min(largest->nc, choose_nc(gemm, blocks.mc, threads));
    return blocks;
}

int64_t vo_gemm_roundings(const vo_gemm *gemm, const vo_gemm_blocks *blocks) {
    return vo_min(blocks->kc, gemm->k) + vo_ceil_div(gemm->k, blocks->kc) + 2;
}
