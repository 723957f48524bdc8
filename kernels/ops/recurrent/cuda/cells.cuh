// The cells. Each makes a unit's next state from its state and, for each gate, its share of the
// input and of the state, biases included. They are written for a short chain of dependent steps.
// A gate's error_floor is the size of sum below which its errors no longer count against the sum.
#pragma once

#include "kernels/cuda/activation.cuh"
#include "kernels/ops/recurrent/recurrent.h"

namespace vo::recurrent {

__device__ __forceinline__ float sigmoid(float x) {
    return fast_reciprocal(1 + fast_exp2(x * float(-M_LOG2E)));
}

// The quotient cancels near 0, where a polynomial takes over.
__device__ __forceinline__ float precise_tanh(float x) {
    const float far = fmaf(-2, fast_reciprocal(1 + fast_exp2(x * float(2 * M_LOG2E))), 1);
    const float square = x * x;
    const float terms =
        fmaf(fmaf(fmaf(0.0156404757F, square, -0.0522311039F), square, 0.133135207F), square,
             -0.333326216F);
    return fabsf(x) < 0.6F ? fmaf(terms * square, x, x) : far;
}

struct Gru {
    static constexpr int kGates = 3;
    using Gates = float[kGates];

    __device__ static float error_floor(int gate) { return gate < 2 ? 1 : 0; } // a sigmoid's
    __device__ static float advance(const Gates &of_input, const Gates &of_state, float state) {
        const float reset = sigmoid(of_input[0] + of_state[0]);
        const float update = sigmoid(of_input[1] + of_state[1]);
        const float fresh = precise_tanh(fmaf(reset, of_state[2], of_input[2]));
        return fmaf(update, state - fresh, fresh);
    }
};

template <bool kRectifies>
struct Elman {
    static constexpr int kGates = 1;
    using Gates = float[kGates];

    __device__ static float error_floor(int) { return 0; }
    __device__ static float advance(const Gates &of_input, const Gates &of_state, float) {
        const float sum = of_input[0] + of_state[0];
        return kRectifies ? max_or_nan(sum, 0) : precise_tanh(sum);
    }
};

// Calls `function` with a value of the cell's type.
template <typename Function>
auto with_cell(recurrent_cell cell, Function function) {
    if (cell == RECURRENT_GRU)
        return function(Gru());
    return cell == RECURRENT_TANH ? function(Elman<false>()) : function(Elman<true>());
}

} // namespace vo::recurrent
