// The first pass of the norms, which measures mean and variance. Reading from memory limits it.
#include "kernels/ops/norm/cpu/moments.h"

VO_INLINE void read_row_ends(visops_dtype dtype, vo_source input, const column_grid *grid,
                             int64_t first, int64_t column, int rows, vo_vec x[MOMENT_BLOCK]) {
    VO_UNROLL for (int row = 0; row < MOMENT_BLOCK; row++, first += grid->row_stride) {
        x[row] = row < rows ? vo_read(dtype, row_source(dtype, input, grid, first), first + column)
                            : vo_splat(0);
    }
}

VO_INLINE void measure_block(visops_dtype dtype, vo_source input, const column_grid *grid,
                             int64_t first, vo_lookahead ahead, int64_t seen, int rows,
                             moments *results) {
    const int64_t stride = grid->row_stride, line = VO_CACHE_LINE / vo_element_bytes(dtype);
    for (int64_t column = 0; column < grid->columns; column += VO_LANES, results++) {
        if (column % line == 0)
            vo_prefetch_rows(dtype, input, first + column + vo_ahead_of(ahead, column), stride,
                             MOMENT_BLOCK);
        vo_vec x[MOMENT_BLOCK];
        if (__builtin_expect(input.is_output && column + VO_LANES > grid->columns, 0))
            read_row_ends(dtype, input, grid, first, column, rows, x);
        else
            vo_read_rows(dtype, input, first + column, stride, rows, x, MOMENT_BLOCK);
        *results = moments_add(results, seen, x, rows, MOMENT_BLOCK);
    }
}

VO_INLINE void measure(visops_dtype dtype, vo_source input, column_grid grid, moments *results) {
    const vo_lookahead ahead =
        vo_lookahead_of(vo_element_bytes(dtype), grid.columns, grid.block_stride);
    int64_t seen = 0, first = grid.first;
    for (; seen + MOMENT_BLOCK <= grid.rows; seen += MOMENT_BLOCK, first += grid.block_stride)
        measure_block(dtype, input, &grid, first, ahead, seen, MOMENT_BLOCK, results);
    const int rest = (int)(grid.rows & (MOMENT_BLOCK - 1));
    if (rest > 0)
        measure_block(dtype, input, &grid, first, ahead, seen, rest, results);
}

void vo_measure_columns(visops_dtype dtype, vo_source input, const column_grid *grid,
                        moments *results) {
    VO_WITH_CONSTANT_DTYPE(dtype, measure(DTYPE, input, *grid, results));
}

totals vo_measure_in_f64(visops_dtype dtype, vo_source input, const column_grid *grid,
                         int64_t column) {
    totals t = {0, 0, 0, 0};
    for (int64_t row = 0; row < grid->rows && !isnan(t.squares); row++) {
        const int64_t start = grid->first + row / MOMENT_BLOCK * grid->block_stride +
                              row % MOMENT_BLOCK * grid->row_stride;
        totals_add(&t, vo_scalar_load(dtype, input.data, start + column));
    }
    return t;
}
