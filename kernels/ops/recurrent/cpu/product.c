// A step's product of the state and the recurrent weights, on the microkernel. Each panel of
// weights passes over all the rows while the next is prefetched. The FMA units limit it, or with
// fewer than MR rows, the cache that holds the weights.
#include "kernels/ops/recurrent/cpu/recurrent.h"

// A tile of FEW_ROWS has too few accumulators to fill the FMA pipeline, so two run side by side.
enum { MAX_PANELS = 2 };
// Each slice of K prefetches enough for two tiles to cover the next panel between them.
enum { K_SLICE = 4, K_SLICE_BYTES = K_SLICE * NR_VECTORS * VO_VECTOR_BYTES };
enum { PREFETCHES = (K_SLICE_BYTES / VO_CACHE_LINE + 1) / 2 };

typedef struct tile_operands {
    const float *state;
    const char *panel;
    vo_vec *sums;
    int64_t k, state_pitch, sums_pitch;
    const char *next_panel; // is prefetched into L2, `prefetch_step` bytes for each slice
    int64_t prefetch_step;
} tile_operands;

// Starts the accumulators at a panel's bias, and returns its weights.
VO_INLINE vo_b_panel open_panel(visops_dtype dtype, const char *panel, vo_tile tile,
                                vo_accumulators *c) {
    vo_tile_set_columns(tile, c, dtype, panel);
    return (vo_b_panel){dtype, panel + NR * vo_element_bytes(dtype), .k_stride = NR};
}

VO_INLINE void multiply_tile_as(visops_dtype dtype, int rows, tile_operands t) {
    const vo_tile tile = {rows, NR_VECTORS};
    vo_accumulators c;
    vo_a_panel a = {t.state, .row_stride = t.state_pitch, .k_stride = 1};
    vo_b_panel b = open_panel(dtype, t.panel, tile, &c);
    for (int64_t left = t.k / K_SLICE; left; left--, t.next_panel += t.prefetch_step) {
        VO_UNROLL_TILE for (int64_t i = 0; i < PREFETCHES; i++) {
            if (rows > FEW_ROWS)
                __builtin_prefetch(t.next_panel + i * VO_CACHE_LINE, 0, 2);
        }
        vo_microkernel(tile, &c, &a, &b, K_SLICE);
    }
    for (int64_t left = t.k % K_SLICE; left; left--)
        vo_microkernel(tile, &c, &a, &b, 1);
    vo_tile_store(tile, &c, false, (float *)t.sums, t.sums_pitch * VO_LANES);
}

// Tiles share more than FEW_ROWS evenly, so each has two or more.
VO_INLINE void multiply_rows_as(visops_dtype dtype, int64_t rows, const tile_operands *t) {
    VO_UNROLL_TILE for (int constant = 2; constant <= MR; constant++) {
        if (rows == constant)
            multiply_tile_as(dtype, constant, *t);
    }
}

static __attribute__((noinline)) void multiply_tile(visops_dtype dtype, int64_t rows,
                                                    const tile_operands *t) {
    VO_WITH_CONSTANT_DTYPE(dtype, multiply_rows_as(DTYPE, rows, t));
}

VO_INLINE void multiply_side_by_side(visops_dtype dtype, int rows, int panels, tile_operands t) {
    const vo_tile tile = {rows, NR_VECTORS};
    const int64_t panel_bytes = (1 + t.k) * NR * vo_element_bytes(dtype);
    vo_accumulators c[MAX_PANELS];
    vo_a_panel a[MAX_PANELS];
    vo_b_panel b[MAX_PANELS];
    VO_UNROLL_TILE for (int p = 0; p < panels; p++) {
        a[p] = (vo_a_panel){t.state, .row_stride = t.state_pitch, .k_stride = 1};
        b[p] = open_panel(dtype, t.panel + p * panel_bytes, tile, &c[p]);
    }
    _Pragma("GCC unroll 8") for (int64_t k = 0; k < t.k; k++) {
        VO_UNROLL_TILE for (int p = 0; p < panels; p++) {
            vo_microkernel(tile, &c[p], &a[p], &b[p], 1);
        }
    }
    VO_UNROLL_TILE for (int64_t p = 0; p < panels; p++) {
        vo_tile_store(tile, &c[p], false, (float *)t.sums + p * NR, t.sums_pitch * VO_LANES);
    }
}

