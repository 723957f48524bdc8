// Chooses how threads share a layer. Groups of sequences cost nothing to keep apart, but each reads
// all the weights at every step. Slices of units each read their share, which may then fit a core's
// cache, but need a barrier after every step. No choice changes a bit of the results.
#include "kernels/ops/recurrent/cpu/recurrent.h"

#include <math.h>

// What a core does in a cycle.
enum { FMAS = 2, L2_BYTES = 32, L3_BYTES = 16, OTHER_CORE_BYTES = 8 };
enum { BARRIERS_IN_A_FORK = 4, SLICES_THAT_DOUBLE_A_BARRIER = 16 };

typedef struct model {
    const recurrent_shape *shape;
    const vo_device *device;
    int64_t grains, grain_weights, weight_bytes;
    double barrier_cycles;
} model;

static double step_cycles(const model *m, recurrent_split split) {
    const double rows = (double)vo_ceil_div(m->shape->batch, split.groups);
    const double weights = (double)(vo_ceil_div(m->grains, split.slices) * m->grain_weights);
    const double bytes = weights * (double)m->weight_bytes;
    const double in_l2 = fmin(bytes, (double)m->device->identity.cache_bytes[1]);
    const double alone =
        fmax(rows * weights / (FMAS * VO_LANES), in_l2 / L2_BYTES + (bytes - in_l2) / L3_BYTES);
    if (split.slices == 1)
        return alone;
    const double state_bytes = rows * (double)m->shape->hidden * sizeof(float);
    return alone + state_bytes / OTHER_CORE_BYTES +
           m->barrier_cycles * (1 + (double)split.slices / SLICES_THAT_DOUBLE_A_BARRIER);
}

static double layer_cycles(const model *m, recurrent_split split) {
    const int64_t tasks = m->shape->directions * split.groups * split.slices;
    const int64_t waves = vo_ceil_div(tasks, m->device->threads);
    return (double)(waves * m->shape->seq) * step_cycles(m, split) +
           (tasks > 1 ? BARRIERS_IN_A_FORK * m->barrier_cycles : 0);
}

static void keep_quicker(const model *m, recurrent_split other, recurrent_split *best) {
    other.groups = vo_clamp(other.groups, 1, m->shape->batch);
    if (layer_cycles(m, other) < layer_cycles(m, *best))
        *best = other;
}

recurrent_split vo_recurrent_split(const recurrent_shape *s, visops_dtype panel_dtype,
                                   const vo_device *device, int barrier_cycles) {
    const model m = {.shape = s,
                     .device = device,
                     .grains = vo_ceil_div(recurrent_vectors(s), recurrent_grain(s)),
                     .grain_weights = recurrent_grain(s) * VO_LANES * s->gates * s->hidden,
                     .weight_bytes = vo_element_bytes(panel_dtype),
                     .barrier_cycles = barrier_cycles};
    const int64_t fewest_groups = vo_ceil_div(s->batch, MAX_GROUP_ROWS);
    const int64_t threads = vo_max(device->threads / s->directions, 1); // for one direction
    recurrent_split best = {fewest_groups, 1};
    keep_quicker(&m, (recurrent_split){vo_round_up(fewest_groups, threads), 1}, &best);
    // Two waves even out two directions on an odd number of threads.
    keep_quicker(&m, (recurrent_split){vo_round_up(fewest_groups, device->threads), 1}, &best);
    for (int64_t slices = 2; slices <= vo_min(m.grains, threads / fewest_groups); slices++)
        keep_quicker(&m, (recurrent_split){threads / slices, slices}, &best);
    return best;
}
