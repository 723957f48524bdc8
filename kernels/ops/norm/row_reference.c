// layer_norm and rms_norm in f64, and the inputs to test and tune them on.
#include "kernels/ops/norm/row_norms.h"

#include "core/dtype.h"
#include "kernels/variance.h"

typedef struct statistics {
    double mean, gain;
    double magnitude; // the root mean square of the elements' scales
} statistics;

typedef struct row {
    const row_norm_desc *d;
    const visops_tensor *tensors;
    bool centres;
    int64_t first;     // the offset of its first element
    statistics branch; // of a sandwich's input
    statistics own;    // of what the output is the norm of
    bool is_in_doubt;  // a sandwich's sum may overflow, or rounding decides its deviation
} row;

typedef vo_expected (*source)(const row *r, int64_t column);

static double rounded(visops_dtype dtype, double x) {
    uint32_t bits;
    vo_store(dtype, &bits, 0, x);
    return vo_load(dtype, &bits, 0);
}

static vo_expected exactly(double x) {
    return (vo_expected){.value = x, .scale = fabs(x)};
}

static vo_expected input_at(const row *r, int64_t column) {
    return exactly(vo_load(r->d->dtype, r->tensors[NORM_INPUT].data, r->first + column));
}

static double addend_at(const row *r, int64_t column) {
    const visops_tensor *addend = &r->tensors[ROW_NORM_ADDEND];
    return vo_load(addend->dtype, addend->data, (r->first + column) % vo_tensor_elements(addend));
}

// Of an operand with one value, or one for each column.
static double entry_or(const row *r, int operand, int64_t column, double absent) {
    const visops_tensor *vector = &r->tensors[operand];
    return vector->data ? vo_load(vector->dtype, vector->data, column % vector->shape[0]) : absent;
}

static statistics measure(const row *r, source at) {
    const double count = (double)r->d->c;
    double mean = 0, squares = 0, scales = 0;
    for (int64_t i = 0; i < r->d->c; i++)
        mean += at(r, i).value;
    mean = r->centres ? mean / count : 0 * mean; // an infinity makes its row NaN
    for (int64_t i = 0; i < r->d->c; i++) {
        const vo_expected x = at(r, i);
        squares += pow(x.value - mean, 2);
        scales += x.scale * x.scale;
    }
    return (statistics){mean, vo_norm_gain(squares / count, r->d->eps), sqrt(scales / count)};
}

static vo_expected standardised(vo_expected x, statistics s) {
    return (vo_expected){.value = (x.value - s.mean) * s.gain,
                         .scale = (x.scale + s.magnitude + FLT_MIN) * s.gain + FLT_MIN};
}

// z * gamma + beta, where z has been through roundings to `dtype`.
static vo_expected affine(visops_dtype dtype, vo_expected z, double gamma, double beta) {
    return (vo_expected){.value = z.value * gamma + beta,
                         .scale = isinf(gamma) && vo_sign_is_in_doubt(dtype, z.value, z.scale)
                                      ? VO_SCALE_UNBOUNDED
                                      : z.scale * fabs(gamma) + fabs(beta)};
}

// What the output is the norm of. A plain sum is taken in f32, and with `sum` it is as stored. A
// sandwich's could round either way, so its rounding counts as an error.
static vo_expected sum_at(const row *r, int64_t column) {
    const vo_expected x = input_at(r, column);
    if (r->d->add != VISOPS_ADD_BEFORE)
        return x;
    if (!r->d->sandwich)
        return exactly(rounded(r->d->sum ? r->d->dtype : VISOPS_F32,
                               (float)x.value + (float)addend_at(r, column)));
    vo_expected sum = affine(VISOPS_F32, standardised(x, r->branch),
                             entry_or(r, ROW_NORM_BRANCH_GAMMA, column, 1), addend_at(r, column));
    sum.scale += sum.scale == VO_SCALE_UNBOUNDED ? 0 : vo_dtypes[r->d->dtype].smallest_normal;
    return sum;
}

