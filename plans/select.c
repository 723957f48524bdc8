// Choosing a kernel: the pin, else the best tuned row, else a neighbour's, else the default.
#include "plans/plan.h"
#include "plans/stored.h"

static const char *database_of(const visops_context *context, const vo_tuning *tuning) {
    return context->tunings.layers[tuning->origin->database].name;
}

static visops_status plan_tuned(visops_context *context, const vo_request *request,
                                const vo_pick *pick, visops_plan **plan) {
    char reason[VO_MAX_MESSAGE];
    vo_text text = VO_TEXT(reason);
    vo_append(&text, "the best usable row in %s%s%s", database_of(context, pick->tuning),
              pick->obstacle[0] ? "; " : "", pick->obstacle);
    const double default_us = pick->tuning->default_us;
    return vo_plan_create(context, &pick->kernel, request->preference,
                          &(visops_choice){.source = VISOPS_SOURCE_TUNED,
                                           .database = pick->tuning->origin->database,
                                           .time_us = pick->row->median_us,
                                           .default_time_us = default_us > 0 ? default_us : 0,
                                           .reason = reason},
                          plan);
}

static visops_status plan_borrowed(visops_context *context, const vo_request *request,
                                   const vo_pick *pick, visops_plan **plan) {
    const vo_origin *origin = pick->tuning->origin;
    char reason[VO_MAX_MESSAGE];
    vo_text text = VO_TEXT(reason);
    vo_append(&text, "tuned for '%s'%s%s in %s", pick->tuning->key, origin->distance ? " on " : "",
              origin->distance ? origin->identity : "", database_of(context, pick->tuning));
    return vo_plan_create(context, &pick->kernel, request->preference,
                          &(visops_choice){.source = VISOPS_SOURCE_BORROWED,
                                           .database = origin->database,
                                           .reason = reason},
                          plan);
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

static visops_status choose_untuned(visops_context *context, const vo_request *request,
                                    const char *key, vo_pick *pick, visops_plan **plan) {
    char reason[VO_MAX_MESSAGE];
    vo_text text = VO_TEXT(reason);
    explain_miss(context, pick, &text);
    if (request->preference->strict)
        return vo_fail(VISOPS_NOT_TUNED, "no usable tuned row for '%s' on %s: %s", key,
                       context->info.identity, reason);
    vo_kernel usual;
    VO_TRY(vo_prepare_default(request, &usual));
    // A tuning that is there knows better than its neighbours, even if it gives nothing.
    if (!pick->tuning && context->tunings.count && !request->problem->op->never_borrows) {
        vo_pick_borrowed(&context->tunings, request, key,
                         &(vo_candidate){usual.variant, usual.config}, pick);
        if (pick->row)
            return plan_borrowed(context, request, pick, plan);
        vo_append(&text, "; no neighbour's choice suits it");
    }
    return vo_plan_create(
        context, &usual, request->preference,
        &(visops_choice){.source = VISOPS_SOURCE_DEFAULT, .database = -1, .reason = reason}, plan);
}

static visops_status choose(visops_context *context, const vo_request *request,
                            visops_plan **plan) {
    vo_pick pick;
    if (request->preference->pin) {
        VO_TRY(vo_prepare_pinned(request, &pick.kernel));
        return vo_plan_create(context, &pick.kernel, request->preference, &vo_pinned_choice, plan);
    }
    char key[VO_MAX_KEY];
    vo_print_key(request->problem, key);
    vo_pick_tuned(&context->tunings, request, key, &pick);
    if (pick.row)
        return plan_tuned(context, request, &pick, plan);
    if (context->recorder)
        vo_record(context->recorder, request->problem, request->preference);
    return choose_untuned(context, request, key, &pick, plan);
}

visops_status vo_select(visops_context *context, const vo_problem *problem,
                        const visops_preference *preference, visops_plan **plan) {
    int previous;
    VO_TRY(vo_device_enter(&context->device, &previous));
    const visops_status status =
        choose(context, &(vo_request){problem, &context->device, preference}, plan);
    vo_device_leave(&context->device, previous);
    if (status == VISOPS_OK)
        vo_log(VISOPS_LOG_INFO, "%s -> %s (%s): %s", (*plan)->problem_text,
               (*plan)->choice.source_name, (*plan)->reason, (*plan)->sku.text);
    return status;
}
