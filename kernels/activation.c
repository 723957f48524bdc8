#include "kernels/activation.h"

#include <math.h>

const char *const vo_activation_names[VISOPS_ACT_QUICK_GELU + 1] = {
    "none", "relu", "silu", "gelu", "gelu_tanh", "sigmoid", "quick_gelu"};

double vo_activation_reference(visops_activation act, double x) {
    if (act == VISOPS_ACT_NONE)
        return x;
    if (x == -INFINITY)
        return 0;
    switch (act) {
    case VISOPS_ACT_RELU:
        return x < 0 ? 0 : x;
    case VISOPS_ACT_SILU:
        return x / (1 + exp(-x));
    case VISOPS_ACT_SIGMOID:
        return 1 / (1 + exp(-x));
    case VISOPS_ACT_QUICK_GELU:
        return x / (1 + exp(-1.702 * x));
    case VISOPS_ACT_GELU:
        return x / 2 * erfc(-x * M_SQRT1_2);
    default:
        return x / (1 + exp(-sqrt(8 / M_PI) * (x + 0.044715 * x * x * x)));
    }
}

double vo_activated_scale(visops_activation act, double x, double scale) {
    return act == VISOPS_ACT_SIGMOID ? scale + vo_activation_reference(act, x) : scale;
}
