// The state is never rounded here. Each element carries the scale of a kernel's error, in roundings
// to dtype: what its own step adds, and the earlier elements' scales to first order. A worst case
// would grow exponentially with the steps, so errors that meet in a sum add in squares.
#include "kernels/ops/recurrent/reference_step.h"

#include <float.h>
#include <math.h>

#define SAFETY 4            // the bound, in scales; a scale is over two standard deviations
#define GATE_ROUNDINGS 8    // of a sigmoid or a tanh
#define TF32_PRODUCT 0x1p-9 // the relative error of a product whose factors are cut to 10 bits

// The error of an f32 sum of products, in roundings of the running sum: from factors of 22 bits,
// from rounding at random, and from tensor cores, which truncate.
static double sum_roundings(int64_t terms) {
    return 6 + sqrt((double)terms) / 2 + (double)terms / 16;
}

double vo_recurrent_error_bound(const recurrent_shape *shape, bool tf32) {
    const double products = TF32_PRODUCT / sum_roundings(vo_min(shape->input, shape->hidden));
    const double roundoff = vo_dtypes[shape->dtype].roundoff;
    return SAFETY * roundoff * (1 + (tf32 ? products / VO_ROUNDING : 0));
}

static norms row_norms(const float *row, int64_t count) {
    double squares = 0, fourths = 0;
    for (int64_t k = 0; k < count; k++) {
        const double square = (double)row[k] * row[k];
        squares += square;
        fourths += square * square;
    }
    return (norms){sqrt(squares), sqrt(sqrt(fourths))};
}

void vo_recurrent_load_matrix(matrix *m, const visops_tensor *weights, int64_t first, int64_t width,
                              const visops_tensor *biases, int64_t index) {
    const int64_t count = m->rows * width;
    const uint16_t *halves = weights->data;
    m->width = width;
    m->weights = m->widened;
    if (weights->dtype == VISOPS_F16)
        for (int64_t i = 0; i < count; i++)
            m->widened[i] = vo_f16_to_float(halves[first + i]);
    else if (weights->dtype == VISOPS_BF16)
        for (int64_t i = 0; i < count; i++)
            m->widened[i] = vo_bf16_to_float(halves[first + i]);
    else if (count)
        m->weights = (const float *)weights->data + first;
    for (int64_t row = 0; row < m->rows; row++) {
        m->norms[row] = row_norms(m->weights + row * width, width);
        m->bias[row] = element(biases, index * m->rows + row);
    }
}

static norms vector_norms(const double *vector, int64_t count) {
    double largest = 0, fourths = 0;
    for (int64_t k = 0; k < count; k++) {
        const double square = vector[k] * vector[k];
        largest = square > largest ? square : largest;
        fourths += square * square;
    }
    return (norms){sqrt(largest), sqrt(sqrt(fourths))};
}

// At least the root sum of squares of a row's terms, by Hölder's inequality, without a product.
static double spread(norms row, norms vector) {
    return fmin(row.plain * vector.plain, row.fourth * vector.fourth);
}

typedef double quad __attribute__((vector_size(4 * sizeof(double)), aligned(sizeof(double))));

VO_INLINE void multiply_by_count(const matrix *m, const amounts *vectors, int count) {
    const int64_t width = m->width, whole = width / 8 * 8;
    for (int64_t row = 0; row < m->rows; row++) {
        const float *w = m->weights + row * width;
        quad low[GROUP] = {{0}}, high[GROUP] = {{0}};
        for (int64_t k = 0; k < whole; k += 8) {
            const quad first = {w[k], w[k + 1], w[k + 2], w[k + 3]},
                       second = {w[k + 4], w[k + 5], w[k + 6], w[k + 7]};
#pragma GCC unroll 4
            for (int v = 0; v < count; v++) {
                low[v] += first * *(const quad *)(vectors[v].values + k);
                high[v] += second * *(const quad *)(vectors[v].values + k + 4);
            }
        }
#pragma GCC unroll 4
        for (int v = 0; v < count; v++) {
            const quad lanes = low[v] + high[v];
            double sum = lanes[0] + lanes[1] + lanes[2] + lanes[3];
            for (int64_t k = whole; k < width; k++)
                sum += w[k] * vectors[v].values[k];
            m->sums.values[v * m->rows + row] = sum;
        }
    }
}

// A constant count keeps the sums in registers.
VO_INLINE void multiply_inline(const matrix *m, const amounts *vectors, int count) {
    if (count == 1)
        multiply_by_count(m, vectors, 1);
    else if (count == 2)
        multiply_by_count(m, vectors, 2);
    else if (count == 3)
        multiply_by_count(m, vectors, 3);
    else if (count == GROUP)
        multiply_by_count(m, vectors, GROUP);
}

#ifdef __x86_64__
__attribute__((target("avx2"))) static void multiply_avx2(const matrix *m, const amounts *vectors,
                                                          int count) {
    multiply_inline(m, vectors, count);
}
#endif

// Both routes give the same bits.
static void multiply(const matrix *m, const amounts *vectors, int count) {
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2")) {
        multiply_avx2(m, vectors, count);
        return;
    }
#endif
    multiply_inline(m, vectors, count);
}

static double square(double x) {
    return x * x;
}

