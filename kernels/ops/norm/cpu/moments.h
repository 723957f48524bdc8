// Means and variances that do not cancel, in one pass.
//
// Each lane sums its values' distances from a centre, and their squares. After every block of
// values the centre moves to the mean so far, so the distances stay small whatever the mean is. No
// block is longer than what came before it, so a move takes at most half from the squares, wherever
// an outlier lies. What the centre's rounding misses stays in the sum, and reaches the result.
//
// A lane whose squares leave the range of f32 is measured again, in f64.
#pragma once

#include "kernels/cpu/stream.h"
#include "kernels/variance.h"

#define vo_measure_columns VO_ISA_NAME(vo_measure_columns)
#define vo_measure_in_f64 VO_ISA_NAME(vo_measure_in_f64)

enum { MOMENT_BLOCK = 8 };

typedef struct moments {
    vo_vec centre, sum, squares;
} moments;

// A set's values are normalised by (x / 2 - centre) * gain + shift. Whole values could be further
// apart than f32 reaches.
typedef struct lane_scaling {
    vo_vec centre, gain, shift;
} lane_scaling;

typedef struct scaling {
    float centre, gain, shift;
} scaling;

// Moments merged over lanes and tasks. In f64, the first centre is near enough for all.
typedef struct totals {
    double count, centre, sum, squares;
} totals;

// Adds `count` values of x[capacity] to the `seen` ones. With none seen, `m` may hold anything.
VO_INLINE moments moments_add(const moments *m, int64_t seen, const vo_vec *x, int count,
                              int capacity) {
    vo_vec centre, sum[2] = {{0}, {0}}, squares[2] = {{0}, {0}};
    if (__builtin_expect(seen != 0, 1)) {
        centre = m->centre, sum[1] = m->sum, squares[1] = m->squares;
    } else {
        vo_vec distances = {0};
        VO_UNROLL for (int i = 1; i < capacity; i++) {
            if (i < count)
                distances += x[i] - x[0];
        }
        centre = x[0] + distances * (1 / (float)count);
    }
    // The block is summed apart, so that the running sums round only once for it.
    VO_UNROLL for (int i = 0; i < capacity; i++) {
        if (i == count)
            break;
        const vo_vec distance = x[i] - centre;
        sum[0] = i ? sum[0] + distance : distance;
        squares[0] = vo_fma(distance, distance, squares[0]);
    }
    const float n = (float)(seen + count);
    const vo_vec before = sum[0] + sum[1], moved = vo_fma(before, vo_splat(1 / n), centre);
    const vo_vec back = centre - moved, after = vo_fma(back, vo_splat(n), before);
    return (moments){moved, after, vo_fma(back, before + after, squares[0]) + squares[1]};
}

VO_INLINE vo_vec normalise(vo_vec x, lane_scaling s) {
    return vo_fma(vo_fma(x, vo_splat(0.5F), -s.centre), s.gain, s.shift);
}

VO_INLINE lane_scaling spread(scaling s) {
    return (lane_scaling){vo_splat(s.centre), vo_splat(s.gain), vo_splat(s.shift)};
}

VO_INLINE void set_column(lane_scaling *columns, int64_t column, scaling s) {
    lane_scaling *lanes = &columns[(uint64_t)column / VO_LANES];
    const uint64_t lane = (uint64_t)column % VO_LANES;
    lanes->centre[lane] = s.centre, lanes->gain[lane] = s.gain, lanes->shift[lane] = s.shift;
}

VO_INLINE void totals_merge(totals *t, totals more) {
    if (t->count == 0)
        t->centre = more.centre;
    const double apart = more.centre - t->centre, moved = more.sum + more.count * apart;
    t->count += more.count;
    t->sum += moved;
    t->squares += more.squares + apart * (more.sum + moved);
}

// An infinity makes NaN, as in the lanes.
VO_INLINE void totals_add(totals *t, double x) {
    totals_merge(t, (totals){1, x, x - x, 0});
}

