// The GEMM's loops around the microkernel. A task owns MC by NC of the output. For each KC it
// passes every panel of B over its block of A, which stays in L2, packed or where it lies. The FMA
// units limit it.
#include "kernels/cpu/arena.h"
#include "kernels/cpu/gemm_epilogue.h"

// A slice is VO_LANES steps of K, over which each row of the packed A is contiguous.
enum { SLICE = VO_LANES };
enum { FEW_ROWS = 6 * MR }; // which do not repay a copy of a panel of B in f32
enum { A_PREFETCH_SLICES = 2, B_PREFETCH_STEPS = 8 };

typedef struct scratch {
    float *a;         // the rows of a block that are packed
    float *b;         // a panel, unless the weights are packed in f32
    float *c;         // tiles of [MR][NR], in the order of their use
    limits *a_bounds; // of the input's clip
} scratch;

static scratch carve(vo_arena *arena, const vo_gemm_blocks *blocks) {
    const int64_t c_columns = blocks->keeps_c ? blocks->nc : NR;
    scratch buffers;
    const int64_t a_rows = blocks->reads_a_in_place ? vo_min(blocks->mc, FEW_ROWS) : blocks->mc;
    buffers.a = VO_CARVE(arena, float, a_rows * blocks->kc);
    buffers.b = VO_CARVE(arena, float, NR * blocks->kc);
    buffers.c = VO_CARVE(arena, float, blocks->halves *c_columns * blocks->mc);
    buffers.a_bounds = VO_CARVE(arena, limits, blocks->kc / VO_LANES);
    return buffers;
}

static int64_t scratch_bytes(const vo_gemm_blocks *blocks) {
    vo_arena arena = {0};
    carve(&arena, blocks);
    return arena.used;
}

int64_t vo_gemm_workspace_bytes(const vo_gemm_blocks *blocks, const vo_device *device) {
    return device->threads * scratch_bytes(blocks);
}

typedef struct tile_operands {
    const float *a;
    int64_t a_pitch; // where it is read in place
    const void *b;
    float *c;
    int64_t k;
    bool adds;          // to `c`, or else overwrites it
    const char *next_b; // each slice prefetches a line of it into L2
} tile_operands;

VO_INLINE void multiply_tile_as(vo_tile tile, bool is_packed, visops_dtype b_dtype,
                                tile_operands t) {
    const vo_tile full_width = {tile.rows, NR_VECTORS}; // which the epilogue reads
    vo_accumulators c;
    vo_tile_clear(full_width, &c);
    vo_b_panel b = {b_dtype, t.b, NR, VO_NEEDS_L1_PREFETCH ? B_PREFETCH_STEPS : 0};
    const int64_t step = is_packed ? MR : 1;
    for (int64_t k = 0; k < t.k; k += SLICE, t.next_b += VO_CACHE_LINE) {
        vo_a_panel a = {t.a + k * step, .row_stride = is_packed ? SLICE : t.a_pitch, .k_stride = 1};
        __builtin_prefetch(t.next_b, 0, 2);
        VO_UNROLL_TILE for (int64_t row = 0; row < MR; row++) {
            if (VO_NEEDS_L1_PREFETCH)
                vo_prefetch(a.data + row * a.row_stride,
                            A_PREFETCH_SLICES * step * VO_VECTOR_BYTES);
        }
        vo_microkernel(tile, &c, &a, &b, SLICE);
    }
    vo_tile_store(full_width, &c, t.adds, t.c, NR);
}

VO_INLINE void multiply_vectors(int64_t rows, int vectors, visops_dtype b_dtype, tile_operands t) {
    if (rows <= MR / 3)
        multiply_tile_as((vo_tile){MR / 3, vectors}, true, b_dtype, t);
    else if (rows <= 2 * MR / 3)
        multiply_tile_as((vo_tile){2 * MR / 3, vectors}, true, b_dtype, t);
    else
        multiply_tile_as((vo_tile){MR, vectors}, true, b_dtype, t);
}

// Edges take smaller tiles. Passed by value, `t` would be copied on the stack, and that copy would
// wait for the last tile's stores to reach the cache.
static __attribute__((noinline)) void multiply_tile(int64_t rows, int64_t columns,
                                                    const tile_operands *t) {
    if (columns > NR - VO_LANES)
        multiply_vectors(rows, NR_VECTORS, VISOPS_F32, *t);
    else if (columns > VO_LANES)
        multiply_vectors(rows, NR_VECTORS - 1, VISOPS_F32, *t);
    else
        multiply_vectors(rows, 1, VISOPS_F32, *t);
}

static __attribute__((noinline)) void multiply_in_place(int64_t columns, const tile_operands *t) {
    if (columns > NR - VO_LANES)
        multiply_tile_as((vo_tile){MR, NR_VECTORS}, false, VISOPS_F32, *t);
    else if (columns > VO_LANES)
        multiply_tile_as((vo_tile){MR, NR_VECTORS - 1}, false, VISOPS_F32, *t);
    else
        multiply_tile_as((vo_tile){MR, 1}, false, VISOPS_F32, *t);
}

// For a panel of 16 bits that serves few rows.
static __attribute__((noinline)) void multiply_widening(visops_dtype dtype, int64_t rows,
                                                        const tile_operands *t) {
    if (dtype == VISOPS_F16)
        multiply_vectors(rows, NR_VECTORS, VISOPS_F16, *t);
    else
        multiply_vectors(rows, NR_VECTORS, VISOPS_BF16, *t);
}

typedef struct b_panel {
    visops_dtype dtype;
    const char *data, *next; // the next one is to be prefetched
    int64_t next_bytes;
} b_panel;

