// A task owns a block of the output. For each block of depth it packs its rows of the input, which
// then stay in L2, and passes every panel of weights over them; a tile of sums lives in registers.
// The FMA units limit it.
#include "kernels/cpu/gemm.h"

#include "kernels/cpu/activation.h"
#include "kernels/cpu/arena.h"
#include "kernels/cpu/clip.h"

// A tile takes 27 of AVX-512's 32 registers, or 12 of the others' 16.
enum { TILE_ROWS = VO_LANES == 16 ? 9 : 6, TILE_VECTORS = VO_LANES == 16 ? 3 : 2 };
enum { PANEL = TILE_VECTORS * VO_LANES, TILE = TILE_ROWS * PANEL };
enum { MAX_BLOCK_COLUMNS = 1024, MAX_BLOCK_ROWS = 480, TASKS_PER_THREAD = 8 };
// Narrower vectors leave the hardware time enough to fetch both operands from L2 by itself.
enum { PREFETCHES_TO_L1 = VO_LANES == 16, INPUT_AHEAD = 2 * VO_LANES, PANEL_AHEAD = 8 }; // of depth

// The size of equal parts of `total`, each a multiple of `step` and at most about `limit`.
static int64_t even_part(int64_t total, int64_t limit, int64_t step) {
    total = vo_max(total, 1);
    return vo_round_up(vo_ceil_div(total, vo_ceil_div(total, vo_max(limit, step))), step);
}

static int64_t padded_depth(const vo_gemm *gemm) {
    return vo_round_up(gemm->depth, VO_LANES);
}

// Narrows the blocks until the threads can share them evenly.
static int64_t block_columns(const vo_gemm *gemm, int64_t block_rows, int threads) {
    const int64_t row_blocks = vo_ceil_div(vo_max(gemm->rows, 1), block_rows);
    const int64_t wanted =
        threads > 1 ? vo_ceil_div((int64_t)TASKS_PER_THREAD * threads, row_blocks) : 1;
    return even_part(gemm->columns, vo_clamp(gemm->columns / wanted, 128, MAX_BLOCK_COLUMNS),
                     PANEL);
}

vo_gemm_blocks vo_gemm_block(const vo_gemm *gemm, const vo_device *device, int depth,
                             int l2_percent) {
    const int64_t l2 = vo_max(device->identity.cache_bytes[1], 256 * VO_KIB);
    vo_gemm_blocks blocks = {.depth = even_part(gemm->depth, depth, VO_LANES)};
    // Many threads take fewer rows each, which keeps the workspace small.
    const int64_t bytes = vo_min(l2 * l2_percent / 100, 16 * VO_MIB / device->threads);
    const int64_t rows = bytes / (blocks.depth * (int64_t)sizeof(float));
    blocks.rows = even_part(gemm->rows, vo_min(rows, MAX_BLOCK_ROWS), TILE_ROWS);
    blocks.columns = block_columns(gemm, blocks.rows, device->threads);
    blocks.keeps_sums = gemm->depth > blocks.depth;
    return blocks;
}

int64_t vo_gemm_roundings(const vo_gemm *gemm, const vo_gemm_blocks *blocks) {
    return vo_min(blocks->depth, gemm->depth) + vo_ceil_div(gemm->depth, blocks->depth) + 2;
}

typedef struct scratch {
    float *input;         // [rows / TILE_ROWS][depth / VO_LANES][TILE_ROWS][VO_LANES]
    float *panel;         // [depth][PANEL], when the weights are not packed
    float *partial;       // tiles of sums, in the order of their use
    limits *input_limits; // [depth / VO_LANES]
} scratch;

static scratch carve(vo_arena *arena, const vo_gemm_blocks *blocks) {
    scratch parts;
    parts.input = VO_CARVE(arena, float, blocks->rows * blocks->depth);
    parts.panel = VO_CARVE(arena, float, PANEL * blocks->depth);
    parts.partial =
        VO_CARVE(arena, float, blocks->rows *(blocks->keeps_sums ? blocks->columns : PANEL));
    parts.input_limits = VO_CARVE(arena, limits, blocks->depth / VO_LANES);
    return parts;
}

static int64_t scratch_bytes(const vo_gemm_blocks *blocks) {
    vo_arena arena = {0};
    carve(&arena, blocks);
    return arena.used;
}

int64_t vo_gemm_workspace_bytes(const vo_gemm_blocks *blocks, const vo_device *device) {
    return device->threads * scratch_bytes(blocks);
}

