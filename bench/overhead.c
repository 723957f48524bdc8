// visops-overhead: the host's time for a cached select(), and for run() above the kernel's own
// launches, which are the variant's `run` on arguments that were checked beforehand.
#include "plans/arguments.h"
#include "tuner/stopwatch.h"
#include "tuner/workload.h"

#include <cjson/cJSON.h>
#include <getopt.h>
#include <stdlib.h>
#include <string.h>

// A batch fits in CUDA's launch queue, so the host never waits for the device within one.
enum { BATCH = 100, ROUNDS = 201, EXIT_USAGE = 2 };
enum { SELECT_TYPED, SELECT_LINE, BARE, RUN, ACTIONS };

typedef struct subject {
    visops_context *context;
    const vo_line *line;
    char text[VO_MAX_KEY];
    visops_plan *plan;
    vo_typed_args args;
    vo_checked checked;
} subject;

typedef struct overheads {
    double us[ACTIONS], run_extra_us;
} overheads;

static visops_status act(const subject *s, int action) {
    const vo_problem *problem = &s->line->problem;
    if (action == BARE)
        return s->plan->kernel.variant->run(&s->plan->kernel, &s->checked.call);
    if (action == RUN)
        return vo_call_typed(visops_run, s->plan, problem->op, &s->args);
    visops_plan *plan;
    VO_TRY(action == SELECT_LINE ? visops_select(s->context, s->text, NULL, &plan)
                                 : vo_select_typed(s->context, problem->op, &problem->desc,
                                                   &s->line->preference, &plan));
    visops_plan_release(plan);
    return VISOPS_OK;
}

