#include "plans/ladder.h"

#include "plans/fit.h"
#include "plans/pins.h"
#include "plans/weights.h"

#include <stdlib.h>

// Beyond the noise between two tunings.
#define CLEAR_SLOWDOWN 1.1

static void add_needs(visops_plan *plan, const vo_kernel *kernel) {
    plan->workspace_size =
        (uint64_t)vo_max((int64_t)plan->workspace_size, (int64_t)vo_workspace_size(kernel));
    vo_weaken(&plan->guarantee, &kernel->guarantee);
}

static visops_status choose_rung(const visops_plan *plan, const vo_request *request,
                                 vo_rung *rung) {
    const char *pin = request->preference->pin;
    const int64_t *sizes = plan->ladder->steps.sizes[rung->step];
    if (!pin)
        return vo_choose_step(plan->context, request, rung);
    if (!vo_pins_step(pin, &plan->range, sizes))
        return plan->range.has_extents ? vo_prepare_default(request, &rung->kernel)
                                       : VISOPS_UNSUPPORTED;
    rung->source = VISOPS_SOURCE_PINNED;
    return vo_prepare_pinned_step(request, &plan->range, sizes, &rung->kernel);
}

// A step that no kernel suits is left to a later one.
static visops_status fill_rung(const visops_plan *plan, const visops_preference *preference,
                               vo_rung *rung) {
    // One packed copy of the weights serves all counts, and other plans of the same layout too.
    const vo_limits limits = {.packs_like = plan->range.has_extents ? NULL : &plan->kernel};
    const vo_request request = {&rung->problem, plan->kernel.device, preference, &limits};
    const visops_status status = choose_rung(plan, &request, rung);
    if (status != VISOPS_OK)
        rung->kernel.variant = NULL;
    return status == VISOPS_UNSUPPORTED || status == VISOPS_NOT_TUNED ? VISOPS_OK : status;
}

static void take_largest(const visops_plan *plan, const char *pin, vo_rung *rung) {
    const vo_ladder *ladder = plan->ladder;
    const bool is_left_to_default =
        pin && !ladder->is_one_kernel && plan->range.has_extents &&
        !vo_pins_step(pin, &plan->range, ladder->steps.sizes[rung->step]);
    rung->kernel = plan->kernel;
    rung->source = is_left_to_default ? VISOPS_SOURCE_DEFAULT : plan->choice.source;
    rung->time_us = plan->choice.time_us;
}

// The first later one that has a kernel and holds the step's counts.
static const vo_rung *later_rung(const vo_range *range, const vo_ladder *ladder, int step) {
    int later = step;
    do
        later = vo_step_above(&ladder->steps, later + 1, range, ladder->steps.sizes[step]);
    while (!ladder->rungs[later].kernel.variant);
    return &ladder->rungs[later];
}

// A kernel is no slower on smaller counts, so a later step's may beat a step's second choice.
static void drop_slow_steps(const vo_range *range, vo_ladder *ladder) {
    for (int step = ladder->steps.count - 2; step >= 0; step--) {
        vo_rung *rung = &ladder->rungs[step];
        if (!rung->lost_winner)
            continue;
        const vo_rung *later = later_rung(range, ladder, step);
        if (later->source == VISOPS_SOURCE_TUNED && rung->time_us > CLEAR_SLOWDOWN * later->time_us)
            rung->kernel.variant = NULL;
    }
}

static void link_steps(visops_plan *plan) {
    vo_ladder *ladder = plan->ladder;
    for (int step = 0; step < ladder->steps.count; step++) {
        const vo_rung *rung = &ladder->rungs[step];
        if (!rung->kernel.variant)
            rung = later_rung(&plan->range, ladder, step);
        ladder->serving[step] = rung;
        add_needs(plan, &rung->kernel);
    }
}

visops_status vo_build_ladder(visops_plan *plan, visops_preference preference) {
    vo_restore_preference(&preference);
    vo_steps steps = {.count = 1};
    for (int i = 0; i < plan->range.count; i++)
        steps.sizes[0][i] = plan->range.sizes[i].most;
    // The tuner's plans are pinned without a text.
    const bool is_one_kernel = plan->choice.source == VISOPS_SOURCE_PINNED &&
                               (!preference.pin || vo_pins_one_kernel(&preference));
    if (!is_one_kernel)
        vo_list_steps(&plan->problem, &plan->range, &steps);
    vo_ladder *ladder = calloc(1, sizeof *ladder + (size_t)steps.count * sizeof(vo_rung));
    if (!(plan->ladder = ladder))
        return vo_out_of_memory();
    ladder->steps = steps;
    ladder->is_one_kernel = is_one_kernel;
    for (int step = 0; step < steps.count; step++) {
        vo_rung *rung = &ladder->rungs[step];
        rung->step = step;
        rung->problem = vo_problem_at(&plan->problem, &plan->range, steps.sizes[step]);
        if (step < steps.count - 1)
            VO_TRY(fill_rung(plan, &preference, rung));
        else
            take_largest(plan, preference.pin, rung);
    }
    if (!plan->range.has_extents)
        drop_slow_steps(&plan->range, ladder);
    link_steps(plan);
    if (!is_one_kernel &&
        !(ladder->pin = vo_make_pin(plan->sku.text, &preference, &plan->range, ladder)))
        return vo_out_of_memory();
    return plan->range.has_extents ? vo_prepare_fitting(plan, &preference) : VISOPS_OK;
}

void vo_ladder_free(vo_ladder *ladder) {
    if (!ladder)
        return;
    free(ladder->pin);
    free(ladder->fits);
    free(ladder);
}

visops_status vo_climb(const visops_plan *plan, const int64_t *sizes, vo_rung *storage,
                       const vo_rung **rung, int *step) {
    const vo_ladder *ladder = plan->ladder;
    if (!ladder->fits) {
        *step = vo_step_above(&ladder->steps, 0, &plan->range, sizes);
        *rung = ladder->serving[*step];
        return VISOPS_OK;
    }
    VO_TRY(vo_fit(plan, sizes, storage));
    *rung = storage;
    *step = storage->step;
    return VISOPS_OK;
}
