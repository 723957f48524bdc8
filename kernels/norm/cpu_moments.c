// The first pass of the norms. Reading from memory limits it.
#include "kernels/norm/cpu_moments.h"

VO_INLINE void measure_block(visops_dtype dtype, vo_source input, const column_grid *grid,
                             int64_t first, int64_t seen, int rows, moments *results) {
    const int64_t stride = grid->row_stride, columns = grid->columns;
    const int64_t block_bytes = grid->block_stride * vo_element_bytes(dtype);
    const int64_t ahead = block_bytes * vo_ceil_div(VO_LOOKAHEAD / 4, block_bytes);
    for (int64_t column = 0; column < columns; column += VO_LANES, results++) {
        vo_vec x[MOMENT_BLOCK];
        _Pragma("GCC unroll 8") for (int row = 0; row < rows; row++) {
            x[row] = vo_read_ahead(dtype, input, first + row * stride + column, ahead);
        }
        *results = moments_add(results, seen, x, rows);
    }
}

VO_INLINE void measure(visops_dtype dtype, vo_source input, column_grid grid, moments *results) {
    int64_t seen = 0, first = grid.first;
    for (; seen + MOMENT_BLOCK <= grid.rows; seen += MOMENT_BLOCK, first += grid.block_stride)
        measure_block(dtype, input, &grid, first, seen, MOMENT_BLOCK, results);
    const int rest = (int)(grid.rows % MOMENT_BLOCK);
    if (rest > 0)
        measure_block(dtype, input, &grid, first, seen, rest, results);
}

void vo_measure_columns(visops_dtype dtype, vo_source input, const column_grid *grid,
                        moments *results) {
    VO_WITH_CONSTANT_DTYPE(dtype, measure(DTYPE, input, *grid, results));
}
