// visops-tune explain
#include "tuner/cli/cli.h"

#include "plans/plan.h"
#include "tuner/board.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

typedef struct explanation {
    const visops_plan *plan;
    vo_request request;
    cJSON *candidates;
    bool as_text;
    // Several tunings may hold one candidate. These passes show the row that counts for select().
    enum { CHOSEN_ROW, PASSED_ROWS, OTHER_ROWS } pass;
    int database;
} explanation;

static bool is_chosen(const explanation *e, const vo_candidate *candidate) {
    return vo_same_candidate(candidate,
                             &(vo_candidate){e->plan->kernel.variant, e->plan->kernel.config});
}

// Every candidate is listed once, by the first source that knows it.
static void show(explanation *e, const vo_db_candidate *candidate, const char *why) {
    const cJSON *shown;
    cJSON_ArrayForEach(shown, e->candidates) {
        if (!strcmp(cJSON_GetObjectItem(shown, "variant")->valuestring, candidate->variant) &&
            !strcmp(cJSON_GetObjectItem(shown, "config")->valuestring, candidate->config) &&
            cJSON_GetObjectItem(shown, "revision")->valuedouble == (double)candidate->revision)
            return;
    }
    cJSON *object = append_object(e->candidates);
    add_candidate(object, candidate);
    cJSON_AddStringToObject(object, "verdict", candidate->verdict);
    cJSON_AddStringToObject(object, "why", why);
    if (!e->as_text)
        return;
    if (isnan(candidate->median_us))
        printf("%12s", "-");
    else
        printf("%12.1f", candidate->median_us);
    printf("  %s %s%s: %s\n", candidate->variant, candidate->config,
           candidate->is_default ? " (default)" : "", why);
}

static void judge_row(const explanation *e, const vo_db_candidate *stored, vo_text *why) {
    vo_candidate candidate;
    vo_kernel kernel;
    const double chosen_us = e->plan->choice.time_us;
    if (strcmp(stored->verdict, vo_verdict_names[VO_PASSED]) != 0)
        vo_append(why, "%s: %s", stored->verdict, stored->reason);
    else if (vo_check_stored_time(stored->variant, stored->median_us) != VISOPS_OK ||
             vo_find_candidate(&e->request, stored->variant, stored->revision, stored->config,
                               &candidate) != VISOPS_OK ||
             vo_prepare(&e->request, &candidate, &kernel) != VISOPS_OK)
        vo_append(why, "stale: %s", visops_last_error());
    else if (vo_admit(e->request.preference, &kernel) != VISOPS_OK)
        vo_append(why, "excluded: %s", visops_last_error());
    else if (is_chosen(e, &candidate))
        vo_append(why, "chosen");
    else if (e->plan->choice.source != VISOPS_SOURCE_TUNED)
        vo_append(why, "its tuning is out of date, or was for a narrower preference");
    else if (stored->median_us >= chosen_us)
        vo_append(why, "%.2f times the chosen one's time", stored->median_us / chosen_us);
    else
        vo_append(why, "ahead of the default only within the noise, or in another tuning");
}

static bool is_due(const explanation *e, const vo_db_candidate *stored) {
    const visops_plan *plan = e->plan;
    const bool passed = !strcmp(stored->verdict, vo_verdict_names[VO_PASSED]);
    if (e->pass != CHOSEN_ROW)
        return passed == (e->pass == PASSED_ROWS);
    return passed && e->database == plan->choice.database &&
           stored->median_us == plan->choice.time_us &&
           !strcmp(stored->variant, plan->sku.fields.variant) &&
           !strcmp(stored->config, plan->sku.configuration);
}

static visops_status show_row(void *user, const vo_db_row *row) {
    if (!is_due(user, &row->candidate))
        return VISOPS_OK;
    char why[VO_MAX_MESSAGE];
    vo_text text = VO_TEXT(why);
    judge_row(user, &row->candidate, &text);
    show(user, &row->candidate, why);
    return VISOPS_OK;
}

