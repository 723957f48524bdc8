// A step's product of the state and the recurrent weights. Each panel of weights passes over all
// the rows, a tile of sums in registers at a time, while the next panel is fetched. The FMA units
// limit it, or with fewer rows than a tile's, the cache that holds the weights. Every sum is one
// chain in the order of depth, so no choice of tile changes its bits.
#include "kernels/ops/recurrent/cpu/recurrent.h"

// One panel of FEW_ROWS has too few sums to keep the FMA pipeline full, so their tiles take two.
enum { MAX_TILE_PANELS = 2, MAX_TILE_COLUMNS = MAX_TILE_PANELS * PANEL_COLUMNS };
enum { UNROLLED = 4, UNROLLED_BYTES = UNROLLED * PANEL_COLUMNS * VO_VECTOR_BYTES };
// Enough for two tiles to fetch the next panel between them.
enum { PREFETCHES = (UNROLLED_BYTES / VO_CACHE_LINE + 1) / 2 };

typedef struct tile {
    const float *state;
    const char *panel;
    vo_vec *sums;
    int64_t depth, state_pitch, sums_pitch;
    const char *upcoming; // is asked for, `upcoming_step` bytes for each UNROLLED of depth
    int64_t upcoming_step;
} tile;

// `line` is one depth of a tile's first panel.
VO_INLINE vo_vec load_column(visops_dtype dtype, const char *line, int64_t depth, int64_t column) {
    return vo_vec_load(dtype, line,
                       column / PANEL_COLUMNS * (1 + depth) * PANEL_WIDTH +
                           column % PANEL_COLUMNS * VO_LANES);
}

// Also moves `t` on by one depth.
VO_INLINE void add_products(visops_dtype dtype, int rows, int columns, tile *t,
                            vo_vec sums[][MAX_TILE_COLUMNS]) {
    t->panel += PANEL_WIDTH * vo_element_bytes(dtype);
    VO_UNROLL for (int64_t n = 0; n < (int64_t)rows * columns; n++) {
        // The shorter side runs fastest, as its factors stay in registers.
        const int64_t row = rows < columns ? n % rows : n / columns;
        const int64_t i = rows < columns ? n / rows : n % columns;
        sums[row][i] = vo_fma(vo_splat(t->state[row * t->state_pitch]),
                              load_column(dtype, t->panel, t->depth, i), sums[row][i]);
    }
    t->state++;
}

VO_INLINE void multiply_tile_as(visops_dtype dtype, int rows, int columns, tile t) {
    vo_vec sums[TILE_ROWS][MAX_TILE_COLUMNS];
    VO_UNROLL for (int row = 0; row < rows; row++) {
        VO_UNROLL for (int i = 0; i < columns; i++) {
            sums[row][i] = load_column(dtype, t.panel, t.depth, i);
        }
    }
    for (int64_t left = t.depth / UNROLLED; left; left--, t.upcoming += t.upcoming_step) {
        VO_UNROLL for (int64_t i = 0; i < PREFETCHES; i++) {
            if (rows > FEW_ROWS)
                __builtin_prefetch(t.upcoming + i * VO_CACHE_LINE, 0, 2);
        }
        VO_UNROLL for (int k = 0; k < UNROLLED; k++) {
            add_products(dtype, rows, columns, &t, sums);
        }
    }
    for (int64_t left = t.depth % UNROLLED; left; left--)
        add_products(dtype, rows, columns, &t, sums);
    VO_UNROLL for (int64_t row = 0; row < rows; row++) {
        VO_UNROLL for (int i = 0; i < columns; i++) {
            t.sums[row * t.sums_pitch + i] = sums[row][i];
        }
    }
}

static __attribute__((noinline)) void multiply_tile(int64_t rows, const tile *t) {
    VO_UNROLL for (int constant = 1; constant <= TILE_ROWS; constant++) {
        if (rows == constant)
            multiply_tile_as(VISOPS_F32, constant, PANEL_COLUMNS, *t);
    }
}

VO_INLINE void multiply_few_rows_as(visops_dtype dtype, int64_t rows, int64_t panels,
                                    const tile *t) {
    VO_UNROLL for (int constant = 1; constant <= FEW_ROWS; constant++) {
        if (rows == constant && panels >= MAX_TILE_PANELS)
            multiply_tile_as(dtype, constant, MAX_TILE_COLUMNS, *t);
        else if (rows == constant)
            multiply_tile_as(dtype, constant, PANEL_COLUMNS, *t);
    }
}

// The cell's accesses to the projection and the output are too brief and too scattered for the
// hardware to foresee.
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

static void multiply_few_rows(const recurrent_step *step, int64_t panels, tile *t) {
    prefetch_for_cell(step, 0, step->rows, step->first_vector * VO_LANES, step->vectors * VO_LANES);
    const recurrent_weights weights = step->weights;
    const int64_t passes = vo_ceil_div(panels, MAX_TILE_PANELS);
    for (int64_t pass = 0; pass < passes; pass++) {
        const int64_t panel = (step->descends ? passes - 1 - pass : pass) * MAX_TILE_PANELS;
        t->panel = weights.panels + panel * recurrent_panel_bytes(step->shape, weights.dtype);
        t->sums = step->sums + panel * PANEL_COLUMNS;
        VO_WITH_CONSTANT_DTYPE(weights.dtype,
                               multiply_few_rows_as(DTYPE, step->rows, panels - panel, t));
    }
}

static void multiply_many_rows(const recurrent_step *step, int64_t panels, tile *t) {
    const recurrent_shape *s = step->shape;
    const int64_t panel_bytes = recurrent_panel_bytes(s, VISOPS_F32);
    const int64_t tiles = vo_ceil_div(step->rows, TILE_ROWS);
    const int64_t least_rows = step->rows / tiles, larger_tiles = step->rows % tiles;
    const int64_t panel_units = PANEL_WIDTH / s->gates;
    t->upcoming_step = UNROLLED_BYTES / vo_max(tiles, 2);
    for (int64_t pass = 0; pass < panels; pass++) {
        const int64_t panel = step->descends ? panels - 1 - pass : pass;
        const int64_t next = vo_clamp(step->descends ? panel - 1 : panel + 1, 0, panels - 1);
        const int64_t first_unit = step->first_vector * VO_LANES + panel * panel_units;
        t->panel = step->weights.panels + panel * panel_bytes;
        t->upcoming = step->weights.panels + next * panel_bytes;
        for (int64_t i = 0, row = 0; i < tiles; i++) {
            const int64_t rows = least_rows + (i < larger_tiles);
            prefetch_for_cell(step, row, row + rows, first_unit, panel_units);
            t->state = step->state + row * t->state_pitch;
            t->sums = step->sums + row * t->sums_pitch + panel * PANEL_COLUMNS;
            multiply_tile(rows, t);
            t->upcoming += t->depth / UNROLLED * t->upcoming_step;
            row += rows;
        }
    }
}

void vo_recurrent_multiply(const recurrent_step *step) {
    const int64_t panels = step->sums_pitch / PANEL_COLUMNS;
    tile t = {.state = step->state,
              .depth = step->shape->hidden,
              .state_pitch = recurrent_state_pitch(step->shape),
              .sums_pitch = step->sums_pitch};
    if (step->rows <= FEW_ROWS)
        multiply_few_rows(step, panels, &t);
    else
        multiply_many_rows(step, panels, &t);
}
