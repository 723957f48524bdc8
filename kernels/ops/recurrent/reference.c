// Takes the sequences that the wanted elements lie in through all layers, a few at a time.
#include "kernels/ops/recurrent/reference.h"

#include "kernels/cpu/arena.h"
#include "kernels/ops/recurrent/reference_step.h"

#include <math.h>
#include <stdlib.h>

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
} group;

static amounts carve_amounts(vo_arena *arena, int64_t count) {
    double *values = VO_CARVE(arena, double, count);
    return (amounts){values, VO_CARVE(arena, double, count)};
}

static matrix carve_matrix(vo_arena *arena, const recurrent_shape *s, int64_t widest) {
    matrix m = {.rows = s->gates * s->hidden};
    m.widened = VO_CARVE(arena, float, s->weight_dtype == VISOPS_F32 ? 0 : m.rows * widest);
    m.norms = VO_CARVE(arena, norms, m.rows);
    m.bias = VO_CARVE(arena, double, m.rows);
    m.sums = carve_amounts(arena, GROUP * m.rows);
    return m;
}

static void carve(vo_arena *arena, group *g) {
    const recurrent_shape *s = g->shape;
    const int64_t sequences = vo_min(s->batch, GROUP);
    g->pitch = vo_max(s->input, recurrent_width(s, 1));
    g->ih = carve_matrix(arena, s, s->layers > 1 ? g->pitch : s->input);
    g->hh = carve_matrix(arena, s, s->hidden);
    g->below = carve_amounts(arena, sequences * s->seq * g->pitch);
    g->above = carve_amounts(arena, sequences * s->seq * g->pitch);
    g->states = carve_amounts(arena, sequences * s->layers * s->directions * s->hidden);
}

static amounts step_of(const group *g, amounts layer, int member, int64_t position) {
    return from(layer, (member * g->shape->seq + position) * g->pitch);
}

// `index` counts layers, then directions.
static amounts state_of(const group *g, int member, int64_t index) {
    const recurrent_shape *s = g->shape;
    return from(g->states, (member * s->layers * s->directions + index) * s->hidden);
}

static void load_exact(const visops_tensor *tensor, int64_t first, int64_t count, amounts to) {
    for (int64_t i = 0; i < count; i++) {
        to.values[i] = element(tensor, first + i);
        to.scales[i] = 0;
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
    vo_recurrent_take_step(s, &g->ih, &g->hh, inputs, states, count);
    for (int v = 0; v < count; v++) {
        memcpy(outputs[v].values, states[v].values, (size_t)s->hidden * sizeof(double));
        memcpy(outputs[v].scales, states[v].scales, (size_t)s->hidden * sizeof(double));
    }
}

static void run_direction(group *g, int64_t layer, int64_t direction) {
    const recurrent_shape *s = g->shape;
    const visops_tensor *tensors = g->tensors;
    const int64_t index = layer * s->directions + direction, rows = g->ih.rows,
                  width = recurrent_width(s, layer);
    vo_recurrent_load_matrix(&g->ih, &tensors[RECURRENT_W_IH],
                             recurrent_w_ih_offset(s, layer) + direction * rows * width, width,
                             &tensors[RECURRENT_B_IH], index);
    vo_recurrent_load_matrix(&g->hh, &tensors[RECURRENT_W_HH], index * rows * s->hidden, s->hidden,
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
    vo_arena arena = {0};
    carve(&arena, &g);
    arena = (vo_arena){aligned_alloc(VO_CACHE_LINE, (size_t)arena.used), 0};
    if (!arena.base) {
        for (int64_t i = 0; i < count; i++)
            elements[i] = (vo_expected){elements[i].offset, NAN, VO_SCALE_OUT_OF_MEMORY, 0};
        return;
    }
    carve(&arena, &g);
    for (int64_t i = 0; i < count;) {
        const int64_t end = i + gather(&g, operand, elements + i, count - i);
        run_group(&g);
        for (; i < end; i++) {
            const int64_t offset = elements[i].offset;
            const int member = member_of(&g, sequence_of(shape, operand, offset));
            const amount result = result_of(&g, member, operand, offset);
            // The bound is four scales, and one is over two standard deviations.
            elements[i] = (vo_expected){offset, result.value, result.scale, result.scale / 4};
        }
    }
    free(arena.base);
}