typedef struct range {
    int64_t first, count;
} range;

// Both operands are padded with zeros, so the kernel has no edges.
VO_INLINE void pack_input_as(visops_dtype dtype, const vo_gemm *gemm, range rows, range depth,
                             const scratch *parts) {
    const limits *bounds = gemm->input_clip.low.data ? parts->input_limits : NULL;
    for (int64_t row = 0; row < vo_round_up(rows.count, TILE_ROWS); row++) {
        float *to =
            parts->input + row / TILE_ROWS * TILE_ROWS * depth.count + row % TILE_ROWS * VO_LANES;
        const int64_t from = (rows.first + row) * gemm->depth + depth.first;
        const char *after_next =
            (const char *)gemm->input + (from + 2 * gemm->depth) * vo_element_bytes(dtype);
        const int64_t valid = row < rows.count ? gemm->depth - depth.first : 0;
        for (int64_t k = 0; k < depth.count; k += VO_LANES) {
            __builtin_prefetch(after_next + k * vo_element_bytes(dtype), 0, 2);
            const vo_vec x = vo_vec_load_some(dtype, gemm->input, from + k, valid - k);
            vo_vec_store(VISOPS_F32, to, k * TILE_ROWS,
                         bounds ? clip_to(bounds[k / VO_LANES], x) : x);
        }
    }
}

VO_INLINE void pack_panel_as(visops_dtype dtype, const vo_gemm *gemm, int64_t column, range depth,
                             float *panel) {
    for (int64_t first = 0; first < PANEL; first += VO_LANES) {
        for (int64_t k = 0; k < depth.count; k += VO_LANES) {
            vo_vec block[VO_LANES];
            VO_UNROLL for (int i = 0; i < VO_LANES; i++) {
                const int64_t row = column + first + i, at = depth.first + k;
                block[i] = vo_vec_load_some(dtype, gemm->weight, row * gemm->depth + at,
                                            row < gemm->columns ? gemm->depth - at : 0);
            }
            vo_transpose(block);
            VO_UNROLL for (int i = 0; i < VO_LANES; i++) {
                vo_vec_store(VISOPS_F32, panel, (k + i) * PANEL + first, block[i]);
            }
        }
    }
}

static void pack_panel(const vo_gemm *gemm, int64_t column, range depth, float *panel) {
    VO_WITH_CONSTANT_DTYPE(gemm->dtype, pack_panel_as(DTYPE, gemm, column, depth, panel));
}

// What one tile multiplies. One line from `upcoming` is asked for at each step of VO_LANES.
typedef struct factors {
    const float *input, *panel;
    int64_t depth;
    const char *upcoming;
} factors;

// Adds the product of `rows` rows and a panel's first `vectors` to `tile`, or with `fresh`
// overwrites it.
VO_INLINE void multiply_part(int rows, int vectors, factors f, bool fresh, float *tile) {
    vo_vec sums[TILE_ROWS][TILE_VECTORS] = {{{0}}};
    const float *ahead = f.input + (int64_t)INPUT_AHEAD * TILE_ROWS;
    for (const float *end = f.panel + f.depth * PANEL; f.panel < end; f.upcoming += VO_CACHE_LINE) {
        __builtin_prefetch(f.upcoming, 0, 2);
        _Pragma("GCC unroll 4") for (int k = 0; k < VO_LANES; k++, f.input++, f.panel += PANEL) {
            ahead += TILE_ROWS;
            if (PREFETCHES_TO_L1)
                __builtin_prefetch(ahead);
            vo_vec weights[TILE_VECTORS];
            VO_UNROLL for (int64_t i = 0; i < vectors; i++) {
                if (PREFETCHES_TO_L1)
                    __builtin_prefetch(f.panel + (int64_t)PANEL_AHEAD * PANEL + i * VO_LANES);
                weights[i] = vo_vec_load(VISOPS_F32, f.panel, i * VO_LANES);
            }
            VO_UNROLL for (int64_t row = 0; row < rows; row++) {
                const vo_vec value = vo_splat(f.input[row * VO_LANES]);
                VO_UNROLL for (int i = 0; i < vectors; i++) {
                    sums[row][i] = vo_fma(value, weights[i], sums[row][i]);
                }
            }
        }
        f.input += (int64_t)(TILE_ROWS - 1) * VO_LANES;
    }
    VO_UNROLL for (int64_t i = 0; i < (int64_t)rows * TILE_VECTORS; i++) {
        const vo_vec sum = sums[i / TILE_VECTORS][i % TILE_VECTORS];
        vo_vec_store(VISOPS_F32, tile, i * VO_LANES,
                     fresh ? sum : sum + vo_vec_load(VISOPS_F32, tile, i * VO_LANES));
    }
}

