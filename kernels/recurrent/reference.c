// The state is never rounded here. Each element carries the scale of a kernel's error, in roundings
// to dtype: what its own step adds, and the earlier elements' scales to first order. A worst case
// would grow exponentially with the steps, so errors that meet in a sum add in squares.
#include "kernels/recurrent/reference.h"

#include "core/dtype.h"

#include <math.h>
#include <stdlib.h>

enum { GROUP = 4 }; // sequences that share a pass over the weights

#define SAFETY 4            // the bound, in scales; a scale is over two standard deviations
#define GATE_ROUNDINGS 8    // of a sigmoid or a tanh
#define SPLIT_ERROR 0x1p-36 // the absolute error of a small state that is held in two f16 parts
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

typedef struct amount {
    double value, scale;
} amount;

// Of a row of weights, its 2-norm and 4-norm. Of a vector, its largest magnitude and 4-norm.
typedef struct norms {
    double plain, fourth;
} norms;

static norms row_norms(const float *row, int64_t count) {
    double squares = 0, fourths = 0;
    for (int64_t k = 0; k < count; k++) {
        const double square = (double)row[k] * row[k];
        squares += square;
        fourths += square * square;
    }
    return (norms){sqrt(squares), sqrt(sqrt(fourths))};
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

// Values and scales lie apart, so that products read whole vectors.
typedef struct amounts {
    double *values, *scales;
} amounts;

static amounts from(amounts all, int64_t first) {
    return (amounts){all.values + first, all.scales + first};
}

// The weights of one direction of one layer, for its input or for its state.
typedef struct matrix {
    int64_t rows, width;
    const float *weights;
    float *widened; // holds 16-bit weights
    norms *norms;
    double *bias;
    amounts sums; // [GROUP, rows]
} matrix;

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

// `f32` is one f32 rounding, in the units of a scale.
static void apply(const matrix *m, const amounts *vectors, int count, double f32) {
    multiply(m, vectors, count);
    const double summing = f32 * sum_roundings(m->width);
    for (int v = 0; v < count; v++) {
        const norms values = vector_norms(vectors[v].values, m->width),
                    scales = vector_norms(vectors[v].scales, m->width);
        const amounts sums = from(m->sums, v * m->rows);
        for (int64_t row = 0; row < m->rows; row++) {
            const double running =
                spread(m->norms[row], values) + fabs(sums.values[row]) + fabs(m->bias[row]);
            sums.scales[row] =
                sqrt(square(summing * running) + square(spread(m->norms[row], scales)));
            sums.values[row] += m->bias[row];
        }
    }
}

static amount at(amounts all, int64_t index) {
    return (amount){all.values[index], all.scales[index]};
}

static amount add(amount a, amount b) {
    return (amount){a.value + b.value, sqrt(square(a.scale) + square(b.scale))};
}

// A saturated gate passes on no error, not even an infinite one.
static amount gate(double value, double slope, amount sum, double f32) {
    return (amount){value,
                    (slope > 0 ? slope * sum.scale : 0) + GATE_ROUNDINGS * f32 * fabs(value)};
}

static amount sigmoid_of(amount sum, double f32) {
    const double value = 1 / (1 + exp(-sum.value));
    return gate(value, value * (1 - value), sum, f32);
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
    return (amount){sum.value < 0 ? 0 : sum.value, sum.scale};
}

// Up to GROUP sequences on their way through the layers.
typedef struct group {
    const recurrent_shape *shape;
    const visops_tensor *tensors;
    int count;
    int64_t sequences[GROUP], lengths[GROUP];
    matrix ih, hh;
    int64_t pitch;        // of a step in `below` and `above`
    amounts below, above; // a layer's input and output, [GROUP, seq, pitch]
    amounts states;       // [GROUP, layers * D, H]
    int64_t bytes;        // of all these arrays, which are cut from `memory`
    char *memory;
} group;

static void *cut(group *g, int64_t count, size_t size) {
    void *start = g->memory ? g->memory + g->bytes : NULL;
    g->bytes += vo_round_up(count * (int64_t)size, VO_BUFFER_ALIGNMENT);
    return start;
}

static amounts cut_amounts(group *g, int64_t count) {
    double *values = cut(g, count, sizeof(double));
    return (amounts){values, cut(g, count, sizeof(double))};
}

static void cut_matrix(group *g, matrix *m, int64_t widest) {
    m->rows = g->shape->gates * g->shape->hidden;
    m->widened = cut(g, g->shape->dtype == VISOPS_F32 ? 0 : m->rows * widest, sizeof(float));
    m->norms = cut(g, m->rows, sizeof(norms));
    m->bias = cut(g, m->rows, sizeof(double));
    m->sums = cut_amounts(g, GROUP * m->rows);
}

// Without memory, this only counts the bytes.
static void cut_arrays(group *g) {
    const recurrent_shape *s = g->shape;
    const int64_t sequences = vo_min(s->batch, GROUP);
    g->bytes = 0;
    g->pitch = vo_max(s->input, recurrent_width(s, 1));
    cut_matrix(g, &g->ih, s->layers > 1 ? g->pitch : s->input);
    cut_matrix(g, &g->hh, s->hidden);
    g->below = cut_amounts(g, sequences * s->seq * g->pitch);
    g->above = cut_amounts(g, sequences * s->seq * g->pitch);
    g->states = cut_amounts(g, sequences * s->layers * s->directions * s->hidden);
}

static amounts step_of(const group *g, amounts layer, int member, int64_t position) {
    return from(layer, (member * g->shape->seq + position) * g->pitch);
}

// `index` counts layers, then directions.
static amounts state_of(const group *g, int member, int64_t index) {
    const recurrent_shape *s = g->shape;
    return from(g->states, (member * s->layers * s->directions + index) * s->hidden);
}

// 0 for an operand that is left out.
static double element(const visops_tensor *tensor, int64_t index) {
    return tensor->data ? vo_load(tensor->dtype, tensor->data, index) : 0;
}

static void load_exact(const visops_tensor *tensor, int64_t first, int64_t count, amounts to) {
    for (int64_t i = 0; i < count; i++) {
        to.values[i] = element(tensor, first + i);
        to.scales[i] = 0;
    }
}

static void load_matrix(matrix *m, const visops_tensor *weights, int64_t first, int64_t width,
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

static void take_step(const group *g, int64_t index, int64_t step) {
    const recurrent_shape *s = g->shape;
    const int64_t direction = index % s->directions;
    amounts inputs[GROUP], states[GROUP], outputs[GROUP];
    int count = 0;
    for (int member = 0; member < g->count; member++) {
        if (step >= g->lengths[member])
            continue;
        const int64_t position = direction ? g->lengths[member] - 1 - step : step;
        inputs[count] = step_of(g, g->below, member, position);
        outputs[count] = from(step_of(g, g->above, member, position), direction * s->hidden);
        states[count++] = state_of(g, member, index);
    }
    const vo_dtype_info *dtype = &vo_dtypes[s->dtype];
    const double f32 = VO_ROUNDING / dtype->roundoff;
    const double least = fmax(dtype->smallest_normal, SPLIT_ERROR / dtype->roundoff);
    apply(&g->ih, inputs, count, f32);
    apply(&g->hh, states, count, f32);
    for (int v = 0; v < count; v++)
        for (int64_t unit = 0; unit < s->hidden; unit++) {
            const int64_t row = v * g->ih.rows + unit;
            const amount next =
                cell(s, from(g->ih.sums, row), from(g->hh.sums, row), at(states[v], unit), f32);
            outputs[v].values[unit] = states[v].values[unit] = next.value;
            outputs[v].scales[unit] = states[v].scales[unit] =
                next.scale + fmax(fabs(next.value), least);
        }
}

static void run_direction(group *g, int64_t layer, int64_t direction) {
    const recurrent_shape *s = g->shape;
    const visops_tensor *tensors = g->tensors;
    const int64_t index = layer * s->directions + direction, rows = g->ih.rows,
                  width = recurrent_width(s, layer);
    load_matrix(&g->ih, &tensors[RECURRENT_W_IH],
                recurrent_w_ih_offset(s, layer) + direction * rows * width, width,
                &tensors[RECURRENT_B_IH], index);
    load_matrix(&g->hh, &tensors[RECURRENT_W_HH], index * rows * s->hidden, s->hidden,
                &tensors[RECURRENT_B_HH], index);
    for (int member = 0; member < g->count; member++)
        load_exact(&tensors[RECURRENT_H0], (index * s->batch + g->sequences[member]) * s->hidden,
                   s->hidden, state_of(g, member, index));
    for (int64_t step = 0; step < s->seq; step++)
        take_step(g, index, step);
}

// Leaves the last layer's output in `below`.
static void run_group(group *g) {
    const recurrent_shape *s = g->shape;
    const int32_t *lengths = g->tensors[RECURRENT_LENGTHS].data;
    for (int member = 0; member < g->count; member++) {
        const int64_t sequence = g->sequences[member];
        g->lengths[member] = lengths ? vo_clamp(lengths[sequence], 0, s->seq) : s->seq;
        for (int64_t t = 0; t < g->lengths[member]; t++)
            load_exact(&g->tensors[RECURRENT_INPUT], (sequence * s->seq + t) * s->input, s->input,
                       step_of(g, g->below, member, t));
    }
    for (int64_t layer = 0; layer < s->layers; layer++) {
        for (int direction = 0; direction < s->directions; direction++)
            run_direction(g, layer, direction);
        const amounts output = g->above;
        g->above = g->below;
        g->below = output;
    }
}

static amount result_of(const group *g, int member, int operand, int64_t offset) {
    const recurrent_shape *s = g->shape;
    if (operand == RECURRENT_HN)
        return at(state_of(g, member, offset / s->hidden / s->batch), offset % s->hidden);
    const int64_t width = recurrent_width(s, 1), position = offset / width % s->seq;
    if (position >= g->lengths[member])
        return (amount){0, 0};
    return at(step_of(g, g->below, member, position), offset % width);
}

static int64_t sequence_of(const recurrent_shape *shape, int operand, int64_t offset) {
    return operand == RECURRENT_HN ? offset / shape->hidden % shape->batch
                                   : offset / (shape->seq * recurrent_width(shape, 1));
}

// Groups spare the memory's bandwidth, as long as each of 16 threads still gets one.
static int64_t cohort_size(const recurrent_shape *shape) {
    return vo_clamp(shape->batch / 16, 1, GROUP);
}

int64_t vo_recurrent_cohort(const recurrent_shape *shape, int operand, int64_t offset) {
    return sequence_of(shape, operand, offset) / cohort_size(shape);
}

// -1 for a sequence that is not in the group.
static int member_of(const group *g, int64_t sequence) {
    for (int member = 0; member < g->count; member++)
        if (g->sequences[member] == sequence)
            return member;
    return -1;
}

// Makes a group of the first elements' cohorts. Returns how many elements it covers.
static int64_t gather(group *g, int operand, const vo_expected *elements, int64_t count) {
    const int64_t size = cohort_size(g->shape);
    g->count = 0;
    for (int64_t i = 0, cohort = -1; i < count; i++) {
        const int64_t sequence = sequence_of(g->shape, operand, elements[i].offset);
        if (member_of(g, sequence) >= 0)
            continue;
        if (sequence / size != cohort && g->count + size > GROUP)
            return i;
        cohort = sequence / size;
        g->sequences[g->count++] = sequence;
    }
    return count;
}

void vo_recurrent_reference(const recurrent_shape *shape, const visops_tensor *tensors, int operand,
                            vo_expected *elements, int64_t count) {
    group g = {.shape = shape, .tensors = tensors};
    cut_arrays(&g);
    g.memory = aligned_alloc(VO_BUFFER_ALIGNMENT, (size_t)g.bytes);
    if (!g.memory) {
        for (int64_t i = 0; i < count; i++)
            elements[i] = (vo_expected){elements[i].offset, NAN, VO_SCALE_OUT_OF_MEMORY};
        return;
    }
    cut_arrays(&g);
    for (int64_t i = 0; i < count;) {
        const int64_t end = i + gather(&g, operand, elements + i, count - i);
        run_group(&g);
        for (; i < end; i++) {
            const int64_t offset = elements[i].offset;
            const int member = member_of(&g, sequence_of(shape, operand, offset));
            const amount result = result_of(&g, member, operand, offset);
            elements[i] = (vo_expected){offset, result.value, result.scale};
        }
    }
    free(g.memory);
}
