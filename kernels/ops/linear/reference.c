// The linear layer in f64.
#include "kernels/ops/linear/linear.h"

#include "core/dtype.h"
#include "kernels/expected.h"
#include "kernels/variance.h"

static double bound_at(visops_dtype dtype, const visops_tensor *bound, int64_t column) {
    const double value = vo_load(bound->dtype, bound->data, bound->shape[0] > 1 ? column : 0);
    if (bound->dtype == dtype)
        return value;
    uint32_t rounded;
    vo_store(dtype, &rounded, 0, value);
    return vo_load(dtype, &rounded, 0);
}

// The lower bound is the first of `bounds`, and the upper one follows it.
static double clipped(const visops_linear_desc *desc, const visops_tensor *bounds, int64_t column,
                      double x) {
    if (!desc->clip)
        return x;
    const double low = bound_at(desc->dtype, bounds, column),
                 high = bound_at(desc->dtype, bounds + 1, column);
    return isnan(x) || isnan(low) || isnan(high) ? NAN : fmin(fmax(x, low), high);
}

static double load(const visops_tensor *tensor, int64_t index) {
    return vo_load(tensor->dtype, tensor->data, index);
}

// A row of the input, with what its norm needs.
typedef struct input_row {
    int64_t index;
    double mean, gain, root_mean_square;
    bool is_in_doubt; // an infinite weight has met a value that rounding may make 0
} input_row;

static input_row measure(const visops_linear_desc *desc, const visops_tensor *input,
                         int64_t index) {
    double mean = 0, variance = 0;
    for (int64_t k = 0; desc->norm && k < desc->in; k++)
        mean += load(input, index * desc->in + k);
    mean = desc->norm == VISOPS_NORM_LAYER ? mean / (double)desc->in : 0 * mean; // or NaN
    for (int64_t k = 0; desc->norm && k < desc->in; k++)
        variance += pow(load(input, index * desc->in + k) - mean, 2) / (double)desc->in;
    return (input_row){index, mean, vo_norm_gain(variance, desc->eps), sqrt(mean * mean + variance),
                       false};
}

static vo_expected factor_at(const visops_linear_desc *desc, const visops_tensor *tensors,
                             const input_row *row, int64_t k) {
    double x = load(&tensors[LINEAR_INPUT], row->index * desc->in + k);
    if (desc->norm)
        return (vo_expected){.value = (x - row->mean) * row->gain,
                             .scale = (fabs(x) + row->root_mean_square + FLT_MIN) * row->gain +
                                      vo_dtypes[desc->dtype].smallest_normal};
    x = desc->input_clip ? clipped(desc, &tensors[LINEAR_INPUT_MIN], k, x) : x;
    return (vo_expected){.value = x, .scale = fabs(x)};
}

static vo_expected sum_at(const visops_linear_desc *desc, const visops_tensor *tensors,
                          input_row *row, int64_t column, double addend) {
    const double bias = desc->bias ? load(&tensors[LINEAR_BIAS], column) : 0;
    double sum = bias + addend, scale = fabs(bias) + fabs(addend);
    double squares = bias * bias + addend * addend;
    for (int64_t k = 0; k < desc->in; k++) {
        const vo_expected x = factor_at(desc, tensors, row, k);
        const double weight = load(&tensors[LINEAR_WEIGHT], column * desc->in + k);
        sum += x.value * weight;
        scale += x.scale * fabs(weight);
        squares += x.scale * weight * x.scale * weight;
        row->is_in_doubt |=
            desc->norm && isinf(weight) && vo_sign_is_in_doubt(desc->dtype, x.value, x.scale);
    }
    return (vo_expected){.value = sum, .scale = scale, .spread = sqrt(squares + sum * sum)};
}

static vo_expected exactly(double value) {
    return (vo_expected){.value = value, .scale = fabs(value), .spread = fabs(value)};
}

static bool spoils(visops_dtype dtype, vo_expected factor, double other) {
    return vo_expected_may_overflow(factor) ||
           (isinf(other) && vo_sign_is_in_doubt(dtype, factor.value, factor.scale));
}

static vo_expected product(visops_dtype dtype, vo_expected a, vo_expected b) {
    const bool is_unbounded = spoils(dtype, a, b.value) || spoils(dtype, b, a.value);
    a = vo_expected_operand(a);
    b = vo_expected_operand(b);
    return (vo_expected){.value = a.value * b.value,
                         .scale = is_unbounded ? VO_SCALE_UNBOUNDED : a.scale * b.scale,
                         .spread = a.spread * b.spread};
}

static vo_expected gated(const visops_linear_desc *desc, const visops_tensor *tensors,
                         input_row *row, int64_t column) {
    vo_expected halves[2];
    for (int i = 0; i < 2; i++, column += desc->out) {
        halves[i] = sum_at(desc, tensors, row, column, 0);
        halves[i].value = clipped(desc, &tensors[LINEAR_OUTPUT_MIN], column, halves[i].value);
    }
    return product(desc->dtype, vo_expected_activation(desc->act, vo_expected_operand(halves[0])),
                   halves[1]);
}

void vo_linear_reference(const void *untyped, const visops_tensor *tensors, int operand,
                         vo_expected *elements, int64_t count) {
    (void)operand;
    const visops_linear_desc *desc = untyped;
    const int64_t period = vo_tensor_elements(&tensors[LINEAR_ADDEND]);
    input_row row = {.index = -1};
    for (vo_expected *element = elements; element < elements + count; element++) {
        const int64_t index = element->offset / desc->out, column = element->offset % desc->out;
        if (index != row.index)
            row = measure(desc, &tensors[LINEAR_INPUT], index);
        row.is_in_doubt = false;
        const double addend =
            desc->add ? load(&tensors[LINEAR_ADDEND], element->offset % period) : 0;
        vo_expected y;
        if (desc->gate) {
            y = gated(desc, tensors, &row, column);
        } else {
            y = vo_expected_activation(
                desc->act,
                sum_at(desc, tensors, &row, column, desc->add == VISOPS_ADD_BEFORE ? addend : 0));
            y.value = clipped(desc, &tensors[LINEAR_OUTPUT_MIN], column, y.value);
        }
        if (desc->gain)
            y = product(desc->dtype, y, exactly(load(&tensors[LINEAR_GAIN], column)));
        if (desc->add == VISOPS_ADD_AFTER)
            y = vo_expected_plus(y, addend);
        y.scale = row.is_in_doubt ? VO_SCALE_UNBOUNDED : y.scale;
        y.offset = element->offset;
        *element = y;
    }
}
