// Which variant of the recurrent operators runs when nothing is tuned: the one whose time model
// gives the fewest cycles. A model needs its kernel's occupancy, so it lies with the kernel.
#include "kernels/ops/recurrent/recurrent.h"

#include <math.h>

// Infinite for a variant that has no model, as `tiled`, or that cannot be the default.
static double estimate_cycles(const vo_variant *variant, const vo_problem *problem,
                              const vo_device *device, const visops_preference *preference) {
    const bool is_allowed =
        preference->backend == VISOPS_BACKEND_ANY || preference->backend == variant->backend;
    vo_proposal proposal = {.cycles = INFINITY};
    if (!is_allowed || !vo_variant_serves(variant, device) || !variant->propose ||
        variant->propose(problem, device, preference, &proposal) != VISOPS_OK)
        return INFINITY;
    return proposal.cycles;
}

void vo_recurrent_default_order(const vo_problem *problem, const vo_device *device,
                                const visops_preference *preference, vo_order *order) {
    const vo_variant *const *variants = problem->op->variants;
    double cycles[VO_MAX_VARIANTS];
    int count = 0;
    for (; variants[count]; count++)
        cycles[count] = estimate_cycles(variants[count], problem, device, preference);
    for (int placed = 0; placed < count; placed++) {
        int fastest = 0;
        for (int i = 1; i < count; i++)
            fastest = cycles[i] < cycles[fastest] ? i : fastest;
        if (isinf(cycles[fastest]))
            return;
        VO_PREFER(order, variants[fastest]->name);
        cycles[fastest] = INFINITY;
    }
}