static bool may_overflow(visops_dtype dtype, vo_expected x) {
    const vo_dtype_info *type = &vo_dtypes[dtype];
    return isfinite(x.value) &&
           (x.scale > FLT_MAX || fabs(x.value) + 8 * type->roundoff * x.scale > type->largest);
}

static void measure_row(row *r) {
    if (r->d->sandwich)
        r->branch = measure(r, input_at);
    r->own = measure(r, sum_at);
    r->is_in_doubt =
        r->d->sandwich && vo_sign_is_in_doubt(r->d->dtype, 1 / r->own.gain, r->own.magnitude);
    for (int64_t i = 0; r->d->sandwich && i < r->d->c; i++)
        r->is_in_doubt |= may_overflow(r->d->dtype, sum_at(r, i));
}

static double clipped(const row *r, int64_t column, double x) {
    const double low = rounded(r->d->dtype, entry_or(r, ROW_NORM_OUTPUT_MIN, column, -INFINITY)),
                 high = rounded(r->d->dtype, entry_or(r, ROW_NORM_OUTPUT_MAX, column, INFINITY));
    return isnan(x) || isnan(low) || isnan(high) ? NAN : fmin(fmax(x, low), high);
}

static vo_expected output_at(const row *r, int64_t column) {
    const row_norm_desc *d = r->d;
    if (r->is_in_doubt)
        return (vo_expected){.scale = VO_SCALE_UNBOUNDED};
    vo_expected z = standardised(sum_at(r, column), r->own);
    if (d->sandwich) // the sum's errors also move the gain
        z.scale += fabs(z.value) * r->own.magnitude * r->own.gain;
    const vo_expected y =
        affine(d->sandwich ? d->dtype : VISOPS_F32, z, entry_or(r, NORM_GAMMA, column, 1),
               entry_or(r, NORM_BETA, column, 0));
    const double addend = d->add == VISOPS_ADD_AFTER ? addend_at(r, column) : 0;
    return (vo_expected){
        .value = clipped(r, column, vo_activation_reference(d->act, y.value) + addend),
        .scale = y.scale == VO_SCALE_UNBOUNDED
                     ? y.scale
                     : vo_activated_scale(d->act, y.value, y.scale) + fabs(addend)};
}

void vo_row_norm_reference(bool centres, const row_norm_desc *d, const visops_tensor *tensors,
                           int operand, vo_expected *elements, int64_t count) {
    row r = {.d = d, .tensors = tensors, .centres = centres, .first = -1};
    for (vo_expected *element = elements; element < elements + count; element++) {
        const int64_t offset = element->offset, column = offset % d->c;
        if (r.first != offset - column) {
            r.first = offset - column;
            if (operand == ROW_NORM_OUTPUT || d->sandwich)
                measure_row(&r);
        }
        *element = operand == ROW_NORM_SUM ? sum_at(&r, column) : output_at(&r, column);
        element->offset = offset;
    }
}

// Plain noise would give every row the same statistics, and so hide a kernel that mixes them up.
// Each bound is one value, as in Gemma, and cuts off a few in a hundred.
void vo_row_norm_generate(const void *untyped, visops_tensor *tensors, vo_random *random) {
    const row_norm_desc *d = untyped;
    void *input = tensors[NORM_INPUT].data;
    for (int64_t first = 0; first < d->rows * d->c; first += d->c) {
        const double gain = exp2(vo_random_normal(random) / 2),
                     shift = vo_random_normal(random) / 2;
        for (int64_t i = first; i < first + d->c; i++)
            vo_store(d->dtype, input, i, vo_load(d->dtype, input, i) * gain + shift);
    }
    for (int i = ROW_NORM_OUTPUT_MIN; i <= ROW_NORM_OUTPUT_MAX && tensors[i].shape[0]; i++) {
        tensors[i].shape[0] = 1;
        vo_store(tensors[i].dtype, tensors[i].data, 0, i == ROW_NORM_OUTPUT_MIN ? -3 : 3.5);
    }
}

int64_t vo_row_norm_cohort(const void *desc, int operand, int64_t offset) {
    (void)operand;
    return offset / ((const row_norm_desc *)desc)->c;
}
