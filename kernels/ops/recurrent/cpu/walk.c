// Takes a layer through its steps in one parallel region. A task owns a direction, a group of
// sequences and a slice of the units, so its weights stay in its core's cache. The slices of a
// group pass a barrier after every step. A task steals any slice that nobody has begun, so it only
// ever waits for work that is under way, and workers may also run one after another.
#include "kernels/cpu/arena.h"
#include "kernels/ops/recurrent/cpu/recurrent.h"

#include <sched.h>
#include <stdatomic.h>

enum { SPINS_BEFORE_YIELDING = 500 };
// A page between what different cores write, as their prefetchers would take each other's lines.
enum { GAP_FLOATS = 1024, GAP_VECTORS = GAP_FLOATS / VO_LANES };

// Twice the number of a slice's finished stages, plus one while the next is under way.
typedef struct progress {
    _Alignas(2 * VO_CACHE_LINE) atomic_int_fast64_t mark; // as lines are fetched in pairs
} progress;

// States and sums have a gap before the share of each task, up to the number of threads.
typedef struct scratch {
    progress *slices; // by task, if there are several slices
    float *states[2]; // by direction and group: [rows][pitch]; the steps use the two by turns
    vo_vec *sums;     // by direction, group and slice: [rows][the slice's vectors]
} scratch;

static scratch carve(vo_arena *arena, const recurrent_shape *s, const vo_device *device) {
    const int64_t rows = s->directions * s->batch, gaps = device->threads;
    const int64_t state_floats = rows * recurrent_state_pitch(s) + gaps * GAP_FLOATS;
    const int64_t sums = rows * recurrent_panels(s) * NR_VECTORS + gaps * GAP_VECTORS;
    scratch buffers;
    buffers.slices = VO_CARVE(arena, progress, device->threads);
    buffers.states[0] = VO_CARVE(arena, float, state_floats);
    buffers.states[1] = VO_CARVE(arena, float, state_floats);
    buffers.sums = VO_CARVE(arena, vo_vec, sums);
    return buffers;
}

int64_t vo_recurrent_walk_bytes(const recurrent_shape *shape, const vo_device *device) {
    vo_arena arena = {0};
    carve(&arena, shape, device);
    return arena.used;
}

typedef struct job {
    const recurrent_layer *layer;
    recurrent_split split;
    int threads;
    scratch buffers;
} job;

// The longest sequence comes first, so that the rows that have not ended are always the first ones.
typedef struct group {
    int64_t direction, rows;
    int64_t sequences[MAX_GROUP_ROWS], lengths[MAX_GROUP_ROWS];
    float *states[2];
    vo_vec *sums;
} group;

static void form_group(const job *work, int64_t index, group *g) {
    const recurrent_shape *s = work->layer->shape;
    const int32_t *lengths = work->layer->lengths;
    const int64_t groups = work->split.groups, place = index / s->directions;
    const int64_t first = place * (s->batch / groups) + vo_min(place, s->batch % groups);
    g->direction = index % s->directions;
    g->rows = s->batch / groups + (place < s->batch % groups);
    for (int64_t row = 0; row < g->rows; row++) {
        // Dealt in turn, so that a batch that is sorted by length gives even groups.
        const int64_t sequence = place + row * groups;
        const int64_t length = lengths ? vo_clamp(lengths[sequence], 0, s->seq) : s->seq;
        int64_t to = row;
        for (; to && g->lengths[to - 1] < length; to--)
            g->sequences[to] = g->sequences[to - 1], g->lengths[to] = g->lengths[to - 1];
        g->sequences[to] = sequence, g->lengths[to] = length;
    }
    const int64_t row = g->direction * s->batch + first;
    const int64_t gaps =
        vo_min((g->direction * groups + place) * work->split.slices + 1, work->threads);
    for (int turn = 0; turn < 2; turn++)
        g->states[turn] =
            work->buffers.states[turn] + row * recurrent_state_pitch(s) + gaps * GAP_FLOATS;
    g->sums = work->buffers.sums + row * recurrent_panels(s) * NR_VECTORS + gaps * GAP_VECTORS;
}

