// layer_norm and rms_norm in f64, and the inputs to test and tune them on.
#include "kernels/ops/norm/row_norms.h"

#include "core/dtype.h"
#include "kernels/variance.h"

typedef struct statistics {
    double mean, squares; // the second is the mean of the squared distances from the first
} statistics;

static double addend_at(const visops_tensor *tensors, int64_t offset) {
    const visops_tensor *addend = &tensors[ROW_NORM_ADDEND];
    return vo_load(addend->dtype, addend->data, offset % vo_tensor_elements(addend));
}

// What the norm is of. A sum is taken in f32, and with `sum` it is as stored.
static double value_at(const row_norm_desc *d, const visops_tensor *tensors, int64_t offset) {
    const double x = vo_load(d->dtype, tensors[NORM_INPUT].data, offset);
    if (d->add != VISOPS_ADD_BEFORE)
        return x;
    const visops_dtype dtype = d->sum ? d->dtype : VISOPS_F32;
    uint32_t rounded;
    vo_store(dtype, &rounded, 0, (float)x + (float)addend_at(tensors, offset));
    return vo_load(dtype, &rounded, 0);
}

static statistics measure(bool centres, const row_norm_desc *d, const visops_tensor *tensors,
                          int64_t first) {
    statistics s = {0, 0};
    for (int64_t i = first; i < first + d->c; i++)
        s.mean += value_at(d, tensors, i);
    s.mean = centres ? s.mean / (double)d->c : 0 * s.mean; // an infinity makes its row NaN
    for (int64_t i = first; i < first + d->c; i++)
        s.squares += pow(value_at(d, tensors, i) - s.mean, 2);
    s.squares /= (double)d->c;
    return s;
}

static double weight_or(const visops_tensor *weights, int64_t column, double absent) {
    return weights->data ? vo_load(weights->dtype, weights->data, column) : absent;
}

void vo_row_norm_reference(bool centres, const row_norm_desc *d, const visops_tensor *tensors,
                           int operand, vo_expected *elements, int64_t count) {
    statistics row = {0, 0};
    int64_t measured = -1;
    for (vo_expected *element = elements; element < elements + count; element++) {
        const int64_t column = element->offset % d->c, first = element->offset - column;
        const double x = value_at(d, tensors, element->offset);
        if (operand == ROW_NORM_SUM) {
            *element = (vo_expected){element->offset, x, .scale = fabs(x)};
            continue;
        }
        if (first != measured)
            row = measure(centres, d, tensors, measured = first);
        const double gain = vo_norm_gain(row.squares, d->eps), z = (x - row.mean) * gain;
        const double z_scale =
            (fabs(x) + sqrt(row.mean * row.mean + row.squares) + FLT_MIN) * gain + FLT_MIN;
        const double gamma = weight_or(&tensors[NORM_GAMMA], column, 1),
                     beta = weight_or(&tensors[NORM_BETA], column, 0);
        const double addend = d->add == VISOPS_ADD_AFTER ? addend_at(tensors, element->offset) : 0;
        const double y = z * gamma + beta, y_scale = z_scale * fabs(gamma) + fabs(beta);
        element->value = vo_activation_reference(d->act, y) + addend;
        element->scale = isinf(gamma) && vo_sign_is_in_doubt(VISOPS_F32, z, z_scale)
                             ? VO_SCALE_UNBOUNDED
                             : vo_activated_scale(d->act, y, y_scale) + fabs(addend);
    }
}

// Plain noise would give every row the same statistics, and so hide a kernel that mixes them up.
void vo_row_norm_generate(const void *untyped, visops_tensor *tensors, vo_random *random) {
    const row_norm_desc *d = untyped;
    void *input = tensors[NORM_INPUT].data;
    for (int64_t first = 0; first < d->rows * d->c; first += d->c) {
        const double gain = exp2(vo_random_normal(random) / 2),
                     shift = vo_random_normal(random) / 2;
        for (int64_t i = first; i < first + d->c; i++)
            vo_store(d->dtype, input, i, vo_load(d->dtype, input, i) * gain + shift);
    }
}

int64_t vo_row_norm_cohort(const void *desc, int operand, int64_t offset) {
    (void)operand;
    return offset / ((const row_norm_desc *)desc)->c;
}
