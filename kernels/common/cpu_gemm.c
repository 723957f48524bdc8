// A task owns a block of the output. For each block of depth it packs its rows of the input, which
// then stay in L2, and passes every panel of weights over them; a tile of sums lives in registers.
// The FMA units limit it.
#include "kernels/common/cpu_gemm.h"

#include "kernels/common/cpu_activation.h"

#include <math.h>

// A tile takes 24 of AVX-512's 32 registers, or 12 of the others' 16.
enum { TILE_ROWS = VO_LANES == 16 ? 12 : 6, TILE_VECTORS = 2 };
enum { PANEL = TILE_VECTORS * VO_LANES, TILE = TILE_ROWS * PANEL };
enum { MAX_BLOCK_COLUMNS = 512, MAX_BLOCK_ROWS = 480, TASKS_PER_THREAD = 8 };

// The size of equal parts of `total`, each a multiple of `step` and at most about `limit`.
static int64_t even_part(int64_t total, int64_t limit, int64_t step) {
    total = vo_max(total, 1);
    return vo_round_up(vo_ceil_div(total, vo_ceil_div(total, vo_max(limit, step))), step);
}

static int64_t padded_depth(const vo_gemm *gemm) {
    return vo_round_up(gemm->depth, VO_LANES);
}

vo_gemm_blocks vo_gemm_block(const vo_gemm *gemm, const vo_device *device, int depth,
                             int l2_percent) {
    const int64_t l2 = vo_max(device->identity.cache_bytes[1], 256 * VO_KIB);
    vo_gemm_blocks blocks = {.depth = even_part(gemm->depth, depth, VO_LANES)};
    const int64_t rows = l2 * l2_percent / 100 / (blocks.depth * (int64_t)sizeof(float));
    blocks.rows = even_part(gemm->rows, vo_min(rows, MAX_BLOCK_ROWS), TILE_ROWS);
    blocks.columns = even_part(gemm->columns, MAX_BLOCK_COLUMNS, PANEL);
    return blocks;
}

int64_t vo_gemm_roundings(const vo_gemm *gemm, const vo_gemm_blocks *blocks) {
    return vo_min(blocks->depth, gemm->depth) + vo_ceil_div(gemm->depth, blocks->depth) + 2;
}

// A clip's bounds for VO_LANES columns.
typedef struct limits {
    vo_vec low, high;
} limits;

// Past the last of `columns`, it is 0, which keeps padding at 0.
VO_INLINE vo_vec bound_as(visops_dtype dtype, vo_bound bound, int64_t first, int64_t columns) {
    const int64_t count = columns - first;
    float values[VO_LANES];
    vo_vec_store(VISOPS_F32, values, 0,
                 vo_vec_load_some(bound.is_f32 ? VISOPS_F32 : dtype, bound.data,
                                  bound.by_column ? first : 0, bound.by_column ? count : 1));
    for (int i = VO_LANES - 1; i >= 0 && !bound.by_column; i--)
        values[i] = i < count ? values[0] : 0;
    vo_vec_store(dtype, values, 0, vo_vec_load(VISOPS_F32, values, 0));
    return vo_vec_load(dtype, values, 0);
}

static void load_limits(visops_dtype dtype, vo_clip clip, int64_t first, int64_t columns,
                        limits *to, int64_t count) {
    for (int64_t i = 0; i < count && clip.low.data; i++, first += VO_LANES)
        VO_WITH_CONSTANT_DTYPE(dtype,
                               (to[i] = (limits){bound_as(DTYPE, clip.low, first, columns),
                                                 bound_as(DTYPE, clip.high, first, columns)}));
}

