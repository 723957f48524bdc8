// The online softmax of a panel of queries, on the microkernel. Each query has a SIMD lane, so both
// products are transposed: S^T = K * Q^T and O^T += V^T * P^T. Maxima and sums then need no
// shuffles, and K and V are the microkernel's A, which needs no transposing.
#pragma once

#include "kernels/cpu/microkernel.h"

#define vo_panel_multiply VO_ISA_NAME(vo_panel_multiply)
#define vo_panel_attend VO_ISA_NAME(vo_panel_attend)

enum {
    PANEL_VECTORS = 3,
    PANEL = PANEL_VECTORS * VO_LANES,    // queries
    TILE_ROWS = VO_VECTOR_REGISTERS / 4, // keys, and then columns of V
    KEY_STEP = 8                         // a block's room is a multiple of it
};
_Static_assert(KEY_STEP % TILE_ROWS == 0 && KEY_STEP % VO_BATCH == 0 && VO_LANES % TILE_ROWS == 0,
               "");

// A number for each of a panel's queries.
typedef struct panel_row {
    vo_vec at[PANEL_VECTORS];
} panel_row;

typedef struct query_panel {
    int vectors;        // that hold any queries
    panel_row *queries; // [width]
    panel_row *sums;    // [width, rounded up to a vector]
    panel_row *maximum, *total;
} query_panel;

// Some keys or values in f32. Copies of the last key fill its tile, and zeros a row's last vector.
typedef struct staged_rows {
    float *data;
    int64_t count, width, stride;
} staged_rows;

// products[row] = rows[row] * queries, for whole tiles.
void vo_panel_multiply(const query_panel *panel, const staged_rows *rows, panel_row *products);
// Takes in a block of keys. `scores` is scratch, which with `has_bias` first holds the bias.
void vo_panel_attend(const query_panel *panel, const staged_rows *keys, const staged_rows *values,
                     float scale, bool has_bias, panel_row *scores);
