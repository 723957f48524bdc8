// visops-tune explain
#include "tuner/cli/cli.h"

#include "plans/stored.h"
#include "tuner/near_miss.h"
#include "tuner/tuner.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct explanation {
    const visops_plan *plan;
    vo_request request;
    cJSON *tunings, *near_misses, *candidates;
    bool as_text;
    // Several tunings may hold one candidate. These passes show the row that counts for select().
    enum { TUNINGS, CHOSEN_ROW, PASSED_ROWS, OTHER_ROWS } pass;
    int database;
} explanation;

static bool is_chosen(const explanation *e, const vo_candidate *candidate) {
    return vo_same_candidate(candidate,
                             &(vo_candidate){e->plan->kernel.variant, e->plan->kernel.config});
}

// Every candidate is listed once, by the first source that knows it.
static void show(explanation *e, const vo_db_candidate *candidate, bool is_default,
                 const char *why) {
    const cJSON *shown;
    cJSON_ArrayForEach(shown, e->candidates) {
        if (!strcmp(cJSON_GetObjectItem(shown, "variant")->valuestring, candidate->variant) &&
            !strcmp(cJSON_GetObjectItem(shown, "config")->valuestring, candidate->config) &&
            cJSON_GetObjectItem(shown, "revision")->valuedouble == (double)candidate->revision)
            return;
    }
    cJSON *object = append_object(e->candidates);
    add_candidate(object, candidate, is_default);
    cJSON_AddStringToObject(object, "verdict", candidate->verdict);
    cJSON_AddStringToObject(object, "why", why);
    if (!e->as_text)
        return;
    if (isnan(candidate->median_us))
        printf("%12s", "-");
    else
        printf("%12.1f", candidate->median_us);
    vo_print_line(stdout, "  %s %s%s: %s", candidate->variant, candidate->config,
                  is_default ? " (default)" : "", why);
}

static void judge_row(const explanation *e, const vo_db_candidate *stored, vo_text *why) {
    const vo_row row = {stored->variant, stored->config, stored->revision, stored->median_us};
    vo_kernel kernel;
    const double chosen_us = e->plan->choice.time_us;
    if (!vo_db_passed(stored))
        vo_append(why, "%s: %s", stored->verdict, stored->reason);
    else if (vo_prepare_row(&e->request, &row, &kernel) != VISOPS_OK)
        vo_append(why, "stale: %s", visops_last_error());
    else if (vo_admit(e->request.preference, &kernel) != VISOPS_OK)
        vo_append(why, "excluded: %s", visops_last_error());
    else if (is_chosen(e, &(vo_candidate){kernel.variant, kernel.config}))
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
    const bool passed = vo_db_passed(stored);
    if (e->pass != CHOSEN_ROW)
        return passed == (e->pass == PASSED_ROWS);
    return passed && e->database == plan->choice.database &&
           stored->median_us == plan->choice.time_us &&
           !strcmp(stored->variant, plan->sku.fields.variant) &&
           !strcmp(stored->config, plan->sku.configuration);
}

static void show_run(const explanation *e, const vo_db_tuning *tuning) {
    const char *database = e->plan->context->tunings.layers[e->database].name;
    cJSON *object = append_object(e->tunings);
    cJSON_AddStringToObject(object, "database", database);
    add_run(object, &tuning->run);
    char run[VO_MAX_MESSAGE];
    vo_text text = VO_TEXT(run);
    append_run(&text, &tuning->run);
    if (e->as_text)
        vo_print_line(stdout, "tuned:       %s, in %s", run, database);
}

static visops_status show_tuning(void *user, vo_db_tuning *tuning) {
    explanation *e = user;
    if (e->pass == TUNINGS) {
        show_run(e, tuning);
        return VISOPS_OK;
    }
    for (const vo_db_candidate *row = tuning->candidates; row < tuning->candidates + tuning->count;
         row++) {
        if (!is_due(e, row))
            continue;
        char why[VO_MAX_MESSAGE];
        vo_text text = VO_TEXT(why);
        judge_row(e, row, &text);
        show(e, row, vo_db_is_default(tuning, row), why);
    }
    return VISOPS_OK;
}

