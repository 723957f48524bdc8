#include "plans/fit.h"

#include "core/locks.h"
#include "plans/weights.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { KEPT = 32 };

struct vo_fits {
    visops_preference preference;
    struct kept {
        vo_mutex lock; // only ever tried: a thread that finds it closed does without
        int64_t sizes[VO_MAX_LIVE];
        vo_rung rung;
    } kept[KEPT];
};

static vo_candidate candidate_of(const vo_kernel *kernel) {
    return (vo_candidate){kernel->variant, kernel->config};
}

static bool have_same_sizes(const vo_problem *a, const vo_problem *b) {
    return !memcmp(a->desc.words, b->desc.words, sizeof a->desc.words);
}

static visops_status prepare_within(const vo_request *request, const vo_kernel *like,
                                    vo_kernel *kernel) {
    VO_TRY(vo_prepare(request, &(vo_candidate){like->variant, like->config}, kernel));
    return vo_qualify(request, kernel);
}

// The ladder's steps, the nearest first.
static void sort_steps(const visops_plan *plan, const int64_t *sizes, int *order) {
    const vo_steps *steps = &plan->ladder->steps;
    double distances[VO_MAX_STEPS];
    for (int step = 0; step < steps->count; step++) {
        distances[step] = vo_step_distance(&plan->range, steps->sizes[step], sizes);
        int at = step;
        for (; at > 0 && distances[order[at - 1]] > distances[step]; at--)
            order[at] = order[at - 1];
        order[at] = step;
    }
}

// As between problems, a winner carries over to sizes that have its step's default. A strict plan
// prefers any winner to the default.
static bool lends(const vo_rung *step, const vo_rung *to, bool is_nearest, bool is_strict) {
    if (!step->kernel.variant || step->source == VISOPS_SOURCE_DEFAULT)
        return false;
    // On a CPU, visops-ladders finds that a step's winner carries over for every operator.
    const bool borrows =
        !to->problem.op->never_borrows || step->kernel.device->identity.kind == VISOPS_DEVICE_CPU;
    return is_strict || have_same_sizes(&step->problem, &to->problem) ||
           (is_nearest && borrows && vo_same_candidate(&step->usual, &to->usual));
}

static visops_status choose(const visops_plan *plan, const vo_request *request,
                            const int64_t *sizes, vo_rung *rung) {
    enum { NEAREST_STEPS = 2 }; // one on each side
    const vo_ladder *ladder = plan->ladder;
    int order[VO_MAX_STEPS] = {0};
    sort_steps(plan, sizes, order);
    rung->step = order[0];
    if (ladder->is_one_kernel) {
        rung->source = VISOPS_SOURCE_PINNED;
        const visops_status status = prepare_within(request, &plan->kernel, &rung->kernel);
        return status == VISOPS_UNSUPPORTED ? VISOPS_PIN_UNAVAILABLE : status;
    }
    VO_TRY(vo_prepare_default(request, &rung->kernel));
    rung->source = VISOPS_SOURCE_DEFAULT;
    rung->usual = candidate_of(&rung->kernel);
    for (int i = 0; i < ladder->steps.count; i++) {
        const vo_rung *step = &ladder->rungs[order[i]];
        vo_kernel kernel;
        if (lends(step, rung, i < NEAREST_STEPS, request->preference->strict) &&
            prepare_within(request, &step->kernel, &kernel) == VISOPS_OK) {
            rung->kernel = kernel;
            rung->source = step->source;
            break;
        }
    }
    return VISOPS_OK;
}

// The rung has its problem.
static visops_status prepare(const visops_plan *plan, const visops_preference *preference,
                             const vo_limits *limits, const int64_t *sizes, vo_rung *rung) {
    const vo_request request = {&rung->problem, plan->kernel.device, preference, limits};
    const visops_status status = choose(plan, &request, sizes, rung);
    if (status == VISOPS_OK)
        return status;
    char key[VO_MAX_KEY];
    vo_print_key(&rung->problem, key);
    return vo_fail(status, "%s '%s': %s",
                   status == VISOPS_PIN_UNAVAILABLE ? "the pin cannot be had for" : "for", key,
                   visops_last_error());
}

visops_status vo_fit(const visops_plan *plan, const int64_t *given, vo_rung *rung) {
    struct vo_fits *fits = plan->ladder->fits;
    int64_t sizes[VO_MAX_LIVE] = {0};
    memcpy(sizes, given, (size_t)plan->range.count * sizeof *sizes);
    vo_round_counts(&plan->range, sizes);
    uint64_t hash = 0;
    for (int i = 0; i < plan->range.count; i++)
        hash = vo_mix(hash + (uint64_t)sizes[i]);
    struct kept *kept = &fits->kept[hash % KEPT];

    const bool holds_lock = vo_try_lock(&kept->lock);
    visops_status status = VISOPS_OK;
    if (holds_lock && kept->rung.problem.op && !memcmp(kept->sizes, sizes, sizeof sizes)) {
        *rung = kept->rung;
    } else {
        rung->problem = vo_problem_at(&plan->problem, &plan->range, sizes);
        status = prepare(plan, &fits->preference, &(vo_limits){.weakest = &plan->guarantee}, sizes,
                         rung);
        if (holds_lock && status == VISOPS_OK) {
            memcpy(kept->sizes, sizes, sizeof sizes);
            kept->rung = *rung;
        }
    }
    if (holds_lock)
        vo_unlock(&kept->lock);
    rung->kernel.problem = &rung->problem;
    return status;
}

