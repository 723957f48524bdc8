// Chooses the GEMM's cache blocking: MC by KC of the input fits L2, and NC gives each thread tasks.
#include "kernels/cpu/gemm_internal.h"

#include <math.h>

enum { MAX_MC = 480, MIN_NC = 128, MAX_NC = 1024, L1_WAY_BYTES = 4096 };
enum { FETCHING_COLUMNS = VO_LANES }; // fetching A takes as long as multiplying it by so many
#define STRAGGLING 0.25               // of a task

// The size of equal blocks of `total`, each a multiple of `step` and at most about `limit`.
static int64_t even_block(int64_t total, int64_t limit, int64_t step) {
    total = vo_max(total, 1);
    return vo_round_up(vo_ceil_div(total, vo_ceil_div(total, vo_max(limit, step))), step);
}

// The width with which the threads end soonest. Each task fetches its block of A anew, and the last
// thread to end is some way into a task when the others have none left.
static int64_t choose_nc(const vo_gemm *gemm, int64_t mc, int64_t most, int threads) {
    const int halves = halves_of(gemm);
    const int64_t m_blocks = vo_ceil_div(vo_max(gemm->m, 1), mc);
    const int64_t least = even_block(gemm->n, MIN_NC / halves, NR);
    int64_t best = most;
    double soonest = INFINITY;
    for (int64_t nc = most; nc >= least && threads > 1; nc -= NR) {
        const int64_t rounds = vo_ceil_div(m_blocks * vo_ceil_div(gemm->n, nc), threads);
        const double end = ((double)rounds + STRAGGLING) * (double)(halves * nc + FETCHING_COLUMNS);
        if (end < soonest)
            soonest = end, best = nc;
    }
    return best;
}

// Rows that are whole pages apart fall into one set of L1, which must then hold a tile of them and
// B.
static bool can_read_a_in_place(const vo_gemm *gemm, const vo_device *device) {
    const bool shares_a_set = gemm->k * (int64_t)sizeof(float) % L1_WAY_BYTES == 0;
    const int64_t ways = device->identity.cache_bytes[0] / L1_WAY_BYTES;
    return gemm->dtype == VISOPS_F32 && !gemm->clips_input && gemm->k % VO_LANES == 0 &&
           (!shares_a_set || ways >= MR + NR_VECTORS);
}

vo_gemm_blocks vo_gemm_block(const vo_gemm *gemm, const vo_device *device, int kc, int l2_percent) {
    const int64_t l2 = vo_max(device->identity.cache_bytes[1], 256 * VO_KIB);
    vo_gemm_blocks blocks = {.kc = even_block(gemm->k, kc, VO_LANES)};
    // Many threads take fewer rows each, which keeps the workspace small.
    const int64_t bytes = vo_min(l2 * l2_percent / 100, 16 * VO_MIB / device->threads);
    const int64_t rows = bytes / (blocks.kc * (int64_t)sizeof(float));
    blocks.mc = even_block(gemm->m, vo_min(rows, MAX_MC), MR);
    blocks.halves = halves_of(gemm);
    blocks.nc = choose_nc(gemm, blocks.mc, even_block(gemm->n, MAX_NC / blocks.halves, NR),
                          device->threads);
    blocks.reads_a_in_place = can_read_a_in_place(gemm, device);
    blocks.keeps_c = gemm->k > blocks.kc;
    return blocks;
}

vo_gemm_blocks vo_gemm_fit_blocks(const vo_gemm *gemm, const vo_gemm_blocks *largest, int threads) {
    vo_gemm_blocks blocks = *largest;
    blocks.mc = even_block(gemm->m, largest->mc, MR);
    blocks.nc = choose_nc(gemm, blocks.mc, largest->nc, threads);
    return blocks;
}

int64_t vo_gemm_roundings(const vo_gemm *gemm, const vo_gemm_blocks *blocks) {
    return vo_min(blocks->kc, gemm->k) + vo_ceil_div(gemm->k, blocks->kc) + 2;
}
