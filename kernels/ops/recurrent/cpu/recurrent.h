// The pieces of the CPU's recurrent layers. A step's product is the state, as A, times w_hh^T, as
// B. Its N runs over vectors of hidden units, with the gates of each such vector side by side.
#pragma once

#include "kernels/cpu/microkernel.h"
#include "kernels/ops/recurrent/recurrent.h"

enum { LINE_FLOATS = VO_CACHE_LINE / sizeof(float) };
enum { NR_VECTORS = 3, NR = NR_VECTORS * VO_LANES };
// A multiple of 4, so that the usual batches fill whole tiles.
enum { MR = VO_MOST_TILE_ROWS(NR_VECTORS) / 4 * 4 };
enum { MAX_GROUP_ROWS = 64 };
// Up to so many rows, a step waits for its weights rather than for the FMA units.
enum { FEW_ROWS = 2 };

VO_INLINE int64_t recurrent_vectors(const recurrent_shape *s) {
    return vo_ceil_div(s->hidden, VO_LANES);
}

// Of one direction.
VO_INLINE int64_t recurrent_panels(const recurrent_shape *s) {
    return vo_ceil_div(recurrent_vectors(s) * s->gates, NR_VECTORS);
}

// The fewest vectors of units that fill whole panels.
VO_INLINE int64_t recurrent_grain(const recurrent_shape *s) {
    return s->gates % NR_VECTORS ? NR_VECTORS : 1;
}

// A panel is [1 + hidden][NR] of `dtype`: b_hh, and then w_hh transposed.
VO_INLINE int64_t recurrent_panel_bytes(const recurrent_shape *s, visops_dtype dtype) {
    return (1 + s->hidden) * NR * vo_element_bytes(dtype);
}

// Between rows of the state. An odd number of cache lines spreads them over the cache's sets.
VO_INLINE int64_t recurrent_state_pitch(const recurrent_shape *s) {
    return (vo_ceil_div(s->hidden, LINE_FLOATS) | 1) * LINE_FLOATS;
}

typedef struct recurrent_weights {
    char *panels;
    visops_dtype dtype; // f32, or the weights' own
} recurrent_weights;

// One step of a group of sequences in one direction, for a slice of the units.
typedef struct recurrent_step {
    const recurrent_shape *shape;
    int64_t rows;                  // the sequences that have not ended
    int64_t first_vector, vectors; // the slice, which starts at a panel
    bool descends;                 // takes the panels from last to first
    recurrent_weights weights;     // the slice's
    const float *state;
    float *next_state;
    vo_vec *sums; // [rows][sums_pitch], which is the vectors of the slice's panels
    int64_t sums_pitch;
    const float *projected[MAX_GROUP_ROWS]; // [gates][hidden], and readable for a vector beyond
    void *output[MAX_GROUP_ROWS];           // [hidden]
} recurrent_step;

// One layer, whose input has been projected.
typedef struct recurrent_layer {
    const recurrent_shape *shape;
    const float *projected;    // [batch][seq][directions][gates][hidden]
    recurrent_weights weights; // by direction
    const int32_t *lengths;    // or NULL
    const void *h0;            // or NULL
    void *output, *hn;
} recurrent_layer;

// How threads share one direction of a layer.
typedef struct recurrent_split {
    int64_t groups; // of sequences, which are independent
    int64_t slices; // of units, with a barrier after every step
} recurrent_split;

#define vo_recurrent_pack_panels VO_ISA_NAME(vo_recurrent_pack_panels)
#define vo_recurrent_multiply VO_ISA_NAME(vo_recurrent_multiply)
#define vo_recurrent_apply_cell VO_ISA_NAME(vo_recurrent_apply_cell)
#define vo_recurrent_split VO_ISA_NAME(vo_recurrent_split)
#define vo_recurrent_walk_bytes VO_ISA_NAME(vo_recurrent_walk_bytes)
#define vo_recurrent_walk VO_ISA_NAME(vo_recurrent_walk)

// Takes one layer's weights, with both directions. `b_hh` may be NULL.
void vo_recurrent_pack_panels(const recurrent_shape *shape, const vo_device *device,
                              const void *w_hh, const void *b_hh, recurrent_weights to);
// sums = b_hh + state * w_hh^T
void vo_recurrent_multiply(const recurrent_step *step);
// From the sums to the next state and the output.
void vo_recurrent_apply_cell(const recurrent_step *step);

// The quickest, if a barrier takes `barrier_cycles`. With several slices, there are no more
// tasks than threads.
recurrent_split vo_recurrent_split(const recurrent_shape *shape, visops_dtype panel_dtype,
                                   const vo_device *device, int barrier_cycles);
int64_t vo_recurrent_walk_bytes(const recurrent_shape *shape, const vo_device *device);
// Takes a layer through all its steps.
void vo_recurrent_walk(const recurrent_layer *layer, recurrent_split split, const vo_device *device,
                       void *workspace);
