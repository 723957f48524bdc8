#include "kernels/ops/attention/cpu/softmax.h"

#include "kernels/cpu/activation.h"

#define LOG2_E 1.442695041F

// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares j
#define FOR_VECTORS(j) VO_UNROLL for (int j = 0; (j) < vectors; (j)++)

#define WITH_CONSTANT_VECTORS(panel, statement)                                                    \
    do {                                                                                           \
        if ((panel)->vectors == 3) {                                                               \
            enum { VECTORS = 3 };                                                                  \
            statement;                                                                             \
        } else if ((panel)->vectors == 2) {                                                        \
            enum { VECTORS = 2 };                                                                  \
            statement;                                                                             \
        } else {                                                                                   \
            enum { VECTORS = 1 };                                                                  \
            statement;                                                                             \
        }                                                                                          \
    } while (0)

VO_INLINE void multiply_tile(vo_tile tile, vo_a_panel a, const panel_row *b, int64_t depth,
                             vo_accumulators *c) {
    vo_tile_clear(tile, c);
    vo_microkernel(tile, c, &a, &(vo_b_panel){VISOPS_F32, b, PANEL, 0}, depth);
}

VO_INLINE vo_a_panel rows_from(const staged_rows *rows, int64_t first) {
    return (vo_a_panel){rows->data + first * rows->stride, rows->stride, 1};
}

VO_INLINE void multiply(int vectors, const query_panel *panel, const staged_rows *rows,
                        panel_row *products) {
    const vo_tile tile = {TILE_ROWS, vectors};
    for (int64_t row = 0; row < rows->count; row += TILE_ROWS) {
        vo_accumulators c;
        multiply_tile(tile, rows_from(rows, row), panel->queries, rows->width, &c);
        vo_tile_store(tile, &c, false, (float *)&products[row], PANEL);
    }
}

void vo_panel_multiply(const query_panel *panel, const staged_rows *rows, panel_row *products) {
    WITH_CONSTANT_VECTORS(panel, multiply(VECTORS, panel, rows, products));
}

VO_INLINE void mask_from(int vectors, int64_t key, panel_row *scores) {
    for (; key % KEY_STEP; key++)
        FOR_VECTORS(j) scores[key].at[j] = vo_splat(-INFINITY);
}

// It raises `maximum`, which passes over NaN.
VO_INLINE void score(int vectors, const query_panel *panel, const staged_rows *keys, float scale,
                     bool has_bias, panel_row *scores, panel_row *maximum) {
    const vo_tile tile = {TILE_ROWS, vectors};
    if (has_bias)
        mask_from(vectors, keys->count, scores);
    for (int64_t key = 0; key < keys->count; key += TILE_ROWS) {
        vo_accumulators c;
        multiply_tile(tile, rows_from(keys, key), panel->queries, keys->width, &c);
        VO_FOR_TILE(tile, i, j) {
            vo_vec *s = &scores[key + i].at[j];
            *s = c.at[i][j] =
                has_bias ? vo_fma(c.at[i][j], vo_splat(scale), *s) : c.at[i][j] * scale;
        }
        FOR_VECTORS(j) {
            vo_vec most = maximum->at[j];
            VO_UNROLL for (int i = 0; i < TILE_ROWS; i++) {
                most = vo_vec_max(c.at[i][j], most);
            }
            maximum->at[j] = most;
        }
    }
    mask_from(vectors, keys->count, scores);
}

// Turns one vector of each row of scores into weights, and gives their sum.
VO_INLINE vo_vec exponentiate(panel_row *scores, int64_t count, int j, vo_vec maximum) {
    vo_vec totals[2] = {{0}, {0}};
    for (int64_t key = 0; key < count; key += VO_BATCH) {
        vo_vec x[VO_BATCH];
        VO_UNROLL for (int i = 0; i < VO_BATCH; i++) {
            x[i] = (scores[key + i].at[j] - maximum) * LOG2_E;
        }
        vo_exp2(x);
        VO_UNROLL for (int i = 0; i < VO_BATCH; i++) {
            totals[i % 2] += scores[key + i].at[j] = x[i];
        }
    }
    return totals[0] + totals[1];
}

VO_INLINE void accumulate(int vectors, const query_panel *panel, const staged_rows *values,
                          const panel_row *weights, const vo_vec *decay) {
    const vo_tile tile = {TILE_ROWS, vectors};
    for (int64_t column = 0; column < values->width; column += TILE_ROWS) {
        vo_accumulators c;
        multiply_tile(tile, (vo_a_panel){values->data + column, 1, values->stride}, weights,
                      values->count, &c);
        VO_FOR_TILE(tile, i, j) {
            vo_vec *sum = &panel->sums[column + i].at[j];
            *sum = vo_fma(*sum, decay[j], c.at[i][j]);
        }
    }
}

void vo_panel_attend(const query_panel *panel, const staged_rows *keys, const staged_rows *values,
                     float scale, bool has_bias, panel_row *scores) {
    const panel_row before = *panel->maximum, *maximum = panel->maximum;
    if (has_bias)
        WITH_CONSTANT_VECTORS(panel,
                              score(VECTORS, panel, keys, scale, true, scores, panel->maximum));
    else
        WITH_CONSTANT_VECTORS(panel,
                              score(VECTORS, panel, keys, scale, false, scores, panel->maximum));
    vo_vec decay[VO_BATCH] = {{0}};
    VO_UNROLL for (int j = 0; j < PANEL_VECTORS; j++) {
        decay[j] = (before.at[j] - maximum->at[j]) * LOG2_E;
    }
    vo_exp2(decay);
    for (int j = 0; j < panel->vectors; j++)
        panel->total->at[j] = vo_fma(panel->total->at[j], decay[j],
                                     exponentiate(scores, keys->count, j, maximum->at[j]));
    WITH_CONSTANT_VECTORS(panel, accumulate(VECTORS, panel, values, scores, decay));
}