VO_INLINE void multiply_few_rows_as(visops_dtype dtype, int64_t rows, int64_t panels,
                                    const tile_operands *t) {
    VO_UNROLL_TILE for (int constant = 1; constant <= FEW_ROWS; constant++) {
        if (rows == constant && panels >= MAX_PANELS)
            multiply_side_by_side(dtype, constant, MAX_PANELS, *t);
        else if (rows == constant)
            multiply_side_by_side(dtype, constant, 1, *t);
    }
}

// The cell's accesses to the projection and the output are too brief and too scattered for the
// hardware's prefetchers.
VO_INLINE void prefetch_for_cell(const recurrent_step *step, int64_t first_row, int64_t end_row,
                                 int64_t first_unit, int64_t units) {
    const recurrent_shape *s = step->shape;
    const int64_t end = vo_min(first_unit + units, s->hidden);
    for (int64_t unit = vo_round_up(first_unit, LINE_FLOATS); unit < end; unit += LINE_FLOATS) {
        for (int64_t row = first_row; row < end_row; row++) {
            for (int64_t gate = 0; gate < s->gates; gate++)
                __builtin_prefetch(step->projected[row] + gate * s->hidden + unit, 0, 2);
            __builtin_prefetch((char *)step->output[row] + unit * vo_element_bytes(s->dtype), 1, 2);
        }
    }
}

static void multiply_few_rows(const recurrent_step *step, int64_t panels, tile_operands *t) {
    prefetch_for_cell(step, 0, step->rows, step->first_vector * VO_LANES, step->vectors * VO_LANES);
    const recurrent_weights weights = step->weights;
    const int64_t passes = vo_ceil_div(panels, MAX_PANELS);
    for (int64_t pass = 0; pass < passes; pass++) {
        const int64_t panel = (step->descends ? passes - 1 - pass : pass) * MAX_PANELS;
        t->panel = weights.panels + panel * recurrent_panel_bytes(step->shape, weights.dtype);
        t->sums = step->sums + panel * NR_VECTORS;
        VO_WITH_CONSTANT_DTYPE(weights.dtype,
                               multiply_few_rows_as(DTYPE, step->rows, panels - panel, t));
    }
}

static void multiply_many_rows(const recurrent_step *step, int64_t panels, tile_operands *t) {
    const recurrent_shape *s = step->shape;
    const int64_t panel_bytes = recurrent_panel_bytes(s, step->weights.dtype);
    const int64_t tiles = vo_ceil_div(step->rows, MR);
    const int64_t least_rows = step->rows / tiles, larger_tiles = step->rows % tiles;
    const int64_t panel_units = NR / s->gates;
    t->prefetch_step = vo_element_bytes(step->weights.dtype) * K_SLICE * NR / vo_max(tiles, 2);
    for (int64_t pass = 0; pass < panels; pass++) {
        const int64_t panel = step->descends ? panels - 1 - pass : pass;
        const int64_t next = vo_clamp(step->descends ? panel - 1 : panel + 1, 0, panels - 1);
        const int64_t first_unit = step->first_vector * VO_LANES + panel * panel_units;
        t->panel = step->weights.panels + panel * panel_bytes;
        t->next_panel = step->weights.panels + next * panel_bytes;
        for (int64_t i = 0, row = 0; i < tiles; i++) {
            const int64_t rows = least_rows + (i < larger_tiles);
            prefetch_for_cell(step, row, row + rows, first_unit, panel_units);
            t->state = step->state + row * t->state_pitch;
            t->sums = step->sums + row * t->sums_pitch + panel * NR_VECTORS;
            multiply_tile(step->weights.dtype, rows, t);
            t->next_panel += t->k / K_SLICE * t->prefetch_step;
            row += rows;
        }
    }
}

void vo_recurrent_multiply(const recurrent_step *step) {
    const int64_t panels = step->sums_pitch / NR_VECTORS;
    tile_operands t = {.state = step->state,
                       .k = step->shape->hidden,
                       .state_pitch = recurrent_state_pitch(step->shape),
                       .sums_pitch = step->sums_pitch};
    if (step->rows <= FEW_ROWS)
        multiply_few_rows(step, panels, &t);
    else
        multiply_many_rows(step, panels, &t);
}