static void show_near_miss(const explanation *e, const vo_near_miss *miss) {
    const char *database = e->plan->context->tunings.layers[miss->database].name;
    cJSON *object = append_object(e->near_misses);
    cJSON_AddStringToObject(object, "database", database);
    cJSON_AddStringToObject(object, "problem", miss->problem);
    cJSON *differences = cJSON_AddArrayToObject(object, "differences");
    if (e->as_text)
        vo_print_line(stdout, "near miss:   '%s' in %s", miss->problem, database);
    for (const vo_difference *d = miss->differences; d < miss->differences + miss->count; d++) {
        cJSON *difference = append_object(differences);
        cJSON_AddStringToObject(difference, "key", d->key);
        cJSON_AddStringToObject(difference, "stored", d->stored);
        cJSON_AddStringToObject(difference, "wanted", d->wanted);
        if (e->as_text)
            vo_print_line(stdout, "%15sits %s is %s, not %s", "", d->key, d->stored, d->wanted);
    }
}

static visops_status show_near_misses(const explanation *e, vo_db *const *databases, int count) {
    vo_near_misses found;
    VO_TRY(vo_find_near_misses(&e->request, databases, count, &found));
    for (int i = 0; i < found.count; i++)
        show_near_miss(e, &found.nearest[i]);
    return VISOPS_OK;
}

static visops_status show_passes(explanation *e, vo_db *const *databases, int count) {
    char key[VO_MAX_KEY];
    vo_print_key(e->request.problem, key);
    const vo_db_query query = {.identity = e->request.device->identity.text, .key = key};
    for (e->pass = TUNINGS; e->pass <= OTHER_ROWS; e->pass++) {
        for (e->database = 0; e->database < count; e->database++)
            VO_TRY(vo_db_visit(databases[e->database], &query, show_tuning, e));
        if (e->pass == TUNINGS && e->plan->choice.source != VISOPS_SOURCE_TUNED)
            VO_TRY(show_near_misses(e, databases, count));
        if (e->pass == TUNINGS && e->as_text)
            printf("\n%12s  candidate\n", "time (us)");
    }
    return VISOPS_OK;
}

// Opening checks a whole file, so all passes share one handle for it.
static visops_status show_stored(explanation *e, const vo_tunings *tunings) {
    const int count = tunings->layer_count;
    vo_db **databases = calloc((size_t)count + 1, sizeof(vo_db *));
    if (!databases)
        return vo_out_of_memory();
    visops_status status = VISOPS_OK;
    for (int i = 0; i < count && status == VISOPS_OK; i++)
        status = vo_db_open(tunings->layers[i].name, &databases[i]);
    if (status == VISOPS_OK)
        status = show_passes(e, databases, count);
    for (int i = 0; i < count; i++)
        vo_db_close(databases[i]);
    free(databases);
    return status;
}

static void show_untuned(explanation *e, const vo_trial *trial) {
    char config[VO_MAX_CONFIG_TEXT], why[VO_MAX_MESSAGE];
    vo_text text = VO_TEXT(why);
    if (trial->verdict == VO_DECLINED)
        vo_append(&text, "declined: %s", trial->reason);
    else if (is_chosen(e, &trial->candidate))
        vo_append(&text, "chosen, %s",
                  e->plan->choice.source == VISOPS_SOURCE_BORROWED ? "as borrowed"
                                                                   : "by the operator's estimate");
    else if (e->plan->choice.source == VISOPS_SOURCE_TUNED)
        vo_append(&text, "not stored: an export left it out, or it is newer than the tuning");
    else
        vo_append(&text, "not tuned%s",
                  trial->is_default ? "" : ", and not the operator's estimate");
    const vo_db_candidate candidate = vo_candidate_of_trial(trial, config);
    show(e, &candidate, trial->is_default, why);
}