typedef struct span {
    int64_t first, end;
} span;

static span slice_vectors(const job *work, int64_t slice) {
    const recurrent_shape *s = work->layer->shape;
    const int64_t grain = recurrent_grain(s), grains = vo_ceil_div(recurrent_vectors(s), grain);
    return (span){grains * slice / work->split.slices * grain,
                  vo_min(grains * (slice + 1) / work->split.slices * grain, recurrent_vectors(s))};
}

// Where a row's state lies in h0 and hn.
static int64_t carried_index(const recurrent_shape *s, const group *g, int64_t row) {
    return (g->direction * s->batch + g->sequences[row]) * s->hidden;
}

// Counts [hidden] in the output, and [gates][hidden] in the projection.
static int64_t position_index(const recurrent_shape *s, const group *g, int64_t row, int64_t step) {
    const int64_t position = recurrent_position(step, g->lengths[row], g->direction);
    return (g->sequences[row] * s->seq + position) * s->directions + g->direction;
}

static void load_state(const recurrent_layer *layer, const group *g, span vectors) {
    const recurrent_shape *s = layer->shape;
    for (int64_t row = 0; row < g->rows; row++)
        for (int64_t unit = vectors.first * VO_LANES; unit < vectors.end * VO_LANES;
             unit += VO_LANES)
            vo_vec_store(VISOPS_F32, g->states[0], row * recurrent_state_pitch(s) + unit,
                         vo_vec_load_some(s->dtype, layer->h0, carried_index(s, g, row) + unit,
                                          layer->h0 ? s->hidden - unit : 0));
}

// Other cores hold the cache lines of both states, and these misses overlap if issued together. The
// next state takes stores, because a prefetch need not gain ownership of a line.
static void fetch_shared_state(const recurrent_step *step) {
    const int64_t pitch = recurrent_state_pitch(step->shape);
    for (int64_t row = 0; row < vo_min(step->rows, MR); row++)
        for (int64_t unit = 0; unit < step->shape->hidden; unit += LINE_FLOATS)
            __builtin_prefetch(step->state + row * pitch + unit);
    for (int64_t row = 0; row < vo_min(step->rows, FEW_ROWS); row++)
        for (int64_t unit = 0; unit < step->vectors * VO_LANES; unit += LINE_FLOATS)
            step->next_state[row * pitch + step->first_vector * VO_LANES + unit] = 0;
}

static void take_step(const recurrent_layer *layer, const group *g, int64_t slice, span vectors,
                      int64_t number) {
    const recurrent_shape *s = layer->shape;
    const int64_t first_panel = vectors.first * s->gates / NR_VECTORS;
    recurrent_step step; // without an initialiser, which would clear every row
    step.shape = s;
    step.first_vector = vectors.first;
    step.vectors = vectors.end - vectors.first;
    // The panels that one step used last are still in the cache for the next.
    step.descends = number % 2;
    step.weights = layer->weights;
    step.weights.panels += (g->direction * recurrent_panels(s) + first_panel) *
                           recurrent_panel_bytes(s, layer->weights.dtype);
    step.state = g->states[number % 2];
    step.next_state = g->states[1 - number % 2];
    step.sums = g->sums + g->rows * first_panel * NR_VECTORS + slice * GAP_VECTORS;
    step.sums_pitch = vo_round_up(step.vectors * s->gates, NR_VECTORS);
    for (step.rows = 0; step.rows < g->rows && g->lengths[step.rows] > number; step.rows++) {
        const int64_t at = position_index(s, g, step.rows, number) * s->hidden;
        step.projected[step.rows] = layer->projected + at * s->gates;
        step.output[step.rows] = (char *)layer->output + at * vo_element_bytes(s->dtype);
    }
    if (step.vectors < recurrent_vectors(s))
        fetch_shared_state(&step);
    vo_recurrent_multiply(&step);
    vo_recurrent_apply_cell(&step);
}