// Whether a sum may overflow f32, or an infinite weight meets what may have been rounded to 0.
static bool is_unbounded(const matrix *m, int64_t row, amounts vector, double running,
                         visops_dtype dtype) {
    if (isfinite(running))
        return running * sqrt((double)m->width + 2) > FLT_MAX;
    for (int64_t k = 0; isinf(m->norms[row].plain) && k < m->width; k++)
        if (isinf(m->weights[row * m->width + k]) &&
            vo_sign_is_in_doubt(dtype, vector.values[k], vector.scales[k]))
            return true;
    return false;
}

// Returns a bit for each vector whose sums have no bound.
static unsigned apply(const matrix *m, const amounts *vectors, int count, visops_dtype dtype) {
    multiply(m, vectors, count);
    const double summing = VO_ROUNDING / vo_dtypes[dtype].roundoff * sum_roundings(m->width);
    unsigned unbounded = 0;
    for (int v = 0; v < count; v++) {
        const norms values = vector_norms(vectors[v].values, m->width),
                    scales = vector_norms(vectors[v].scales, m->width);
        const amounts sums = from(m->sums, v * m->rows);
        for (int64_t row = 0; row < m->rows; row++) {
            const double running = spread(m->norms[row], values) + fabs(sums.values[row]) +
                                   fabs(m->bias[row]) + FLT_MIN;
            sums.scales[row] =
                sqrt(square(summing * running) + square(spread(m->norms[row], scales)));
            sums.values[row] += m->bias[row];
            unbounded |= (unsigned)is_unbounded(m, row, vectors[v], running, dtype) << v;
        }
        for (int64_t k = 0; k < m->width; k++)
            unbounded |= (unsigned)(vectors[v].scales[k] == VO_SCALE_UNBOUNDED) << v;
    }
    return unbounded;
}

static amount add(amount a, amount b) {
    return (amount){a.value + b.value, sqrt(square(a.scale) + square(b.scale))};
}

// A saturated gate passes on no error, unless that can take it out of saturation.
static amount gate(double value, double slope, amount sum, double f32) {
    const double roundoff = VO_ROUNDING / f32, reach = SAFETY * roundoff * sum.scale;
    const double passed = isinf(sum.value) ? 0
                          : reach > 1      ? fmin(4 * exp(reach - fabs(sum.value)), 2) / roundoff
                                           : slope * sum.scale;
    return (amount){value, passed + GATE_ROUNDINGS * f32 * fabs(value)};
}

static amount sigmoid_of(amount sum, double f32) {
    const double value = 1 / (1 + exp(-sum.value));
    amount result = gate(value, value * (1 - value), sum, f32);
    // One that would be subnormal may be 0.
    result.scale += value < 2 * FLT_MIN ? value * f32 / VO_ROUNDING : 0;
    return result;
}

static amount tanh_of(amount sum, double f32) {
    const double value = tanh(sum.value);
    return gate(value, 1 - value * value, sum, f32);
}

// `x` and `h` are the sums of a unit's first gate, which the others follow at `hidden` apart.
static amount gru_cell(amounts x, amounts h, int64_t hidden, amount state, double f32) {
    const amount r = sigmoid_of(add(at(x, 0), at(h, 0)), f32),
                 z = sigmoid_of(add(at(x, hidden), at(h, hidden)), f32), held = at(h, 2 * hidden);
    const amount reset = {r.value * held.value,
                          sqrt(square(r.value * held.scale) + square(r.scale * held.value))};
    const amount n = tanh_of(add(at(x, 2 * hidden), reset), f32);
    const double fresh =
        sqrt(square((1 - z.value) * n.scale) + square((state.value - n.value) * z.scale) +
             square(2 * f32 * (fabs(n.value) + z.value * fabs(state.value))));
    // A state that changes slowly rounds the same way at each step, so these errors add up in full.
    return (amount){(1 - z.value) * n.value + z.value * state.value, z.value * state.scale + fresh};
}

// The state before its rounding. A ReLU's slope counts as 1, since an error may switch it on.
static amount cell(const recurrent_shape *s, amounts x, amounts h, amount state, double f32) {
    if (s->cell == RECURRENT_GRU)
        return gru_cell(x, h, s->hidden, state, f32);
    const amount sum = add(at(x, 0), at(h, 0));
    if (s->cell == RECURRENT_TANH)
        return tanh_of(sum, f32);
    return (amount){sum.value < 0 ? 0 : sum.value, isinf(sum.value) ? 0 : sum.scale};
}

void vo_recurrent_take_step(const recurrent_shape *s, const matrix *ih, const matrix *hh,
                            const amounts *inputs, const amounts *states, int count) {
    const vo_dtype_info *dtype = &vo_dtypes[s->dtype];
    const double f32 = VO_ROUNDING / dtype->roundoff;
    unsigned unbounded = apply(ih, inputs, count, s->dtype) | apply(hh, states, count, s->dtype);
    for (int v = 0; v < count; v++) {
        for (int64_t unit = 0; unit < s->hidden; unit++) {
            const int64_t row = v * ih->rows + unit;
            const amount next =
                cell(s, from(ih->sums, row), from(hh->sums, row), at(states[v], unit), f32);
            states[v].values[unit] = next.value;
            states[v].scales[unit] = next.scale + fmax(fabs(next.value), dtype->smallest_normal);
            const double reach = fabs(next.value) + SAFETY * dtype->roundoff * next.scale;
            unbounded |= (unsigned)(isfinite(next.value) && reach > dtype->largest) << v;
        }
        // A state has a bound in all its units or in none.
        for (int64_t unit = 0; unbounded >> v & 1 && unit < s->hidden; unit++)
            states[v].scales[unit] = VO_SCALE_UNBOUNDED;
    }
}