VO_INLINE vo_vec clip_to(limits l, vo_vec x) {
    const vo_vec inside = vo_vec_min(l.high, vo_vec_max(l.low, x));
    return vo_select((l.low != l.low) | (l.high != l.high), vo_splat(NAN), inside);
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
    parts.partial = VO_CARVE(arena, float, blocks->rows * blocks->columns);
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
        const int64_t valid = row < rows.count ? gemm->depth - depth.first : 0;
        for (int64_t k = 0; k < depth.count; k += VO_LANES) {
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

// Adds the product of `rows` rows and a panel to `tile`, or with `fresh` overwrites it. One line
// from `upcoming` is asked for at each step of VO_LANES.
VO_INLINE void multiply_rows(int rows, const float *input, const float *panel, int64_t depth,
                             const char *upcoming, bool fresh, float *tile) {
    vo_vec sums[TILE_ROWS][TILE_VECTORS] = {{{0}}};
    for (const float *end = panel + depth * PANEL; panel < end; upcoming += VO_CACHE_LINE) {
        __builtin_prefetch(upcoming, 0, 2);
        _Pragma("GCC unroll 4") for (int k = 0; k < VO_LANES; k++, input++, panel += PANEL) {
            const vo_vec left = vo_vec_load(VISOPS_F32, panel, 0);
            const vo_vec right = vo_vec_load(VISOPS_F32, panel, VO_LANES);
            VO_UNROLL for (int64_t row = 0; row < rows; row++) {
                const vo_vec value = vo_splat(input[row * VO_LANES]);
                sums[row][0] = vo_fma(value, left, sums[row][0]);
                sums[row][1] = vo_fma(value, right, sums[row][1]);
            }
        }
        input += (int64_t)(TILE_ROWS - 1) * VO_LANES;
    }
    VO_UNROLL for (int64_t i = 0; i < (int64_t)rows * TILE_VECTORS; i++) {
        const vo_vec sum = sums[i / TILE_VECTORS][i % TILE_VECTORS];
        vo_vec_store(VISOPS_F32, tile, i * VO_LANES,
                     fresh ? sum : sum + vo_vec_load(VISOPS_F32, tile, i * VO_LANES));
    }
}

static __attribute__((noinline)) void multiply_tile(int64_t rows, const float *input,
                                                    const float *panel, int64_t depth,
                                                    const char *upcoming, bool fresh, float *tile) {
    if (rows <= TILE_ROWS / 3)
        multiply_rows(TILE_ROWS / 3, input, panel, depth, upcoming, fresh, tile);
    else if (rows <= 2 * TILE_ROWS / 3)
        multiply_rows(2 * TILE_ROWS / 3, input, panel, depth, upcoming, fresh, tile);
    else
        multiply_rows(TILE_ROWS, input, panel, depth, upcoming, fresh, tile);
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

VO_INLINE void write_tile_as(visops_dtype dtype, const vo_gemm *gemm, const float *tile,
                             const panel_vectors *vectors, range rows, int64_t column) {
    enum { BATCH_ROWS = VO_BATCH / TILE_VECTORS };
    const bool clips = gemm->epilogue.clip.low.data;
    for (int64_t first = 0; first < rows.count; first += BATCH_ROWS) {
        vo_vec x[VO_BATCH];
        VO_UNROLL for (int i = 0; i < VO_BATCH; i++) {
            const int64_t row = vo_min(first + i / TILE_VECTORS, rows.count - 1);
            x[i] = vo_vec_load(VISOPS_F32, tile, row * PANEL + i % TILE_VECTORS * VO_LANES) +
                   vectors->bias[i % TILE_VECTORS];
        }
        vo_activate(gemm->epilogue.act, x);
        VO_UNROLL for (int i = 0; i < VO_BATCH; i++) {
            const int64_t row = first + i / TILE_VECTORS;
            const int64_t at = column + i % TILE_VECTORS * VO_LANES;
            if (row < rows.count)
                vo_vec_store_some(dtype, gemm->output, (rows.first + row) * gemm->columns + at,
                                  clips ? clip_to(vectors->bounds[i % TILE_VECTORS], x[i]) : x[i],
                                  gemm->columns - at);
        }
    }
}

static void prefetch_output(const vo_gemm *gemm, range rows, int64_t column) {
    const int64_t size = vo_element_bytes(gemm->dtype);
    const int64_t last = vo_min(column + PANEL, gemm->columns) - 1;
    for (int64_t row = rows.first; row < rows.first + rows.count; row++) {
        const char *start = (const char *)gemm->output + row * gemm->columns * size;
        __builtin_prefetch(start + column * size, 1, 2);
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
        multiply_tile(tile_rows.count, parts->input + row * depth.count, panel, depth.count,
                      (const char *)next + fetched, depth.first == 0, tile);
        fetched = vo_min(fetched + step_bytes, panel_bytes - step_bytes);
        if (is_last)
            VO_WITH_CONSTANT_DTYPE(gemm->dtype,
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
        // A product of one block keeps no sums, so its panels share their tiles.
        const int64_t kept_rows = gemm->depth > blocks->depth ? blocks->rows : 0;
        for (int64_t i = 0; i < vo_min(blocks->columns, gemm->columns - first); i += PANEL)
            multiply_panel(gemm, &parts, rows, first + i, depth, parts.partial + i * kept_rows);
    }
}

void vo_gemm_run(const vo_gemm *gemm, const vo_gemm_blocks *largest, const vo_device *device,
                 void *workspace) {
    job work = {gemm, *largest, workspace, scratch_bytes(largest)};
    vo_gemm_blocks *blocks = &work.blocks;
    blocks->rows = even_part(gemm->rows, largest->rows, TILE_ROWS);
    // Narrow the blocks until the threads can share them evenly.
    const int64_t row_blocks = vo_ceil_div(gemm->rows, blocks->rows);
    const int64_t wanted = vo_ceil_div((int64_t)TASKS_PER_THREAD * device->threads, row_blocks);
    if (device->threads > 1)
        blocks->columns = vo_min(
            largest->columns, even_part(gemm->columns, vo_max(gemm->columns / wanted, 128), PANEL));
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