VO_INLINE void multiply_vectors(int64_t rows, int vectors, factors f, bool fresh, float *tile) {
    if (rows <= TILE_ROWS / 3)
        multiply_part(TILE_ROWS / 3, vectors, f, fresh, tile);
    else if (rows <= 2 * TILE_ROWS / 3)
        multiply_part(2 * TILE_ROWS / 3, vectors, f, fresh, tile);
    else
        multiply_part(TILE_ROWS, vectors, f, fresh, tile);
}

// A copy of `f` on the stack would wait for the last tile's stores to reach the cache.
static __attribute__((noinline)) void multiply_tile(int64_t rows, int64_t columns, const factors *f,
                                                    bool fresh, float *tile) {
    if (columns > PANEL - VO_LANES)
        multiply_vectors(rows, TILE_VECTORS, *f, fresh, tile);
    else if (columns > VO_LANES)
        multiply_vectors(rows, TILE_VECTORS - 1, *f, fresh, tile);
    else
        multiply_vectors(rows, 1, *f, fresh, tile);
}

// The epilogue's vectors for one panel.
typedef struct panel_vectors {
    vo_vec bias[TILE_VECTORS];
    limits bounds[TILE_VECTORS];
} panel_vectors;

static void load_vectors(const vo_gemm *gemm, int64_t column, panel_vectors *vectors) {
    const vo_epilogue *e = &gemm->epilogue;
    for (int64_t i = 0, at = column; i < TILE_VECTORS; i++, at += VO_LANES)
        vectors->bias[i] =
            vo_vec_load_some(gemm->dtype, e->bias, at, e->bias ? gemm->columns - at : 0);
    load_limits(gemm->dtype, e->clip, column, gemm->columns, vectors->bounds, TILE_VECTORS);
}

static visops_dtype output_dtype(const vo_gemm *gemm) {
    return gemm->output_is_f32 ? VISOPS_F32 : gemm->dtype;
}

VO_INLINE void write_tile_as(visops_dtype dtype, const vo_gemm *gemm, const float *tile,
                             const panel_vectors *vectors, range rows, int64_t column) {
    const bool clips = gemm->epilogue.clip.low.data;
    const int count = (int)rows.count * TILE_VECTORS;
    for (int first = 0; first < count; first += VO_BATCH) {
        vo_vec x[VO_BATCH];
        VO_UNROLL for (int i = 0; i < VO_BATCH; i++) {
            const int64_t index = vo_min(first + i, count - 1);
            x[i] = vo_vec_load(VISOPS_F32, tile, index * VO_LANES) +
                   vectors->bias[index % TILE_VECTORS];
        }
        vo_activate(gemm->epilogue.act, x);
        VO_UNROLL for (int i = 0; i < VO_BATCH; i++) {
            const int64_t row = rows.first + (first + i) / TILE_VECTORS,
                          vector = (first + i) % TILE_VECTORS;
            const int64_t at = column + vector * VO_LANES;
            if (first + i < count)
                vo_vec_store_some(dtype, gemm->output, row * gemm->columns + at,
                                  clips ? clip_to(vectors->bounds[vector], x[i]) : x[i],
                                  gemm->columns - at);
        }
    }
}

static void prefetch_output(const vo_gemm *gemm, range rows, int64_t column) {
    const int64_t size = vo_element_bytes(output_dtype(gemm));
    const int64_t last = vo_min(column + PANEL, gemm->columns) - 1;
    for (int64_t row = rows.first; row < rows.first + rows.count; row++) {
        const char *start = (const char *)gemm->output + row * gemm->columns * size;
        for (int64_t at = column * size; at < last * size; at += VO_CACHE_LINE)
            __builtin_prefetch(start + at, 1, 2);
        __builtin_prefetch(start + last * size, 1, 2);
    }
}

