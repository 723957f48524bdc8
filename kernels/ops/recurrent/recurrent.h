// What the variants of the recurrent operators share. GRU and RNN differ only in their cell.
#pragma once

#include "kernels/operator.h"
#include "visops/gru.h"
#include "visops/rnn.h"

enum {
    RECURRENT_INPUT,
    RECURRENT_W_IH,
    RECURRENT_W_HH,
    RECURRENT_B_IH,
    RECURRENT_B_HH,
    RECURRENT_H0,
    RECURRENT_LENGTHS,
    RECURRENT_OUTPUT,
    RECURRENT_HN
};

typedef enum recurrent_cell { RECURRENT_GRU, RECURRENT_TANH, RECURRENT_RELU } recurrent_cell;

// Either operator's descriptor.
typedef struct recurrent_shape {
    visops_dtype dtype;
    int32_t align;
    recurrent_cell cell;
    int gates, directions;
    int64_t batch, seq, input, hidden, layers;
    visops_dtype weight_dtype;
} recurrent_shape;

VO_BEGIN_C
extern const vo_operator vo_gru, vo_rnn;

extern const vo_variant vo_recurrent_block_cuda, vo_recurrent_cluster_cuda, vo_recurrent_grid_cuda,
    vo_recurrent_steps_cuda, vo_recurrent_tiled_cuda;
VO_DECLARE_CPU_VARIANT(vo_recurrent_panels);

void vo_recurrent_default_order(const vo_problem *problem, const vo_device *device,
                                const visops_preference *preference, vo_order *order);

// `desc` is the problem's own, or a call's.
recurrent_shape vo_recurrent_shape(const vo_problem *problem, const void *desc);
// With `tf32`, both factors of each product are cut to 10 bits.
double vo_recurrent_error_bound(const recurrent_shape *shape, bool tf32);
VO_END_C

// Of a layer's input.
VO_INLINE int64_t recurrent_width(const recurrent_shape *s, int64_t layer) {
    return layer ? s->directions * s->hidden : s->input;
}

// Of a layer's weights, with both directions.
VO_INLINE int64_t recurrent_rows(const recurrent_shape *s) {
    return s->hidden * s->gates * s->directions;
}

// Where a layer's block starts in w_ih.
VO_INLINE int64_t recurrent_w_ih_offset(const recurrent_shape *s, int64_t layer) {
    return layer ? recurrent_rows(s) * (s->input + (layer - 1) * recurrent_width(s, 1)) : 0;
}

// The position in its sequence that a step reads and writes. Steps from `length` on write zeros.
VO_INLINE int64_t recurrent_position(int64_t step, int64_t length, bool is_backward) {
    return is_backward && step < length ? length - 1 - step : step;
}
