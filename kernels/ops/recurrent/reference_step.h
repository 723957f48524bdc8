// One step of the recurrent reference, on values that carry the scale of a kernel's error.
#pragma once

#include "kernels/ops/recurrent/recurrent.h"

#include "core/dtype.h"

enum { GROUP = 4 }; // sequences that share a pass over the weights

typedef struct amount {
    double value, scale;
} amount;

// Values and scales lie apart, so that products read whole vectors.
typedef struct amounts {
    double *values, *scales;
} amounts;

static inline amounts from(amounts all, int64_t first) {
    return (amounts){all.values + first, all.scales + first};
}

static inline amount at(amounts all, int64_t index) {
    return (amount){all.values[index], all.scales[index]};
}

// 0 for an operand that is left out.
static inline double element(const visops_tensor *tensor, int64_t index) {
    return tensor->data ? vo_load(tensor->dtype, tensor->data, index) : 0;
}

// Of a row of weights, its 2-norm and 4-norm. Of a vector, its largest magnitude and 4-norm.
typedef struct norms {
    double plain, fourth;
} norms;

// The weights of one direction of one layer, for its input or for its state.
typedef struct matrix {
    int64_t rows, width;
    const float *weights;
    float *widened; // holds 16-bit weights
    norms *norms;
    double *bias;
    amounts sums; // [GROUP, rows]
} matrix;

// Takes its rows from element `first` of the weights on, and row `index` of the biases.
void vo_recurrent_load_matrix(matrix *m, const visops_tensor *weights, int64_t first, int64_t width,
                              const visops_tensor *biases, int64_t index);
// Advances the states of up to GROUP sequences in place.
void vo_recurrent_take_step(const recurrent_shape *shape, const matrix *ih, const matrix *hh,
                            const amounts *inputs, const amounts *states, int count);
