/* The functions that an operator can apply to its result. */
#ifndef VISOPS_ACTIVATION_H
#define VISOPS_ACTIVATION_H

#include <stdint.h>

typedef int32_t visops_activation;
enum {
    VISOPS_ACT_NONE = 0,
    VISOPS_ACT_RELU = 1,
    VISOPS_ACT_SILU = 2,
    VISOPS_ACT_GELU = 3, /* the erf form */
    VISOPS_ACT_GELU_TANH = 4,
    VISOPS_ACT_SIGMOID = 5,
    VISOPS_ACT_QUICK_GELU = 6 /* x * sigmoid(1.702 x) */
};

#endif
