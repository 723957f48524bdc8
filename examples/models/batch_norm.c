#include "batch_norm.h"

#include <math.h>
#include <string.h>

static visops_tensor per_channel(const tensor_list *checkpoint, const char *name, int64_t weight) {
    const visops_tensor *found = find_tensor(checkpoint, name), *of = &checkpoint->tensors[weight];
    if (!found)
        fail("the checkpoint has no tensor '%s'", name);
    if (!holds_reals(found))
        fail("'%s' must be f32, f16, bf16 or f64", name);
    if (found->rank != 1 || found->shape[0] != of->shape[0])
        fail("'%s' is %s, but '%s' is %s", name, shape_of(found), checkpoint->names[weight],
             shape_of(of));
    return *found;
}

static double rounded(double value, visops_dtype dtype) {
    int exponent;
    const double fraction = frexp(value, &exponent);
    const int digits = dtype == VISOPS_BF16 ? 8 : dtype == VISOPS_F16 ? 11 : 24;
    return ldexp(nearbyint(ldexp(fraction, digits)), exponent - digits);
}

// Rounding the shift moves every pixel alike, which no later mean averages out. So the factor takes
// up that error, by least squares over values of this mean and variance.
static double fit_factor(double factor, double error, double mean, double variance) {
    return factor - error * mean / (mean * mean + variance);
}

static void fold(tower *t, int64_t index, const char *layer, const char *norm, double eps) {
    tensor_list *checkpoint = &t->checkpoint;
    const visops_tensor weight = checkpoint->tensors[index],
                        gamma = per_channel(checkpoint, text("%s.weight", norm), index),
                        beta = per_channel(checkpoint, text("%s.bias", norm), index),
                        means = per_channel(checkpoint, text("%s.running_mean", norm), index),
                        variances = per_channel(checkpoint, text("%s.running_var", norm), index);
    const int64_t depth = elements_of(&weight) / weight.shape[0];
    float *folded = take(elements_of(&weight), sizeof(float));
    float *bias = add_table(checkpoint, text("%s.bias", layer), VISOPS_F32, 1, weight.shape);
    for (int64_t c = 0; c < weight.shape[0]; c++) {
        const double mean = real_at(&means, c), variance = real_at(&variances, c) + eps;
        double factor = real_at(&gamma, c) / sqrt(variance);
        const double shift = real_at(&beta, c) - factor * mean;
        bias[c] = (float)rounded(shift, t->dtype);
        factor = fit_factor(factor, bias[c] - shift, mean, variance);
        for (int64_t i = c * depth; i < (c + 1) * depth; i++)
            folded[i] = (float)(factor * real_at(&weight, i));
    }
    checkpoint->tensors[index] = visops_dense(folded, VISOPS_F32, weight.rank, weight.shape);
}

void fold_batch_norms(tower *t, const char *layer, const char *norm, double eps) {
    const tensor_list *checkpoint = &t->checkpoint;
    const char *ending = text(".%s.weight", layer);
    for (int64_t i = 0, count = checkpoint->count; i < count; i++) {
        const char *name = checkpoint->names[i];
        const visops_tensor *weight = &checkpoint->tensors[i];
        const int parent = (int)strlen(name) - (int)strlen(ending);
        // The step that reads a weight says what else is wrong with it.
        if (parent >= 0 && !strcmp(name + parent, ending) && holds_reals(weight) && weight->rank &&
            weight->shape[0])
            fold(t, i, text("%.*s.%s", parent, name, layer), text("%.*s.%s", parent, name, norm),
                 eps);
    }
}