// Writes hn, and the zeros after each sequence's end.
static void finish(const recurrent_layer *layer, const group *g, span vectors) {
    const recurrent_shape *s = layer->shape;
    const int64_t size = vo_element_bytes(s->dtype);
    const span units = {vectors.first * VO_LANES, vo_min(vectors.end * VO_LANES, s->hidden)};
    for (int64_t row = 0; row < g->rows; row++) {
        const float *state = g->states[g->lengths[row] % 2] + row * recurrent_state_pitch(s);
        for (int64_t unit = units.first; unit < units.end; unit += VO_LANES)
            vo_vec_store_some(s->dtype, layer->hn, carried_index(s, g, row) + unit,
                              vo_vec_load(VISOPS_F32, state, unit), units.end - unit);
        for (int64_t step = g->lengths[row]; step < s->seq; step++) {
            const int64_t at = position_index(s, g, row, step) * s->hidden + units.first;
            memset((char *)layer->output + at * size, 0,
                   (size_t)((units.end - units.first) * size));
        }
    }
}

// The stages are loading the state, each step, and finishing.
static int64_t stage_count(const group *g) {
    return g->lengths[0] + 2;
}

static void run_stage(const job *work, const group *g, int64_t slice, int64_t stage) {
    const span vectors = slice_vectors(work, slice);
    if (stage == 0)
        load_state(work->layer, g, vectors);
    else if (stage <= g->lengths[0])
        take_step(work->layer, g, slice, vectors, stage - 1);
    else
        finish(work->layer, g, vectors);
}

static bool claim(progress *slice, int64_t stage) {
    int_fast64_t unclaimed = 2 * stage;
    return atomic_load_explicit(&slice->mark, memory_order_relaxed) == unclaimed &&
           atomic_compare_exchange_strong(&slice->mark, &unclaimed, unclaimed + 1);
}

static void await_stage(progress *slice, int64_t stage) {
    for (int64_t spins = 0;
         atomic_load_explicit(&slice->mark, memory_order_acquire) < 2 * (stage + 1); spins++) {
#ifdef VO_INTRINSIC
        _mm_pause();
#endif
        if (spins >= SPINS_BEFORE_YIELDING)
            sched_yield();
    }
}

// Once a task has claimed its own slice, it claims each stage with the store that ends the last.
static void walk_together(const job *work, const group *g, progress *slices, int64_t own) {
    const int64_t count = work->split.slices;
    bool holds_own = false;
    for (int64_t stage = 0; stage < stage_count(g); stage++) {
        holds_own = holds_own || claim(&slices[own], stage);
        if (holds_own) {
            run_stage(work, g, own, stage);
            atomic_store_explicit(&slices[own].mark, 2 * (stage + 1) + 1, memory_order_release);
        }
        for (int64_t slice = 0; slice < count; slice++) {
            if (claim(&slices[slice], stage)) {
                run_stage(work, g, slice, stage);
                atomic_store_explicit(&slices[slice].mark, 2 * (stage + 1), memory_order_release);
            }
        }
        for (int64_t slice = 0; slice < count; slice++)
            await_stage(&slices[slice], stage);
    }
}

static void walk_slice(const void *argument, int64_t task, int worker) {
    (void)worker;
    const job *work = argument;
    const int64_t own = task % work->split.slices;
    group g = {0};
    form_group(work, task / work->split.slices, &g);
    if (work->split.slices > 1)
        walk_together(work, &g, work->buffers.slices + task - own, own);
    else
        for (int64_t stage = 0; stage < stage_count(&g); stage++)
            run_stage(work, &g, 0, stage);
}

void vo_recurrent_walk(const recurrent_layer *layer, recurrent_split split, const vo_device *device,
                       void *workspace) {
    vo_arena arena = vo_arena_at(workspace);
    const job work = {layer, split, device->threads, carve(&arena, layer->shape, device)};
    const int64_t tasks = layer->shape->directions * split.groups * split.slices;
    for (int64_t task = 0; task < tasks && split.slices > 1; task++)
        atomic_init(&work.buffers.slices[task].mark, 0);
    vo_parallel(device, device->threads, tasks, walk_slice, &work);
}
