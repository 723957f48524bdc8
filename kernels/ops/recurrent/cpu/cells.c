// The cells, which turn a step's sums into the next state. They take VO_BATCH vectors of units at a
// time, from as many rows as that needs. The FMA units limit them.
#include "kernels/cpu/activation.h"
#include "kernels/ops/recurrent/cpu/recurrent.h"

// What a cell reads and writes for one vector of units.
typedef struct site {
    const float *projected;
    const vo_vec *sums;
    int64_t state; // an index
} site;

VO_INLINE void sum_gate(const site at[VO_BATCH], int64_t gate, int64_t hidden, vo_vec x[VO_BATCH]) {
    VO_UNROLL for (int i = 0; i < VO_BATCH; i++) {
        x[i] = vo_vec_load(VISOPS_F32, at[i].projected, gate * hidden) + at[i].sums[gate];
    }
}

VO_INLINE void gru_cell(const site at[VO_BATCH], int64_t hidden, const float *state,
                        vo_vec next[VO_BATCH]) {
    enum { RESET, UPDATE, NEW };
    vo_vec reset[VO_BATCH], update[VO_BATCH];
    sum_gate(at, RESET, hidden, reset);
    vo_sigmoid(reset);
    sum_gate(at, UPDATE, hidden, update);
    vo_sigmoid(update);
    VO_UNROLL for (int i = 0; i < VO_BATCH; i++) {
        next[i] = vo_fma(reset[i], at[i].sums[NEW],
                         vo_vec_load(VISOPS_F32, at[i].projected, NEW * hidden));
    }
    vo_tanh(next);
    VO_UNROLL for (int i = 0; i < VO_BATCH; i++) {
        next[i] = vo_fma(update[i], vo_vec_load(VISOPS_F32, state, at[i].state) - next[i], next[i]);
    }
}

VO_INLINE void elman_cell(const site at[VO_BATCH], bool is_tanh, vo_vec next[VO_BATCH]) {
    sum_gate(at, 0, 0, next);
    if (is_tanh)
        vo_tanh(next);
    else
        vo_activate(VISOPS_ACT_RELU, next);
}

static void update_state(const recurrent_step *step) {
    const recurrent_shape *s = step->shape;
    const int64_t pitch = recurrent_state_pitch(s);
    int64_t row = 0, vector = 0;
    for (int64_t left = step->rows * step->vectors; left > 0;) {
        site at[VO_BATCH];
        // The last site fills up the last batch.
        VO_UNROLL for (int i = 0; i < VO_BATCH; i++) {
            const int64_t unit = (step->first_vector + vector) * VO_LANES;
            at[i] =
                (site){step->projected[row] + unit,
                       step->sums + row * step->sums_pitch + vector * s->gates, row * pitch + unit};
            if (--left > 0 && ++vector == step->vectors)
                vector = 0, row++;
        }
        vo_vec next[VO_BATCH];
        if (s->cell == RECURRENT_GRU)
            gru_cell(at, s->hidden, step->state, next);
        else
            elman_cell(at, s->cell == RECURRENT_TANH, next);
        VO_UNROLL for (int i = 0; i < VO_BATCH; i++) {
            vo_vec_store(VISOPS_F32, step->next_state, at[i].state, next[i]);
        }
    }
}

// Also rounds the state to what the output holds.
VO_INLINE void write_output_as(visops_dtype dtype, const recurrent_step *step) {
    const int64_t hidden = step->shape->hidden, pitch = recurrent_state_pitch(step->shape);
    const int64_t first = step->first_vector * VO_LANES, end = first + step->vectors * VO_LANES;
    for (int64_t row = 0; row < step->rows; row++) {
        float *state = step->next_state + row * pitch;
        void *output = step->output[row];
        for (int64_t unit = first; unit < end; unit += VO_LANES) {
            const vo_vec x = vo_vec_load(VISOPS_F32, state, unit);
            if (dtype != VISOPS_F32) {
                uint16_t rounded[VO_LANES];
                vo_narrow(dtype, rounded, x);
                vo_vec_store(VISOPS_F32, state, unit, vo_widen(dtype, rounded));
            }
            vo_vec_store_some(dtype, output, unit, x, hidden - unit);
        }
    }
}

void vo_recurrent_apply_cell(const recurrent_step *step) {
    update_state(step);
    VO_WITH_CONSTANT_DTYPE(step->shape->dtype, write_output_as(DTYPE, step));
}