// One panel of weights against all the packed rows, whose sums are at `tile`.
static void multiply_panel(const vo_gemm *gemm, const scratch *parts, range rows, int64_t column,
                           range depth, float *tile) {
    const bool is_last = depth.first + depth.count == padded_depth(gemm);
    const float *panel = parts->panel, *next = panel;
    if (gemm->packed) {
        panel = gemm->packed + column * padded_depth(gemm) + depth.first * PANEL;
        next = column + PANEL < gemm->columns ? panel + PANEL * padded_depth(gemm) : panel;
    } else {
        pack_panel(gemm, column, depth, parts->panel);
    }
    panel_vectors vectors;
    if (is_last)
        load_vectors(gemm, column, &vectors);
    const int64_t step_bytes = depth.count / VO_LANES * VO_CACHE_LINE;
    const int64_t panel_bytes = depth.count * PANEL * (int64_t)sizeof(float);
    for (int64_t row = 0, fetched = 0; row < rows.count; row += TILE_ROWS, tile += TILE) {
        const range tile_rows = {rows.first + row, vo_min(TILE_ROWS, rows.count - row)};
        if (is_last)
            prefetch_output(gemm, tile_rows, column);
        const factors f = {parts->input + row * depth.count, panel, depth.count,
                           (const char *)next + fetched};
        multiply_tile(tile_rows.count, gemm->columns - column, &f, depth.first == 0, tile);
        fetched = vo_min(fetched + step_bytes, panel_bytes - step_bytes);
        if (is_last)
            VO_WITH_CONSTANT_DTYPE(output_dtype(gemm),
                                   write_tile_as(DTYPE, gemm, tile, &vectors, tile_rows, column));
    }
}

typedef struct job {
    const vo_gemm *gemm;
    vo_gemm_blocks blocks;
    char *memory;
    int64_t scratch_bytes;
} job;

static void multiply_block(const void *argument, int64_t task, int worker) {
    const job *work = argument;
    const vo_gemm *gemm = work->gemm;
    const vo_gemm_blocks *blocks = &work->blocks;
    vo_arena arena = vo_worker_arena(work->memory, worker, work->scratch_bytes);
    const scratch parts = carve(&arena, blocks);
    const int64_t row_blocks = vo_ceil_div(gemm->rows, blocks->rows);
    const int64_t row = task % row_blocks * blocks->rows,
                  first = task / row_blocks * blocks->columns;
    const range rows = {row, vo_min(blocks->rows, gemm->rows - row)};

    // With no depth at all, one pass still writes the zeros.
    for (int64_t k = 0; k < vo_max(gemm->depth, 1); k += blocks->depth) {
        const range depth = {k, vo_min(blocks->depth, padded_depth(gemm) - k)};
        load_limits(gemm->dtype, gemm->input_clip, k, gemm->depth, parts.input_limits,
                    depth.count / VO_LANES);
        VO_WITH_CONSTANT_DTYPE(gemm->dtype, pack_input_as(DTYPE, gemm, rows, depth, &parts));
        const int64_t kept_rows = blocks->keeps_sums ? blocks->rows : 0;
        for (int64_t i = 0; i < vo_min(blocks->columns, gemm->columns - first); i += PANEL)
            multiply_panel(gemm, &parts, rows, first + i, depth, parts.partial + i * kept_rows);
    }
}

void vo_gemm_run(const vo_gemm *gemm, const vo_gemm_blocks *largest, const vo_device *device,
                 void *workspace) {
    job work = {gemm, *largest, workspace, scratch_bytes(largest)};
    vo_gemm_blocks *blocks = &work.blocks;
    blocks->rows = even_part(gemm->rows, largest->rows, TILE_ROWS);
    blocks->columns = vo_min(largest->columns, block_columns(gemm, blocks->rows, device->threads));
    const int64_t row_blocks = vo_ceil_div(gemm->rows, blocks->rows);
    vo_parallel(device, device->threads, row_blocks * vo_ceil_div(gemm->columns, blocks->columns),
                multiply_block, &work);
}

int64_t vo_gemm_packed_bytes(const vo_gemm *gemm) {
    return vo_round_up(gemm->columns, PANEL) * padded_depth(gemm) * (int64_t)sizeof(float);
}

static void pack_task(const void *argument, int64_t panel, int worker) {
    (void)worker;
    const job *work = argument;
    const range depth = {0, padded_depth(work->gemm)};
    pack_panel(work->gemm, panel * PANEL, depth,
               (float *)work->memory + panel * PANEL * depth.count);
}

void vo_gemm_pack(const vo_gemm *gemm, const vo_device *device, float *packed) {
    const job work = {.gemm = gemm, .memory = (char *)packed};
    vo_parallel(device, device->threads, vo_ceil_div(gemm->columns, PANEL), pack_task, &work);
}