// A panel that serves many rows is widened once, into `buffer`. Packed or not, the weights take the
// same microkernel, as another may give a NaN the other sign.
static b_panel fetch_panel(const vo_gemm *gemm, int64_t rows, panel_place at, range ks,
                           void *buffer) {
    const visops_dtype dtype = rows <= FEW_ROWS ? gemm->weight_dtype : VISOPS_F32;
    const int64_t count = ks.count * NR, size = vo_element_bytes(gemm->weight_dtype);
    if (!gemm->packed) {
        vo_gemm_pack_b(gemm, at, ks, dtype, buffer);
        return (b_panel){dtype, buffer, buffer, count * size};
    }
    const int64_t panel = at.column * halves_of(gemm) + (int64_t)at.half * NR;
    const char *data = (const char *)gemm->packed + (panel * padded_k(gemm) + ks.first * NR) * size;
    const bool has_next = at.column + NR < gemm->n || at.half + 1 < halves_of(gemm);
    const char *next = has_next ? data + NR * padded_k(gemm) * size : data;
    if (dtype == gemm->weight_dtype)
        return (b_panel){dtype, data, next, count * size};
    vo_widen_vectors(gemm->weight_dtype, data, count, buffer);
    return (b_panel){dtype, buffer, next, count * size};
}

// The block of A, whose first rows may be `in_place`, times one panel of B, into the tiles at `c`.
// Those of a gate's halves lie there by turns.
static void multiply_panel(const vo_gemm *gemm, const scratch *buffers, range rows,
                           int64_t in_place, panel_place at, range ks, float *c) {
    const int64_t column = at.column, halves = halves_of(gemm);
    const bool is_last = ks.first + ks.count == padded_k(gemm) && at.half == halves - 1;
    const b_panel b = fetch_panel(gemm, rows.count, at, ks, buffers->b);
    epilogue_vectors vectors;
    if (is_last)
        load_epilogue(gemm, column, &vectors);
    const int64_t prefetched_by_tile = ks.count / SLICE * VO_CACHE_LINE;
    for (int64_t row = 0, prefetched = 0; row < rows.count; row += MR) {
        const range tile_rows = {rows.first + row, vo_min(MR, rows.count - row)};
        if (is_last)
            prefetch_output(gemm, tile_rows, column);
        if (is_last && gemm->epilogue.add)
            prefetch_addend(gemm, tile_rows, column);
        float *tiles = c + halves * row * NR;
        const float *a = row < in_place ? (const float *)gemm->input +
                                              tile_rows.first * gemm->input_pitch + ks.first
                                        : buffers->a + (row - in_place) * ks.count;
        const tile_operands t = {.a = a,
                                 .a_pitch = gemm->input_pitch,
                                 .b = b.data,
                                 .c = tiles + (int64_t)at.half * TILE_FLOATS,
                                 .k = ks.count,
                                 .adds = ks.first > 0,
                                 .next_b = b.next + prefetched};
        if (row < in_place)
            multiply_in_place(gemm->n - column, &t);
        else if (b.dtype == VISOPS_F32)
            multiply_tile(tile_rows.count, gemm->n - column, &t);
        else
            multiply_widening(b.dtype, tile_rows.count, &t);
        prefetched = vo_min(prefetched + prefetched_by_tile, b.next_bytes - prefetched_by_tile);
        if (is_last)
            write_tile(gemm, tiles, &vectors, tile_rows, column);
    }
}

typedef struct job {
    const vo_gemm *gemm;
    vo_gemm_blocks blocks;
    char *workspace;
    int64_t scratch_bytes;
} job;

static void multiply_block(const void *argument, int64_t task, int worker) {
    const job *work = argument;
    const vo_gemm *gemm = work->gemm;
    const vo_gemm_blocks *blocks = &work->blocks;
    vo_arena arena = vo_worker_arena(work->workspace, worker, work->scratch_bytes);
    const scratch buffers = carve(&arena, blocks);
    const int64_t m_blocks = vo_ceil_div(gemm->m, blocks->mc);
    const int64_t row = task % m_blocks * blocks->mc, column = task / m_blocks * blocks->nc;
    const range rows = {row, vo_min(blocks->mc, gemm->m - row)};
    const int64_t kept_rows = blocks->keeps_c ? blocks->halves * blocks->mc : 0;
    const int64_t in_place =
        blocks->reads_a_in_place && rows.count > FEW_ROWS ? rows.count / MR * MR : 0;

    // If K is 0, one pass still writes the zeros.
    for (int64_t k = 0; k < vo_max(gemm->k, 1); k += blocks->kc) {
        const range ks = {k, vo_min(blocks->kc, padded_k(gemm) - k)};
        vo_gemm_pack_a(gemm, (range){rows.first + in_place, rows.count - in_place}, ks,
                       buffers.a_bounds, buffers.a);
        for (int64_t j = 0; j < vo_min(blocks->nc, gemm->n - column); j += NR)
            for (int half = 0; half < blocks->halves; half++)
                multiply_panel(gemm, &buffers, rows, in_place, (panel_place){column + j, half}, ks,
                               buffers.c + j * kept_rows);
    }
}

void vo_gemm_run(const vo_gemm *gemm, const vo_gemm_blocks *largest, const vo_device *device,
                 void *workspace) {
    const job work = {gemm, vo_gemm_fit_blocks(gemm, largest, device->threads), workspace,
                      scratch_bytes(largest)};
    const int64_t tasks =
        vo_ceil_div(gemm->m, work.blocks.mc) * vo_ceil_div(gemm->n, work.blocks.nc);
    vo_parallel(device, device->threads, tasks, multiply_block, &work);
}