static visops_status show_stored(explanation *e, const char *path) {
    char key[VO_MAX_KEY];
    vo_db *db;
    vo_print_key(e->request.problem, key);
    VO_TRY(vo_db_open(path, &db));
    const visops_status status = vo_db_visit(
        db, &(vo_db_query){e->request.device->identity.text, key, VO_DB_ALL}, show_row, e);
    vo_db_close(db);
    return status;
}

static void show_untuned(explanation *e, const vo_trial *trial) {
    char config[VO_MAX_CONFIG_TEXT], why[VO_MAX_MESSAGE];
    vo_text text = VO_TEXT(why);
    vo_print_config(&trial->candidate, config);
    if (trial->verdict == VO_DECLINED)
        vo_append(&text, "declined: %s", trial->reason);
    else if (is_chosen(e, &trial->candidate))
        vo_append(&text, "chosen, by the operator's estimate");
    else
        vo_append(&text, "not tuned%s",
                  trial->is_default ? "" : ", and not the operator's estimate");
    show(e,
         &(vo_db_candidate){trial->candidate.variant->name, config,
                            trial->candidate.variant->revision, trial->is_default,
                            vo_verdict_names[trial->verdict], trial->reason, trial->workspace, NAN,
                            NAN, NAN, trial->guarantee.error_bound},
         why);
}

static void show_plan(const explanation *e, cJSON *document) {
    const visops_plan *plan = e->plan;
    const char *device = e->request.device->identity.text;
    cJSON_AddStringToObject(document, "problem", plan->problem_text);
    cJSON_AddStringToObject(document, "device", device);
    cJSON_AddStringToObject(document, "source", plan->choice.source_name);
    cJSON_AddStringToObject(document, "sku", plan->sku.text);
    cJSON_AddNumberToObject(document, "error_bound", plan->kernel.guarantee.error_bound);
    cJSON_AddNumberToObject(document, "workspace", (double)visops_plan_workspace_size(plan));
    if (e->as_text)
        printf("problem:     %s\ndevice:      %s\nsource:      %s\nsku:         %s\n"
               "error bound: %.3g\nworkspace:   %" PRIu64 " bytes\n\n%12s  candidate\n",
               plan->problem_text, device, plan->choice.source_name, plan->sku.text,
               plan->kernel.guarantee.error_bound, visops_plan_workspace_size(plan), "time (us)");
}

static visops_status explain(const command_line *cli, const visops_context *context,
                             const visops_plan *plan, vo_board *board, cJSON *document) {
    explanation e = {.plan = plan,
                     .request = {&plan->problem, &context->device, &board->line.preference},
                     .as_text = !cli->json};
    show_plan(&e, document);
    e.candidates = cJSON_AddArrayToObject(document, "candidates");
    int previous;
    VO_TRY(vo_device_enter(&context->device, &previous));
    for (e.pass = CHOSEN_ROW; e.pass <= OTHER_ROWS; e.pass++)
        for (e.database = 0; e.database < context->rows.databases; e.database++)
            VO_TRY(show_stored(&e, context->rows.paths[e.database]));
    VO_TRY(vo_board_list(board, &context->device));
    for (int i = 0; i < board->trial_count; i++)
        show_untuned(&e, &board->trials[i]);
    return VISOPS_OK;
}

int command_explain(const command_line *cli) {
    static vo_board board;
    if (vo_line_parse(cli->arguments[0], &vo_default_preference, &board.line) != VISOPS_OK)
        return complain(EXIT_FAILED, "%s", visops_last_error());
    visops_context *context;
    visops_status status = visops_context_create(&cli->context, &context);
    if (status != VISOPS_OK)
        return fail_to_open(status);

    visops_plan *plan;
    cJSON *document = cJSON_CreateObject();
    status = visops_select(context, cli->arguments[0], NULL, &plan);
    if (status == VISOPS_OK)
        status = explain(cli, context, plan, &board, document);
    finish_json(document, cli->json && status == VISOPS_OK);
    visops_plan_release(plan);
    visops_context_release(context);
    return status == VISOPS_OK ? EXIT_DONE : complain(EXIT_FAILED, "%s", visops_last_error());
}
