// One query's softmax in f64, and the means of the values under it.
#include "kernels/ops/attention/shared.h"

#include "core/dtype.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

typedef struct place {
    int64_t batch, y, x, head;
} place;

// A sum, and that of its terms' magnitudes.
typedef struct terms {
    double sum, magnitude;
} terms;

typedef struct key {
    terms score;
    double weight;
    double reach;   // the most that the weight can be, if the scores are rounded
    double lever;   // the roundings of the weight, for one of each term of its score
    bool overflows; // a sum of its score may, in f32
    const void *values;
    int64_t first; // of its values
} key;

typedef struct softmax {
    key *keys;
    int64_t count;
    bool is_empty, overflows;
} softmax;

static void add_term(terms *t, double term) {
    t->sum += term;
    t->magnitude += fabs(term);
}

static void add_products(const attention_call *call, place at, double factor, visops_dtype dtype,
                         const void *data, int64_t first, terms *t) {
    const int64_t query = attention_offset(&call->q, at.batch, at.y, at.x, at.head);
    for (int64_t i = 0; i < call->shape.width; i++)
        add_term(t, factor * vo_load(call->shape.dtype, call->q.data, query + i) *
                        vo_load(dtype, data, first + i));
}

static bool exceeds_f32(double magnitude) {
    return isfinite(magnitude) && magnitude > FLT_MAX;
}

static key score_key(const attention_call *call, visops_dtype table_dtype, place at, int64_t y,
                     int64_t x) {
    const attention_shape *s = &call->shape;
    const bool is_padding = attention_is_padding(s, y, x);
    const attention_tokens *k = is_padding ? &call->pad_k : &call->k,
                           *v = is_padding ? &call->pad_v : &call->v;
    key scored = {.values = v->data, .first = attention_offset(v, at.batch, y, x, at.head)};
    terms *t = &scored.score;
    add_products(call, at, s->scale, s->dtype, k->data,
                 attention_offset(k, at.batch, y, x, at.head), t);
    scored.overflows = exceeds_f32(t->magnitude / s->scale);
    if (s->has_bias)
        add_term(t, vo_load(s->dtype, call->bias.data,
                            attention_offset(&call->bias, at.batch, 0, at.x, at.head) + x));
    if (s->is_relative) {
        add_products(call, at, 1, table_dtype, call->rel_h,
                     (at.y - y + s->window_rows - 1) * s->width, t);
        add_products(call, at, 1, table_dtype, call->rel_w,
                     (at.x - x + s->window_columns - 1) * s->width, t);
    }
    // Kernels may add a relative bias before they scale the scores.
    scored.overflows |= exceeds_f32(t->magnitude / (s->is_relative ? fmin(s->scale, 1) : 1));
    return scored;
}

static void weigh_keys(const attention_shape *s, softmax *m) {
    terms top = {-INFINITY, 0};
    for (const key *k = m->keys; k < m->keys + m->count; k++) {
        m->is_empty &= k->score.sum == -INFINITY;
        m->overflows |= k->overflows;
        top = k->score.sum > top.sum ? k->score : top;
    }
    double total = 0;
    for (key *k = m->keys; k < m->keys + m->count; k++)
        total += k->weight = exp(k->score.sum - top.sum);
    const double doubt = (double)(s->width + 4) * VO_ROUNDING;
    for (key *k = m->keys; k < m->keys + m->count; k++) {
        k->weight /= total;
        if (k->score.sum == -INFINITY)
            continue;
        const double below = top.sum - k->score.sum;
        k->reach = fmin(exp(doubt * (k->score.magnitude + top.magnitude) - below) / total, 1);
        k->lever = 1 + k->score.magnitude + below;
    }
}

static void take_softmax(const attention_call *call, visops_dtype table_dtype, place at,
                         softmax *m) {
    const attention_shape *s = &call->shape;
    const attention_window keys = s->segments
                                      ? attention_seek_segment(call, at.x, &(attention_segment){0})
                                      : attention_keys_of(s, attention_queries_with(s, at.y, at.x));
    *m = (softmax){m->keys, keys.rows * keys.columns, .is_empty = true};
    for (int64_t i = 0; i < m->count; i++)
        m->keys[i] = score_key(call, table_dtype, at, keys.top + i / keys.columns,
                               keys.left + i % keys.columns);
    weigh_keys(s, m);
}

// An error in a score moves the mean towards that key's value, or away from it.
static void average(visops_dtype dtype, const softmax *m, int64_t column, vo_expected *element) {
    // In a scale, this covers a weight that underflows.
    const double flushed = dtype == VISOPS_F16 ? 0x1p-29 : 0x1p-100;
    double mean = 0, magnitudes = 0, scale = 0, squares = 0;
    for (const key *k = m->keys; k < m->keys + m->count; k++)
        mean += k->weight * vo_load(dtype, k->values, k->first + column);
    for (const key *k = m->keys; k < m->keys + m->count; k++) {
        if (k->score.sum == -INFINITY)
            continue;
        const double value = vo_load(dtype, k->values, k->first + column);
        const double share =
            (k->reach + flushed) * fabs(value) + k->reach * k->lever * fabs(value - mean);
        magnitudes += fabs(value);
        scale += share;
        squares += share * share;
    }
    element->value = mean;
    element->scale = m->overflows || magnitudes > FLT_MAX ? VO_SCALE_UNBOUNDED : scale;
    element->spread = sqrt(squares + mean * mean);
}

void vo_attention_reference(const attention_call *call, visops_dtype table_dtype,
                            vo_expected *elements, int64_t count) {
    const attention_shape *s = &call->shape;
    softmax m = {.keys = calloc((size_t)attention_most_keys(s) + 1, sizeof(key))};
    int64_t taken = -1;
    for (vo_expected *element = elements; element < elements + count; element++) {
        *element = (vo_expected){element->offset, .scale = m.keys ? 0 : VO_SCALE_OUT_OF_MEMORY};
        const int64_t query = element->offset / s->width, token = query / s->heads;
        if (m.keys && query != taken)
            take_softmax(call, table_dtype,
                         (place){token / s->query_columns / s->rows,
                                 token / s->query_columns % s->rows, token % s->query_columns,
                                 query % s->heads},
                         &m);
        taken = query;
        if (m.keys && !m.is_empty)
            average(s->dtype, &m, element->offset % s->width, element);
    }
    free(m.keys);
}
