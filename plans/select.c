// Choosing a kernel: the pin, else the best tuned row, else a neighbour's, else the default.
#include "plans/pins.h"
#include "plans/plan.h"
#include "plans/stored.h"

static const char *database_of(const visops_context *context, const vo_tuning *tuning) {
    return context->tunings.layers[tuning->origin->database].name;
}

static void explain_tuned(const visops_context *context, const vo_pick *pick, vo_text *text) {
    vo_append(text, "the best usable row in %s%s%s", database_of(context, pick->tuning),
              pick->obstacle[0] ? "; " : "", pick->obstacle);
}

static void explain_borrowed(const visops_context *context, const vo_pick *pick, vo_text *text) {
    const vo_origin *origin = pick->tuning->origin;
    *text = vo_text_over(text->data, text->capacity);
    vo_append(text, "tuned for '%s'%s%s in %s", pick->tuning->key, origin->distance ? " on " : "",
              origin->distance ? origin->identity : "", database_of(context, pick->tuning));
}

static void explain_miss(const visops_context *context, const vo_pick *pick, vo_text *text) {
    const vo_tunings *tunings = &context->tunings;
    if (pick->tuning)
        vo_append(text, "%s holds it, but %s", database_of(context, pick->tuning), pick->obstacle);
    else if (pick->sibling)
        vo_append(text, "it is tuned only for other devices, such as %s", pick->sibling->identity);
    else
        vo_append(text, "%s",
                  tunings->layer_count ? "no database holds it for this device"
                                       : "the context has no database");
    for (int i = 0; i < tunings->layer_count; i++)
        if (tunings->layers[i].was_skipped)
            vo_append(text, "; %s could not be loaded", tunings->layers[i].name);
}

// A kernel, and where it came from.
typedef struct selection {
    vo_pick pick;
    visops_choice choice;
    char reason[VO_MAX_MESSAGE];
    char key[VO_MAX_KEY];
} selection;

static visops_status choose_untuned(const visops_context *context, const vo_request *request,
                                    selection *s) {
    vo_text reason = VO_TEXT(s->reason);
    vo_pick *pick = &s->pick;
    explain_miss(context, pick, &reason);
    if (request->preference->strict)
        return vo_fail(VISOPS_NOT_TUNED, "no usable tuned row for '%s' on %s: %s", s->key,
                       context->info.identity, s->reason);
    vo_kernel usual;
    VO_TRY(vo_prepare_default(request, &usual));
    // A tuning that is there knows better than its neighbours, even if it gives nothing.
    if (!pick->tuning && context->tunings.count && !request->problem->op->never_borrows) {
        vo_pick_borrowed(&context->tunings, request, s->key,
                         &(vo_candidate){usual.variant, usual.config}, pick);
        if (pick->tuning && pick->row) {
            explain_borrowed(context, pick, &reason);
            s->choice.source = VISOPS_SOURCE_BORROWED;
            s->choice.database = pick->tuning->origin->database;
            return VISOPS_OK;
        }
        vo_append(&reason, "; no neighbour's choice suits it");
    }
    pick->kernel = usual;
    return VISOPS_OK;
}

static bool choose_tuned(const visops_context *context, const vo_request *request, selection *s) {
    vo_pick *pick = &s->pick;
    vo_print_key(request->problem, s->key);
    vo_pick_tuned(&context->tunings, request, s->key, pick);
    s->choice =
        (visops_choice){.source = VISOPS_SOURCE_DEFAULT, .database = -1, .reason = s->reason};
    if (!pick->row)
        return false;
    vo_text reason = VO_TEXT(s->reason);
    explain_tuned(context, pick, &reason);
    s->choice.source = VISOPS_SOURCE_TUNED;
    s->choice.database = pick->tuning->origin->database;
    s->choice.time_us = pick->row->median_us;
    s->choice.default_time_us = pick->tuning->default_us > 0 ? pick->tuning->default_us : 0;
    return true;
}

visops_status vo_choose_step(const visops_context *context, const vo_request *request,
                             vo_rung *rung) {
    rung->source = VISOPS_SOURCE_DEFAULT;
    if (!context->tunings.count)
        return vo_prepare_default(request, &rung->kernel);
    selection s;
    if (!choose_tuned(context, request, &s))
        VO_TRY(choose_untuned(context, request, &s));
    rung->kernel = s.pick.kernel;
    rung->source = s.choice.source;
    rung->time_us = s.choice.time_us;
    rung->lost_winner = rung->source == VISOPS_SOURCE_TUNED && s.pick.row != s.pick.tuning->rows;
    return VISOPS_OK;
}

static void count_calls(const vo_line *line, visops_plan *plan) {
    vo_ladder *ladder = plan->ladder;
    vo_counted counted = {.line = *line, .step_count = ladder->steps.count};
    for (int step = 0; step < ladder->steps.count; step++)
        counted.untuned |= (uint32_t)(ladder->rungs[step].source != VISOPS_SOURCE_TUNED) << step;
    ladder->calls = vo_count_calls(plan->context->recorder, &counted);
}

// cuBLASLt allocates as it prepares, which a run that fits a kernel to its extents must not.
visops_status vo_narrow_preference(const vo_device *device, vo_line *line) {
    visops_preference *preference = &line->preference;
    if (!line->range.has_extents || device->identity.kind != VISOPS_DEVICE_CUDA)
        return VISOPS_OK;
    if (preference->backend == VISOPS_BACKEND_CUBLASLT)
        return vo_decline("cuBLASLt takes ranges of counts, but not of other sizes");
    if (preference->backend == VISOPS_BACKEND_ANY)
        preference->backend = VISOPS_BACKEND_CUDA;
    return VISOPS_OK;
}

static visops_status make_plan(visops_context *context, vo_line line, visops_plan **plan) {
    VO_TRY(vo_narrow_preference(&context->device, &line));
    const vo_request request = {&line.problem, &context->device, &line.preference, NULL};
    selection s;
    if (line.preference.pin) {
        VO_TRY(vo_prepare_pinned(&request, &s.pick.kernel));
        return vo_plan_create(context, &line, &s.pick.kernel, &vo_pinned_choice, plan);
    }
    if (!choose_tuned(context, &request, &s)) {
        if (context->recorder)
            vo_record(context->recorder, &line);
        VO_TRY(choose_untuned(context, &request, &s));
    }
    VO_TRY(vo_plan_create(context, &line, &s.pick.kernel, &s.choice, plan));
    if (context->recorder)
        count_calls(&line, *plan);
    return VISOPS_OK;
}

visops_status vo_select(visops_context *context, const vo_line *line, visops_plan **plan) {
    int previous;
    VO_TRY(vo_device_enter(&context->device, &previous));
    const visops_status status = make_plan(context, *line, plan);
    vo_device_leave(&context->device, previous);
    if (status == VISOPS_OK)
        vo_log(VISOPS_LOG_INFO, "%s -> %s (%s): %s", (*plan)->problem_text,
               (*plan)->choice.source_name, (*plan)->reason, (*plan)->sku.text);
    return status;
}
