// visops-overhead: the host's time for a cached select(), and for run() above the kernel's own
// launches, which are the variant's `run` on arguments that were checked beforehand.
#include "bench/program.h"
#include "plans/arguments.h"
#include "tuner/stopwatch.h"

#include <string.h>

// A batch fits in CUDA's launch queue, so the host never waits for the device within one.
enum { BATCH = 100, ROUNDS = 201 };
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
        result->us[action] = median(us[action], ROUNDS);
    result->run_extra_us = median(extra_us, ROUNDS);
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

static void report(const program *p, const char *label, const overheads *result) {
    cJSON *object = add_result(p);
    cJSON_AddStringToObject(object, "label", label);
    cJSON_AddNumberToObject(object, "select_typed_us", result->us[SELECT_TYPED]);
    cJSON_AddNumberToObject(object, "select_line_us", result->us[SELECT_LINE]);
    cJSON_AddNumberToObject(object, "bare_us", result->us[BARE]);
    cJSON_AddNumberToObject(object, "run_extra_us", result->run_extra_us);
    if (p->as_text)
        printf("%12.3f %12.3f %12.3f %12.3f  %s\n", result->us[SELECT_TYPED],
               result->us[SELECT_LINE], result->us[BARE], result->run_extra_us, label);
}

static visops_status measure_lines(const program *p, visops_context *context) {
    int previous; // the bare launches rely on the device being the current one
    VO_TRY(vo_device_enter(&context->device, &previous));
    if (p->as_text)
        printf("%s\nmicroseconds a call:\n%12s %12s %12s %12s\n", context->info.identity, "select",
               "select line", "bare launch", "run - bare");
    for (const vo_line *line = p->workload.lines; line < p->workload.lines + p->workload.count;
         line++) {
        const char *label = *line->label ? line->label : line->problem.op->name;
        overheads result;
        const visops_status status = measure(context, line, &result);
        if (status != VISOPS_OK)
            return vo_fail(status, "%s: %s", label, visops_last_error());
        report(p, label, &result);
    }
    return VISOPS_OK;
}

static visops_status measure_all(program *p) {
    p->options.threads = 1; // waking threads varies by more than the time to be measured
    visops_context *context;
    VO_TRY(visops_context_create(&p->options, &context));
    const visops_status status = measure_lines(p, context);
    visops_context_release(context);
    return status;
}

int main(int count, char **words) {
    return run_program(count, words, false, measure_all);
}