// A borrowed configuration need not be among those that a vendor library lists for this problem.
static void show_borrowed(explanation *e) {
    const vo_kernel *kernel = &e->plan->kernel;
    show_untuned(e, &(vo_trial){.candidate = {kernel->variant, kernel->config},
                                .guarantee = kernel->guarantee,
                                .workspace = (int64_t)visops_plan_workspace_size(e->plan),
                                .median_us = NAN,
                                .spread = NAN,
                                .error = NAN});
}

static void show_plan(const explanation *e, cJSON *document) {
    const visops_plan *plan = e->plan;
    const char *device = e->request.device->identity.text;
    cJSON_AddStringToObject(document, "problem", plan->problem_text);
    cJSON_AddStringToObject(document, "device", device);
    cJSON_AddStringToObject(document, "source", plan->choice.source_name);
    cJSON_AddStringToObject(document, "reason", plan->reason);
    cJSON_AddStringToObject(document, "sku", plan->sku.text);
    cJSON_AddNumberToObject(document, "error_bound", plan->guarantee.error_bound);
    cJSON_AddNumberToObject(document, "workspace", (double)visops_plan_workspace_size(plan));
    if (!e->as_text)
        return;
    vo_print_line(stdout, "problem:     %s", plan->problem_text);
    vo_print_line(stdout, "device:      %s", device);
    vo_print_line(stdout, "source:      %s (%s)", plan->choice.source_name, plan->reason);
    vo_print_line(stdout, "sku:         %s", plan->sku.text);
    printf("error bound: %.3g\nworkspace:   %" PRIu64 " bytes\n", plan->guarantee.error_bound,
           visops_plan_workspace_size(plan));
}

static void show_steps(const explanation *e, cJSON *document) {
    const vo_ladder *ladder = e->plan->ladder;
    const bool prints = e->as_text && ladder->steps.count > 1;
    cJSON *steps = cJSON_AddArrayToObject(document, "steps");
    stretch kernels = {.range = &e->plan->range, .indent = 2};
    if (prints)
        puts("steps:");
    for (int step = ladder->steps.count - 1; step >= 0; step--) {
        const vo_rung *rung = ladder->serving[step];
        vo_sku sku;
        char text[VO_MAX_KEY];
        vo_sku_describe(&rung->kernel, &sku);
        vo_print_key(&ladder->rungs[step].problem, text);
        cJSON *object = append_object(steps);
        cJSON_AddStringToObject(object, "key", text);
        cJSON_AddStringToObject(object, "source", vo_source_names[rung->source]);
        cJSON_AddStringToObject(object, "sku", sku.text);
        snprintf(text, sizeof text, "%s %s (%s)", sku.fields.variant, sku.configuration,
                 vo_source_names[rung->source]);
        if (prints)
            extend_stretch(&kernels, ladder->steps.sizes[step], text);
    }
    end_stretch(&kernels);
}

static visops_status explain(const command_line *cli, const visops_context *context,
                             const visops_plan *plan, vo_board *board, cJSON *document) {
    explanation e = {.plan = plan,
                     .request = {&plan->problem, &context->device, &board->line.preference, NULL},
                     .as_text = !cli->json};
    VO_TRY(vo_narrow_preference(&context->device, &board->line));
    show_plan(&e, document);
    show_steps(&e, document);
    e.tunings = cJSON_AddArrayToObject(document, "tunings");
    e.near_misses = cJSON_AddArrayToObject(document, "near_misses");
    e.candidates = cJSON_AddArrayToObject(document, "candidates");
    int previous;
    VO_TRY(vo_device_enter(&context->device, &previous));
    VO_TRY(show_stored(&e, &context->tunings));
    VO_TRY(vo_board_list(board, &context->device));
    if (plan->choice.source == VISOPS_SOURCE_BORROWED &&
        !is_chosen(&e, &board->trials[0].candidate))
        show_borrowed(&e);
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
        return fail_with(status);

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