// What the sizes that select tries need.
typedef struct survey {
    visops_plan *plan;
    const visops_preference *preference;
    uint64_t workspace_size;
    visops_guarantee guarantee;
} survey;

// Sizes that make no valid problem together cannot come in a call either.
static visops_status try_sizes(survey *s, const int64_t *sizes) {
    vo_rung rung = {.problem = vo_problem_at(&s->plan->problem, &s->plan->range, sizes)};
    if (vo_problem_settle(&rung.problem) != VISOPS_OK)
        return VISOPS_OK;
    VO_TRY(prepare(s->plan, s->preference, NULL, sizes, &rung));
    s->workspace_size =
        (uint64_t)vo_max((int64_t)s->workspace_size, (int64_t)vo_workspace_size(&rung.kernel));
    vo_weaken(&s->guarantee, &rung.kernel.guarantee);
    vo_offer_packing(s->plan, &rung.kernel);
    return VISOPS_OK;
}

// Odd extents take other kernels than round ones, and sometimes more workspace.
static visops_status try_odd_sizes(survey *s, const int64_t *near) {
    const vo_range *range = &s->plan->range;
    int64_t sizes[VO_MAX_LIVE] = {0};
    for (int i = 0; i < range->count; i++) {
        const vo_live_size *size = &range->sizes[i];
        sizes[i] = vo_is_count(size)      ? near[i]
                   : near[i] < size->most ? near[i] | 1
                                          : (near[i] - 1) | 1;
    }
    return try_sizes(s, sizes);
}

// Each end of each extent with each of the others', and the counts at their most.
static visops_status try_corners(survey *s) {
    const vo_range *range = &s->plan->range;
    unsigned extents = 0;
    for (int i = 0; i < range->count; i++)
        extents |= (unsigned)!vo_is_count(&range->sizes[i]) << i;
    for (unsigned low = extents; low; low = (low - 1) & extents) {
        int64_t sizes[VO_MAX_LIVE] = {0};
        for (int i = 0; i < range->count; i++)
            sizes[i] = low >> i & 1 ? vo_max(range->sizes[i].least, 1) : range->sizes[i].most;
        VO_TRY(try_sizes(s, sizes));
    }
    return VISOPS_OK;
}

static visops_status note_usual(const survey *s, vo_rung *rung) {
    if (!rung->kernel.variant || s->plan->ladder->is_one_kernel)
        return VISOPS_OK;
    vo_offer_packing(s->plan, &rung->kernel);
    vo_kernel usual = rung->kernel;
    if (rung->source != VISOPS_SOURCE_DEFAULT)
        VO_TRY(vo_prepare_default(
            &(vo_request){&rung->problem, rung->kernel.device, s->preference, NULL}, &usual));
    rung->usual = candidate_of(&usual);
    return VISOPS_OK;
}

static visops_status take_survey(survey *s) {
    vo_ladder *ladder = s->plan->ladder;
    for (int step = 0; step < ladder->steps.count; step++)
        VO_TRY(note_usual(s, &ladder->rungs[step]));
    vo_steps steps; // a pinned plan's ladder has but one
    vo_list_steps(&s->plan->problem, &s->plan->range, &steps);
    for (int step = 0; step < steps.count; step++) {
        if (ladder->is_one_kernel || s->preference->strict)
            VO_TRY(try_sizes(s, steps.sizes[step]));
        VO_TRY(try_odd_sizes(s, steps.sizes[step]));
    }
    return try_corners(s);
}

visops_status vo_prepare_fitting(visops_plan *plan, const visops_preference *preference) {
    struct vo_fits *fits = plan->ladder->fits = calloc(1, sizeof *fits);
    if (!fits)
        return vo_out_of_memory();
    fits->preference = *preference;
    fits->preference.pin = NULL;
    if (plan->ladder->is_one_kernel) {
        fits->preference.math = vo_needed_math(&plan->guarantee);
        fits->preference.deterministic = plan->guarantee.deterministic;
    }
    survey s = {plan, &fits->preference, plan->workspace_size, plan->guarantee};
    VO_TRY(take_survey(&s));

    const vo_operator *op = plan->problem.op;
    const vo_headroom headroom =
        op->headroom ? op->headroom(&plan->problem, plan->kernel.device) : (vo_headroom){0, 0};
    plan->guarantee = s.guarantee;
    plan->guarantee.error_bound = fmax(s.guarantee.error_bound, headroom.error_bound);
    plan->workspace_size = s.workspace_size + vo_with_slack(headroom.workspace_bytes);
    if (plan->workspace_size > preference->max_workspace)
        return vo_decline("the range needs %" PRIu64
                          " bytes of workspace, above the limit of %" PRIu64,
                          plan->workspace_size, preference->max_workspace);
    fits->preference.max_workspace = plan->workspace_size;
    return VISOPS_OK;
}