static visops_status time_batch(const subject *s, int action, double *us) {
    const double start = vo_seconds();
    for (int call = 0; call < BATCH; call++)
        VO_TRY(act(s, action));
    *us = 1e6 * (vo_seconds() - start) / BATCH;
    return s->context->device.ops->finish();
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(double values[ROUNDS]) {
    qsort(values, ROUNDS, sizeof *values, ascending);
    return values[ROUNDS / 2];
}

// Odd rounds go backwards, so that neither of a pair always follows the other.
static visops_status time_actions(const subject *s, overheads *result) {
    double us[ACTIONS][ROUNDS], extra_us[ROUNDS];
    for (int round = 0; round < ROUNDS; round++) {
        for (int turn = 0; turn < ACTIONS; turn++) {
            const int action = round % 2 ? ACTIONS - 1 - turn : turn;
            VO_TRY(time_batch(s, action, &us[action][round]));
        }
        extra_us[round] = us[RUN][round] - us[BARE][round];
    }
    for (int action = 0; action < ACTIONS; action++)
        result->us[action] = median(us[action]);
    result->run_extra_us = median(extra_us);
    return VISOPS_OK;
}

static visops_status time_on_track(subject *s, const vo_track *track, overheads *result) {
    const int count = s->plan->operand_count;
    vo_bound_args bound;
    vo_fixture_bind(track->fixture, 0, NULL, &bound);
    s->args.struct_size = offsetof(vo_typed_args, tensors) + (size_t)count * sizeof(void *);
    s->args.workspace = bound.args.workspace = track->workspace;
    s->args.workspace_size = bound.args.workspace_size = track->workspace_size;
    memcpy(s->args.tensors, bound.pointers, (size_t)count * sizeof(void *));
    VO_TRY(vo_check_call(s->plan, &bound.args, &s->checked));
    if (!s->checked.call.desc)
        return vo_invalid("its outputs are empty, so there is no launch to time");
    return time_actions(s, result);
}

static visops_status measure(visops_context *context, const vo_line *line, overheads *result) {
    subject s = {.context = context, .line = line};
    vo_print_problem(&line->problem, &line->preference, s.text);
    VO_TRY(visops_select(context, s.text, NULL, &s.plan));
    vo_fixture fixture;
    visops_status status = vo_fixture_create(&context->device, &line->problem, 0, &fixture);
    if (status == VISOPS_OK)
        status = vo_fixture_place_for_checking(&fixture);
    if (status == VISOPS_OK) {
        vo_track track;
        status = vo_track_open(&fixture, visops_plan_workspace_size(s.plan), &track);
        if (status == VISOPS_OK)
            status = time_on_track(&s, &track, result);
        vo_track_close(&track);
    }
    vo_fixture_destroy(&fixture);
    visops_plan_release(s.plan);
    return status;
}

static void add_result(cJSON *results, const char *label, const overheads *result) {
    cJSON *object = cJSON_CreateObject();
    cJSON_AddItemToArray(results, object);
    cJSON_AddStringToObject(object, "label", label);
    cJSON_AddNumberToObject(object, "select_typed_us", result->us[SELECT_TYPED]);
    cJSON_AddNumberToObject(object, "select_line_us", result->us[SELECT_LINE]);
    cJSON_AddNumberToObject(object, "bare_us", result->us[BARE]);
    cJSON_AddNumberToObject(object, "run_extra_us", result->run_extra_us);
}

static visops_status measure_all(visops_context *context, const vo_workload *workload, bool json) {
    int previous; // the bare launches rely on the device being the current one
    VO_TRY(vo_device_enter(&context->device, &previous));
    if (!json)
        printf("%s\nmicroseconds a call:\n%12s %12s %12s %12s\n", context->info.identity, "select",
               "select line", "bare launch", "run - bare");
    cJSON *results = cJSON_CreateArray();
    for (const vo_line *line = workload->lines; line < workload->lines + workload->count; line++) {
        const char *label = *line->label ? line->label : line->problem.op->name;
        overheads result;
        const visops_status status = measure(context, line, &result);
        if (status != VISOPS_OK) {
            cJSON_Delete(results);
            return vo_fail(status, "%s: %s", label, visops_last_error());
        }
        add_result(results, label, &result);
        if (!json)
            printf("%12.3f %12.3f %12.3f %12.3f  %s\n", result.us[SELECT_TYPED],
                   result.us[SELECT_LINE], result.us[BARE], result.run_extra_us, label);
    }
    char *text = json ? cJSON_Print(results) : NULL;
    if (text)
        puts(text);
    cJSON_free(text);
    cJSON_Delete(results);
    return VISOPS_OK;
}

static int run(const char *path, const visops_context_options *options, bool json) {
    vo_workload workload = {0};
    if (!vo_workload_read(path, &workload, stderr)) {
        free(workload.lines);
        return EXIT_FAILURE;
    }
    visops_context *context = NULL;
    visops_status status = workload.count ? visops_context_create(options, &context)
                                          : vo_invalid("%s has no problem line", path);
    if (status == VISOPS_OK)
        status = measure_all(context, &workload, json);
    if (status != VISOPS_OK)
        fprintf(stderr, "visops-overhead: %s\n", visops_last_error());
    visops_context_release(context);
    free(workload.lines);
    return status == VISOPS_OK ? EXIT_SUCCESS : EXIT_FAILURE;
}

int main(int count, char **words) {
    static const struct option known[] = {
        {"device", required_argument, NULL, 'd'}, {"json", no_argument, NULL, 'j'}, {0}};
    visops_context_options options = VISOPS_CONTEXT_OPTIONS_INIT;
    options.threads = 1; // waking threads varies by more than the time to be measured
    bool json = false;
    int letter;
    while ((letter = getopt_long(count, words, "", known, NULL)) == 'd' || letter == 'j') {
        if (letter == 'd')
            options.device = optarg;
        else
            json = true;
    }
    if (letter != -1 || optind != count - 1) {
        fputs("usage: visops-overhead WORKLOAD [--device cpu|cuda[:N]] [--json]\n"
              "bench/overhead.txt has suitably small problems.\n",
              stderr);
        return EXIT_USAGE;
    }
    return run(words[optind], &options, json);
}