VO_INLINE scaling totals_finish(totals t, double eps) {
    const double offset = t.sum / t.count, variance = t.squares / t.count - offset * offset;
    const double gain = vo_norm_gain(variance < 0 ? 0 : variance, eps);
    const float centre = (float)((t.centre + offset) / 2);
    return (scaling){centre, (float)(2 * gain), (float)((2.0 * centre - t.centre - offset) * gain)};
}

// Rows of adjacent columns. Row r starts at first + r / MOMENT_BLOCK * block_stride +
// r % MOMENT_BLOCK * row_stride, so a block's rows are read side by side, as eight streams.
typedef struct column_grid {
    int64_t first, rows, columns;
    int64_t row_stride, block_stride;
} column_grid;

VO_INLINE column_grid column_matrix(int64_t first, int64_t rows, int64_t columns, int64_t stride) {
    return (column_grid){first, rows, columns, stride, MOMENT_BLOCK * stride};
}

// For the row that starts at `first`. Rows without gaps between them may read into one another.
VO_INLINE vo_source row_source(visops_dtype dtype, vo_source input, const column_grid *grid,
                               int64_t first) {
    const bool is_dense = grid->columns == grid->row_stride;
    return vo_source_before(
        dtype, input, is_dense ? grid->first + grid->rows * grid->columns : first + grid->columns);
}

// Column c goes to lane c % VO_LANES of results[c / VO_LANES]. There must be a row.
void vo_measure_columns(visops_dtype dtype, vo_source input, const column_grid *grid,
                        moments *results);

__attribute__((cold)) totals vo_measure_in_f64(visops_dtype dtype, vo_source input,
                                               const column_grid *grid, int64_t column);

// A grid whose columns have been measured.
typedef struct measured_grid {
    visops_dtype dtype;
    vo_source input;
    column_grid grid;
    double eps;
} measured_grid;

// Merges the columns from `first` to `end`.
VO_INLINE void totals_merge_columns(totals *t, const measured_grid *of, const moments *columns,
                                    int64_t first, int64_t end) {
    const float least = vo_least_squares(of->eps);
    totals merged = *t;
    for (uint64_t i = (uint64_t)first; i < (uint64_t)end; i++) {
        const moments *m = &columns[i / VO_LANES];
        const uint64_t lane = i % VO_LANES;
        const float squares = m->squares[lane];
        totals_merge(
            &merged,
            __builtin_expect(fabsf(squares) >= least && fabsf(squares) <= VO_MOST_SQUARES, 1)
                ? (totals){(double)of->grid.rows, m->centre[lane], m->sum[lane], squares}
                : vo_measure_in_f64(of->dtype, of->input, &of->grid, (int64_t)i));
    }
    *t = merged;
}

// For a set in each of `count` lanes. That of lane i is column `column` + i * `step`.
VO_INLINE lane_scaling moments_finish(const measured_grid *of, moments m, int64_t column,
                                      int64_t step, int64_t count) {
    const float share = 1 / (float)of->grid.rows;
    const vo_vec missed = m.sum * share;
    const vo_vec variance = vo_vec_max(vo_splat(0), m.squares * share - missed * missed);
    const vo_vec widened = variance + (float)(of->eps < FLT_MAX ? of->eps : FLT_MAX);
    const vo_vec gain = 1 / vo_vec_sqrt(widened);
    lane_scaling s = {m.centre * 0.5F, gain + gain, -missed * gain};
    const uint32_t fits =
        vo_lane_bits((widened >= VO_LEAST_SQUARES) & (widened <= VO_MOST_SQUARES) &
                     (vo_vec_abs(m.squares) <= VO_MOST_SQUARES));
    for (uint32_t unfit = ~fits & ((1U << count) - 1); unfit; unfit &= unfit - 1) {
        const int lane = __builtin_ctz(unfit);
        const totals t = vo_measure_in_f64(of->dtype, of->input, &of->grid, column + lane * step);
        set_column(&s, lane, totals_finish(t, of->eps));
    }
    return s;
}

// The steps of such columns, for the error bound.
VO_INLINE int64_t moment_steps(int64_t rows) {
    return vo_ceil_div(rows, MOMENT_BLOCK) + 2 * (int64_t)MOMENT_BLOCK;
}
